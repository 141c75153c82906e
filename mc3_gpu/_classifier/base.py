"""Fitting, prediction and saving, which MC3-R and MC3-S share."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from mc3_gpu import _store
from mc3_gpu._cascade.model import Cascade, Key, doubt
from mc3_gpu._cascade.result import Report
from mc3_gpu._classifier import fitting, lazy, options, rows, saved
from mc3_gpu._classifier.predicting import Keep, Predictor
from mc3_gpu._device import (
    Array,
    namespace,
    to_device,
    to_host,
)
from mc3_gpu._tables import TableEncoder, as_table, decode_labels, on_device


class BaseMC3(ClassifierMixin, BaseEstimator):
    _variant: ClassVar[str]
    cv: Any
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on a table of n rows as it is: text, gaps and any scale are fine.

        `y`, `sample_weight` and `groups` have one value a row. No group is split across folds.
        """
        self.cv = options.reusable(self.cv)
        fitted = fitting.fit(self.get_params(deep=False), X, y, sample_weight, groups)
        return self._adopt(
            fitted.classes, fitted.encoder, fitted.cascade, fitted.report, fitted.device, notes={}
        )

    def predict(self, X: Any) -> Any:
        """The most probable class of each row, as the labels were given to `fit`."""
        check_is_fitted(self)
        if lazy.is_lazy(X):
            return lazy.map_lazily(self, "predict", X)
        return decode_labels(self.classes_, self.predict_proba(X).argmax(axis=1))

    def predict_proba(self, X: Any) -> Any:
        """(n, l) probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        if lazy.is_lazy(X):
            return lazy.map_lazily(self, "predict_proba", X)
        return self._run(X, lambda combined, _: [combined])[0]

    def learner_proba(self, X: Any) -> dict[Key, Array]:
        """Each learner's (n, l) probabilities, by (level, name)."""
        parts = self._run(X, lambda _, probas: list(probas.values()), every=True)
        return dict(zip(self._cascade.keys, parts, strict=True))

    def disagreement(self, X: Any) -> Array:
        """A doubt score for each row, from 0 (all learners are sure of one class) to below 1.

        It is the chance that two learners in use, picked at random, name different classes when
        each draws one from its probabilities.
        """
        return self._run(X, lambda _, probas: [doubt(list(probas.values()))])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = to_host(self.predict(X))
        weights, _ = rows.sample_weights(sample_weight, len(predicted))
        return float(accuracy_score(rows.on_host(y), predicted, sample_weight=weights))

    def leaderboard(self) -> pd.DataFrame:
        """A row for each level and learner, with its out-of-fold scores."""
        check_is_fitted(self)
        return pd.DataFrame(self._report.leaderboard)

    def columns(self) -> pd.DataFrame:
        """How each column of the training table was read."""
        check_is_fitted(self)
        return self._encoder.describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `mc3_gpu.load` opens on any machine."""
        check_is_fitted(self)
        report = replace(self._report, leaderboard=saved.as_data(self._report.leaderboard))
        params = saved.pack(self.get_params(deep=False))
        state = (self.classes_, self._encoder, self._cascade, report, self._notes)
        _store.write(path, saved.Saved(self._variant, params, *state))

    def _adopt(
        self,
        classes: np.ndarray,
        encoder: TableEncoder,
        cascade: Cascade,
        report: Report,
        device: str,
        notes: dict[str, Any],
    ) -> Self:
        self._encoder, self._cascade, self._report, self._notes = encoder, cascade, report, notes
        self.classes_, self.device_ = classes, device
        self.n_features_in_ = encoder.n_features_in
        if encoder.feature_names_in is not None:
            self.feature_names_in_ = np.array(encoder.feature_names_in, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.n_levels_, self.consensus_ = len(report.consensus), np.array(report.consensus)
        self.combiner_, self.oof_score_, self.folds_ = report.combiner, report.score, report.folds
        self.oof_proba_, self.oof_learner_proba_ = report.oof, report.learner_oof
        return self

    def _run(self, X: Any, keep: Keep, every: bool = False) -> list[Array]:
        check_is_fitted(self)
        table, fitted = as_table(X), (self._encoder, self._cascade, len(self.classes_))
        predictor = Predictor(*fitted, self.device_, self.n_jobs, type(self).__name__)
        out = namespace("cuda") if on_device(table) else np
        return [to_device(part, out) for part in predictor.run(table, keep, every)]

    def __getstate__(self) -> dict[str, Any]:
        self.cv = options.reusable(self.cv)
        state = dict(super().__getstate__())
        state["client"] = None  # a connection cannot be pickled
        return state

    def __sklearn_clone__(self) -> Self:
        self.cv = options.reusable(self.cv)
        params = self.get_params(deep=False)
        client = params.pop("client")  # shared, since a connection cannot be copied
        twin = type(self)(**clone(params, safe=False), client=client)
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = clone(self._metadata_request, safe=False)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_cascade")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags
