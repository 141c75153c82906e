"""The loop over levels: the paper's Algorithm 1, and with two levels its Algorithm 2."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from mc3_gpu._method.cascade.fitted_level import FittedLevel, collect_out_of_fold
from mc3_gpu._method.cascade.leakage_check import LeakageCheck
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.folds import Splitting, restrict_folds
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import Cache

logger = logging.getLogger("mc3_gpu")


def fit_levels(
    inputs: Inputs, plan: Plan, protocol: SameFolds, fitter: CrossFitter
) -> Iterator[FittedLevel]:
    """Fit one level after another, each on the table and the predictions of the level below.

    Each is yielded as it is finished, so that an interrupted caller keeps the earlier ones.
    """
    levels: list[FittedLevel] = []
    leakage_check = LeakageCheck(plan, protocol.splitting, fitter)
    for number in range(1, plan.max_levels + 1):
        # Every learner predicts the rows that it did not train on.
        going_on = {m.name for m in levels[-1].members} if levels else None
        candidates = [c for c in plan.candidates(number) if going_on is None or c.name in going_on]
        below = collect_out_of_fold(levels, inputs.held) if plan.checks_leakage else []
        (members, rejected), helps = fitter.fit(candidates, inputs, below), True
        if members and levels and plan.checks_leakage:
            fitter.progress.stage = "leakage check"
            members, helps = leakage_check.run(levels, candidates, members, inputs)
            fitter.progress.stage = ""
        if not members:
            return

        # Measure how far they agree, and select those whose predictions go on.
        level = FittedLevel.from_members(members, rejected, inputs, plan, helps)
        levels.append(level)
        logger.info(
            "Level %d: consensus %.4f.", number, level.consensus, extra={"stage": f"level {number}"}
        )
        yield level
        if number == plan.max_levels or _has_converged(levels, plan.tol):
            return

        # The next level learns from the table and those predictions.
        above = protocol.make_next_inputs(inputs, level.build_next_features())
        if above is None:
            return
        inputs = above


def _has_converged(levels: list[FittedLevel], tol: float) -> bool:
    """Return whether consensus moved by less than `tol`, or the last level did not help.

    With `tol=0` the answer is always False.
    """
    if not tol or len(levels) < 2:
        return False
    return abs(levels[-1].consensus - levels[-2].consensus) < tol or not levels[-1].helps


@dataclass
class SameFolds:
    """The default protocol for each level's folds: all are cross-fitted on the folds of `cv`."""

    plan: Plan
    splitting: Splitting
    data: TrainingSet
    iteration: int = 0
    cache: Cache = field(default_factory=Cache)

    def draw_first_folds(self, seed: int) -> list[Fold]:
        """Return the folds of level 1, which are those of `cv`."""
        return self.splitting.folds(self.plan.cv, seed)

    def draw_next_folds(self, below: Inputs) -> list[Fold]:
        """Return folds of the rows that the level `below` has out-of-fold predictions for."""
        return restrict_folds(below.folds, below.held.rows, self.data.n_rows)

    def make_first_inputs(self) -> Inputs:
        """Return the training set and the folds of level 1.

        Raises ValueError if no fold has both training and test rows.
        """
        folds = self.draw_first_folds(self._level_seed(0))
        if not folds:
            raise ValueError(
                "No fold has rows on both sides. Cross-fitting needs at least two groups, and two "
                "rows of positive weight; check `groups`, `sample_weight`, `time` and `cv`."
            )
        return self._make_inputs(self.data.features, folds)

    def make_next_inputs(self, below: Inputs, features: Features) -> Inputs | None:
        """Return the inputs of the level above `below`, or None if no fold is left for it."""
        folds = self.draw_next_folds(below)
        return self._make_inputs(features, folds) if folds else None

    def _make_inputs(self, features: Features, folds: list[Fold]) -> Inputs:
        """Give a level its own seed and, if the plan has a `tuning_cv`, its tuning folds."""
        data = self.data.with_features(features)
        data.seed = self._level_seed(features.level)
        inputs = Inputs(data, folds, self.plan.objective, cache=self.cache)
        return replace(inputs, tuning_folds=self.plan.draw_tuning_folds(self.splitting, inputs))

    def _level_seed(self, level: int) -> int:
        return int(self.data.rng(self.iteration, level).integers(2**31 - 1))


class NewHalves(SameFolds):
    """The paper's Algorithm 1: two halves, drawn anew at each level, predict each other."""

    def draw_first_folds(self, seed: int) -> list[Fold]:
        """Split the rows into two halves that predict each other."""
        return self.splitting.folds(2, seed)

    def draw_next_folds(self, below: Inputs) -> list[Fold]:
        """Split the rows that the level `below` predicted into two new halves."""
        return self.splitting.folds(2, below.data.seed, below.held.rows)


class HalfEach(SameFolds):
    """The paper's Algorithm 2: level 1 learns on one half, and level 2 on the other."""

    def draw_first_folds(self, seed: int) -> list[Fold]:
        """Return a single fold, which trains on one half and predicts the other."""
        return self.splitting.folds(2, seed)[:1]

    def draw_next_folds(self, below: Inputs) -> list[Fold]:
        """Return the folds of `cv` within the half that the level `below` predicted."""
        return self.splitting.folds(self.plan.cv, below.data.seed, below.held.rows)


PROTOCOLS = {"same folds": SameFolds, "new halves": NewHalves, "half each": HalfEach}
