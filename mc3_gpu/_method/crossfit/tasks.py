"""A task: one candidate, tuned and fitted on some of a level's folds."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._learners.adapter import make_learner_error
from mc3_gpu._learners.base import FoldFit, LearnerError, Params
from mc3_gpu._learners.budget import Budget, OutOfTime
from mc3_gpu._learners.models import OnView
from mc3_gpu._method.crossfit.calibration import calibrated
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._tables.features.training_set import (
    Fold,
    TrainingSet,
    resample_by_weight,
    subsample,
    subsample_folds,
)
from mc3_gpu._target.logit_blend import LogitBlend

# Above this many rows, the grid is searched on a sample and only its best point is fitted on all.
MAX_TUNING_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Task:
    candidate: Candidate
    fold_numbers: list[int]

    @property
    def cost(self) -> float:
        return self.candidate.learner.cost * len(self.fold_numbers)


@dataclass
class Outcome:
    """`fits` and `params` are indexed [grid point][fold]."""

    fold_numbers: list[int]
    fits: list[list[FoldFit]]
    params: list[list[Params]]
    seconds: float
    hurried: bool


def run_task(inputs: Inputs, task: Task, budget: Budget) -> Outcome | None:
    """None if time ran out."""
    candidate, grid, started = task.candidate, task.candidate.grid, time.perf_counter()
    folds = [fold for fold in inputs.folds if fold.number in task.fold_numbers]
    try:
        budget.check()
        data, folds, views = inputs.for_batch(candidate.view, folds)
        if most := candidate.max_rows:
            folds = [
                replace(f, train=subsample(f.train, data.strata, most, data.fold_seed(f)))
                for f in folds
            ]
        if data.weights is not None and not candidate.learner.takes_weights:
            folds = [
                replace(f, train=resample_by_weight(f.train, data, data.fold_seed(f)))
                for f in folds
            ]
        if len(grid) > 1 and inputs.tuning_folds is not None:
            fits: list[list[FoldFit]] = [[]]
            params: list[list[Params]] = [[]]
            for fold in folds:
                point = _search(candidate, inputs, data, inputs.tuning_folds[fold.number], budget)
                fits[0] += _finite(candidate.learner.fit(data, [fold], [point], budget))[0]
                params[0].append(point)
        else:
            large = inputs.data.n_rows > MAX_TUNING_ROWS
            if len(grid) > 1 and large and candidate.learner.tunes_on_sample:
                grid = [_search(candidate, inputs, data, folds, budget)]
            fits = _finite(candidate.learner.fit(data, folds, grid, budget))
            params = [[point] * len(folds) for point in grid]
    except OutOfTime:
        return None
    except MemoryError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, LearnerError) and error.__cause__ else error
        raise make_learner_error(candidate.name, inputs.data, folds, cause) from cause
    for line in fits if views else []:
        for fit, view in zip(line, views, strict=True):
            fit.model = OnView(view, fit.model)
    numbers = [fold.number for fold in folds]
    return Outcome(numbers, fits, params, time.perf_counter() - started, budget.past_soft_deadline)


def best_point(
    held: HeldOut, fits: list[list[FoldFit]], margins: bool
) -> tuple[int, Array, LogitBlend | None]:
    """The first of the best grid points, with its out-of-fold probabilities and calibration."""
    best, best_score = None, -float("inf")
    for position, line in enumerate(fits):
        proba, calibration = calibrated(held, [fit.held_out for fit in line], margins)
        score = held.score(proba) if len(fits) > 1 else 0.0
        if best is None or score > best_score:
            best, best_score = (position, proba, calibration), max(best_score, score)
    assert best is not None
    return best


def _search(
    candidate: Candidate, inputs: Inputs, data: TrainingSet, folds: list[Fold], budget: Budget
) -> Params:
    """The best grid point, judged on a bounded sample of the folds' rows."""
    if not folds:
        return candidate.grid[0]
    data, folds = subsample_folds(data, folds, MAX_TUNING_ROWS)
    fits = _finite(candidate.learner.fit(data, folds, candidate.grid, budget))
    held = HeldOut.of(data, folds, inputs.objective)
    return candidate.grid[best_point(held, fits, candidate.learner.returns_scores)[0]]


def _finite(fits: list[list[FoldFit]]) -> list[list[FoldFit]]:
    xp = array_namespace(fits[0][0].held_out)
    finite = xp.stack([xp.isfinite(fit.held_out).all() for line in fits for fit in line])
    if not to_host(finite).all():
        raise ValueError("its output holds NaN or infinity")
    return fits
