"""Replaces each member's fold models by one model of all the rows that its level can learn from.

Calibration, pools and the combiner stay as they are: they were fitted on the output of single
models, and that is what they go on to get. An upper level still learns from out-of-fold
meta-features, since the refitted models below have seen every label.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mc3_gpu._learners.budget import Budget
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.members import CrossFitted
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._tables.features.training_set import Fold

# A task has to predict some rows. These it has trained on, so they only show that it works.
TRIAL_ROWS = 16


def is_wanted(plan: Plan, first: Inputs) -> bool:
    if plan.refit != "auto":
        return bool(plan.refit)
    trained = np.zeros(first.data.n_rows, bool)
    for fold in first.folds:
        trained[fold.train] = True
    return plan.splits == "same folds" and not trained.all()  # halves train on the rest above


def leaving_time(budget: Budget, first: Inputs) -> Budget:
    """The folds' part of a time limit, by their part of all the rows to train on."""
    if not math.isfinite(budget.seconds_left):
        return budget
    n_rows, in_folds = first.data.n_rows, sum(len(fold.train) for fold in first.folds)
    reserve = max(0, budget.seconds_left) * n_rows / (n_rows + in_folds)
    return replace(budget, deadline=budget.deadline - reserve)


def refit(
    levels: list[FittedLevel],
    plan: Plan,
    fitter: CrossFitter,
    only: set[str] | None = None,
    interruptible: bool = False,
) -> list[str]:
    """Refit all members, or `only` those of these names, and list those that ran out of time.

    These keep their fold models. If `interruptible`, Ctrl-C counts as running out of time.
    """
    rows, late = np.arange(levels[0].inputs.data.n_rows), set()
    fitter.progress.verbose = False  # a bar, but no scores of the trial rows
    for number, level in enumerate(levels, 1):
        known = {candidate.name: candidate for candidate in plan.candidates(number)}
        members = [m for m in level.members if only is None or m.name in only]
        candidates = [_for_all_rows(known[m.name], m, level, len(rows)) for m in members]
        fold = Fold(0, rows.astype(np.int32), level.held.rows[-TRIAL_ROWS:].astype(np.int32))
        inputs = replace(level.inputs, folds=[fold], tuning_folds=None)
        try:
            done = {m.name: m for m in fitter.fit(candidates, inputs)[0]} if members else {}
        except KeyboardInterrupt:
            fitter.budget.cancel()
            if not interruptible:
                raise
            done = {}
        lines = {line["learner"]: line for line in level.lines}
        for member in members:
            if member.name in done:
                member.models = done[member.name].models
                lines[member.name]["seconds"] += done[member.name].seconds
            else:
                late.add(member.name)
        rows = level.held.rows  # only these have meta-features for the next level
    return sorted(late)


def _for_all_rows(
    candidate: Candidate, member: CrossFitted, level: FittedLevel, n_rows: int
) -> Candidate:
    most = candidate.max_rows or n_rows
    sizes = [min(most, len(fold.train)) for fold in level.inputs.folds]
    growth = min(most, n_rows) / float(np.mean(sizes))
    params = candidate.learner.make_refit_params(
        member.params, member.models, member.length, growth
    )
    return replace(candidate, grid=[params], screened=False, optional=False)
