"""What can change after a fit without touching the learners: threshold, calibration and sets."""

from __future__ import annotations

import copy
from numbers import Real
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import DecisionRule, choose_rule
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._device import array_namespace, to_device, to_host
from mc3_gpu._estimators import lazy
from mc3_gpu._estimators.table_classifier import TableClassifier
from mc3_gpu._tables.validation import as_table_in_memory, compute_class_weights, is_lazy
from mc3_gpu._utils.warn import warn_user

MIN_ROWS = 10


class AdjustableClassifier(TableClassifier):
    _recalibration: Recalibration | None = None
    _set_scores: ConformalScores | None = None
    _oof_rule: DecisionRule | None = None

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
        return None if len(self.classes_) > 2 else self.classes_.tolist()[self._positive()]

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
        return self._threshold_under(self._rule)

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
        self._rule = DecisionRule.above(float(value) if self._positive() else 1 - float(value))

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
        truth = self._truth(table, y, sample_weight)
        labels, weights = truth.labels, truth.w
        if (count := np.count_nonzero(weights)) < MIN_ROWS:
            raise ValueError(f"recalibrate needs {MIN_ROWS} rows or more, and has {count}.")
        present = np.bincount(labels, weights, len(self.classes_)) > 0
        if present.sum() < 2:
            raise ValueError(
                f"y has only the class {self.classes_[present].tolist()[0]!r}. Pass a fair sample "
                "of recent rows, with two classes or more."
            )
        self._check_unseen(table, labels, "Pass labelled rows that it has not seen.")
        shift = compute_class_weights(self._class_weight(), self.classes_, labels, weights)
        trial = copy.copy(self)
        trial._calibrate(None)
        proba = to_host(trial._proba(table, watch=False))
        wanted = weights if shift is None else weights * shift[labels]
        recalibration = Recalibration.fit(proba, labels, wanted)
        proba, rule = recalibration.proba(proba), self._rule
        if rule is not None and rule.cut is None:
            rule = choose_rule("scoring", self._scorer(None, truth), lambda: (proba, truth))
        elif rule is None and getattr(self, "decision", "") == "auto" and self._has_scorer():
            rule = choose_rule("auto", self._scorer(None, truth), lambda: (proba, truth))
        if absent := self.classes_[~present].tolist():
            warn_user(f"y has no rows of class {absent[:10]}, so the model now takes it for rare.")
        self._oof_rule = self._out_of_fold_rule()
        self._calibrate(recalibration)
        self._rule, self._set_scores = (
            rule,
            ConformalScores.from_proba(proba, labels, truth.weights),
        )
        return self

    @overload
    def predict_set(self, X: lazy.Lazy, coverage: float = 0.9, by_class: bool = False) -> Any: ...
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
            About this share of the sets hold the true class, if rows are like those held out.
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
        if (scores := self._scores_for_sets()) is None:
            raise ValueError(
                "This model was saved without the held-out labels that sets need. Refit it, or "
                "recalibrate it on labelled rows."
            )
        cuts = scores.cuts(coverage, by_class, self.classes_)
        if is_lazy(X):
            return self.predict_proba(X) >= cuts
        proba = self.predict_proba(X)
        return proba >= to_device(cuts, array_namespace(proba))

    def _out_of_fold_rule(self) -> DecisionRule | None:
        """Return the rule that suits the out-of-fold values, which `recalibrate` does not move."""
        return self._rule if self._recalibration is None else self._oof_rule

    def _threshold_under(self, rule: DecisionRule | None) -> float | None:
        if len(self.classes_) > 2:
            return None
        of_second = 0.5 if rule is None else rule.threshold
        return of_second if self._positive() else round(1 - of_second, 15)

    def _scores_for_sets(self) -> ConformalScores | None:
        return self._set_scores

    def _calibrate(self, recalibration: Recalibration | None) -> None:
        """Put this in the place of the present one, changing no object that a copy shares."""
        self._recalibration = recalibration

    def _class_weight(self) -> Any:
        """The `class_weight` whose reweighted classes the probabilities are those of."""
        raise NotImplementedError
