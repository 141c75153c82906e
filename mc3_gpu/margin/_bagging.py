"""Bagging on ever fewer rows, dropping those that the ensemble is surest about."""

from __future__ import annotations

import logging
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.ensemble import BaggingClassifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mc3_gpu._after_fit.saving.estimator import SavableEstimator
from mc3_gpu._device import Array, array_namespace, gpu_problem, namespace, to_device, to_host
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._learners.user import UserLearner
from mc3_gpu._tables import as_table, decode_labels, encode_labels, on_device
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.table import EncodedTable, build_features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import check_count, compute_accuracy
from mc3_gpu._target import Classes
from mc3_gpu.margin._measures import margins
from mc3_gpu.margin._rows import (
    check_fraction,
    check_informative,
    fit_folds,
    hold_out,
    placed_for,
    removable,
)
from mc3_gpu.margin._words import WordScores

logger = logging.getLogger("mc3_gpu")

CHOICES = {"margin": ("unsupervised", "supervised"), "criterion": ("accuracy", "hardest_class")}
# Scores are noisy, so the search ends only after this many poor rounds in a row.
PATIENCE = 3


class BaseMarginBagging(ClassifierMixin, SavableEstimator):
    """The work of `MarginBaggingClassifier`."""

    estimator: Any
    n_estimators: int
    margin: str
    criterion: str
    drop_fraction: float
    max_rounds: int
    tol: float
    validation_fraction: float | None
    device: str
    n_jobs: int | None
    random_state: Any

    classes_: NDArray[Any]
    kept_rows_: NDArray[np.integer[Any]]
    history_: pd.DataFrame
    best_round_: int
    device_: str
    n_features_in_: int

    _private_state = ("_encoder", "_scaler", "_model", "_n_voters", "_words", "_class_counts")
    _words: WordScores | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Run the rounds, and keep one round's ensemble.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Any table that `MC3RClassifier` takes, with text and gaps.
        y : array of shape (rows,)
            The labels.

        Returns
        -------
        self
        """
        self._check_parameters()
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        self.classes_, codes = encode_labels(y, table.shape[0])
        check_order(X, y=y)
        self._class_counts = np.bincount(codes)
        return placed_for(table, self.device, lambda device: self._fit_on(device, table, codes))

    def _fit_on(self, device: str, table: Any, codes: np.ndarray) -> Self:
        rng = check_random_state(self.random_state)
        self.device_ = device if self.estimator is None else "cpu"
        encoded = EncodedTable.fit(table, namespace(self.device_))
        check_informative(encoded.encoder.categories)
        self._encoder = encoded.encoder
        self._n_voters = self.n_estimators
        seed = rng.randint(2**31 - 1)
        kept = judged = np.arange(len(codes))
        if self.validation_fraction is not None:
            kept, judged = hold_out(codes, self.validation_fraction, rng)
        raw, self._words = encoded.features.table_raw, None
        if fitted := WordScores.fit(table, self._encoder, codes, kept, seed):
            self._words, raw = fitted[0], _beside(raw, fitted[1])
        self._scaler = None if self.estimator is None else Scaler.fit(raw, self._categories(raw))
        data = TrainingSet(self._features(raw), codes, Classes(len(self.classes_)), seed=seed)
        self._run_rounds(data, kept, judged, rng)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.floating[Any]]:
        """Each class's share of the vote.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.

        Returns
        -------
        array of shape (rows, classes)
            In the order of `classes_`; CuPy if `X` is on a GPU.
        """
        check_is_fitted(self, "history_")
        xp = namespace("cuda" if self.device_ == "cuda" and gpu_problem() is None else "cpu")
        raw = self._encoder.transform(table := as_table(X), xp, type(self).__name__)
        self._encoder.check_readable(table, raw)
        raw = self._encoder.impute(raw)
        if self._words is not None:
            raw = _beside(raw, self._words.scores(table, self._encoder))
        votes = self._model.predict(self._features(raw)).astype(np.float64)
        proba = votes / votes.sum(axis=1, keepdims=True)
        return to_device(proba, namespace("cuda" if on_device(X) else "cpu"))

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins each row's vote.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.

        Returns
        -------
        array of shape (rows,)
            Labels as they were given to `fit`.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return decode_labels(self.classes_, winners)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.
        y : array of shape (rows,)
            Their labels.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.

        Returns
        -------
        float
        """
        return compute_accuracy(self, X, y, sample_weight)

    def _run_rounds(
        self, data: TrainingSet, kept: np.ndarray, judged: np.ndarray, rng: np.random.RandomState
    ) -> None:
        learner, params = self._learner()
        codes, everything = data.host_y, np.arange(data.n_rows)
        step = max(1, round(self.drop_fraction * len(kept)))
        history, best = [], 0.0
        for number in range(self.max_rounds + 1):
            [[fit]] = fit_folds(
                learner, data, [Fold(number, kept, everything)], [params], "estimator", self.n_jobs
            )
            right = to_host(fit.held_out.argmax(axis=1) == data.y)
            scores = _accuracies(right[judged], codes[judged])
            score = scores[self.criterion]
            history.append({"round": number, "n_rows": len(kept), **scores, "score": score})
            logger.info("Margin bagging, round %d: %d rows, score %.4f.", number, len(kept), score)
            best = max(best, score)
            if score >= best - self.tol:
                self._model, self.kept_rows_, self.best_round_ = fit.model, kept, number
            margin = to_host(margins(fit.held_out, data.y if self.margin == "supervised" else None))
            # Many rows are unanimous, so ties are broken at random rather than by position.
            ranked = kept[np.lexsort((rng.permutation(len(kept)), -margin[kept]))]
            dropped = removable(ranked, codes, np.bincount(codes[kept]))[:step]
            if len(dropped) == 0 or number - self.best_round_ >= PATIENCE:
                break
            kept = np.setdiff1d(kept, dropped, assume_unique=True)
        self.history_ = pd.DataFrame(history)

    def _learner(self) -> tuple[Learner, Params]:
        if self.estimator is None:
            params = {"n_estimators": self.n_estimators, "max_features": 1.0}
            return resolve_learner("forest", "auto", self.device_), params
        bagging = BaggingClassifier(self.estimator, self.n_estimators, n_jobs=self.n_jobs)
        return UserLearner(type(self.estimator).__name__, bagging), {}

    def _features(self, raw: Array) -> Features:
        if self._scaler is None:  # trees never read the scaled view
            return Features(raw, raw[:, :0], self._categories(raw))
        return build_features(raw, self._categories(raw), self._scaler)

    def _categories(self, raw: Array) -> tuple[int, ...]:
        """The table's, and then those of any scores from words."""
        own = self._encoder.categories
        return own + (0,) * (raw.shape[1] - len(own))

    def _check_parameters(self) -> None:
        for name, known in CHOICES.items():
            if getattr(self, name) not in known:
                raise ValueError(f"{name}={getattr(self, name)!r} is unknown. Use one of {known}.")
        check_count("n_estimators", self.n_estimators, 1)
        check_count("max_rounds", self.max_rounds, 0)
        check_fraction("drop_fraction", self.drop_fraction)
        if self.validation_fraction is not None:
            check_fraction("validation_fraction", self.validation_fraction)
        if not isinstance(self.tol, Real) or not self.tol >= 0:
            raise ValueError(f"tol={self.tol!r} is not a number of at least 0.")

    def _get_pickle_state(self) -> dict[str, Any]:
        """cuML's trees are exported, so that the pickle loads without a GPU."""
        state = super()._get_pickle_state()
        if state.get("device_") == "cuda" and isinstance(state.get("_model"), LiveTrees):
            state["_model"] = state["_model"].to_serializable()
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _beside(raw: Array, scores: np.ndarray) -> Array:
    xp = array_namespace(raw)
    return xp.concatenate([raw, to_device(scores, xp)], axis=1)


def _accuracies(right: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    sizes = np.bincount(codes)
    recalls = np.bincount(codes, right)[sizes > 0] / sizes[sizes > 0]
    return {"accuracy": float(right.mean()), "hardest_class": float(recalls.min())}
