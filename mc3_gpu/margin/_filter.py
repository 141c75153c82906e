"""Cleans the training labels before any classifier sees them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from mc3_gpu._after_fit.inspection.seen_rows import hash_rows
from mc3_gpu._after_fit.saving.estimator import SavableEstimator
from mc3_gpu._device import to_host
from mc3_gpu._learners.models import expand_binary_scores, softmax
from mc3_gpu._tables import TableEncoder, as_table, encode_labels
from mc3_gpu._tables.inputs import take_rows
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import compute_accuracy, find_class_positions
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer, declared_ranks
from mc3_gpu._utils.warn import ignore_warnings
from mc3_gpu.margin._mislabels import rank_outvoted, row_index, with_labels
from mc3_gpu.margin._rows import check_fraction, hold_out, removable

logger = logging.getLogger("mc3_gpu")

ACTIONS = ("remove", "relabel")


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class BaseMislabelFilter(ClassifierMixin, MetaEstimatorMixin, SavableEstimator):
    """The work of `MislabelFilterClassifier`."""

    estimator: Any
    action: str
    cuts: Any
    validation_fraction: float
    scoring: Any
    voters: Any
    cv: int
    device: str
    n_jobs: int | None
    random_state: Any

    classes_: NDArray[Any]
    estimator_: Any
    mislabeled_: pd.DataFrame
    cut_: float
    history_: pd.DataFrame
    n_features_in_: int

    _private_state = ("_class_counts",)

    def fit(self, X: Any, y: Any, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Choose a cut, clean the rows, and fit `estimator` on them.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A table that both `estimator` and `MC3RClassifier` take.
        y : array of shape (rows,)
            The labels.
        X_val : table or None, default None
            Rows to choose the cut on, in the place of held-out ones. Any that `X` has too are left
            out of the trial fits.
        y_val : array or None, default None
            Their labels, ideally checked ones. Pass both or neither.

        Returns
        -------
        self
        """
        cuts = self._checked_cuts()
        if (X_val is None) != (y_val is None):
            raise ValueError("Only one of X_val and y_val was given. Pass both or neither.")
        rng = check_random_state(self.random_state)
        template = self._seeded_estimator(rng)
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        self.classes_, codes = encode_labels(y, table.shape[0])
        check_order(X, y=y)
        self._class_counts = np.bincount(codes)
        ranks = declared_ranks(y, self.classes_)
        scorer = self._scorer(template, ranks)
        # Polars and Arrow tables are kept, because a pipeline may expect their type.
        given = X if hasattr(X, "schema") else table

        def rank(rows: np.ndarray) -> pd.DataFrame:
            return self._rank(take_rows(table, rows), codes[rows], rng)

        everything = np.arange(len(codes))
        ranked = rank(everything)
        history = []
        if len(cuts) > 1:
            train, trial = everything, ranked
            if X_val is None:
                train, held = hold_out(codes, self.validation_fraction, rng)
                # Ranked anew, so that the validation labels have no say in the cleaning.
                trial, X_val, y_val = (
                    rank(train),
                    take_rows(given, held),
                    self.classes_[codes[held]],
                )
            elif len(train := _rows_not_in(table, X_val)) < len(codes):
                trial = rank(train)
            scores: dict[int, float] = {}
            for cut in cuts:
                count = round(cut * len(trial))
                if count not in scores:
                    model = self._fit_cleaned(template, given, codes, ranks, train, trial[:count])
                    scores[count] = scorer(_HostOutput(model), X_val, to_host(y_val))
                history.append((cut, count, scores[count]))
                logger.info("Cleaning %d rows scores %.4f.", count, scores[count])
        self.history_ = pd.DataFrame(history, columns=["cut", "n_cleaned", "score"])
        if history and self.history_["score"].isna().all():
            raise ValueError(
                "Every cut scored NaN. Choose another scoring, or validate on more rows."
            )
        self.cut_ = cuts[self.history_["score"].argmax()] if history else cuts[0]
        suspects = ranked[: round(self.cut_ * len(ranked))]
        self.mislabeled_ = with_labels(suspects, self.classes_, codes, row_index(X, y))
        self.estimator_ = self._fit_cleaned(template, given, codes, ranks, everything, suspects)
        return self

    def predict(self, X: Any) -> Any:
        """The classes that `estimator_` predicts.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.

        Returns
        -------
        array of shape (rows,)
        """
        check_is_fitted(self, "estimator_")
        return self.estimator_.predict(X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """The probabilities of `estimator_`, if it has this method.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.

        Returns
        -------
        array of shape (rows, classes)
        """
        check_is_fitted(self, "estimator_")
        return self.estimator_.predict_proba(X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """The scores of `estimator_`, if it has this method.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.

        Returns
        -------
        array of shape (rows, classes)
            Or (rows,) for two classes.
        """
        check_is_fitted(self, "estimator_")
        return self.estimator_.decision_function(X)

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

    def _drop_training_rows(self) -> Self:
        model = super()._drop_training_rows()
        if hasattr(self, "mislabeled_"):  # the table's index may name people
            model.mislabeled_ = self.mislabeled_.set_axis(self.mislabeled_["row"].to_numpy())
        return model

    def _scorer(self, template: Any, ranks: list[int] | None) -> Callable[[Any, Any, Any], float]:
        """scikit-learn's, unless its metric needs the positive class or the labels' order."""
        scoring = "accuracy" if self.scoring is None else self.scoring
        theirs = check_scoring(template, scoring)
        ours = Scorer(scoring, self.classes_, self._class_counts, ranks=ranks)
        # A plain function may ask more of the model than a metric does.
        if not (isinstance(scoring, str) or hasattr(scoring, "set_score_request")):
            return theirs
        if not ours.needs_positive and ranks is None:
            return theirs
        ours.check(weighted=False)

        def score(model: Any, X: Any, y: Any) -> float:
            truth = EvaluationSet(find_class_positions(y, self.classes_, len(y)), None, np)
            if ours.reads_labels:
                called = find_class_positions(model.predict(X), self.classes_, len(y))
                return ours.score_decisions(called, truth)
            if hasattr(model, "predict_proba"):
                return ours(model.predict_proba(X), truth)
            return ours(softmax(expand_binary_scores(model.decision_function(X))), truth)

        return score

    def _rank(self, table: Any, codes: np.ndarray, rng: np.random.RandomState) -> pd.DataFrame:
        ranked = rank_outvoted(table, codes, self.voters, self.cv, self.device, self.n_jobs, rng)
        allowed = removable(ranked["row"].to_numpy(), codes, np.bincount(codes))
        return ranked[ranked["row"].isin(allowed)]

    def _fit_cleaned(
        self,
        template: Any,
        X: Any,
        codes: np.ndarray,
        ranks: list[int] | None,
        rows: np.ndarray,
        suspects: pd.DataFrame,
    ) -> Any:
        """Fit on `rows`, among which `suspects` gives positions."""
        labels, cleaned = codes[rows], suspects["row"].to_numpy()
        if self.action == "relabel":
            labels[cleaned] = suspects["winner"]
        else:
            rows, labels = np.delete(rows, cleaned), np.delete(labels, cleaned)
        model, y = clone(template), self.classes_[labels]
        if ranks is not None:
            y = pd.Series(pd.Categorical(y, self.classes_[np.argsort(ranks)], ordered=True))
        model.fit(take_rows(X, rows), y)
        return model

    def _checked_cuts(self) -> list[float]:
        if self.action not in ACTIONS:
            raise ValueError(f"action={self.action!r} is unknown. Use one of {ACTIONS}.")
        check_fraction("validation_fraction", self.validation_fraction)
        cuts = list(self.cuts) if np.ndim(self.cuts) == 1 else []
        if not cuts or not all(isinstance(cut, Real) and 0 <= float(cut) <= 1 for cut in cuts):
            raise ValueError(
                f"cuts={self.cuts!r} is not a list of shares from 0 to 1, as in [0, 0.5, 1]."
            )
        return sorted({float(cut) for cut in cuts})

    def _seeded_estimator(self, rng: np.random.RandomState) -> Any:
        """One seed serves every cut, so that their scores differ only by the cleaning."""
        estimator = clone(self.estimator)
        seeds = {
            key: rng.randint(2**31 - 1)
            for key, value in estimator.get_params().items()
            if key.rpartition("__")[2] == "random_state" and value is None
        }
        return estimator.set_params(**seeds)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _rows_not_in(table: Any, X_val: Any) -> np.ndarray:
    """Return the positions of the training rows, less those that are validation rows too.

    A row that recurs in training is bound to recur elsewhere, and stays.
    """
    with ignore_warnings():  # the vote has given them
        encoder = TableEncoder.fit(table)
        own, others = (hash_rows(encoder.transform(rows)) for rows in (table, X_val))
    kept = np.flatnonzero(pd.Series(own).duplicated(keep=False) | ~np.isin(own, others))
    if 2 * len(kept) < len(own):
        raise ValueError(
            "X_val holds most of the training rows, so it cannot judge a fit on them. Pass other "
            "rows, or leave out X_val and y_val."
        )
    return kept


class _HostOutput:
    """A fitted classifier whose predictions reach scikit-learn's scorers as NumPy arrays."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._model, name)
        if name not in ("predict", "predict_proba", "decision_function"):
            return attribute

        def on_host(X: Any) -> np.ndarray:
            return to_host(attribute(X))

        on_host.__name__ = name  # Scorers tell the methods apart by it.
        return on_host
