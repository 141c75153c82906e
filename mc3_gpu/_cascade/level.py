"""One level: cross-fit every learner, measure their agreement, and select among them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._cascade.judge import Judge
from mc3_gpu._cascade.model import Level, Member, log_proba
from mc3_gpu._cascade.selection import (
    entropy_diversity,
    greedy,
    mean_over_pairs,
    nmi_diversity,
    useful,
)
from mc3_gpu._cascade.settings import Settings
from mc3_gpu._crossfit.metrics import accuracy, auc, log_loss
from mc3_gpu._crossfit.tasks import Outcome, Stage, Task
from mc3_gpu._device import Array, to_host
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._running.threads import Runner
from mc3_gpu.ops._contingency import pair_scores


@dataclass
class Standing:
    """A learner's line in the leaderboard. `params` is the grid point that most folds chose."""

    learner: str
    engine: str
    device: str
    params: Params
    auc: float
    log_loss: float
    accuracy: float
    seconds: float
    score: float


@dataclass
class LevelResult:
    level: Level
    standings: list[Standing]
    oof: dict[str, Array]
    """A line for each row that the level held out, before class weights."""
    consensus: float


def fit_level(
    stage: Stage,
    grids: list[tuple[Learner, list[Params]]],
    settings: Settings,
    runner: Runner,
    advance: Callable[[float], Any],
) -> LevelResult | None:
    """The learners that finished in time; None if there are none. `advance` gets parts of 1."""
    job = stage.job
    tasks = [
        Task(learner, grid, [fold.number for fold in batch])
        for learner, grid in grids
        for batch in learner.batches(job, stage.folds)
    ]
    total = sum(task.cost for task in tasks)
    outcomes = runner.run(stage, tasks, lambda cost: advance(cost / total))
    judge = Judge(job, stage.folds, stage.goal)
    members, standings, oof, labels = [], [], {}, []
    for learner, _ in grids:
        own = [(t, o) for t, o in zip(tasks, outcomes, strict=True) if t.learner is learner]
        finished = [(task, outcome) for task, outcome in own if outcome is not None]
        if len(finished) < len(own):
            continue
        member, params, oof[learner.name] = _assemble(learner, finished, judge)
        proba, truth = judge.reweighted(oof[learner.name]), judge.truth
        members.append(member)
        labels.append(proba.argmax(axis=1).astype(np.int32))
        standings.append(
            Standing(
                learner=learner.name,
                engine=learner.engine,
                device="cpu" if learner.on_host or job.xp is np else "cuda",
                params=params,
                auc=auc(proba, truth),
                log_loss=log_loss(proba, truth),
                accuracy=accuracy(proba, truth),
                seconds=sum(outcome.seconds for _, outcome in finished),
                score=stage.goal.scorer(proba, truth),
            )
        )
    if not members:
        return None
    votes = job.xp.stack(labels, axis=1)
    nmi, agreement = (to_host(scores) for scores in pair_scores(votes, job.n_classes))
    selected = list(oof)
    if settings.selection == "greedy":
        by_nmi = settings.diversity == "nmi"
        diversity = nmi_diversity(nmi) if by_nmi else entropy_diversity(votes, judge.truth)
        chosen = greedy([standing.auc for standing in standings], diversity, settings.alpha)
        selected = [selected[i] for i in chosen]
    elif settings.selection == "useful":
        weights = judge.pool([log_proba(p) for p in oof.values()], fit_bias=False).weights
        selected = [selected[i] for i in useful(weights, [s.log_loss for s in standings])]
    pool = None
    if job.features.level < settings.max_levels:
        pool = judge.pool([log_proba(oof[name]) for name in selected], fit_bias=False)
    consensus = mean_over_pairs(nmi if settings.consensus == "nmi" else agreement)
    return LevelResult(Level(members, selected, pool), standings, oof, consensus)


def _assemble(
    learner: Learner, parts: list[tuple[Task, Outcome]], judge: Judge
) -> tuple[Member, Params, Array]:
    """The best candidate, put together from the learner's tasks in the order of the folds."""
    places = sorted(
        (number, part, position)
        for part, (task, _) in enumerate(parts)
        for position, number in enumerate(task.fold_numbers)
    )
    found = [(parts[part][1], position) for _, part, position in places]
    candidates = [[o.fits[c][i] for o, i in found] for c in range(len(found[0][0].fits))]
    outputs = [[fit.held_out for fit in fits] for fits in candidates]
    best = judge.best(outputs, learner.margins)
    proba, calibration = judge.probabilities(outputs[best], learner.margins)
    chosen = [outcome.params[best][position] for outcome, position in found]
    popularity = Counter(map(repr, chosen))
    params = max(chosen, key=lambda point: popularity[repr(point)])
    return Member(learner.name, [fit.model for fit in candidates[best]], calibration), params, proba
