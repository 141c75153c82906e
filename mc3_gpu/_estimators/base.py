"""The methods of every fitted model of a table, whatever it predicts and however it was fitted."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import score_with_rule
from mc3_gpu._after_fit.inspection import drift
from mc3_gpu._after_fit.inspection.explanation import build_explanation
from mc3_gpu._after_fit.inspection.importances import permutation_importances
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.saving import parameters
from mc3_gpu._after_fit.saving.estimator import SavableEstimator
from mc3_gpu._after_fit.state import FittedState
from mc3_gpu._device import Array, namespace
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import as_table_in_memory, check_count, check_sample_weight
from mc3_gpu._target import NumberScorer
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.serializable import get_field_names
from mc3_gpu._utils.warn import ignore_warnings


class TableModel(SavableEstimator):
    """The base of the ensembles and of distilled models: saving, importances, drift and report.

    Two kinds of subclass complete it. `BaseMC3` or `DistilledModel` says how the outputs are
    computed, and `TableClassifier` says what they mean.
    """

    scoring: Any
    n_features_in_: int
    feature_names_in_: NDArray[Any]
    device_: str
    _state: FittedState
    _state_class: ClassVar[type]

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
        return self._state.encoder.describe()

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
        table = self._check_table(X)
        test = self._make_evaluation_set(table, y, sample_weight)
        scorer = self._make_checked_scorer(scoring, test.weights)
        predictors, predictor_of_row = self._make_held_out_predictors(table, test.labels)

        def score(outputs: np.ndarray, rows: np.ndarray) -> float:
            weights = None if test.weights is None else test.weights[rows]
            subset = EvaluationSet(test.labels[rows], weights, np)
            return score_with_rule(self._state.rule, scorer, outputs, subset)

        rng, target = check_random_state(random_state), self._state.target
        strata = target.stratify(target.encode(test.labels))
        return permutation_importances(
            predictors, predictor_of_row, table, strata, score, n_repeats, max_rows, rng
        )

    def explain(self, X: Any, *, background: Any = None) -> Any:
        """Each column's contribution to each row's prediction. Needs the extra `explain`.

        These are Shapley values over your own columns, so a date or a text counts as one.
        The first call may take a few seconds to prepare.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows to explain. A row's values do not depend on the others.
        background : table or None, default None
            The rows to compare with. None is typical training rows or, in a model that was saved
            without those, synthetic rows with their distribution.

        Returns
        -------
        shap.Explanation
            - `values` (rows, columns, classes), summed over the columns and added to
              `base_values` (rows, classes), give `predict_proba`. A regressor's have no axis of
              classes, and give `predict`, in the unit of `y`.
            - `data` has the cells.
            - `words` is a DataFrame of each text's ten strongest words: `row`, `column`, `word`,
              a classifier's `class`, and `effect`: what the prediction loses without the word.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> reasons = clf.explain(X[:2], background=X[::15])
        >>> reasons.values.shape
        (2, 4, 3)
        >>> total = reasons.base_values + reasons.values.sum(axis=1)
        >>> bool(abs(total - clf.predict_proba(X[:2])).max() < 1e-4)
        True
        """
        table, predictor = self._check_table(X), self._make_row_predictor()
        if background is not None:
            background_rows = predictor.select(self._check_table(background))
        elif self._state.background is not None:
            background_rows = self._state.background.rebuild()[predictor.positions]
        else:
            raise ValueError(
                "This model was saved without training rows to compare with. Refit it, or pass "
                "some as background."
            )
        return build_explanation(self, predictor, table, background_rows)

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

            - `distance`: the fraction of rows that would have to move to restore its histogram.
            - `gaps`, `unseen`: the fractions of rows with a missing value, and with a new category
              or an outlier. `training_gaps` and `training_unseen` are what to expect.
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
        return self._measure_drift([as_table_in_memory(X)])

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
            Their labels. A model that holds no labels, such as a distilled one, needs `X` and `y`.
        segments : list of column names or None, default ()
            The test results are also given within each value of these columns of `X`, or within
            ranges of many numbers. The model need not read them.
        show_rows : bool, default False
            Mistakes are named by their position, counted from 0. True adds their index, some of
            their cells and a number's actual value, so share that file as you would the rows.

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

    def _predict_outputs(self, table: Table, check_input: bool) -> Array:
        """Return the outputs, of shape (rows, outputs): for a classifier, its probabilities."""
        raise NotImplementedError

    def _summarize_fit(self) -> tuple[str, list[str], pd.DataFrame]:
        """Return what a notebook shows of the fit: a headline, phrases on its size, and a table."""
        raise NotImplementedError

    def _encode_target(self, y: Any, n_rows: int) -> np.ndarray:
        """Check the user's `y`, and return it as scorers take it, of shape (n_rows,)."""
        raise NotImplementedError

    def _describe_target(self) -> str:
        """Return a phrase such as "2 classes (left, stayed)"."""
        raise NotImplementedError

    def _make_scorer(self, scoring: Any) -> Scorer | NumberScorer:
        """Wrap a scikit-learn scorer, or its name, so that it scores this model's outputs."""
        raise NotImplementedError

    def _make_checked_scorer(
        self, scoring: Any, weights: np.ndarray | None
    ) -> Scorer | NumberScorer:
        """Wrap `scoring`, or the model's own for None, and raise if it cannot be computed."""
        if scoring is None and not self._has_scorer():
            raise ValueError(
                f"The model's scorer, {self.scoring}, was saved as text only. Set it again, "
                "with set_params(scoring=...)."
            )
        scorer = self._make_scorer(self.scoring if scoring is None else scoring)
        scorer.check(weighted=weights is not None)
        return scorer

    def _has_scorer(self) -> bool:
        """Return whether `scoring` is usable, which a function that was saved as text is not."""
        return not isinstance(self.scoring, str) or self.scoring.isidentifier()

    def _make_evaluation_set(self, table: Table, y: Any, sample_weight: Any) -> EvaluationSet:
        """Check the targets and weights that belong to the rows of `table`, and encode them."""
        check_order(table, y=y, sample_weight=sample_weight)
        weights = check_sample_weight(sample_weight, table.shape[0])
        return EvaluationSet(self._encode_target(y, table.shape[0]), weights, np)

    def _encode_table(self, table: Table, check_input: bool) -> Array:
        """Convert `table` to a float matrix on the model's device.

        With `check_input`, an unreadable column is an error and gross drift gives a warning.
        """
        encoder, profile = self._state.encoder, self._state.profile
        raw = encoder.transform_table(table, namespace(self.device_), type(self).__name__)
        if check_input:
            encoder.check_readable(table, raw)
        if check_input and profile is not None:
            drift.warn_of_drift(profile, encoder, table, raw)
        return raw

    def _check_table(self, X: Any) -> Table:
        """Return `X` as a table in memory, after any error or warning that `predict` would give."""
        check_is_fitted(self)
        table = as_table_in_memory(X)
        self._encode_table(table, check_input=True)
        return table

    def _measure_drift(self, batches: Iterable[Table]) -> pd.DataFrame:
        """Return the result of `drift` for a table that comes in several batches of rows.

        Raises ValueError for a model that was saved without a profile.
        """
        if (profile := self._state.profile) is None:
            raise ValueError("This model was saved without a profile of its table. Refit it.")
        encoded = ((X, self._encode_table(X, check_input=False)) for X in batches)
        return drift.measure_drift(profile, self._state.encoder, encoded)

    def _make_row_predictor(self) -> RowPredictor:
        """Wrap the model for tools that predict altered rows, for which drift is no news."""
        predict = partial(self._predict_outputs, check_input=False)
        verbose = getattr(self, "verbose", "auto")  # a distilled model has no such parameter
        return RowPredictor(predict, self._state.encoder, self._state.used_positions, verbose)

    def _make_held_out_predictors(
        self, table: Table, y: np.ndarray
    ) -> tuple[list[RowPredictor], np.ndarray]:
        """Return some predictors and, for each row, the index of one that did not train on it."""
        self._check_unseen(table, y, "Pass rows that it has not seen.")
        return [self._make_row_predictor()], np.zeros(table.shape[0], np.int64)

    def _check_unseen(self, table: Table, y: np.ndarray, remedy: str) -> None:
        """Raise ValueError if more of the test rows are training rows than chance explains."""
        with ignore_warnings():  # prediction gives them
            overlap = self._estimate_overlap(self._encode_table(table, check_input=False), y)
        if overlap:
            raise ValueError(
                f"About {overlap:.0%} of these rows are the model's training rows, on which it "
                f"looks better than it is. {remedy}"
            )

    def _estimate_overlap(self, encoded: Array, y: np.ndarray) -> float:
        """Return the fraction of the `encoded` rows that were in training, or 0 if unclear."""
        seen = self._state.profile and self._state.profile.seen_rows
        return seen.estimate_overlap(encoded) if seen else 0.0

    def _set_state(self, state: Any, device: str) -> Self:
        """Take a fitted state whose arrays are on `device`, and set the public attributes."""
        self._state, self.device_ = state, device
        self.n_features_in_ = state.encoder.n_features_in
        if state.encoder.feature_names_in is not None:
            self.feature_names_in_ = np.array(state.encoder.feature_names_in, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _to_saved(self) -> Any:
        """Return the fitted state with the serialized parameters, as a model file holds it."""
        params = parameters.serialize(self.get_params(deep=False))
        return replace(self._state, variant=self._variant, params=params)

    def _drop_training_rows(self) -> Self:
        """Return a shallow copy without the training rows that prediction does not need."""
        model = super()._drop_training_rows()
        if self.__sklearn_is_fitted__():
            model._set_state(self._state.drop_training_rows(), self.device_)
        return model

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_encoder" in state:  # pickles in files up to 0.3.0 have an attribute for each field
            names = [name for name in get_field_names(self._state_class) if f"_{name}" in state]
            fields = {name: self.__dict__.pop(f"_{name}") for name in names}
            self._set_state(self._state_class(classes=state["classes_"], **fields), self.device_)

    def _repr_html_inner(self) -> str:
        """Return a notebook's summary, in which the user's names stay text, for MathJax too."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_html_inner()
        headline, sizes, table = self._summarize_fit()
        size = ", ".join([*sizes, f"{self.n_features_in_:,} columns", self._describe_target()])
        warnings = self._state.notes.get("warnings", [])
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(type(self).__name__)}</b>: '
            f"{escape(headline)}<br>{escape(size)}</p>"
            + "".join(f"<p><b>Warning:</b> {escape(text)}</p>" for text in warnings)
            + table.to_html(index=False, float_format="{:.4f}".format, na_rep="", border=0)
            + "</div>"
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags
