"""The methods of every MC3 ensemble, whatever it predicts: fit, extend, leaderboard and distill."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.inspection.background import select_background
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.leaderboard import (
    blank_ensemble_level,
    build_leaderboard,
    get_scoring_name,
    score_test_rows,
)
from mc3_gpu._after_fit.saving import parameters
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import Array, namespace, to_device
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._estimators.extending import extend_ensemble, join_learner_lists, recover_training_rows
from mc3_gpu._estimators.fitting import FitRequest, TrainingRows, compute_deadline, fit_ensemble
from mc3_gpu._estimators.planning import check_params
from mc3_gpu._estimators.precomputed import get_precomputed_positions
from mc3_gpu._estimators.predicting import KeepOutputs, keep_all_outputs, run_cascade
from mc3_gpu._method.presets.presets import ARGUMENTS
from mc3_gpu._tables import as_table, on_device
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import as_table_in_memory, check_count, is_lazy
from mc3_gpu._target.base import Objective
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu._utils.warn import ignore_warnings, record_warnings
from mc3_gpu.ops._fallback import run_on_device

Distilled = TypeVar("Distilled")
NOTEBOOK_COLUMNS = ("level", "learner", "weight", "score")


class BaseMC3(TableModel, Generic[Distilled]):
    """An MC3 ensemble. A subclass supplies the steps that depend on the kind of target."""

    learners: Any
    cv: Any
    n_jobs: int | None

    oof_score_: float
    folds_: NDArray[np.integer[Any]]
    n_levels_: int
    consensus_: NDArray[np.floating[Any]]
    combiner_: str
    _state: EnsembleState
    _state_class = EnsembleState
    _presets: ClassVar[tuple[str, ...]] = tuple(ARGUMENTS)
    _fixed_params: ClassVar[dict[str, Any]] = {}
    """The values of the method's settings that the constructor does not offer."""
    _has_intervals: ClassVar[bool] = False

    @classmethod
    def preset(cls, name: str, **params: Any) -> Self:
        """An unfitted estimator with the parameter values of a preset.

        The table's rows, target and kinds of column decide which members are fitted, and how
        large. `leaderboard` lists them.

        Parameters
        ----------
        name : "fast", "default", "best", "extreme" or "rapids"
            - "fast" is `learners="fast", cv=3, max_levels=1`: a small linear model, network and
              booster, for a first look. `MC3SClassifier` keeps its two levels.
            - "default" is the plain constructor, for most work.
            - "best" is `learners="best", cv=8`: the default's learners, then more networks,
              boosted trees and forests, for the last bit of accuracy.
            - "extreme" is `learners="extreme", cv=8`: "best" and the pretrained learners, which
              need the extra `pretrained` and download weights.
            - "rapids" is "logistic", "svm", "knn", "forest", "naive_bayes" and "sgd", on cuML where
              it is present, with all their meta-features, NMI consensus and FWLC as the combiner.
              It runs on a CPU too.

            `MC3Regressor` has the first three.
        **params
            Arguments of the constructor, which override the preset's.

        Returns
        -------
        estimator

        Examples
        --------
        >>> from mc3_gpu import MC3RClassifier
        >>> MC3RClassifier.preset("best", time_limit=600)
        MC3RClassifier(cv=8, learners='best', time_limit=600)
        """
        if not (isinstance(name, str) and name in cls._presets):
            raise ValueError(f"The preset {name!r} is unknown. Use one of {cls._presets}.")
        known = cls._get_param_names()  # MC3-S has no `max_levels`
        return cls(**{k: v for k, v in ARGUMENTS[name].items() if k in known} | params)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the learners and their combiner on a table as it is.

        Ctrl-C keeps the finished levels; during the first it raises `KeyboardInterrupt` as usual.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A pandas, Polars or cuDF frame, or a NumPy, SciPy sparse or CuPy matrix. Text,
            categories, dates, missing values and any scale are fine; `columns` tells how each
            was read.
        y : array of shape (rows,)
            For a classifier, labels of any one type, which come back as given; `scoring` follows
            the order of an ordered categorical. For a regressor, finite numbers in any unit. None
            may be missing.
        sample_weight : array of shape (rows,) or None, default None
            They reach every fit, score and combiner. A learner that takes none gets rows that are
            resampled by weight.
        groups : array of shape (rows,) or None, default None
            Such as each row's patient or customer. No group crosses a split, and a splitter that
            ignores groups is refused. Without them, related rows make the scores too good.

        Returns
        -------
        self

        Examples
        --------
        >>> import pandas as pd
        >>> from mc3_gpu import MC3RClassifier
        >>> X = pd.DataFrame({"plan": ["basic", "plus", None] * 20, "months": range(60)})
        >>> y = ["left"] * 25 + ["stayed", "left"] * 5 + ["stayed"] * 25
        >>> clf = MC3RClassifier(["logistic"], max_levels=1, random_state=0).fit(X, y)
        >>> clf.predict({"plan": "plus", "months": 55}).tolist()
        ['stayed']
        """
        self._materialize_cv()
        check_params(params := self._fixed_params | self.get_params(deep=False))
        deadline = compute_deadline(params)
        notes: dict[str, Any] = {}
        with record_warnings(notes):
            rows = self._read_training_rows(X, y, sample_weight, groups, notes)
            objective = self._make_objective(rows, notes)
            request = FitRequest(params, rows, objective, notes, deadline, self._has_intervals)
            work = partial(fit_ensemble, request)
            state, device = run_on_device(work, **request.device_hints)
            return self._finish_fit(rows, state, device)

    def extend(self, learners: Any, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit further learners on the folds of `fit`, and combine old and new again.

        The fitted learners stay as they are, and `self.learners` grows. If anything fails, the
        model is as it was. A classifier keeps an assigned `threshold_`, and a recalibration.

        Parameters
        ----------
        learners : list
            As in the constructor. A preset brings its members that are not there yet.
        X : table of shape (rows, columns)
            That of `fit`, with the columns of any new `FromColumns` added.
        y : array of shape (rows,)
            Those of `fit`.
        sample_weight : array of shape (rows,) or None, default None
            The weights of `fit` are used in any case; others are an error.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X, y)
        >>> clf.extend(["knn"], X, y).leaderboard()["learner"].tolist()
        ['lda', 'knn', 'ensemble']
        """
        check_is_fitted(self)
        params = self._fixed_params | self.get_params(deep=False) | {"learners": learners}
        deadline, state, notes = compute_deadline(params), self._state, dict(self._state.notes)
        table = as_table_in_memory(X)
        rows = recover_training_rows(state, learners, table, y, sample_weight, self._encode_target)
        self._make_checked_scorer(None, rows.weights)  # for its errors, before the long work
        with record_warnings(notes):
            objective = self._make_objective(rows, notes, state)
            request = FitRequest(params, rows, objective, notes, deadline, self._has_intervals)
            work = partial(extend_ensemble, state, request)
            extended, device = run_on_device(work, **request.device_hints)
            self._finish_fit(rows, extended, device, previous=state)
        self.learners = join_learner_lists(self.learners, learners)
        return self

    def leaderboard(
        self, X: Any = None, y: Any = None, *, sample_weight: Any = None
    ) -> pd.DataFrame:
        """The scores and role of each learner at each level, and of the whole model.

        Parameters
        ----------
        X : table of shape (rows, columns) or None, default None
            Test rows, to be scored too. Training rows are an error.
        y : array of shape (rows,) or None, default None
            Their labels or true values. Pass both or neither.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.

        Returns
        -------
        DataFrame
            A row for each level and learner. The last, "ensemble", is the whole model. It is
            numbered one level above the others, and has no weight (NaN) or time of its own.

            - `level`, `learner`, `engine`, `device`, `params`, `seconds`: what was fitted, where
              and for how long.
            - `score`, `auc`, `log_loss`, `accuracy`: out of fold. `score` is `scoring`, under the
              decision rule. With test rows, each has a second column, such as `test_score`.
            - `role`: whether it is combined into the result, feeds the next level, is unused or
              was screened out after one fold. `selected` is true for the first two.
            - `weight`: its part in the result; NaN under FWLC, where that differs by row.
            - `derived`: the ratios, differences and encodings that it was given.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> clf.leaderboard()[["level", "learner", "role"]]
           level   learner      role
        0      1       lda  combined
        1      2  ensemble    result
        """
        check_is_fitted(self)
        if X is None and y is None:
            return build_leaderboard(self._state, self.device_)
        if X is None or y is None:
            raise ValueError("Only one of X and y was given. Pass both or neither.")
        table = as_table_in_memory(X)
        test = self._make_evaluation_set(table, y, sample_weight)
        self._check_unseen(table, test.labels, "Leave out X and y for their out-of-fold scores.")
        scorer = self._make_checked_scorer(None, test.weights)
        outputs = self._run_cascade(table, keep_all_outputs, all_learners=True)
        board = build_leaderboard(self._state, self.device_)
        return board.join(score_test_rows(self._state, outputs, test, scorer))

    def disagreement(self, X: Any) -> NDArray[np.floating[Any]]:
        """How much the learners disagree on each row, as a measure of uncertainty.

        For a classifier, it is the chance that two learners in use, picked at random, name
        different classes when each draws one from its probabilities. For a regressor, it is the
        standard deviation of their predictions.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for `predict`, but in memory.

        Returns
        -------
        array of shape (rows,)
            From 0, where all agree and are sure. It is below 1, or else in the unit of `y`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> (clf.disagreement(X[[0, 133]]) > 0.1).tolist()
        [False, True]
        """
        check_is_fitted(self)
        measure = self._state.cascade.target.disagreement
        return self._run_cascade(X, lambda _, outputs: [measure(list(outputs.values()))])[0]

    def distill(self, X: Any, *, n_rows: int | None = None, random_state: Any = 0) -> Distilled:
        """Train one small, fast network that imitates this model, on the CPU.

        It keeps `monotonic_cst`, and cannot stand in for `FromColumns`.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Typical rows, such as those of training. They need no labels.
        n_rows : int or None, default None
            How many rows to make up from `X` for the network to learn from; at least 100. None is
            20 for each row of `X`, from 10,000 to 300,000, and fewer for a wide table.
        random_state : int, RandomState or None, default 0
            Seeds those rows and the network.

        Returns
        -------
        DistilledClassifier or DistilledRegressor
            Its `report_` says how closely it follows this model.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> small = clf.distill(X, n_rows=3000)
        >>> bool(small.report_.loc["student", "agreement"] > 0.9)
        True
        """
        if n_rows is not None:
            check_count("n_rows", n_rows, 100)
        table = self._check_table(X)
        if get_precomputed_positions(self._state.encoder):
            raise ValueError(
                "A student cannot stand in for the external model behind FromColumns. Distill a "
                "model without it, or bring that model in as a (name, classifier) pair."
            )
        return self._distill(table, n_rows, random_state)

    def _read_training_rows(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, notes: dict[str, Any]
    ) -> TrainingRows:
        """Check the arguments of `fit`, and add to `notes` what the model must remember of `y`."""
        if is_lazy(X):
            raise TypeError("fit needs the table in memory. Call .compute() on X and y first.")
        table = as_table(X)
        classes, labels = self._read_target(y, table.shape[0], notes)
        rows = TrainingRows.select(table, classes, labels, sample_weight, groups)
        check_order(X, y=y, sample_weight=sample_weight, groups=groups)
        return rows

    def _read_target(
        self, y: Any, n_rows: int, notes: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Check the `y` of `fit`, and return its classes, if any, and its labels or numbers."""
        raise NotImplementedError

    def _make_objective(
        self, rows: TrainingRows, notes: dict[str, Any], previous: EnsembleState | None = None
    ) -> Objective:
        """Return the target and scorer of a fit, or of an `extend` of the state `previous`."""
        raise NotImplementedError

    def _complete_state(
        self, state: EnsembleState, previous: EnsembleState | None
    ) -> EnsembleState:
        """Add scores to a newly trained state, and what `extend` carries over from `previous`."""
        raise NotImplementedError

    def _distill(self, table: Table, n_rows: int | None, random_state: Any) -> Distilled:
        """Do the work of `distill`, whose arguments are checked."""
        raise NotImplementedError

    def _finish_fit(
        self, rows: TrainingRows, state: EnsembleState, device: str, previous: Any = None
    ) -> Self:
        """Complete and keep a newly trained state, and choose the background rows for `explain`."""
        self._set_state(self._complete_state(state, previous), device)
        predictor, report = self._make_row_predictor(), state.report
        strata = state.cascade.target.stratify(state.cascade.target.encode(rows.all_y))
        cells = select_background(
            predictor, rows.splitting.table, report.oof, strata, report.weights
        )
        self._state = replace(self._state, background=SerializedFrame.from_cells(cells))
        return self

    def _run_cascade(
        self, X: Any, keep: KeepOutputs, all_learners: bool = False, check_input: bool = True
    ) -> list[Array]:
        """Call `run_cascade` on the user's `X`, and return its results on the device of `X`."""
        table = as_table(X)
        raw = self._encode_table(table, check_input)
        results = run_cascade(self._state, table, raw, keep, all_learners, self.n_jobs)
        return [to_device(part, namespace("cuda") if on_device(table) else np) for part in results]

    def _predict_outputs(self, table: Table, check_input: bool) -> Array:
        """Return the combined probabilities or numbers (n, n_outputs) for `table`."""
        return self._run_cascade(table, lambda combined, _: [combined], False, check_input)[0]

    def _summarize_fit(self) -> tuple[str, list[str], pd.DataFrame]:
        """Return a notebook summary's out-of-fold score, row count and leaderboard."""
        headline = f"out-of-fold {get_scoring_name(self.scoring)} {self.oof_score_:.4f}"
        columns = [*NOTEBOOK_COLUMNS, *self._state.cascade.target.score_names, "role"]
        board = blank_ensemble_level(self.leaderboard()).reindex(columns=columns)
        return headline, [f"{len(self.folds_):,} rows"], board

    def _estimate_overlap(self, encoded: Array, y: np.ndarray) -> float:
        """Estimate the fraction of these rows that are training rows: 1 for the whole table."""
        # This test also works where all rows recur, and for a file without a record of its rows.
        if self._state.report.has_labels(y) and self._state.is_training_table(encoded):
            return 1.0
        return super()._estimate_overlap(encoded, y)

    def _make_held_out_predictors(
        self, table: Table, y: np.ndarray
    ) -> tuple[list[RowPredictor], np.ndarray]:
        """For the training table, return a predictor for each fold; otherwise the whole model."""
        with ignore_warnings():  # prediction gives them
            raw = self._encode_table(table, check_input=False)
        predictors, predictor_of_row = [], np.full(table.shape[0], -1)
        if self._state.is_training_table(raw):
            for k, (state, held_out) in enumerate(self._state.split_by_fold()):
                model = copy.copy(self)
                model._state, predictor_of_row[held_out] = state, k
                predictors.append(model._make_row_predictor())
        if not predictors:
            return super()._make_held_out_predictors(table, y)
        return predictors, predictor_of_row

    def _set_state(self, state: EnsembleState, device: str) -> Self:
        """Store the fitted `state`, and set the public attributes that describe its levels."""
        report = state.report
        self.n_levels_, self.consensus_ = len(report.consensus), np.array(report.consensus)
        self.combiner_, self.oof_score_, self.folds_ = report.combiner, report.score, report.folds
        return super()._set_state(state, device)

    def _to_saved(self) -> EnsembleState:
        """Return the state as a model file holds it, with the leaderboard serialized too."""
        report = self._state.report  # whose leaderboard may hold a user's objects as parameters
        report = replace(report, leaderboard=parameters.serialize_value(report.leaderboard))
        return replace(super()._to_saved(), report=report)

    def _restore(self, saved: EnsembleState, device: str) -> Self:
        """Take on a `saved` state, with its models moved to `device`."""
        cascade, intervals = move_arrays((saved.cascade, saved.intervals), namespace(device))
        state = replace(saved, params={}, cascade=cascade, intervals=intervals)
        return self._set_state(state, device)

    def _materialize_cv(self) -> None:
        """Turn a generator in `cv` into a list, so that a second pass or a copy has its splits."""
        cv = self.cv
        if isinstance(cv, Iterable) and not (
            isinstance(cv, Sequence | np.ndarray) or hasattr(cv, "split")
        ):
            self.cv = list(cv)

    def _get_pickle_state(self) -> dict[str, Any]:
        """Return the state to pickle, without the Dask client. First materializes `self.cv`."""
        self._materialize_cv()
        return super()._get_pickle_state() | {"client": None}  # a connection cannot be pickled

    def __copy__(self) -> Self:
        self._materialize_cv()
        return super().__copy__()

    def __sklearn_clone__(self) -> Self:
        self._materialize_cv()
        params = self.get_params(deep=False)
        client = params.pop("client")  # shared, since a connection cannot be copied
        result = type(self)(**clone(params, safe=False), client=client)
        if hasattr(self, "_metadata_request"):
            result._metadata_request = clone(self._metadata_request, safe=False)
        return result
