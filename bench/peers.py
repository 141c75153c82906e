"""The models that a comparison can run: our presets and other libraries, each on one thread.

AutoGluon needs an environment of its own, which need not hold mc3_gpu:

    pip install "autogluon.tabular[lightgbm,xgboost,catboost]==1.6.3" torch
"""

import tempfile
from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from bench import ONE_THREAD

NUMBERS = make_column_selector(dtype_include="number")
TEXT = make_column_selector(dtype_exclude="number")


def make_model(name: str, **params: Any) -> Any:
    """Return an unfitted model: one of `PEERS`, or else our preset of that name."""
    if name in PEERS:
        return PEERS[name](**params)
    from mc3_gpu import MC3RClassifier

    if name == "default":  # which also suits a version without presets
        return MC3RClassifier(**ONE_THREAD | params)
    return MC3RClassifier.preset(name, **ONE_THREAD | params)


class EarlyStoppedLightGbm:
    """LightGBM as users run it: its defaults, stopped early on a tenth of the rows."""

    def fit(self, X: Any, y: np.ndarray) -> Self:
        n_classes = int(y.max()) + 1
        X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0)
        multiclass = {"objective": "multiclass", "num_class": n_classes}
        params = multiclass if n_classes > 2 else {"objective": "binary"}
        self.booster_ = lightgbm.train(
            params | {"num_threads": 1, "verbosity": -1},
            lightgbm.Dataset(X, y),
            10_000,
            [lightgbm.Dataset(X_held, y_held)],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        proba = self.booster_.predict(X, num_threads=1)
        return np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba


class CatBoost:
    """CatBoost with its defaults, which gets text columns as categories."""

    def __init__(self) -> None:
        import catboost

        quiet = {"verbose": False, "allow_writing_files": False}
        self._model = catboost.CatBoostClassifier(thread_count=1, **quiet)

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self._model.fit(self._spell_out(X), y, cat_features=TEXT(X))
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._model.predict_proba(self._spell_out(X), thread_count=1)

    @staticmethod
    def _spell_out(X: pd.DataFrame) -> pd.DataFrame:
        """Turn categories into strings, since CatBoost refuses a missing one."""
        return X.assign(**{name: X[name].astype(object).map(str) for name in TEXT(X)})


class AutoGluon:
    """AutoGluon's `medium` preset, tuned for log loss, for at most 180 s on one core."""

    def __init__(self) -> None:
        # Imported here so that loading the libraries is not charged to the fit.
        import catboost  # noqa: F401
        import torch
        import xgboost  # noqa: F401
        from autogluon.tabular import TabularPredictor

        torch.set_num_threads(1)
        self._folder = tempfile.TemporaryDirectory()
        self._predictor = TabularPredictor(
            "target", eval_metric="log_loss", path=self._folder.name, verbosity=0
        )

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self._predictor.fit(X.assign(target=y), presets="medium", time_limit=180, num_cpus=1)
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._predictor.predict_proba(X).sort_index(axis=1).to_numpy()


def make_scaler() -> Pipeline:
    """Return a transformer to standardised numbers and one-hot encoded text, in float32."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    rare = {"handle_unknown": "infrequent_if_exist", "min_frequency": 10, "max_categories": 32}
    text = OneHotEncoder(sparse_output=False, **rare)
    columns = make_column_transformer((numbers, NUMBERS), (text, TEXT))
    return make_pipeline(columns, FunctionTransformer(np.float32))


def make_boosting() -> Pipeline:
    """Return histogram boosting with early stopping, and a small penalty against overconfidence."""
    unknown = {"handle_unknown": "use_encoded_value", "unknown_value": np.nan}
    codes = OrdinalEncoder(max_categories=32, **unknown)
    text = make_pipeline(codes, FunctionTransformer(lambda frame: frame.astype("category")))
    columns = make_column_transformer(("passthrough", NUMBERS), (text, TEXT))
    model = HistGradientBoostingClassifier(
        max_iter=1000, early_stopping=True, l2_regularization=1.0, random_state=0
    )
    return make_pipeline(columns.set_output(transform="pandas"), model)


def make_forest() -> Pipeline:
    """Return scikit-learn's default random forest."""
    return make_pipeline(make_scaler(), RandomForestClassifier(random_state=0))


def make_logistic() -> Pipeline:
    """Return logistic regression, with its penalty tuned for log loss on three folds."""
    grid = {"C": np.logspace(-3, 3, 7)}
    search = GridSearchCV(LogisticRegression(max_iter=300), grid, scoring="neg_log_loss", cv=3)
    return make_pipeline(make_scaler(), search)


def make_stacking(cv: int = 5) -> StackingClassifier:
    """Return six scikit-learn learners under a logistic regression that is tuned for log loss."""
    features = Nystroem(n_components=400, random_state=0)
    network = {"early_stopping": True, "learning_rate_init": 3e-3, "random_state": 0}
    models = {
        "logistic": LogisticRegression(max_iter=200),
        "lda": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01),
        "knn": KNeighborsClassifier(15, weights="distance", algorithm="brute"),
        "kernel": make_pipeline(features, LogisticRegression(C=10, max_iter=200)),
        "mlp": MLPClassifier((128, 128), **network),
    }
    learners = [(name, make_pipeline(make_scaler(), model)) for name, model in models.items()]
    final = GridSearchCV(
        LogisticRegression(max_iter=200), {"C": [0.1, 1, 10]}, scoring="neg_log_loss", cv=3
    )
    return StackingClassifier([*learners, ("boosting", make_boosting())], final, cv=cv)


PEERS = {
    "lightgbm": EarlyStoppedLightGbm,
    "catboost": CatBoost,
    "autogluon": AutoGluon,
    "forest": make_forest,
    "logistic": make_logistic,
    "boosting": make_boosting,
    "stacking": make_stacking,
    "prior": DummyClassifier,
}
