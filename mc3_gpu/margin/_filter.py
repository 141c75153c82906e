"""A meta-estimator that cleans the training labels before it fits a classifier."""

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
from mc3_gpu._utils.serializable import set_module
from mc3_gpu._utils.warn import ignore_warnings
from mc3_gpu.margin._mislabels import get_row_index, make_suspect_table, rank_suspects
from mc3_gpu.margin._rows import check_fraction, select_removable, split_stratified

logger = logging.getLogger("mc3_gpu")

ACTIONS = ("remove", "relabel")


def _estimator_has(method: str) -> Callable[[Any], bool]:
    """Return a test for `available_if`: whether the wrapped estimator has `method`."""
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


@set_module("mc3_gpu.margin")
class MislabelFilterClassifier(ClassifierMixin, MetaEstimatorMixin, SavableEstimator):
    """Removes or relabels suspect rows, then fits `estimator` on the cleaned data.

    The rows that lose their out-of-fold vote are ranked by margin, as in `find_mislabeled`. For
    each cut, that fraction of them is cleaned and `estimator` is scored on validation rows. The
    best cut (the smallest, in a tie) is applied to all rows. No class is cut below five rows.

    Parameters
    ----------
    estimator : classifier
        It gets rows and labels as they were given, and keeps its own device and threads.
    action : "remove" or "relabel", default "remove"
        Whether a suspect row is left out, or gets the class that won its vote.
    cuts : sequence of floats, default (0.0, 0.25, 0.5, 0.75, 1.0)
        The fractions of the outvoted rows to try, each at the cost of a fit. A single one needs no
        validation.
    validation_fraction : float, default 0.2
        The fraction of rows held out to choose the cut, unless `fit` is given validation rows.
    scoring : str, scorer or None, default None
        What chooses the cut; None is accuracy.
    voters : list or None, default None
        As in `find_mislabeled`.
    cv : int, default 5
        As in `find_mislabeled`.
    device : "auto", "cpu" or "cuda", default "auto"
        As in `find_mislabeled`.
    n_jobs : int or None, default None
        As in `find_mislabeled`.
    random_state : int, RandomState or None, default None
        Seeds the vote, the validation rows, and `estimator` where that has no seed of its own.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels.
    estimator_ : classifier
        A copy of `estimator`, fitted on the cleaned rows.
    mislabeled_ : DataFrame
        The rows that were removed or relabelled, laid out as by `find_mislabeled`.
    cut_ : float
        The cut that was applied.
    history_ : DataFrame
        For each cut tried: `cut`, `n_cleaned` and the validation `score`. Empty for a single cut.
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu.margin import MislabelFilterClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> y[0] = 2  # a wrong label
    >>> tree = DecisionTreeClassifier()
    >>> clf = MislabelFilterClassifier(tree, cuts=[1.0], voters=["knn"], random_state=0).fit(X, y)
    >>> clf.predict(X[:1]).tolist()
    [0]
    """

    classes_: NDArray[Any]
    estimator_: Any
    mislabeled_: pd.DataFrame
    cut_: float
    history_: pd.DataFrame
    n_features_in_: int

    _variant = "mislabel_filter"
    _private_state = ("_class_counts",)

    def __init__(
        self,
        estimator: Any,
        *,
        action: str = "remove",
        cuts: Any = (0.0, 0.25, 0.5, 0.75, 1.0),
        validation_fraction: float = 0.2,
        scoring: Any = None,
        voters: Any = None,
        cv: int = 5,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.action = action
        self.cuts = cuts
        self.validation_fraction = validation_fraction
        self.scoring = scoring
        self.voters = voters
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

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
            out of the fits that compare the cuts.
        y_val : array or None, default None
            Their labels, ideally checked ones. Pass both or neither.

        Returns
        -------
        self
        """
        cuts = self._check_parameters()
        if (X_val is None) != (y_val is None):
            raise ValueError("Only one of X_val and y_val was given. Pass both or neither.")
        rng = check_random_state(self.random_state)
        template = self._clone_with_seed(rng)
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        self.classes_, codes = encode_labels(y, table.shape[0])
        check_order(X, y=y)
        self._class_counts = np.bincount(codes)
        ranks = declared_ranks(y, self.classes_)
        scorer = self._make_scorer(template, ranks)
        # Polars and Arrow tables are kept, because a pipeline may expect their type.
        given = X if hasattr(X, "schema") else table

        def rank(rows: np.ndarray) -> pd.DataFrame:
            return self._rank_removable(take_rows(table, rows), codes[rows], rng)

        all_rows = np.arange(len(codes))
        ranked = rank(all_rows)
        history = []
        if len(cuts) > 1:
            train, train_ranked = all_rows, ranked
            if X_val is None:
                train, validation = split_stratified(codes, self.validation_fraction, rng)
                # Rank again, so that the validation labels do not leak into the cleaning.
                train_ranked = rank(train)
                X_val, y_val = take_rows(given, validation), self.classes_[codes[validation]]
            elif len(train := _exclude_validation_rows(table, X_val)) < len(codes):
                train_ranked = rank(train)
            scores: dict[int, float] = {}
            for cut in cuts:
                count = round(cut * len(train_ranked))
                if count not in scores:
                    suspects = train_ranked[:count]
                    model = self._fit_cleaned(template, given, codes, ranks, train, suspects)
                    scores[count] = scorer(_HostOutputWrapper(model), X_val, to_host(y_val))
                history.append((cut, count, scores[count]))
                logger.info("Cleaning %d rows scores %.4f.", count, scores[count])
        self.history_ = pd.DataFrame(history, columns=["cut", "n_cleaned", "score"])
        if history and self.history_["score"].isna().all():
            raise ValueError(
                "Every cut scored NaN. Choose another scoring, or validate on more rows."
            )
        self.cut_ = cuts[self.history_["score"].argmax()] if history else cuts[0]
        suspects = ranked[: round(self.cut_ * len(ranked))]
        self.mislabeled_ = make_suspect_table(suspects, self.classes_, codes, get_row_index(X, y))
        self.estimator_ = self._fit_cleaned(template, given, codes, ranks, all_rows, suspects)
        return self

    def predict(self, X: Any) -> Any:
        """Predict classes with `estimator_`.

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

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Predict class probabilities with `estimator_`, if it has this method.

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

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Compute the decision function of `estimator_`, if it has this method.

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

    def _drop_training_rows(self) -> Self:
        """Return a copy to save, whose `mislabeled_` has row positions as its index."""
        model = super()._drop_training_rows()
        if hasattr(self, "mislabeled_"):  # the table's index may name people
            model.mislabeled_ = self.mislabeled_.set_axis(self.mislabeled_["row"].to_numpy())
        return model

    def _make_scorer(
        self, template: Any, ranks: list[int] | None
    ) -> Callable[[Any, Any, Any], float]:
        """Return a `scorer(model, X, y)` that respects the positive class and ordered labels."""
        scoring = "accuracy" if self.scoring is None else self.scoring
        sklearn_scorer = check_scoring(template, scoring)
        own_scorer = Scorer(scoring, self.classes_, self._class_counts, ranks=ranks)
        # A custom callable may need more of the model than its predictions.
        if not (isinstance(scoring, str) or hasattr(scoring, "set_score_request")):
            return sklearn_scorer
        if not own_scorer.needs_positive and ranks is None:
            return sklearn_scorer
        own_scorer.check(weighted=False)

        def score(model: Any, X: Any, y: Any) -> float:
            evaluation = EvaluationSet(find_class_positions(y, self.classes_, len(y)), None, np)
            if own_scorer.reads_labels:
                predicted = find_class_positions(model.predict(X), self.classes_, len(y))
                return own_scorer.score_decisions(predicted, evaluation)
            if hasattr(model, "predict_proba"):
                return own_scorer(model.predict_proba(X), evaluation)
            return own_scorer(softmax(expand_binary_scores(model.decision_function(X))), evaluation)

        return score

    def _rank_removable(
        self, table: Any, codes: np.ndarray, rng: np.random.RandomState
    ) -> pd.DataFrame:
        """Return the result of `rank_suspects`, without rows that a small class cannot spare."""
        ranked = rank_suspects(table, codes, self.voters, self.cv, self.device, self.n_jobs, rng)
        allowed = select_removable(ranked["row"].to_numpy(), codes, np.bincount(codes))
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
        """Fit a clone of `template` on `rows`, after cleaning the `suspects` among them."""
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

    def _check_parameters(self) -> list[float]:
        """Validate the parameters, and return the distinct cuts in ascending order."""
        if self.action not in ACTIONS:
            raise ValueError(f"action={self.action!r} is unknown. Use one of {ACTIONS}.")
        check_fraction("validation_fraction", self.validation_fraction)
        cuts = list(self.cuts) if np.ndim(self.cuts) == 1 else []
        if not cuts or not all(isinstance(cut, Real) and 0 <= float(cut) <= 1 for cut in cuts):
            raise ValueError(
                f"cuts={self.cuts!r} is not a list of fractions from 0 to 1, as in [0, 0.5, 1]."
            )
        return sorted({float(cut) for cut in cuts})

    def _clone_with_seed(self, rng: np.random.RandomState) -> Any:
        """Clone `estimator` with fixed seeds, so that scores differ only by the cleaning."""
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


def _exclude_validation_rows(table: Any, X_val: Any) -> np.ndarray:
    """Return the positions of the rows of `table` that are not also in `X_val`.

    A row that is duplicated within `table` is kept, since it is expected to recur elsewhere too.
    Raises ValueError if `X_val` holds most of the rows.
    """
    with ignore_warnings():  # ranking the rows has already issued them
        encoder = TableEncoder.fit(table)
        own, others = (hash_rows(encoder.transform(rows)) for rows in (table, X_val))
    kept = np.flatnonzero(pd.Series(own).duplicated(keep=False) | ~np.isin(own, others))
    if 2 * len(kept) < len(own):
        raise ValueError(
            "X_val holds most of the training rows, so it cannot validate a fit on them. Pass "
            "other rows, or leave out X_val and y_val."
        )
    return kept


class _HostOutputWrapper:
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
