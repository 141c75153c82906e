"""Fits further learners on a fitted cascade's folds, and a new combiner over old and new.

The levels are rebuilt from their out-of-fold predictions. Each keeps its selected members and their
blend, so the fitted members above still get the meta-features that they learnt from.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mc3_gpu._device import Array, to_host
from mc3_gpu._method.cascade.fitted_level import FittedLevel, collect_out_of_fold
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.cascade.result import Report, build_result
from mc3_gpu._method.cascade.training import refit
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import CrossFitted
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._tables.features.training_set import TrainingSet


def extend(
    cascade: Cascade,
    report: Report,
    data: TrainingSet,
    plan: Plan,
    splitting: Splitting,
    fitter: CrossFitter,
) -> tuple[Cascade, Report]:
    """Return a new cascade and report that also have the candidates of `plan`.

    A blend takes them at level 1. A vote or FWLC reads the last level, so they join every level.
    Raises TimeoutError if the time limit is reached first.
    """
    origin, new = report.origin, {candidate.name for candidate in plan.candidates(1)}
    assert origin is not None
    levels: list[FittedLevel] = []
    for number in range(1, len(cascade.levels) + 1):
        joins = number == 1 or plan.combiner != "weighted"
        features = levels[-1].build_next_features() if levels and joins else data.features
        inputs = Inputs(data.with_features(features), origin.folds(number), plan.objective)
        inputs.data.seed = origin.seeds[number - 1]
        levels.append(level := _restore_level(cascade, report, number, inputs, splitting.used))
        if joins:
            inputs.tuning_folds = plan.draw_tuning_folds(
                replace(splitting, strata=data.strata), inputs
            )
            baselines = collect_out_of_fold(levels, inputs.held) if plan.checks_leakage else []
            members, rejected = fitter.fit(plan.candidates(number), inputs, baselines)
            level.members += [replace(member, outputs=[]) for member in members]
            level.leaderboard = [row for row in level.leaderboard if row["learner"] not in new]
            level.leaderboard += [m.make_leaderboard_row(inputs.held) for m in members] + rejected
    late = sorted(set(fitter.late))
    if origin.refitted and not late:
        late = refit(levels, plan, fitter, only=new)
    if late:
        raise TimeoutError(
            f"time_limit was reached before {late} finished, so the model is "
            "as it was. Allow more with set_params(time_limit=...)."
        )
    cascade, report = build_result(levels, plan, cascade.scaler)
    report.origin = replace(origin, reads=sorted({*origin.reads, *plan.reads}))
    return cascade, report


def _restore_level(
    cascade: Cascade, report: Report, number: int, inputs: Inputs, used: np.ndarray | None
) -> FittedLevel:
    """Rebuild a level from the model and its report. `used` has the rows of positive weight."""
    level, held = cascade.levels[number - 1], inputs.held
    by_name = {row["learner"]: dict(row) for row in report.leaderboard if row["level"] == number}
    rows = held.rows if used is None else used[held.rows]

    def read_oof(name: str) -> Array:
        reweighted = to_host(report.learner_oof[number, name])[rows]
        return held.to_device(held.objective.undo_reweighting(reweighted))

    members = {
        m.name: CrossFitted(m.name, "", "", {}, m.models, m.calibration, read_oof(m.name), [], 0.0)
        for m in level.members
    }
    selected, consensus = [members[name] for name in level.selected], report.consensus[number - 1]
    return FittedLevel(
        inputs, [*members.values()], [*by_name.values()], selected, consensus, True, level.pool
    )
