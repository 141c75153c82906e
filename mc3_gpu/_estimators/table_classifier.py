"""What follows from a model's probabilities alone: classes, reasons and drift."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Self, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import DecisionRule, decide, score_with_rule
from mc3_gpu._after_fit.decisions.costs import find_cost_matrix
from mc3_gpu._after_fit.inspection import drift
from mc3_gpu._after_fit.inspection.explanation import build_explanation
from mc3_gpu._after_fit.inspection.importances import permutation_importances
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._after_fit.inspection.synthetic import synthesize
from mc3_gpu._after_fit.saving import parameters
from mc3_gpu._after_fit.saving.estimator import SavableEstimator
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._device import Array, namespace
from mc3_gpu._estimators import lazy
from mc3_gpu._tables import TableEncoder, as_table, decode_labels
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import (
    as_table_in_memory,
    check_count,
    compute_accuracy,
    find_class_positions,
    is_lazy,
    normalize_sample_weight,
)
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.warn import ignore_warnings


class TableClassifier(ClassifierMixin, SavableEstimator):
    """The base of the ensembles and of a distilled model."""

    scoring: Any
    classes_: NDArray[Any]
    n_features_in_: int
    feature_names_in_: NDArray[Any]
    device_: str
    _encoder: TableEncoder
    _notes: dict[str, Any]
    _rule: DecisionRule | None
    _profile: Profile | None
    _background: SerializedFrame | None

    @overload
    def predict(self, X: lazy.Lazy) -> Any: ...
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
            return lazy.map_lazily(self, "predict", X)
        return decode_labels(self.classes_, self._decided(as_table(X)))

    @overload
    def predict_proba(self, X: lazy.Lazy) -> Any: ...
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
            return lazy.map_lazily(self, "predict_proba", X)
        return self._proba(as_table(X), watch=True)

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

    def columns(self) -> pd.DataFrame:
        """How each column of the training table was read.

        Returns
        -------
        DataFrame
            A row for each: `column`, its `kind`, such as "number", "category" or "text", and a
            `detail` of what was made of it.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X.assign(site="A"), y)
        >>> clf.columns()["kind"].tolist()
        ['number', 'number', 'number', 'number', 'constant']
        """
        check_is_fitted(self)
        return self._encoder.describe()

    def importances(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        scoring: Any = None,
        n_repeats: int = 5,
        max_rows: int = 2000,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """How much the score drops when each column is shuffled.

        Columns that carry the same information share the credit.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Rows that the model has not seen. An ensemble also takes its whole training table, and
            then predicts each row with the fold models that did not train on it.
        y : array of shape (rows,)
            Their labels.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.
        scoring : str, scorer or None, default None
            The score; None is the model's own.
        n_repeats : int, default 5
            How often each column is shuffled.
        max_rows : int, default 2000
            Each repeat predicts at most this many rows, once for each column.
        random_state : int, RandomState or None, default 0
            Seeds the sample and the shuffles.

        Returns
        -------
        DataFrame
            `column`, `importance` (the mean drop) and `spread` (its standard deviation), the most
            important first.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X[::2], y[::2])
        >>> sorted(clf.importances(X[1::2], y[1::2])["column"][:2])
        ['petal length (cm)', 'petal width (cm)']
        """
        check_count("n_repeats", n_repeats, 1)
        check_count("max_rows", max_rows, 2)
        table = self._checked(X)
        truth = self._truth(table, y, sample_weight)
        scorer = self._scorer(scoring, truth)
        predictors, judges = self._held_out_predictors(table, truth.labels)

        def score(proba: np.ndarray, among: np.ndarray) -> float:
            weights = None if truth.weights is None else truth.weights[among]
            return score_with_rule(
                self._rule, scorer, proba, EvaluationSet(truth.labels[among], weights, np)
            )

        rng = check_random_state(random_state)
        return permutation_importances(
            predictors, judges, table, truth.labels, score, n_repeats, max_rows, rng
        )

    def explain(self, X: Any, *, background: Any = None) -> Any:
        """Each column's share in each row's probabilities. Needs the extra `explain`.

        The shares are Shapley values over your own columns, so a date or a text counts as one.
        The first call may take a few seconds to prepare.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows to explain. A row's shares do not depend on the others.
        background : table or None, default None
            The rows to compare with. None is typical training rows or, in a model that was saved
            without those, synthetic rows with their distribution.

        Returns
        -------
        shap.Explanation
            - `values` (rows, columns, classes), summed over the columns and added to
              `base_values` (rows, classes), give `predict_proba`.
            - `data` has the cells.
            - `words` is a DataFrame of each text's ten strongest words: `row`, `column`, `word`,
              `class` and `effect`, which is what the probability loses without the word.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> shares = clf.explain(X[:2], background=X[::15])
        >>> shares.values.shape
        (2, 4, 3)
        >>> total = shares.base_values + shares.values.sum(axis=1)
        >>> bool(abs(total - clf.predict_proba(X[:2])).max() < 1e-4)
        True
        """
        table, predictor = self._checked(X), self._predictor()
        if background is not None:
            others = predictor.select(self._checked(background))
        elif self._background is not None:
            others = self._background.rebuild()[predictor.positions]
        else:
            raise ValueError(
                "This model was saved without training rows to compare with. Refit it, or pass "
                "some as background."
            )
        return build_explanation(self, predictor, table, others)

    def drift(self, X: Any) -> pd.DataFrame:
        """How far each column of new rows has moved from training.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The new rows. They need no labels.

        Returns
        -------
        DataFrame
            A row for each `column`, with its `kind`, the most changed first.

            - `distance`: the share of rows that would have to move to restore its histogram.
            - `gaps`, `unseen`: the shares of rows with a gap, and with a new category or a value
              far out of range. `training_gaps` and `training_unseen` are what to expect.
            - `finding`: any large move that chance cannot explain, or else "".

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> X["sepal width (cm)"] *= 10
        >>> clf.drift(X).query("finding != ''")["column"].tolist()
        ['sepal width (cm)']
        """
        check_is_fitted(self)
        return self._drift([as_table_in_memory(X)])

    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        segments: Any = (),
        show_rows: bool = False,
    ) -> None:
        """Write one HTML file on the model, which opens offline. Needs the extra `report`.

        Parameters
        ----------
        path : path
            The file to write.
        X : table of shape (rows, columns) or None, default None
            Rows that the model has not seen. They add drift and, with `y`, test results. Without
            them, all scores are out of fold. Training rows with `y` are an error.
        y : array of shape (rows,) or None, default None
            Their labels. A distilled model needs `X` and `y`, as does one from before 0.3.0.
        segments : list of column names, default ()
            The test results are also given within each value of these columns of `X`, or within
            ranges of many numbers. The model need not read them.
        show_rows : bool, default False
            Mistakes are named by their position, counted from 0. True adds their index and some
            of their cells, so share that file as you would the rows.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X[::2], y[::2])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "report.html")
        ...     clf.report(path, X[1::2], y[1::2], segments=["sepal width (cm)"])
        ...     "75 test rows" in path.read_text("utf-8")
        True
        """
        check_is_fitted(self)
        from mc3_gpu._after_fit.report.page import report

        report(self, path, X, y, segments, show_rows)

    def _drift(self, batches: Iterable[Table]) -> pd.DataFrame:
        if (profile := self._profile) is None:
            raise ValueError("This model was saved without a profile of its table. Refit it.")
        encoded = ((X, self._encoded(X, watch=False)) for X in batches)
        return drift.measure_drift(profile, self._encoder, encoded)

    def _proba(self, table: Table, watch: bool) -> Array:
        """With `watch`, gross drift gives a warning."""
        raise NotImplementedError

    def _decided(self, table: Table) -> Array:
        """Each row's position in `classes_`."""
        return decide(self._proba(table, watch=True), self._rule)

    def _positions_read(self) -> list[int]:
        return [column.position for column in self._encoder.used]

    def _set_table(
        self, classes: np.ndarray, encoder: TableEncoder, rule: DecisionRule | None
    ) -> None:
        self.classes_, self._encoder, self._rule = classes, encoder, rule
        self.n_features_in_ = encoder.n_features_in
        if encoder.feature_names_in is not None:
            self.feature_names_in_ = np.array(encoder.feature_names_in, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _encoded(self, table: Table, watch: bool) -> Array:
        raw = self._encoder.transform_table(table, namespace(self.device_), type(self).__name__)
        if watch:
            self._encoder.check_readable(table, raw)
        if watch and self._profile is not None:
            drift.warn_of_drift(self._profile, self._encoder, table, raw)
        return raw

    def _checked(self, X: Any) -> Table:
        """`X` as a table, after any error or warning that predicting it would give."""
        check_is_fitted(self)
        table = as_table_in_memory(X)
        self._encoded(table, watch=True)
        return table

    def _predictor(self) -> RowPredictor:
        return RowPredictor(
            lambda X: self._proba(X, watch=False), self._encoder, self._positions_read()
        )

    def _held_out_predictors(
        self, table: Table, labels: np.ndarray
    ) -> tuple[list[RowPredictor], np.ndarray]:
        """Return some predictors and, for each row, the number of one that did not train on it."""
        self._check_unseen(table, labels, "Pass rows that it has not seen.")
        return [self._predictor()], np.zeros(table.shape[0], np.int64)

    def _check_unseen(self, table: Table, labels: np.ndarray, remedy: str) -> None:
        """Refuse test rows of which more are training rows than chance explains."""
        with ignore_warnings():  # prediction gives them
            overlap = self._training_overlap(self._encoded(table, watch=False), labels)
        if overlap:
            raise ValueError(
                f"About {overlap:.0%} of these rows are the model's training rows, on which it "
                f"looks better than it is. {remedy}"
            )

    def _training_overlap(self, raw: Array, labels: np.ndarray) -> float:
        seen = self._profile and self._profile.seen_rows
        return seen.estimate_overlap(raw) if seen else 0.0

    def _truth(self, table: Table, y: Any, sample_weight: Any) -> EvaluationSet:
        check_order(table, y=y, sample_weight=sample_weight)
        n_rows = table.shape[0]
        weights, scale = normalize_sample_weight(sample_weight, n_rows)
        weights = None if weights is None else weights.astype(np.float64) * scale
        return EvaluationSet(find_class_positions(y, self.classes_, n_rows), weights, np)

    def _class_counts(self) -> np.ndarray | None:
        return None if self._profile is None else self._profile.class_counts

    def _positive(self) -> int:
        """Of two classes, the position of `positive_class_`."""
        scorer = self._unchecked_scorer(self.scoring)
        if scorer.own_positive is None:  # a saved scorer may have lost its `pos_label`
            return self._notes.get("positive", scorer.positive)
        return scorer.positive

    def _has_scorer(self) -> bool:
        """Whether `scoring` is usable, which a function that was saved as text is not."""
        return not isinstance(self.scoring, str) or self.scoring.isidentifier()

    def _unchecked_scorer(self, scoring: Any) -> Scorer:
        return Scorer(scoring, self.classes_, self._class_counts(), ranks=self._notes.get("ranks"))

    def _drop_training_rows(self) -> Self:
        model = super()._drop_training_rows()
        if (background := vars(self).get("_background")) is not None:
            model._background = synthesize(background, self._encoder)
        if (profile := vars(self).get("_profile")) is not None:
            model._profile = profile.hide_singletons()
        return model

    def _make_scorer_serializable(self) -> Self:
        model = super()._make_scorer_serializable()
        is_function = callable(self.scoring) and isinstance(
            parameters.serialize_value(self.scoring), str
        )
        if is_function and self.__sklearn_is_fitted__():
            model.scoring = find_cost_matrix(self._unchecked_scorer(self.scoring)) or self.scoring
        return model

    def _scorer(self, scoring: Any, truth: EvaluationSet) -> Scorer:
        if scoring is None and not self._has_scorer():
            raise ValueError(
                f"The model's scorer, {self.scoring}, was saved as text only. Set it again, "
                "with set_params(scoring=...)."
            )
        scorer = self._unchecked_scorer(self.scoring if scoring is None else scoring)
        scorer.check(weighted=truth.weights is not None)
        return scorer

    def _repr_html_inner(self) -> str:
        from mc3_gpu._estimators.notebook import summary

        return summary(self) if self.__sklearn_is_fitted__() else super()._repr_html_inner()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags
