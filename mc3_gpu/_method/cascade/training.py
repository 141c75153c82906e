"""A whole fit: one pass through the levels or the paper's several, and then the combiner."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from mc3_gpu._device import retry_with_smaller_chunks
from mc3_gpu._learners.native.generative import Prior
from mc3_gpu._method.cascade import refitting
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.levels import fit_levels
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.cascade.protocols import PROTOCOLS
from mc3_gpu._method.cascade.result import Fingerprint, Report, conclude
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._method.running.threads import ThreadRunner
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._tables.features.view import View
from mc3_gpu._utils.warn import warn_user

logger = logging.getLogger("mc3_gpu")


def train(
    data: TrainingSet, scaler: Scaler, plan: Plan, splitting: Splitting, fitter: CrossFitter
) -> tuple[Cascade, Report]:
    protocol = PROTOCOLS[plan.splits](plan, splitting, data)
    first = protocol.first_inputs()
    _warn_of_rare_classes(first, plan)
    logger.info("Encoded %d columns.", scaler.width, extra={"stage": "encoding"})
    if not scaler.width:  # only probabilities from outside can tell the rows apart
        outside = [c for c in plan.candidates(1) if c.learner.engine == "outside"]
        plan = replace(plan, by_level=[outside], max_levels=1)
    refits, whole = refitting.is_wanted(plan, first), fitter.budget
    if refits:
        fitter.budget = refitting.leaving_time(whole, first)
    searched = any(len(c.grid) > 1 for candidates in plan.by_level for c in candidates)
    n_iter = plan.n_iter if searched else 1
    passes: list[list[FittedLevel]] = []
    trouble = None
    # With several passes, a last one gives each learner the parameters of its best.
    for iteration in range(n_iter + (n_iter > 1) if plan.candidates(1) else 0):
        protocol.iteration = iteration
        inputs = first if iteration in (0, n_iter) else protocol.first_inputs()
        this_plan = _pinned(plan, passes) if iteration == n_iter else plan
        passes.append([])
        try:
            for level in fit_levels(inputs, this_plan, protocol, fitter):
                passes[-1].append(level)
        except KeyboardInterrupt:
            if not passes[0]:
                raise
            trouble = "The fit was interrupted"
        if fitter.late and not trouble:
            trouble = f"The time limit was reached before {sorted(set(fitter.late))} finished"
        if trouble:
            break
    levels = passes[0 if trouble else -1] if passes else []
    if trouble and not levels:
        raise TimeoutError(
            "The time limit was reached before any learner finished. Allow more time, or use the "
            'preset "fast".'
        )
    if trouble:
        warn_user(f"{trouble}, so the model ends with level {len(levels)}.")
    if not levels:
        refits = False  # the prior is that of all rows already
        plan = replace(
            plan,
            by_level=[[Candidate("prior", Prior(), [{}], View())]],
            max_levels=1,
            combiner="weighted",
        )
        levels = list(fit_levels(first, plan, protocol, CrossFitter(ThreadRunner(1))))
    elif fitter.budget.expired and plan.combiner == "auto":
        plan = replace(plan, combiner="weighted")  # the quickest to fit
    if refits:
        fitter.budget = whole
        late = refitting.refit(levels, plan, fitter, interruptible=True)
        if late:
            warn_user(
                f"The fit ended before {late} were refitted on all rows, so their fold models "
                "predict. Allow more time."
            )
    judged = levels[0 if plan.splits == "same folds" else -1].held
    cascade, report = retry_with_smaller_chunks(
        lambda: conclude(levels, judged, plan.combiner, scaler)
    )
    report.origin = Fingerprint.of(levels, plan, refits)
    logger.info("Out-of-fold score %.4f.", report.score, extra={"stage": "combiner"})
    return cascade, report


def _pinned(plan: Plan, passes: list[list[FittedLevel]]) -> Plan:
    """Each candidate with the parameters, level by level, of the pass in which it ended best."""
    best: dict[str, tuple[float, list[dict]]] = {}
    for levels in passes:
        for name in (member.name for member in levels[0].members):
            own = [(level.held, m) for level in levels for m in level.members if m.name == name]
            score = own[-1][0].score(own[-1][1].oof)
            if name not in best or score > best[name][0]:
                best[name] = score, [member.params for _, member in own]

    def pinned(candidate: Candidate, number: int) -> Candidate:
        points = best[candidate.name][1][number - 1 : number] if candidate.name in best else []
        return replace(candidate, grid=points or candidate.grid)

    numbers = range(1, plan.max_levels + 1)
    return replace(plan, by_level=[[pinned(c, n) for c in plan.candidates(n)] for n in numbers])


def _warn_of_rare_classes(inputs: Inputs, plan: Plan) -> None:
    data = inputs.data
    counts = np.bincount(data.host_y, minlength=data.n_classes)
    absent = np.zeros(data.n_classes, bool)
    # In time order, a class may start late. The latest fold tells whether it can be learnt.
    latest = max(inputs.folds, key=lambda fold: len(fold.train))
    for fold in [latest] if data.timeline is not None else inputs.folds:
        if counts.min() <= data.n_rows - len(fold.train):  # else none can be left out whole
            absent |= np.bincount(data.host_y[fold.train], minlength=data.n_classes) == 0
    if missing := plan.objective.scorer.classes[absent].tolist():
        names = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
        warn_user(
            f"Some folds have no training rows of class {names}, so its probabilities will be "
            "poor. Add rows of it, or merge it with another class."
        )
