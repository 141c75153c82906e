"""Keeps learners from memorising customers that recur in time order, where no horizon is stated.

A label such as "no order within 90 days" overlaps the same customer's label of a month before.
Without a horizon the folds reward a learner for recalling it, which helps with no later row.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.presets.candidate import Candidate
from mc3_gpu._method.views.allowed_rows import min_rows_for
from mc3_gpu._method.views.derived import finds_recurring_rows
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._utils.warn import warn_user

# A leaf then holds the histories of several customers, unless that leaves room for too few leaves.
LEAF_ROWS, MIN_LEAVES = 100, 40


def restrain_if_rows_recur(plan: Plan, data: TrainingSet, tune: Any) -> Plan:
    """Return `plan`, with large leaves and a single level if the rows seem to recur.

    The learners that the user's `tune` names keep their parameters.
    """
    if min_rows_for(data.timeline) == 1 or not finds_recurring_rows(data):
        return plan
    warn_user(
        "The same customers or items seem to recur over time, so the model is kept to one level "
        "and to trees with large leaves. Pass `time` and `horizon`, the delay until a label is "
        "known, to lift this and to validate on labels that were known at the time."
    )
    rows = min(LEAF_ROWS, len(data.labels) // MIN_LEAVES)

    def restrain(candidate: Candidate) -> Candidate:
        usual = candidate.learner.defaults.get("min_samples_leaf")
        if usual is None or (isinstance(tune, Mapping) and candidate.name in tune):
            return candidate
        sizes = [max(rows, point.get("min_samples_leaf") or usual) for point in candidate.grid]
        grid = [p | {"min_samples_leaf": n} for p, n in zip(candidate.grid, sizes, strict=True)]
        return replace(candidate, grid=grid)

    return replace(plan, by_level=[[restrain(c) for c in plan.candidates(1)]], max_levels=1)
