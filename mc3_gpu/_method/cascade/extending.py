"""Further learners on a fitted cascade's folds, and a new combiner over old and new.

The levels are put together again from their out-of-fold values. Each keeps its selected members
and its pool, so the fitted members above still get the meta-features that they learnt from.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mc3_gpu._device import Array, retry_with_smaller_chunks, to_host
from mc3_gpu._method.cascade import refitting
from mc3_gpu._method.cascade.fitted_level import FittedLevel, out_of_fold
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.cascade.result import Report, conclude
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.members import CrossFitted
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
    """`plan` has only the new candidates. What is passed in stays as it was.

    A blend takes them at level 1. A vote or FWLC reads the last level, so they join every one.
    """
    origin, new = report.origin, {candidate.name for candidate in plan.candidates(1)}
    assert origin is not None
    levels: list[FittedLevel] = []
    for number in range(1, len(cascade.levels) + 1):
        joins = number == 1 or plan.combiner != "weighted"
        features = levels[-1].features_above() if levels and joins else data.features
        own = data.with_features(features)
        own.seed = origin.seeds[number - 1]
        inputs = Inputs(own, origin.folds(number), plan.objective)
        if joins and (cv := plan.tuning_cv) is not None:
            inputs.tuning_folds = {
                fold.number: splitting.folds(cv, own.fold_seed(fold), fold.train)
                for fold in inputs.folds
            }
        levels.append(level := _restored(cascade, report, number, inputs, splitting.used))
        if joins:
            rivals = out_of_fold(levels, inputs.held) if plan.checks_leakage else []
            members, rejected = fitter.fit(plan.candidates(number), inputs, rivals)
            level.members += [replace(member, outputs=[]) for member in members]
            level.lines = [line for line in level.lines if line["learner"] not in new]
            level.lines += [member.line(inputs.held) for member in members] + rejected
    late = sorted(set(fitter.late))
    if origin.refitted and not late:
        late = refitting.refit(levels, plan, fitter, only=new)
    if late:
        raise TimeoutError(
            f"time_limit was reached before {late} finished, so the model is "
            "as it was. Allow more with set_params(time_limit=...)."
        )
    judged = levels[0 if plan.splits == "same folds" else -1].held
    longer, told = retry_with_smaller_chunks(
        lambda: conclude(levels, judged, plan.combiner, cascade.scaler)
    )
    told.origin = replace(origin, reads=sorted({*origin.reads, *plan.reads}))
    return longer, told


def _restored(
    cascade: Cascade, report: Report, number: int, inputs: Inputs, used: np.ndarray | None
) -> FittedLevel:
    level, held = cascade.levels[number - 1], inputs.held
    lines = {ln["learner"]: dict(ln) for ln in report.leaderboard if ln["level"] == number}
    rows = held.rows if used is None else used[held.rows]

    def oof(name: str) -> Array:
        proba = to_host(report.learner_oof[number, name])[rows]
        if (shift := held.objective.class_weights) is not None:  # the report's are reweighted
            proba = proba / np.maximum(shift, np.float32(1e-30)) + np.float32(1e-30)
            proba /= proba.sum(axis=1, keepdims=True)
        return held.to_device(proba)

    members = {
        m.name: CrossFitted(m.name, "", "", {}, m.models, m.calibration, oof(m.name), [], 0.0)
        for m in level.members
    }
    selected, consensus = [members[name] for name in level.selected], report.consensus[number - 1]
    return FittedLevel(
        inputs, list(members.values()), list(lines.values()), selected, consensus, True, level.pool
    )
