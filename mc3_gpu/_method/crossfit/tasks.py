"""Tunes and fits one candidate on a level's folds, and collects its out-of-fold predictions."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._learners.adapter import make_learner_error
from mc3_gpu._learners.base import FoldFit, LearnerError, Model, Params
from mc3_gpu._learners.budget import Budget, OutOfTime
from mc3_gpu._learners.models import OnView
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
from mc3_gpu._target import ScoreBlend

# Above this many rows, the grid is searched on a sample and only its best point is fitted on all.
MAX_TUNING_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Task:
    """The unit of parallel work: one candidate on some of a level's folds."""

    candidate: Candidate
    fold_numbers: list[int]

    @property
    def cost(self) -> float:
        """The expected time, relative to other tasks."""
        return self.candidate.learner.cost * len(self.fold_numbers)


@dataclass
class Outcome:
    """The result of a task. `fits` and `params` are indexed [grid point][fold]."""

    fold_numbers: list[int]
    fits: list[list[FoldFit]]
    params: list[list[Params]]
    seconds: float
    past_soft_deadline: bool


@dataclass
class CrossFitted:
    """A candidate that has been fitted on all its folds."""

    name: str
    engine: str
    device: str
    params: Params
    """The grid point that most folds chose."""
    models: list[Model]
    calibration: ScoreBlend | None
    oof: Array
    """The out-of-fold predictions, before `HeldOut.reweight`."""
    outputs: list[Array]
    """Each fold's part of `oof`, before calibration."""
    seconds: float
    length: float | None = None
    """How long its folds trained on average, if they stopped early."""

    @classmethod
    def from_outcomes(
        cls, candidate: Candidate, outcomes: list[Outcome], held: HeldOut
    ) -> CrossFitted:
        """Join the results of a candidate's tasks, and keep the best grid point on `held`."""
        found = {n: (o, i) for o in outcomes for i, n in enumerate(o.fold_numbers)}
        positions = [found[fold.number] for fold in held.folds]
        fits = [[o.fits[point][i] for o, i in positions] for point in range(len(outcomes[0].fits))]
        learner = candidate.learner
        best, oof, calibration = _choose_grid_point(held, fits, learner.returns_scores)
        chosen = [outcome.params[best][position] for outcome, position in positions]
        popularity = Counter(map(repr, chosen))
        lengths = [fit.length for fit in fits[best] if fit.length is not None]
        return cls(
            name=candidate.name,
            engine=learner.engine,
            device="cpu" if learner.on_host or held.xp is np else "cuda",
            params=max(chosen, key=lambda point: popularity[repr(point)]),
            models=[fit.model for fit in fits[best]],
            calibration=calibration,
            oof=oof,
            outputs=[fit.held_out for fit in fits[best]],
            seconds=sum(outcome.seconds for outcome in outcomes),
            length=float(np.mean(lengths)) if lengths else None,
        )

    def make_leaderboard_row(self, held: HeldOut) -> dict[str, Any]:
        """Return this member's name, engine, parameters, out-of-fold scores and fit time."""
        facts = {name: getattr(self, name) for name in ("engine", "device", "params")}
        scores = held.target.leaderboard_scores(held.reweight(self.oof), held.evaluation)
        return {"learner": self.name, **facts, **scores, "seconds": self.seconds}


def run_task(inputs: Inputs, task: Task, budget: Budget) -> Outcome | None:
    """Fit the task's candidate on its folds. Return None if time runs out.

    A learner's failure is raised as a `LearnerError` that names it.
    """
    candidate, started = task.candidate, time.perf_counter()
    folds = [fold for fold in inputs.folds if fold.number in task.fold_numbers]
    try:
        budget.check()
        data, folds, views = inputs.prepare_batch(candidate.view, folds)
        folds = [_sample_training_rows(candidate, data, fold) for fold in folds]
        fits, params = _tune_and_fit(candidate, inputs, data, folds, budget)
    except OutOfTime:
        return None
    except MemoryError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, LearnerError) and error.__cause__ else error
        raise make_learner_error(candidate.name, inputs.data, folds, cause) from cause
    for point_fits in fits if views else []:
        for fit, view in zip(point_fits, views, strict=True):
            fit.model = OnView(view, fit.model)
    numbers = [fold.number for fold in folds]
    return Outcome(numbers, fits, params, time.perf_counter() - started, budget.past_soft_deadline)


def _sample_training_rows(candidate: Candidate, data: TrainingSet, fold: Fold) -> Fold:
    """Apply the candidate's `max_rows`, and resample by weight if its learner takes no weights."""
    if limit := candidate.max_rows:
        fold = replace(fold, train=subsample(fold.train, data.strata, limit, data.fold_seed(fold)))
    if data.weights is not None and not candidate.learner.takes_weights:
        fold = replace(fold, train=resample_by_weight(fold.train, data, data.fold_seed(fold)))
    return fold


def _tune_and_fit(
    candidate: Candidate, inputs: Inputs, data: TrainingSet, folds: list[Fold], budget: Budget
) -> tuple[list[list[FoldFit]], list[list[Params]]]:
    """Return the fits and their parameters, both indexed [grid point][fold].

    With tuning folds, or on a large table, the grid is first narrowed to one point.
    """
    learner, grid = candidate.learner, candidate.grid
    if len(grid) > 1 and inputs.tuning_folds is not None:
        fits, points = [], []
        for fold in folds:
            points.append(
                _search(candidate, inputs, data, inputs.tuning_folds[fold.number], budget)
            )
            fits += _check_finite(learner.fit(data, [fold], points[-1:], budget))[0]
        return [fits], [points]
    if len(grid) > 1 and inputs.data.n_rows > MAX_TUNING_ROWS and learner.tunes_on_sample:
        grid = [_search(candidate, inputs, data, folds, budget)]
    return _check_finite(learner.fit(data, folds, grid, budget)), [[p] * len(folds) for p in grid]


def _search(
    candidate: Candidate, inputs: Inputs, data: TrainingSet, folds: list[Fold], budget: Budget
) -> Params:
    """Return the candidate's best grid point, cross-validated on a sample of the folds' rows."""
    if not folds:
        return candidate.grid[0]
    data, folds = subsample_folds(data, folds, MAX_TUNING_ROWS)
    fits = _check_finite(candidate.learner.fit(data, folds, candidate.grid, budget))
    held = HeldOut.from_data(data, folds, inputs.objective)
    return candidate.grid[_choose_grid_point(held, fits, candidate.learner.returns_scores)[0]]


def _choose_grid_point(
    held: HeldOut, fits: list[list[FoldFit]], returns_scores: bool
) -> tuple[int, Array, ScoreBlend | None]:
    """Return the index of the first best grid point, its out-of-fold predictions and calibration.

    Only a learner that `returns_scores` is calibrated.
    """
    best, best_score = None, -float("inf")
    for position, point_fits in enumerate(fits):
        oof, calibration = held.gather([fit.held_out for fit in point_fits]), None
        if returns_scores:
            calibration = held.fit_calibration([oof], fit_bias=True)
            oof = calibration.predict([oof])
        score = held.score(oof) if len(fits) > 1 else 0.0
        if best is None or score > best_score:
            best, best_score = (position, oof, calibration), max(best_score, score)
    assert best is not None
    return best


def _check_finite(fits: list[list[FoldFit]]) -> list[list[FoldFit]]:
    """Return `fits`, or raise if any held-out output is NaN or infinite."""
    xp = array_namespace(fits[0][0].held_out)
    finite = xp.stack([xp.isfinite(fit.held_out).all() for point in fits for fit in point])
    if not to_host(finite).all():
        raise ValueError("its output holds NaN or infinity")
    return fits
