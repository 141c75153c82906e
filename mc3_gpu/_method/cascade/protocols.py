"""Which rows each level trains on and holds out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.folds import Splitting, restrict_folds
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import Cache


@dataclass
class SameFolds:
    """The default protocol: every level is cross-fitted on the folds of `cv`."""

    plan: Plan
    splitting: Splitting
    data: TrainingSet
    iteration: int = 0
    cache: Cache = field(default_factory=Cache)

    def first_folds(self, seed: int) -> list[Fold]:
        return self.splitting.folds(self.plan.cv, seed)

    def next_folds(self, below: Inputs) -> list[Fold]:
        return restrict_folds(below.folds, below.held.rows, self.data.n_rows)

    def first_inputs(self) -> Inputs:
        folds = self.first_folds(self._seed(0))
        if not folds:
            raise ValueError(
                "No fold has rows on both sides. Cross-fitting needs at least two groups, and two "
                "rows of positive weight; check `groups`, `sample_weight`, `time` and `cv`."
            )
        return self._inputs(self.data.features, folds)

    def next_inputs(self, below: Inputs, features: Features) -> Inputs | None:
        folds = self.next_folds(below)
        return self._inputs(features, folds) if folds else None

    def _inputs(self, features: Features, folds: list[Fold]) -> Inputs:
        data = self.data.with_features(features)
        data.seed = self._seed(features.level)
        inputs = Inputs(data, folds, self.plan.objective, cache=self.cache)
        if self.plan.tuning_cv is None:
            return inputs
        cv, inner = self.plan.tuning_cv, self.splitting.folds
        tuning = {fold.number: inner(cv, data.fold_seed(fold), fold.train) for fold in folds}
        return replace(inputs, tuning_folds=tuning)

    def _seed(self, level: int) -> int:
        return int(self.data.rng(self.iteration, level).integers(2**31 - 1))


class NewHalves(SameFolds):
    """The paper's Algorithm 1: two halves, drawn anew at each level, predict each other."""

    def first_folds(self, seed: int) -> list[Fold]:
        return self.splitting.folds(2, seed)

    def next_folds(self, below: Inputs) -> list[Fold]:
        return self.splitting.folds(2, below.data.seed, below.held.rows)


class HalfEach(SameFolds):
    """The paper's Algorithm 2: level 1 learns on one half, and level 2 on the other."""

    def first_folds(self, seed: int) -> list[Fold]:
        return self.splitting.folds(2, seed)[:1]

    def next_folds(self, below: Inputs) -> list[Fold]:
        return self.splitting.folds(self.plan.cv, below.data.seed, below.held.rows)


PROTOCOLS = {"same folds": SameFolds, "new halves": NewHalves, "half each": HalfEach}
