"""AutoGluon behind `fit` and `predict_proba`. It needs an environment of its own."""

from __future__ import annotations

import tempfile

import numpy as np
import pandas as pd


class AutoGluon:
    """The `medium` preset, tuned for log loss, for at most 180 s on one core."""

    def __init__(self) -> None:
        # Imported here so that loading the libraries is not charged to the fit.
        import catboost  # noqa: F401
        import lightgbm  # noqa: F401
        import torch
        import xgboost  # noqa: F401
        from autogluon.tabular import TabularPredictor

        torch.set_num_threads(1)
        self._folder = tempfile.TemporaryDirectory()
        self._predictor = TabularPredictor(
            "target", eval_metric="log_loss", path=self._folder.name, verbosity=0
        )

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> AutoGluon:
        self._predictor.fit(X.assign(target=y), presets="medium", time_limit=180, num_cpus=1)
        self.models_ = self._predictor.model_names()
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._predictor.predict_proba(X).sort_index(axis=1).to_numpy()
