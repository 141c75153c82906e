"""The methods that only a classifier has: probabilities, threshold, recalibration and sets."""

from __future__ import annotations

import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Self, cast, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import DecisionRule, choose_rule, decide
from mc3_gpu._after_fit.decisions.costs import find_cost_matrix
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._after_fit.saving import parameters
from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._estimators.predicting import DaskCollection, predict_lazily
from mc3_gpu._tables import as_table, decode_labels
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.validation import (
    as_table_in_memory,
    compute_accuracy,
    compute_class_weights,
    find_class_positions,
    is_lazy,
)
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.warn import warn_user

MIN_RECALIBRATION_ROWS = 10
MAX_CLASSES_NAMED = 6


class TableClassifier(ClassifierMixin, TableModel):
    """A model of a table whose outputs are class probabilities."""

    classes_: NDArray[Any]

    @overload
    def predict(self, X: DaskCollection) -> Any: ...
    @overload
    def predict(self, X: object) -> NDArray[Any]: ...
    def predict(self, X: Any) -> Any:
        """The class of each row: the most probable, unless `decision` or `threshold_` moves it.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Of any type that `fit` takes, or a Dask collection; one row may be a dict. Columns go
            by name if both tables have names, and otherwise by position.

        Returns
        -------
        array of shape (rows,)
            Labels as they were given to `fit`. Input on a GPU gets CuPy output if they are
            numbers, and a Dask collection gets a lazy one.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> clf.predict(X[::50]).tolist()
        [0, 1, 2]
        """
        check_is_fitted(self)
        if is_lazy(X):
            return predict_lazily(self, "predict", X, self.classes_[:0])
        return decode_labels(self.classes_, self._predict_class_positions(as_table(X)))

    @overload
    def predict_proba(self, X: DaskCollection) -> Any: ...
    @overload
    def predict_proba(self, X: object) -> NDArray[np.floating[Any]]: ...
    def predict_proba(self, X: Any) -> Any:
        """The probability of each class for each row.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for `predict`.

        Returns
        -------
        array of shape (rows, classes)
            In the order of `classes_`. Input on a GPU gets CuPy output, and a Dask collection
            gets a lazy one.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> clf.predict_proba(X[:1]).round(1).tolist()
        [[1.0, 0.0, 0.0]]
        """
        check_is_fitted(self)
        if is_lazy(X):
            empty = np.empty((0, len(self.classes_)), np.float32)
            return predict_lazily(self, "predict_proba", X, empty, self.classes_)
        return self._predict_outputs(as_table(X), check_input=True)

    @overload
    def predict_set(
        self, X: DaskCollection, coverage: float = 0.9, by_class: bool = False
    ) -> Any: ...
    @overload
    def predict_set(
        self, X: object, coverage: float = 0.9, by_class: bool = False
    ) -> NDArray[np.bool_]: ...
    def predict_set(self, X: Any, coverage: float = 0.9, by_class: bool = False) -> Any:
        """For each row, the classes that cannot be ruled out: a conformal prediction set.

        It rests on the out-of-fold probabilities, or on the rows given to `recalibrate`. A set
        may hold several classes, or none where no class is likely enough.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for `predict`.
        coverage : float, default 0.9
            About this fraction of the sets hold the true class, if rows are like those held out.
        by_class : bool, default False
            Whether that is to hold for the rows of each class, rare ones too.

        Returns
        -------
        array of shape (rows, classes)
            True for each class in the row's set, in the order of `classes_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> clf.predict_set(X[:1], coverage=0.95).tolist()
        [[True, False, False]]
        """
        check_is_fitted(self)
        if (scores := self._state.conformal_scores) is None:
            raise ValueError(
                "This model was saved without the held-out labels that sets need. Refit it, or "
                "recalibrate it on labelled rows."
            )
        thresholds = scores.find_thresholds(coverage, by_class, self.classes_)
        proba = self.predict_proba(X)
        return proba >= (
            thresholds if is_lazy(X) else to_device(thresholds, array_namespace(proba))
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, whatever `scoring` is.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Any rows. As in scikit-learn, training rows are scored too, and flatter the model.
        y : array of shape (rows,)
            Their labels.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.

        Returns
        -------
        float

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X[::2], y[::2])
        >>> clf.score(X[1::2], y[1::2]) > 0.9
        True
        """
        return compute_accuracy(self, X, y, sample_weight)

    @property
    def positive_class_(self) -> Any:
        """Of two classes, the one that `threshold_`, F1 and the report are about; else None.

        It is the scorer's `pos_label`, or the class that the labels name (1, yes, true), or else
        the rarer of two words or the higher of two numbers.

        Examples
        --------
        >>> from sklearn.datasets import make_classification
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = make_classification(200, weights=[0.8], random_state=0)
        >>> labels = ["fraud" if label else "ok" for label in y]
        >>> MC3RClassifier(["lda"], max_levels=1).fit(X, labels).positive_class_
        'fraud'
        """
        check_is_fitted(self)
        return None if len(self.classes_) > 2 else self.classes_.tolist()[self._find_positive()]

    @property
    def threshold_(self) -> float | None:
        """The probability above which `positive_class_` is predicted; None for more classes.

        Assigning a number from 0 to 1 moves `predict`. It is saved, and stays until the next `fit`.

        Examples
        --------
        >>> from sklearn.datasets import make_classification
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = make_classification(200, random_state=0)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> before = clf.predict(X).sum()
        >>> clf.threshold_ = 0.1
        >>> bool(clf.predict(X).sum() > before)
        True
        """
        check_is_fitted(self)
        return self._get_threshold(self._state.rule)

    @threshold_.setter
    def threshold_(self, value: Any) -> None:
        check_is_fitted(self)
        if len(self.classes_) > 2:
            raise ValueError(
                f"A threshold needs two classes, and the model has {len(self.classes_)}. Fit with "
                "a `scoring` that holds your costs."
            )
        if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ValueError(f"The threshold {value!r} is not a probability. Use one from 0 to 1.")
        of_second = float(value) if self._find_positive() else 1 - float(value)
        self._state = replace(self._state, rule=DecisionRule.from_threshold(of_second))

    def recalibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Refit the calibration, the decision rule and the prediction sets; the learners stay.

        Probabilities move as far as the rows give evidence for. A second call replaces the first.
        An assigned `threshold_` stays, and so do the out-of-fold values.

        Parameters
        ----------
        X : table of shape (rows, columns)
            At least 10 rows like those that the model will see. Training rows are an error.
        y : array of shape (rows,)
            Their labels, of two classes or more.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import make_classification
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = make_classification(1500, class_sep=0.5, random_state=0)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X[:500], y[:500])
        >>> recent = [row for row in range(500, 1500) if y[row] == 0 or row % 5 == 0]
        >>> before = clf.predict_proba(X)[:, 1].mean()
        >>> bool(clf.recalibrate(X[recent], y[recent]).predict_proba(X)[:, 1].mean() < before - 0.1)
        True
        """
        check_is_fitted(self)
        table = as_table_in_memory(X)
        test = self._make_evaluation_set(table, y, sample_weight)
        labels, weights = test.labels, test.w
        if (count := np.count_nonzero(weights)) < MIN_RECALIBRATION_ROWS:
            raise ValueError(
                f"recalibrate needs {MIN_RECALIBRATION_ROWS} rows or more, and has {count}."
            )
        present = np.bincount(labels, weights, len(self.classes_)) > 0
        if present.sum() < 2:
            raise ValueError(
                f"y has only the class {self.classes_[present].tolist()[0]!r}. Pass a fair sample "
                "of recent rows, with two classes or more."
            )
        self._check_unseen(table, labels, "Pass labelled rows that it has not seen.")
        factors = compute_class_weights(self._get_class_weight(), self.classes_, labels, weights)
        weights = weights if factors is None else weights * factors[labels]

        original = copy.copy(self)
        original._state = self._replace_recalibration(None)
        proba = to_host(original._predict_outputs(table, check_input=False))
        recalibration = Recalibration.fit(proba, labels, weights)
        proba, rule = recalibration.transform(proba), self._state.rule
        was_fitted = rule is not None and rule.cut is None
        may_gain_one = rule is None and getattr(self, "decision", "") == "auto"
        if was_fitted or (may_gain_one and self._has_scorer()):
            scorer = cast(Scorer, self._make_checked_scorer(None, test.weights))
            rule = choose_rule("scoring" if was_fitted else "auto", scorer, lambda: (proba, test))
        if absent := self.classes_[~present].tolist():
            warn_user(f"y has no rows of class {absent[:10]}, so the model now takes it for rare.")
        scores = ConformalScores.from_proba(proba, labels, test.weights)
        state = self._replace_recalibration(recalibration)
        self._state = replace(state, rule=rule, set_scores=scores)
        return self

    def _replace_recalibration(self, recalibration: Recalibration | None) -> Any:
        """Return a copy of the fitted state with this recalibration instead of its present one."""
        raise NotImplementedError

    def _get_class_weight(self) -> Any:
        """Return the `class_weight` that the ensemble was fitted with."""
        raise NotImplementedError

    def _predict_class_positions(self, table: Table) -> Array:
        """Return each row's predicted class, as a position in `classes_`."""
        return decide(self._predict_outputs(table, check_input=True), self._state.rule)

    def _find_positive(self) -> int:
        """Return the position of `positive_class_` in `classes_`, of which there are two."""
        scorer = self._make_scorer(self.scoring)
        if scorer.own_positive is None:  # a saved scorer may have lost its `pos_label`
            return self._state.notes.get("positive", scorer.positive)
        return scorer.positive

    def _get_threshold(self, rule: DecisionRule | None) -> float | None:
        """Return the value that `threshold_` has under `rule`."""
        if len(self.classes_) > 2:
            return None
        of_second = 0.5 if rule is None else rule.threshold
        return of_second if self._find_positive() else round(1 - of_second, 15)

    def _encode_target(self, y: Any, n_rows: int) -> np.ndarray:
        """Return each label's position in `classes_`. An unknown label raises ValueError."""
        return find_class_positions(y, self.classes_, n_rows)

    def _describe_target(self) -> str:
        """Return a phrase such as "3 classes (a, b, c)", for summaries."""
        names = [str(label) for label in self.classes_.tolist()]
        listed = f" ({', '.join(names)})" if len(names) <= MAX_CLASSES_NAMED else ""
        return f"{len(names)} classes{listed}"

    def _make_scorer(self, scoring: Any) -> Scorer:
        """Return the `Scorer` that applies `scoring` to this model's probabilities."""
        state = self._state
        return Scorer(scoring, state.classes, state.class_counts, ranks=state.notes.get("ranks"))

    def _make_scorer_serializable(self) -> Self:
        """Return a shallow copy in which a custom scorer is its cost matrix, if it has one."""
        model = super()._make_scorer_serializable()
        becomes_text = isinstance(parameters.serialize_value(self.scoring), str)
        if callable(self.scoring) and becomes_text and self.__sklearn_is_fitted__():
            model.scoring = find_cost_matrix(self._make_scorer(self.scoring)) or self.scoring
        return model

    def _set_state(self, state: Any, device: str) -> Self:
        """Store the fitted `state`, and set `classes_` from it."""
        self.classes_ = state.classes
        return super()._set_state(state, device)
