"""Fitting, prediction and saving, which MC3-R and MC3-S share."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit import leaderboard
from mc3_gpu._after_fit.decisions import check_decision, decide
from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._after_fit.inspection import background
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.saving import parameters
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._device import Array, namespace, to_device, to_host
from mc3_gpu._estimators import extending, fitting, options, precomputed, pruning
from mc3_gpu._estimators.adjustable import AdjustableClassifier
from mc3_gpu._estimators.distilled import distilled
from mc3_gpu._estimators.predicting import Keep, Predictor
from mc3_gpu._estimators.saved import Saved
from mc3_gpu._estimators.training_rows import TrainingRows
from mc3_gpu._method.presets.presets import ARGUMENTS
from mc3_gpu._tables import as_table, on_device
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.validation import as_table_in_memory, check_count
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import OrderedScoring, Scorer, declared_ranks
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu._utils.warn import ignore_warnings, record_warnings
from mc3_gpu.ops._fallback import run_on_device

if TYPE_CHECKING:
    from mc3_gpu import DistilledClassifier


class BaseMC3(AdjustableClassifier):
    learners: Any
    cv: Any
    class_weight: Any
    refit: Any = "auto"  # which the pickles of earlier releases lack
    monotonic_cst: Any
    n_jobs: int | None

    oof_proba_: NDArray[np.floating[Any]]
    oof_score_: float
    oof_learner_proba_: dict[tuple[int, str], NDArray[np.floating[Any]]]
    folds_: NDArray[np.integer[Any]]
    n_levels_: int
    consensus_: NDArray[np.floating[Any]]
    combiner_: str

    @classmethod
    def preset(cls, name: str, **params: Any) -> Self:
        """An unfitted estimator with the parameter values of a preset.

        The table's rows, classes and kinds of column decide which members are fitted, and how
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
        if not (isinstance(name, str) and name in ARGUMENTS):
            raise ValueError(f"The preset {name!r} is unknown. Use one of {tuple(ARGUMENTS)}.")
        known = cls._get_param_names()  # MC3-S has no `max_levels`
        return cls(**{k: v for k, v in ARGUMENTS[name].items() if k in known} | params)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the learners and their combiner on a table as it is.

        Ctrl-C keeps the finished levels; during the first it raises `KeyboardInterrupt` as usual.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A pandas, Polars or cuDF frame, or a NumPy, SciPy sparse or CuPy matrix. Text,
            categories, dates, gaps and any scale are fine; `columns` tells how each was read.
        y : array of shape (rows,)
            Labels of any one type, without gaps. They come back as given. `scoring` follows the
            order of an ordered categorical.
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
        self.cv = options.reusable(self.cv)
        params = self.get_params(deep=False)
        check_decision(decision := params.pop("decision"))
        options.check(params)
        deadline = fitting.deadline_from(params)
        with record_warnings(self):
            given = TrainingRows.of(X, y, sample_weight, groups)
            notes = _label_notes(y, given.classes, self.scoring)
            params["scoring"] = _ordered(self.scoring, notes)
            work = partial(fitting.fit_on, params, given, sample_weight, deadline)
            fitted = run_on_device(work, **fitting.placement(params, given))
            return self._take(fitted, decision, given.splitting.table, notes)

    def extend(self, learners: Any, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit further learners on the folds of `fit`, and combine old and new again.

        The fitted learners stay as they are, and `self.learners` grows. If anything fails, the
        model is as it was. An assigned `threshold_` stays, and so does a recalibration.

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
        params = self.get_params(deep=False) | {"learners": learners}
        params["scoring"] = _ordered(self.scoring, self._notes)
        check_decision(decision := params.pop("decision"))
        deadline, state, rule = fitting.deadline_from(params), self._state({}), self._rule
        given = extending.checked_rows(state, learners, as_table_in_memory(X), y, sample_weight)
        self._scorer(None, EvaluationSet(given.labels, given.weights, np))
        work = partial(extending.extend_on, state, params, given, deadline)
        with record_warnings(self):
            fitted = run_on_device(work, **fitting.placement(params, given))
            self._take(fitted, decision, given.splitting.table, dict(self._notes))
        self.learners = extending.longer_list(self.learners, learners)
        if state.recalibration is not None:
            # It corrects for a change in the data, which the new blend has not seen either.
            self._recalibration, self._set_scores = state.recalibration, state.set_scores
            self._oof_rule, self._rule = self._rule, rule
        elif rule is not None and rule.cut is not None:
            self._rule = rule
        return self

    def _take(
        self, fitted: fitting.Fitted, decision: str, table: Table, notes: dict[str, Any]
    ) -> Self:
        params = self.get_params(deep=False) | {"scoring": _ordered(self.scoring, notes)}
        scorer = Scorer(params["scoring"], fitted.classes, fitted.profile.class_counts)
        rule, report = leaderboard.decided(fitted.report, scorer, params, decision)
        state = (fitted.classes, fitted.encoder, fitted.cascade, report)
        self._adopt(Saved(self._variant, {}, *state, notes, rule, fitted.profile), fitted.device)
        seen = (table, report.oof, fitted.labels, fitted.weights)
        self._background = SerializedFrame.from_cells(
            background.select_background(self._predictor(), *seen)
        )
        return self

    def learner_proba(self, X: Any) -> dict[tuple[int, str], NDArray[np.floating[Any]]]:
        """Each learner's own probabilities, for a blend of your own.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for `predict`, but in memory.

        Returns
        -------
        dict
            `{(level, name): array of shape (rows, classes)}`, for every learner that was not
            screened out, or left out by `save`. The keys are those of `oof_learner_proba_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> {key: proba.shape for key, proba in clf.learner_proba(X).items()}
        {(1, 'lda'): (150, 3)}
        """
        parts = self._run(X, lambda _, probas: list(probas.values()), every=True)
        return dict(zip(self._cascade.keys, parts, strict=True))

    def disagreement(self, X: Any) -> NDArray[np.floating[Any]]:
        """A doubt score for each row.

        It is the chance that two learners in use, picked at random, name different classes when
        each draws one from its probabilities.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for `predict`, but in memory.

        Returns
        -------
        array of shape (rows,)
            From 0, where all learners are sure of one class, to below 1.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> (clf.disagreement(X[[0, 133]]) > 0.1).tolist()
        [False, True]
        """
        return self._run(
            X, lambda _, probas: [self._cascade.target.disagreement(list(probas.values()))]
        )[0]

    def leaderboard(
        self, X: Any = None, y: Any = None, *, sample_weight: Any = None
    ) -> pd.DataFrame:
        """The scores and role of each learner at each level, and of the whole model.

        Parameters
        ----------
        X : table of shape (rows, columns) or None, default None
            Test rows, to be scored too. Training rows are an error.
        y : array of shape (rows,) or None, default None
            Their labels. Pass both or neither.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.

        Returns
        -------
        DataFrame
            A row for each level and learner. The last, "ensemble", is the whole model: one level
            above the others, with no weight or time of its own.

            - `level`, `learner`, `engine`, `device`, `params`, `seconds`: what was fitted, where
              and for how long.
            - `score`, `auc`, `log_loss`, `accuracy`: out of fold. `score` is `scoring`, under the
              decision rule. With test rows, each has a twin such as `test_score`.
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
        board = leaderboard.lines(self._report, self.device_)
        if X is None and y is None:
            return pd.DataFrame(board)
        if X is None or y is None:
            raise ValueError("Only one of X and y was given. Pass both or neither.")
        table = as_table_in_memory(X)
        truth = self._truth(table, y, sample_weight)
        self._check_unseen(table, truth.labels, "Leave out X and y for their out-of-fold scores.")
        scorer = self._scorer(None, truth)
        combined, *parts = self._run(table, lambda p, probas: [p, *probas.values()], every=True)
        probas = dict(zip(self._cascade.keys, parts, strict=True))
        return leaderboard.tested(board, combined, probas, truth, scorer, self._rule)

    def distill(
        self, X: Any, *, n_rows: int | None = None, random_state: Any = 0
    ) -> DistilledClassifier:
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
        DistilledClassifier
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
        table = self._checked(X)
        if precomputed.positions_in(self._encoder):
            raise ValueError(
                "A student cannot stand in for the outside model behind FromColumns. Distill a "
                "model without it, or bring that model in as a (name, classifier) pair."
            )
        return distilled(self, self._cascade, table, n_rows, random_state)

    def _to_saved(self) -> Saved:
        report = replace(
            self._report, leaderboard=parameters.serialize_value(self._report.leaderboard)
        )
        return replace(
            self._state(parameters.serialize(self.get_params(deep=False))), report=report
        )

    def _state(self, params: dict[str, Any]) -> Saved:
        state = (self.classes_, self._encoder, self._cascade, self._report, self._notes, self._rule)
        adjusted = (self._recalibration, self._set_scores if self._recalibration else None)
        rest = (self._profile, self._background, *adjusted, self._oof_rule)
        return Saved(self._variant, params, *state, *rest)

    def _drop_training_rows(self) -> Self:
        model = super()._drop_training_rows()
        if not self.__sklearn_is_fitted__():
            return model
        state = model._state({})
        cascade, report = pruning.drop_unused_rows(state.cascade, state.report)
        return model._adopt(replace(state, cascade=cascade, report=report), self.device_)

    def _training_overlap(self, raw: Array, labels: np.ndarray) -> float:
        # This also holds where all rows recur, and for a file without a record of its rows.
        if np.array_equal(labels, self._report.labels) and self._is_training_table(raw):  # type: ignore[arg-type]
            return 1.0
        return super()._training_overlap(raw, labels)

    def _is_training_table(self, raw: Array) -> bool:
        """Whether the encoded rows are those of `fit`, in their order."""
        report = self._report
        if report.origin is None or len(raw) != len(report.folds) or not raw.shape[1]:
            return False
        if report.weights is not None:
            raw = raw[to_device(np.flatnonzero(report.weights), namespace(self.device_))]
        return not len(
            report.origin.find_changed_columns(self._cascade.features(raw, None).table_raw)
        )

    def _held_out_predictors(
        self, table: Table, labels: np.ndarray
    ) -> tuple[list[RowPredictor], np.ndarray]:
        with ignore_warnings():  # prediction gives them
            is_training_table = self._is_training_table(self._encoded(table, watch=False))
        folds = pruning.split_by_fold(self._cascade, self._report) if is_training_table else []
        if not folds:
            return super()._held_out_predictors(table, labels)
        predictors, judges = [], np.full(table.shape[0], -1)
        for number, (cascade, held_out) in enumerate(folds):
            model = copy.copy(self)
            model._cascade, judges[held_out] = cascade, number
            predictors.append(model._predictor())
        return predictors, judges

    def _scores_for_sets(self) -> ConformalScores | None:
        report = self._report
        if self._set_scores is None and report.labels is not None:
            weights = report.calibration_weights()
            self._set_scores = ConformalScores.from_proba(to_host(report.oof), report.labels, weights)
        return self._set_scores

    def _class_weight(self) -> Any:
        return self.class_weight

    def _restore(self, saved: Saved, device: str) -> Self:
        return self._adopt(
            replace(saved, cascade=move_arrays(saved.cascade, namespace(device))), device
        )

    def _adopt(self, state: Saved, device: str) -> Self:
        self._set_table(state.classes, state.encoder, state.rule)
        self._cascade, self._notes, self.device_ = state.cascade, state.notes, device
        self._profile, self._background = state.profile, state.background
        self._recalibration, self._set_scores = state.recalibration, state.set_scores
        self._oof_rule = state.oof_rule
        report = self._report = state.report
        self.n_levels_, self.consensus_ = len(report.consensus), np.array(report.consensus)
        self.combiner_, self.oof_score_, self.folds_ = report.combiner, report.score, report.folds
        self.oof_proba_ = report.oof
        self.oof_learner_proba_ = dict(report.learner_oof)
        return self

    def _positions_read(self) -> list[int]:
        reader = self._cascade.reader
        if reader is not None and reader.template is not None:
            return list(range(self.n_features_in_))
        return super()._positions_read()

    def _proba(self, table: Table, watch: bool) -> Array:
        return self._run(table, lambda combined, _: [combined], watch=watch)[0]

    def _decided(self, table: Table) -> Array:
        return self._run(table, lambda combined, _: [decide(combined, self._rule)])[0]

    def _run(self, X: Any, keep: Keep, every: bool = False, watch: bool = True) -> list[Array]:
        check_is_fitted(self)
        table, fitted = as_table(X), (self._encoder, self._cascade, len(self.classes_))
        predictor = Predictor(*fitted, self.device_, self.n_jobs, type(self).__name__)
        predictor = replace(predictor, recalibration=self._recalibration)
        parts = predictor.run_encoded(table, self._encoded(table, watch), keep, every)
        return [to_device(part, namespace("cuda") if on_device(table) else np) for part in parts]

    def _get_pickle_state(self) -> dict[str, Any]:
        self.cv = options.reusable(self.cv)
        return super()._get_pickle_state() | {"client": None}  # a connection cannot be pickled

    def __copy__(self) -> Self:
        self.cv = options.reusable(self.cv)
        return super().__copy__()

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


def _label_notes(y: Any, classes: np.ndarray, scoring: Any) -> dict[str, Any]:
    """Return what `classes_` cannot show: a declared order, or the scorer's positive class."""
    notes: dict[str, Any] = {}
    if (ranks := declared_ranks(y, classes)) is not None:
        notes["ranks"] = ranks
    if len(classes) == 2 and (scorer := Scorer(scoring, classes)).own_positive is not None:
        notes["positive"] = scorer.positive
    return notes


def _ordered(scoring: Any, notes: dict[str, Any]) -> Any:
    return OrderedScoring(scoring, notes["ranks"]) if "ranks" in notes else scoring
