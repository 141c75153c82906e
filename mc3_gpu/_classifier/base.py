"""Fitting, prediction and saving, which MC3-R and MC3-S share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._cascade.model import Key, doubt
from mc3_gpu._classifier import fitting, leaderboard, options, rows
from mc3_gpu._classifier.distilled import DistilledClassifier, distilled
from mc3_gpu._classifier.predicting import Keep, Predictor
from mc3_gpu._classifier.saved import Saved
from mc3_gpu._classifier.table_classifier import TableClassifier, in_memory
from mc3_gpu._decisions import check_decision, decide
from mc3_gpu._device import Array, namespace, to_device
from mc3_gpu._insight import background
from mc3_gpu._plain import moved
from mc3_gpu._presets.presets import ARGUMENTS
from mc3_gpu._saving import parameters
from mc3_gpu._saving.frames import Frame
from mc3_gpu._tables import as_table, on_device
from mc3_gpu._tables.inputs import Table
from mc3_gpu._warn import noting_warnings, warn_user


class BaseMC3(TableClassifier):
    cv: Any
    monotonic_cst: Any
    n_jobs: int | None

    @classmethod
    def preset(cls, name: str, **params: Any) -> Self:
        """ "fast", "default", "best" or "extreme" as parameter values, which `params` override."""
        if not (isinstance(name, str) and name in ARGUMENTS):
            raise ValueError(f"The preset {name!r} is unknown. Use one of {tuple(ARGUMENTS)}.")
        known = cls._get_param_names()  # MC3-S has no `max_levels`
        return cls(**{k: v for k, v in ARGUMENTS[name].items() if k in known} | params)

    @noting_warnings
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on a table of n rows as it is: text, gaps and any scale are fine.

        `y`, `sample_weight` and `groups` have one value a row. No group is split across folds.
        """
        self.cv = options.reusable(self.cv)
        params = self.get_params(deep=False)
        check_decision(decision := params.pop("decision"))
        fitted = fitting.fit(params, X, y, sample_weight, groups)
        rule, report = leaderboard.decided(fitted, params, decision)
        state = (fitted.classes, fitted.encoder, fitted.cascade, report)
        self._adopt(Saved(self._variant, {}, *state, {}, rule, fitted.profile), fitted.device)
        seen = (as_table(X), report.oof, fitted.labels, fitted.weights)
        self._background = Frame.of_cells(background.of_training(self._probe(), *seen))
        return self

    def learner_proba(self, X: Any) -> dict[Key, Array]:
        """Each learner's (n, l) probabilities, by (level, name)."""
        whole, *parts = self._run(X, lambda p, probas: [p, *probas.values()], every=True)
        probas = dict(zip(self._cascade.keys, parts, strict=True))
        return leaderboard.ByLearner(probas, self.n_levels_, whole)

    def disagreement(self, X: Any) -> Array:
        """A doubt score for each row, from 0 (all learners are sure of one class) to below 1.

        It is the chance that two learners in use, picked at random, name different classes when
        each draws one from its probabilities.
        """
        return self._run(X, lambda _, probas: [doubt(list(probas.values()))])[0]

    def leaderboard(
        self, X: Any = None, y: Any = None, *, sample_weight: Any = None
    ) -> pd.DataFrame:
        """A row for each level and learner, with its out-of-fold scores; `score` is `scoring`.

        The last row, "ensemble", is the whole model. With test rows `X` and `y`, each row also
        has its scores on those.
        """
        check_is_fitted(self)
        board = leaderboard.lines(self._report, self.device_)
        if X is None and y is None:
            return pd.DataFrame(board)
        if X is None or y is None:
            raise ValueError("Only one of X and y was given. Pass both or neither.")
        table = in_memory(X)
        truth = self._truth(table, y, sample_weight)
        scorer = self._scorer(None, truth)
        combined, *parts = self._run(table, lambda p, probas: [p, *probas.values()], every=True)
        probas = dict(zip(self._cascade.keys, parts, strict=True))
        return leaderboard.tested(board, combined, probas, truth, scorer, self._rule)

    def distill(
        self, X: Any, *, n_rows: int | None = None, random_state: Any = 0
    ) -> DistilledClassifier:
        """One small network that imitates this model; its `report_` says how closely.

        `X` holds typical rows, such as those of training, and needs no labels. The network learns
        this model's probabilities for `n_rows` rows that are made up from them.
        """
        if n_rows is not None:
            rows.check_count("n_rows", n_rows, 100)
        table = self._checked(X)
        if any((self.monotonic_cst or {}).values()):
            warn_user(
                "The distilled model follows monotonic_cst only roughly. Serve the ensemble itself "
                "where the constraints must hold."
            )
        return distilled(self, self._cascade, table, n_rows, random_state)

    def _as_saved(self) -> Saved:
        report = replace(self._report, leaderboard=parameters.as_data(self._report.leaderboard))
        params = parameters.pack(self.get_params(deep=False))
        state = (self.classes_, self._encoder, self._cascade, report, self._notes)
        return Saved(self._variant, params, *state, self._rule, self._profile, self._background)

    def _restore(self, saved: Saved, device: str) -> Self:
        return self._adopt(replace(saved, cascade=moved(saved.cascade, namespace(device))), device)

    def _adopt(self, state: Saved, device: str) -> Self:
        self._set_table(state.classes, state.encoder, state.rule)
        self._cascade, self._notes, self.device_ = state.cascade, state.notes, device
        self._profile, self._background = state.profile, state.background
        report = self._report = state.report
        self.n_levels_, self.consensus_ = len(report.consensus), np.array(report.consensus)
        self.combiner_, self.oof_score_, self.folds_ = report.combiner, report.score, report.folds
        self.oof_proba_ = oof = report.oof
        self.oof_learner_proba_ = leaderboard.ByLearner(report.learner_oof, self.n_levels_, oof)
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
        parts = predictor.run_encoded(table, self._encoded(table, watch), keep, every)
        return [to_device(part, namespace("cuda") if on_device(table) else np) for part in parts]

    def _pickled_state(self) -> dict[str, Any]:
        self.cv = options.reusable(self.cv)
        return super()._pickled_state() | {"client": None}  # a connection cannot be pickled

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
