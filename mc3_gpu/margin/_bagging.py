"""Margin bagging: bagging on ever fewer rows, dropping those with the highest ensemble margin."""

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
from mc3_gpu._utils.serializable import set_module
from mc3_gpu.margin._measures import compute_margins
from mc3_gpu.margin._rows import (
    check_fraction,
    check_informative,
    fit_folds,
    run_for_table,
    select_removable,
    split_stratified,
)
from mc3_gpu.margin._words import WordScores

logger = logging.getLogger("mc3_gpu")

CHOICES = {"margin": ("unsupervised", "supervised"), "criterion": ("accuracy", "hardest_class")}
# Scores are noisy, so the search ends only after this many poor rounds in a row.
PATIENCE = 3


@set_module("mc3_gpu.margin")
class MarginBaggingClassifier(ClassifierMixin, SavableEstimator):
    """Bagging that drops its highest-margin, most redundant training rows round by round.

    Each round fits a new ensemble on the remaining rows. The last round whose score is within
    `tol` of the best is kept. No class is cut below five rows.

    Parameters
    ----------
    estimator : classifier or None, default None
        What to bag. None is fully grown trees, by cuML on a GPU; on a CPU they learn from at most
        100,000 rows. Any other runs on the CPU and sees standardised, one-hot columns.
    n_estimators : int, default 50
        The number of voters in each round.
    margin : "unsupervised" or "supervised", default "unsupervised"
        Which margin orders the rows: that of `ensemble_margin` without the labels, or with them.
    criterion : "accuracy" or "hardest_class", default "accuracy"
        A round's score: overall accuracy, or the lowest accuracy of any class.
    drop_fraction : float, default 0.05
        The fraction of the original training rows that each round drops.
    max_rounds : int, default 15
        The most dropping rounds; a few poor ones in a row end it sooner. 0 is plain bagging.
    tol : float, default 0.001
        How much score may be given up for fewer rows.
    validation_fraction : float or None, default None
        The fraction of rows that score the rounds and are never trained on. None scores on all
        training rows, the dropped ones included.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.
    n_jobs : int or None, default None
        Threads on the CPU; None is one, and -1 is all cores.
    random_state : int, RandomState or None, default None
        Seeds the bags, the validation rows and the order of ties.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels.
    kept_rows_ : array of shape (kept,)
        The positions of the rows that the final ensemble learnt from.
    history_ : DataFrame
        For each round: `round`, `n_rows`, `accuracy`, `hardest_class`, and `score`, which
        repeats the one that `criterion` names. Round 0 is plain bagging.
    best_round_ : int
        The round that was kept.
    device_ : str
        Where the model predicts: "cpu" or "cuda".
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu.margin import MarginBaggingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MarginBaggingClassifier(n_estimators=10, max_rounds=3, random_state=0).fit(X, y)
    >>> clf.history_["n_rows"].tolist()
    [150, 142, 134, 126]
    >>> clf.predict(X[::50]).tolist()
    [0, 1, 2]
    """

    classes_: NDArray[Any]
    kept_rows_: NDArray[np.integer[Any]]
    history_: pd.DataFrame
    best_round_: int
    device_: str
    n_features_in_: int

    _variant = "margin_bagging"
    _private_state = ("_encoder", "_scaler", "_model", "_n_voters", "_words", "_class_counts")
    _words: WordScores | None = None

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        margin: str = "unsupervised",
        criterion: str = "accuracy",
        drop_fraction: float = 0.05,
        max_rounds: int = 15,
        tol: float = 0.001,
        validation_fraction: float | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.margin = margin
        self.criterion = criterion
        self.drop_fraction = drop_fraction
        self.max_rounds = max_rounds
        self.tol = tol
        self.validation_fraction = validation_fraction
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit an ensemble in each round, and keep the last one whose score is near the best.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Any table that `MC3RClassifier` takes, with text and missing values.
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
        return run_for_table(table, self.device, lambda device: self._fit_on(device, table, codes))

    def _fit_on(self, device: str, table: Any, codes: np.ndarray) -> Self:
        """Encode `table` on `device`, and fit the ensembles to the class positions `codes`."""
        rng = check_random_state(self.random_state)
        self.device_ = device if self.estimator is None else "cpu"
        prepared = EncodedTable.fit(table, namespace(self.device_))
        check_informative(prepared.encoder.categories)
        self._encoder = prepared.encoder
        self._n_voters = self.n_estimators
        seed = rng.randint(2**31 - 1)
        kept = validation = np.arange(len(codes))
        if self.validation_fraction is not None:
            kept, validation = split_stratified(codes, self.validation_fraction, rng)
        encoded, self._words = prepared.features.table_raw, None
        if fitted := WordScores.fit(table, self._encoder, codes, kept, seed):
            self._words, encoded = fitted[0], _append_columns(encoded, fitted[1])
        categories = self._get_categories(encoded)
        self._scaler = None if self.estimator is None else Scaler.fit(encoded, categories)
        data = TrainingSet(
            self._make_features(encoded), codes, Classes(len(self.classes_)), seed=seed
        )
        self._run_rounds(data, kept, validation, rng)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.floating[Any]]:
        """Predict class probabilities: each class's fraction of the votes.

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
        encoded = self._encoder.transform(table := as_table(X), xp, type(self).__name__)
        self._encoder.check_readable(table, encoded)
        encoded = self._encoder.impute(encoded)
        if self._words is not None:
            encoded = _append_columns(encoded, self._words.transform(table, self._encoder))
        votes = self._model.predict(self._make_features(encoded)).astype(np.float64)
        proba = votes / votes.sum(axis=1, keepdims=True)
        return to_device(proba, namespace("cuda" if on_device(X) else "cpu"))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class with the most votes for each row.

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
        """Return the accuracy of `predict` on the given rows.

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
        self,
        data: TrainingSet,
        kept: np.ndarray,
        validation: np.ndarray,
        rng: np.random.RandomState,
    ) -> None:
        """Alternately fit on the rows `kept`, score on `validation`, and drop high margins.

        Logs each round, and stores the chosen model, `kept_rows_`, `best_round_` and `history_`.
        """
        learner, params = self._make_learner()
        codes, all_rows = data.host_y, np.arange(data.n_rows)
        step = max(1, round(self.drop_fraction * len(kept)))
        history, best = [], 0.0
        for number in range(self.max_rounds + 1):
            [[fit]] = fit_folds(
                learner, data, [Fold(number, kept, all_rows)], [params], "estimator", self.n_jobs
            )
            correct = to_host(fit.held_out.argmax(axis=1) == data.y)
            scores = _compute_accuracies(correct[validation], codes[validation])
            score = scores[self.criterion]
            history.append({"round": number, "n_rows": len(kept), **scores, "score": score})
            logger.info("Margin bagging, round %d: %d rows, score %.4f.", number, len(kept), score)
            best = max(best, score)
            if score >= best - self.tol:
                self._model, self.kept_rows_, self.best_round_ = fit.model, kept, number
            labels = data.y if self.margin == "supervised" else None
            margin = to_host(compute_margins(fit.held_out, labels))
            # Many rows are unanimous, so ties are broken at random rather than by position.
            ranked = kept[np.lexsort((rng.permutation(len(kept)), -margin[kept]))]
            dropped = select_removable(ranked, codes, np.bincount(codes[kept]))[:step]
            if len(dropped) == 0 or number - self.best_round_ >= PATIENCE:
                break
            kept = np.setdiff1d(kept, dropped, assume_unique=True)
        self.history_ = pd.DataFrame(history)

    def _make_learner(self) -> tuple[Learner, Params]:
        """Return the learner that fits one round's ensemble, and its parameters."""
        if self.estimator is None:
            params = {"n_estimators": self.n_estimators, "max_features": 1.0}
            return resolve_learner("forest", "auto", self.device_), params
        bagging = BaggingClassifier(self.estimator, self.n_estimators, n_jobs=self.n_jobs)
        return UserLearner(type(self.estimator).__name__, bagging), {}

    def _make_features(self, encoded: Array) -> Features:
        """Wrap the `encoded` table as a learner's input, scaled for a user's estimator."""
        if self._scaler is None:  # trees never read the scaled view
            return Features(encoded, encoded[:, :0], self._get_categories(encoded))
        return build_features(encoded, self._get_categories(encoded), self._scaler)

    def _get_categories(self, encoded: Array) -> tuple[int, ...]:
        """Return the number of categories in each column of `encoded`; 0 for a numeric column."""
        categories = self._encoder.categories
        return categories + (0,) * (encoded.shape[1] - len(categories))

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
        """Return the state to pickle, with cuML's trees exported so that it needs no GPU."""
        state = super()._get_pickle_state()
        if state.get("device_") == "cuda" and isinstance(state.get("_model"), LiveTrees):
            state["_model"] = state["_model"].to_serializable()
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _append_columns(encoded: Array, scores: np.ndarray) -> Array:
    """Return the encoded table with the host array `scores` as further columns."""
    xp = array_namespace(encoded)
    return xp.concatenate([encoded, to_device(scores, xp)], axis=1)


def _compute_accuracies(correct: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    """Return the accuracy and the lowest recall of any class, given which rows are `correct`."""
    sizes = np.bincount(codes)
    recalls = np.bincount(codes, correct)[sizes > 0] / sizes[sizes > 0]
    return {"accuracy": float(correct.mean()), "hardest_class": float(recalls.min())}
