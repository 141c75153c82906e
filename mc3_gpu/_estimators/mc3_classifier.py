"""What `MC3RClassifier` and `MC3SClassifier` share: an MC3 ensemble whose target is classes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import choose_rule, decide
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.leaderboard import add_scores, select_held_out
from mc3_gpu._after_fit.saving import parameters
from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import Array, to_host
from mc3_gpu._estimators.classifier import TableClassifier
from mc3_gpu._estimators.distilled import DistilledClassifier, distill_ensemble
from mc3_gpu._estimators.ensemble import BaseMC3
from mc3_gpu._estimators.fitting import TrainingRows
from mc3_gpu._tables import encode_labels
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.validation import compute_class_weights
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer, declared_ranks

PAPER_PARAMS: dict[str, Any] = {
    "learners": "paper",
    "protocol": "halves",
    "tuning_cv": 3,
    "selection": "greedy",
    "diversity": "entropy",
    "combiner": "vote",
    "scoring": "accuracy",
    # The paper's consensus is (M - 1) / 2 = 3 times ours, so its 0.02 is a third of that here.
    "tol": 0.02 / 3,
    "max_levels": 10,
}


class BaseMC3Classifier(BaseMC3[DistilledClassifier], TableClassifier):
    """Joins the ensemble's methods to the classifier's. Subclasses add only their parameters."""

    class_weight: Any
    decision: str
    oof_proba_: NDArray[np.floating[Any]]
    oof_learner_proba_: dict[tuple[int, str], NDArray[np.floating[Any]]]

    @classmethod
    def from_paper(cls, **params: Any) -> Self:
        """An unfitted estimator with the paper's settings, for reproducing its results.

        They are `learners="paper"`, `protocol="halves"`, `tuning_cv=3`, `scoring="accuracy"`,
        `selection="greedy"`, `diversity="entropy"` and `combiner="vote"`. MC3-R stops at
        `max_levels=10` or `tol=0.02 / 3`, which is the paper's 0.02 on our scale of consensus.

        Parameters
        ----------
        **params
            Arguments of the constructor, which override those.

        Returns
        -------
        estimator

        Examples
        --------
        >>> from mc3_gpu import MC3RClassifier
        >>> MC3RClassifier.from_paper(combiner="fwlc").protocol
        'halves'
        """
        known = cls._get_param_names()  # MC3-S has no `tol` or `max_levels`
        return cls(**{k: v for k, v in PAPER_PARAMS.items() if k in known} | params)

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
        check_is_fitted(self)
        probas = self._run_cascade(X, lambda _, each: list(each.values()), all_learners=True)
        return dict(zip(self._state.cascade.keys, probas, strict=True))

    def _read_target(
        self, y: Any, n_rows: int, notes: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also note what `classes_` cannot show: a declared order, or a scorer's positive class."""
        classes, labels = encode_labels(y, n_rows)
        if (ranks := declared_ranks(y, classes)) is not None:
            notes["ranks"] = ranks
        if len(classes) == 2 and (scorer := Scorer(self.scoring, classes)).own_positive is not None:
            notes["positive"] = scorer.positive
        return classes, labels

    def _make_objective(
        self, rows: TrainingRows, notes: dict[str, Any], previous: EnsembleState | None = None
    ) -> Objective:
        """Return the classes, checked scorer and class weights; those of `previous` if given."""
        classes, counts = rows.classes, np.bincount(rows.y, minlength=len(rows.classes))
        if previous is None:
            factors = compute_class_weights(self.class_weight, classes, rows.y, rows.weights)
        else:
            fitted = previous.cascade.class_weights
            factors = None if fitted is None else to_host(fitted)
        scorer = Scorer(self.scoring, classes, counts, rows.weight_scale, ranks=notes.get("ranks"))
        scorer.check(weighted=rows.weights is not None)
        return Objective(Classes(len(classes)), scorer, factors)

    def _complete_state(
        self, state: EnsembleState, previous: EnsembleState | None
    ) -> EnsembleState:
        """Also choose the decision rule. `extend` keeps a recalibration or assigned threshold."""
        ranks = state.notes.get("ranks")
        scorer = Scorer(self.scoring, state.classes, state.class_counts, ranks=ranks)
        rule = choose_rule(self.decision, scorer, lambda: select_held_out(state))
        report = add_scores(state, scorer, rule, reweighted=self.class_weight is not None)
        state = replace(state, report=report, rule=rule)
        if previous is not None and previous.recalibration is not None:
            # It corrects for a change in the data, which the new blend has not seen either.
            state = replace(state, recalibration=previous.recalibration, oof_rule=rule)
            return replace(state, rule=previous.rule, set_scores=previous.set_scores)
        if previous is not None and previous.rule is not None and previous.rule.cut is not None:
            return replace(state, rule=previous.rule)
        return state

    def _distill(self, table: Table, n_rows: int | None, random_state: Any) -> DistilledClassifier:
        """Train a `DistilledClassifier` on this model's probabilities for rows like `table`."""
        small = DistilledClassifier(scoring=self.scoring, random_state=random_state)
        weights = self._get_class_weight()
        notes = {} if weights is None else {"class_weight": parameters.serialize_value(weights)}
        return distill_ensemble(self, small, table, n_rows, **notes)

    def _predict_class_positions(self, table: Table) -> Array:
        """Return each row's predicted position in `classes_`, under the decision rule."""
        # Each chunk is decided at once, so that its probabilities need not be kept.
        return self._run_cascade(table, lambda proba, _: [decide(proba, self._state.rule)])[0]

    def _replace_recalibration(self, recalibration: Recalibration | None) -> EnsembleState:
        """Return a copy of the state with this recalibration, keeping the out-of-fold rule."""
        state = self._state
        return replace(state, recalibration=recalibration, oof_rule=state.out_of_fold_rule)

    def _get_class_weight(self) -> Any:
        return self.class_weight

    def _set_state(self, state: EnsembleState, device: str) -> Self:
        """Store the fitted `state`, and set `oof_proba_` and `oof_learner_proba_` from it."""
        self.oof_proba_, self.oof_learner_proba_ = state.report.oof, dict(state.report.learner_oof)
        return super()._set_state(state, device)
