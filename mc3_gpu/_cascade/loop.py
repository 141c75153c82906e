"""The loop over levels that MC3-R and MC3-S share, and the paper's iterations around it."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from mc3_gpu._cascade.judge import held_out_rows, spread_out
from mc3_gpu._cascade.level import LevelResult, fit_level
from mc3_gpu._cascade.model import features_above
from mc3_gpu._cascade.settings import Settings
from mc3_gpu._crossfit.folds import in_time_order, make_folds, within
from mc3_gpu._crossfit.tasks import Stage
from mc3_gpu._learners.base import Fold, Params, TrainingSet
from mc3_gpu._learners.budget import Budget
from mc3_gpu._running.checkpoint import Checkpoint
from mc3_gpu._running.progress import Progress
from mc3_gpu._running.threads import Runner

logger = logging.getLogger("mc3_gpu")

Pinned = dict[str, list[Params]]
"""For each learner, its parameters level by level."""


@dataclass
class Run:
    """One pass through the levels. `folds` has those of each level that was started."""

    folds: list[list[Fold]] = field(default_factory=list)
    levels: list[LevelResult] = field(default_factory=list)
    cut_short: str | None = None


def first_folds(job: TrainingSet, settings: Settings, iteration: int = 0) -> list[Fold]:
    seed = _seed(job, iteration, 0)
    if settings.protocol == "crossfit":
        folds = make_folds(settings.cv, job, seed)
    else:
        folds = make_folds(2, job, seed)[: 1 if settings.tol is None else 2]
    if not folds:
        raise ValueError(
            "No fold has rows on both sides. Cross-fitting needs at least two groups, and two "
            "rows of positive weight; check `groups`, `sample_weight` and `cv`."
        )
    return folds


@dataclass
class Loop:
    job: TrainingSet
    settings: Settings
    runner: Runner
    checkpoint: Checkpoint
    progress: Progress
    budget: Budget

    def fit(self, folds: list[Fold]) -> Run:
        """With `n_iter` above 1, each learner takes its parameters from its best pass."""
        grids = [grid for e in self.settings.entries for grid in (e.first_grid, e.upper_grid)]
        n_iter = self.settings.n_iter if max(map(len, grids)) > 1 else 1  # else nothing to choose
        runs = [self._run(0, folds, None)]
        while len(runs) < n_iter and not runs[-1].cut_short:
            runs.append(self._run(len(runs), first_folds(self.job, self.settings, len(runs)), None))
        if n_iter > 1 and not runs[-1].cut_short:
            runs.append(self._run(n_iter, folds, _best_parameters(runs)))
        if runs[-1].cut_short:
            return replace(runs[0], cut_short=runs[-1].cut_short)
        return runs[-1]

    def _run(self, iteration: int, folds: list[Fold], pinned: Pinned | None) -> Run:
        run = Run()
        try:
            self._climb(run, iteration, folds, pinned)
        except KeyboardInterrupt:
            if iteration == 0 and not run.levels:
                raise
            run.cut_short = "The fit was interrupted"
        return run

    def _climb(self, run: Run, iteration: int, folds: list[Fold], pinned: Pinned | None) -> None:
        settings, n = self.settings, len(self.job.labels)
        job = replace(self.job, ordered=settings.protocol == "crossfit" and in_time_order(folds))
        for number in range(1, settings.max_levels + 1):
            job = replace(job, seed=_seed(self.job, iteration, number))
            run.folds.append(folds)
            result = self.checkpoint.load(iteration, number, job.xp)
            if result is None:
                result = self._level(
                    Stage(job, folds, settings.goal, settings.tuning_cv, self.budget), pinned
                )
                if result is None or len(result.standings) < len(settings.entries):
                    run.cut_short = "The time limit was reached"
                    if result is not None and number == 1:
                        run.levels.append(result)
                    return
                self.checkpoint.save(iteration, number, result)
            run.levels.append(result)
            note = {"stage": f"level {number}"}
            logger.info("Level %d: consensus %.4f.", number, result.consensus, extra=note)
            rows = held_out_rows(folds)
            folds = self._next_folds(job, folds, rows)
            if result.level.pool is None or not folds or self._agreed(run.levels):
                return
            # Rows without out-of-fold values get a placeholder. No fold above contains them.
            probas = [
                spread_out(result.oof[name], rows, n, 1 / job.n_classes)
                for name in result.level.selected
            ]
            job = replace(job, features=features_above(job.features, probas, result.level.pool))

    def _level(self, stage: Stage, pinned: Pinned | None) -> LevelResult | None:
        number, grids = stage.job.features.level, []
        for entry in self.settings.entries:
            grid = entry.first_grid if number == 1 else entry.upper_grid
            if pinned is not None:
                grid = pinned[entry.learner.name][number - 1 : number] or grid
            grids.append((entry.learner, grid))
        with self.progress.level(number) as advance:
            return fit_level(stage, grids, self.settings, self.runner, advance)

    def _next_folds(self, job: TrainingSet, folds: list[Fold], rows: np.ndarray) -> list[Fold]:
        if self.settings.protocol == "crossfit":
            return within(folds, rows, len(job.labels))
        count = self.settings.cv if self.settings.tol is None else 2
        return make_folds(count, job, job.seed, rows)

    def _agreed(self, levels: list[LevelResult]) -> bool:
        if self.settings.tol is None or len(levels) < 2:
            return False
        return abs(levels[-1].consensus - levels[-2].consensus) < self.settings.tol


def _seed(job: TrainingSet, iteration: int, level: int) -> int:
    return int(job.rng(iteration, level).integers(2**31 - 1))


def _best_parameters(runs: list[Run]) -> Pinned:
    pinned = {}
    for position, standing in enumerate(runs[0].levels[0].standings):
        scores = [run.levels[-1].standings[position].score for run in runs]
        best = runs[int(np.argmax(scores))]
        pinned[standing.learner] = [level.standings[position].params for level in best.levels]
    return pinned
