"""A whole fit: one pass through the levels or the paper's several, a refit, and the combiner."""

from __future__ import annotations

import logging
import math
from dataclasses import replace

import numpy as np

from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.native.generative import Prior
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.levels import PROTOCOLS, SameFolds, fit_levels
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.cascade.result import Fingerprint, Report, build_result
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import CrossFitted
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._method.running.threads import ThreadRunner
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import View
from mc3_gpu._utils.warn import warn_user

logger = logging.getLogger("mc3_gpu")

# A task has to predict some rows. A refit has trained on these, so they only show that it works.
REFIT_TEST_ROWS = 16


def train(
    data: TrainingSet, scaler: Scaler, plan: Plan, splitting: Splitting, fitter: CrossFitter
) -> tuple[Cascade, Report]:
    """Fit a cascade on `data` according to `plan`, and return it with its out-of-fold report.

    Warns if time runs out before the refit on all rows.
    """
    protocol = PROTOCOLS[plan.splits](plan, replace(splitting, strata=data.strata), data)
    first = protocol.make_first_inputs()
    if data.target.needs_every_stratum:
        plan.objective.warn_of_unseen(_find_unseen_strata(first))
    logger.info("Encoded %d columns.", scaler.width, extra={"stage": "encoding"})
    if not scaler.width:  # only precomputed predictions can tell the rows apart
        precomputed = [c for c in plan.candidates(1) if c.learner.engine == "outside"]
        plan = replace(plan, by_level=[precomputed], max_levels=1)
    refits, whole_budget = _needs_refit(plan, first), fitter.budget
    if refits:
        fitter.budget = _reserve_refit_time(whole_budget, first)
    levels = _fit_passes(first, plan, protocol, fitter) if plan.candidates(1) else []
    if not levels:
        refits = False  # the prior is that of all rows already
        prior = Candidate("prior", Prior(), [{}], View())
        plan = replace(plan, by_level=[[prior]], max_levels=1, combiner="weighted")
        levels = list(fit_levels(first, plan, protocol, CrossFitter(ThreadRunner(1))))
    elif fitter.budget.expired and plan.combiner == "auto":
        plan = replace(plan, combiner="weighted")  # the quickest to fit
    if refits:
        fitter.budget = whole_budget
        if late := refit(levels, plan, fitter, interruptible=True):
            warn_user(
                f"The fit ended before {late} were refitted on all rows, so their fold models "
                "predict. Allow more time."
            )
    cascade, report = build_result(levels, plan, scaler)
    report.origin = Fingerprint.from_levels(levels, plan, refits)
    logger.info("Out-of-fold score %.4f.", report.score, extra={"stage": "combiner"})
    return cascade, report


def _fit_passes(
    first: Inputs, plan: Plan, protocol: SameFolds, fitter: CrossFitter
) -> list[FittedLevel]:
    """Run `fit_levels` once or `plan.n_iter` times, and return the levels of the last pass.

    After several passes, a last one gives each learner the parameters of its best. After Ctrl-C
    or the time limit, the finished levels of the first pass are returned, with a warning.
    """
    searched = any(len(c.grid) > 1 for candidates in plan.by_level for c in candidates)
    n_iter = plan.n_iter if searched else 1
    passes: list[list[FittedLevel]] = []
    stopped = None
    for iteration in range(n_iter + (n_iter > 1)):
        protocol.iteration = iteration
        inputs = first if iteration in (0, n_iter) else protocol.make_first_inputs()
        this_plan = _fix_best_params(plan, passes) if iteration == n_iter else plan
        passes.append([])
        try:
            for level in fit_levels(inputs, this_plan, protocol, fitter):
                passes[-1].append(level)
        except KeyboardInterrupt:
            if not passes[0]:
                raise
            stopped = "The fit was interrupted"
        if fitter.late and not stopped:
            stopped = f"The time limit was reached before {sorted(set(fitter.late))} finished"
        if stopped and not passes[0]:
            raise TimeoutError(
                "The time limit was reached before any learner finished. Allow more time, or use "
                'the preset "fast".'
            )
        if stopped:
            warn_user(f"{stopped}, so the model ends with level {len(passes[0])}.")
            return passes[0]
    return passes[-1]


def _fix_best_params(plan: Plan, passes: list[list[FittedLevel]]) -> Plan:
    """Give each candidate, level by level, its parameters of the pass in which it ended best."""
    best: dict[str, tuple[float, list[dict]]] = {}
    for levels in passes:
        for name in (member.name for member in levels[0].members):
            own = [(level.held, m) for level in levels for m in level.members if m.name == name]
            score = own[-1][0].score(own[-1][1].oof)
            if name not in best or score > best[name][0]:
                best[name] = score, [member.params for _, member in own]

    def fix_params(candidate: Candidate, level: int) -> Candidate:
        points = best[candidate.name][1][level - 1 : level] if candidate.name in best else []
        return replace(candidate, grid=points or candidate.grid)

    numbers = range(1, plan.max_levels + 1)
    return replace(plan, by_level=[[fix_params(c, n) for c in plan.candidates(n)] for n in numbers])


def _find_unseen_strata(inputs: Inputs) -> np.ndarray:
    """Return a mask of the strata that some fold has no training rows of."""
    data, n_strata = inputs.data, inputs.data.target.n_strata
    smallest, unseen = np.bincount(data.strata, minlength=n_strata).min(), np.zeros(n_strata, bool)
    # In time order, a stratum may start late. The latest fold tells whether it can be learnt.
    latest = max(inputs.folds, key=lambda fold: len(fold.train))
    for fold in inputs.folds if data.timeline is None else [latest]:
        if smallest <= data.n_rows - len(fold.train):  # else none can be left out whole
            unseen |= np.bincount(data.strata[fold.train], minlength=n_strata) == 0
    return unseen


def _needs_refit(plan: Plan, first: Inputs) -> bool:
    """Resolve `plan.refit`. With "auto", a refit is needed if no fold trains on some rows."""
    if plan.refit != "auto":
        return bool(plan.refit)
    trained = np.zeros(first.data.n_rows, bool)
    for fold in first.folds:
        trained[fold.train] = True
    return plan.splits == "same folds" and not trained.all()  # halves train on the rest above


def _reserve_refit_time(budget: Budget, first: Inputs) -> Budget:
    """Shorten `budget` by the refit's fraction of all the rows that are to be trained on."""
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
    """Replace the fold models of all members, or `only` these, by one model of all usable rows.

    Return the names of those that ran out of time, which keep their fold models. If
    `interruptible`, Ctrl-C counts as running out of time.

    Calibrations and blends stay as they are: they were fitted on the output of single models, and
    go on getting that. An upper level still learns from out-of-fold meta-features, since the
    refitted models below have seen every label.
    """
    rows, late = np.arange(levels[0].inputs.data.n_rows), set()
    fitter.progress.stage = "refit"
    fitter.progress.shows_scores = False  # they would be of rows that were trained on
    for number, level in enumerate(levels, 1):
        known = {candidate.name: candidate for candidate in plan.candidates(number)}
        members = [m for m in level.members if only is None or m.name in only]
        candidates = [_make_refit_candidate(known[m.name], m, level, len(rows)) for m in members]
        fold = Fold(0, rows.astype(np.int32), level.held.rows[-REFIT_TEST_ROWS:].astype(np.int32))
        inputs = replace(level.inputs, folds=[fold], tuning_folds=None)
        try:
            done = {m.name: m for m in fitter.fit(candidates, inputs)[0]} if members else {}
        except KeyboardInterrupt:
            fitter.budget.cancel()
            if not interruptible:
                raise
            done = {}
        leaderboard = {row["learner"]: row for row in level.leaderboard}
        for member in members:
            if member.name in done:
                member.models = done[member.name].models
                leaderboard[member.name]["seconds"] += done[member.name].seconds
            else:
                late.add(member.name)
        rows = level.held.rows  # only these have meta-features for the next level
    return sorted(late)


def _make_refit_candidate(
    candidate: Candidate, member: CrossFitted, level: FittedLevel, n_rows: int
) -> Candidate:
    """Fix the candidate at the parameters that its folds chose, adjusted for `n_rows` rows."""
    limit = candidate.max_rows or n_rows
    sizes = [min(limit, len(fold.train)) for fold in level.inputs.folds]
    growth = min(limit, n_rows) / float(np.mean(sizes))
    point = candidate.learner.make_refit_params(member.params, member.models, member.length, growth)
    return replace(candidate, grid=[point], screened=False, optional=False)
