"""A task: one learner, tuned and fitted on some of a level's folds."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

from mc3_gpu._cascade.judge import Goal, Judge
from mc3_gpu._crossfit.folds import inner_folds
from mc3_gpu._device import with_smaller_chunks
from mc3_gpu._learners.adapter import failure
from mc3_gpu._learners.base import (
    Fold,
    FoldFit,
    Learner,
    LearnerError,
    Params,
    TrainingSet,
    bounded,
)
from mc3_gpu._learners.budget import Budget, OutOfTime

# Above this many rows, the grid is searched on a sample and only its best point is fitted on all.
MAX_TUNING_ROWS = 30_000


@dataclass(frozen=True)
class Stage:
    """What the tasks of one level share."""

    job: TrainingSet
    folds: list[Fold]
    goal: Goal
    tuning_cv: Any
    budget: Budget


@dataclass(frozen=True)
class Task:
    learner: Learner
    grid: list[Params]
    fold_numbers: list[int]

    @property
    def cost(self) -> float:
        return self.learner.cost * len(self.fold_numbers)


@dataclass
class Outcome:
    """`fits` and `params` are indexed [candidate][fold]."""

    fits: list[list[FoldFit]]
    params: list[list[Params]]
    seconds: float = 0.0


def run_task(stage: Stage, task: Task, time_share: float, threads: int) -> Outcome | None:
    """None if time ran out."""
    job = stage.job
    stage = replace(stage, budget=replace(stage.budget.share(time_share), threads=threads))
    folds = [fold for fold in stage.folds if fold.number in task.fold_numbers]
    started = time.perf_counter()
    try:
        stage.budget.check()
        outcome = with_smaller_chunks(lambda: _tune_and_fit(stage, task, job, folds))
    except OutOfTime:
        return None
    except (LearnerError, MemoryError):
        raise
    except Exception as error:
        raise failure(task.learner.name, job, folds, error) from error
    outcome.seconds = time.perf_counter() - started
    return outcome


def _tune_and_fit(stage: Stage, task: Task, job: TrainingSet, folds: list[Fold]) -> Outcome:
    learner, grid = task.learner, task.grid
    if len(grid) > 1 and stage.tuning_cv is not None:
        chosen = [
            _search(learner, grid, job, inner_folds(stage.tuning_cv, job, fold), stage)
            for fold in folds
        ]
        fits = [
            _fit(learner, stage.budget, job, [f], [p])[0][0]
            for f, p in zip(folds, chosen, strict=True)
        ]
        return Outcome([fits], [chosen])
    alone = len(folds) == len(stage.folds)
    if len(grid) > 1 and len(job.labels) > MAX_TUNING_ROWS and learner.tunes_on_sample:
        grid = [_search(learner, grid, job, folds, stage)]
    candidates = _fit(learner, stage.budget, job, folds, grid)
    if len(grid) > 1 and alone:  # choosing here frees the other models, and runs in parallel
        best = _best(learner, candidates, job, folds, stage)
        candidates, grid = [candidates[best]], [grid[best]]
    return Outcome(candidates, [[params] * len(folds) for params in grid])


def _search(
    learner: Learner, grid: list[Params], job: TrainingSet, folds: list[Fold], stage: Stage
) -> Params:
    """The best grid point, judged on a bounded sample of the folds' rows."""
    if not folds:
        return grid[0]
    job, folds = bounded(job, folds, MAX_TUNING_ROWS)
    return grid[_best(learner, _fit(learner, stage.budget, job, folds, grid), job, folds, stage)]


def _best(
    learner: Learner,
    candidates: list[list[FoldFit]],
    job: TrainingSet,
    folds: list[Fold],
    stage: Stage,
) -> int:
    outputs = [[fit.held_out for fit in fits] for fits in candidates]
    return Judge(job, folds, stage.goal).best(outputs, learner.margins)


def _fit(
    learner: Learner, budget: Budget, job: TrainingSet, folds: list[Fold], grid: list[Params]
) -> list[list[FoldFit]]:
    candidates = learner.fit(job, folds, grid, budget)
    xp = job.xp
    for position, fold in enumerate(folds):
        finite = xp.stack([xp.isfinite(fits[position].held_out).all() for fits in candidates])
        if not bool(finite.all()):
            raise failure(learner.name, job, [fold], "its output holds NaN or infinity")
    return candidates
