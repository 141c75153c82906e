"""The plan of a fit: an estimator's parameters, checked and resolved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.views.allowed_rows import min_rows_per_value
from mc3_gpu._method.views.search import has_recurring_rows
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Objective
from mc3_gpu._utils.warn import warn_user

# Where rows recur, a leaf holds the histories of several customers, unless too few leaves remain.
LEAF_ROWS, MIN_LEAVES = 100, 40


@dataclass(frozen=True)
class Plan:
    """Fields without a docstring are the estimator's parameters of the same names."""

    by_level: list[list[Candidate]]
    """The candidates of level 1, 2 and so on. The last list serves all higher levels."""
    objective: Objective
    cv: Any
    tuning_cv: Any
    n_iter: int
    splits: Literal["same folds", "new halves", "half each"]
    """Which rows each level trains on."""
    checks_leakage: bool
    """Whether upper levels must pass `LeakageCheck`."""
    selection: str
    diversity: str
    alpha: float
    consensus: str
    tol: float
    """With 0, every level is fitted."""
    max_levels: int
    combiner: str
    refit: bool | Literal["auto"] = False

    @property
    def reads(self) -> set[str]:
        """What the candidates' views need of the table beside its numeric matrices."""
        return {c.view.reads for level in self.by_level for c in level if c.view.reads}

    def candidates(self, level: int) -> list[Candidate]:
        """Return the candidates of a level, counted from 1."""
        return self.by_level[min(level, len(self.by_level)) - 1]

    def draw_tuning_folds(
        self, splitting: Splitting, inputs: Inputs
    ) -> dict[int, list[Fold]] | None:
        """Split each fold's training rows by any `tuning_cv`. Keys are fold numbers."""
        if (cv := self.tuning_cv) is None:
            return None
        seed = inputs.data.fold_seed
        return {fold.number: splitting.folds(cv, seed(fold), fold.train) for fold in inputs.folds}


def restrain_if_rows_recur(plan: Plan, data: TrainingSet, tune: Any) -> Plan:
    """Limit `plan` to large leaves and one level if customers recur in time without a horizon.

    A label such as "no order within 90 days" overlaps the same customer's label of a month before.
    Without a horizon the folds reward a learner for memorising it, which helps with no later row.
    The learners that the user's `tune` names keep their parameters.
    """
    if min_rows_per_value(data.timeline) == 1 or not has_recurring_rows(data):
        return plan
    warn_user(
        "The same customers or items seem to recur over time, so the model is kept to one level "
        "and to trees with large leaves. Pass `time` and `horizon`, the delay until a label is "
        "known, to lift this and to validate on labels that were known at the time."
    )
    rows = min(LEAF_ROWS, data.n_rows // MIN_LEAVES)

    def enlarge_leaves(candidate: Candidate) -> Candidate:
        default = candidate.learner.defaults.get("min_samples_leaf")
        if default is None or (isinstance(tune, Mapping) and candidate.name in tune):
            return candidate
        sizes = [max(rows, point.get("min_samples_leaf") or default) for point in candidate.grid]
        grid = [p | {"min_samples_leaf": n} for p, n in zip(candidate.grid, sizes, strict=True)]
        return replace(candidate, grid=grid)

    return replace(plan, by_level=[[enlarge_leaves(c) for c in plan.candidates(1)]], max_levels=1)
