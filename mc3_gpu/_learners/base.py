"""The learner interface. A unit of work is several folds and a whole grid, not one fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol, TypeAlias

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.features import Features

Params: TypeAlias = dict[str, Any]

# Folds that stop early do so together until they hold out this many rows between them.
# On fewer, the stopping point would be fitted to the held-out labels.
EARLY_STOPPING_ROWS = 2_000
MIN_CLASS_ROWS = 5
TRAIN, TEST = 1, 2


class LearnerError(RuntimeError):
    """A learner raised, or gave values that are not finite."""


@dataclass(frozen=True, eq=False)
class Fold:
    """Row positions, on the host. Neither side is empty."""

    number: int
    train: np.ndarray
    test: np.ndarray

    def sides(self, n_rows: int) -> np.ndarray:
        """Each row's bits `TRAIN` and `TEST`, worked out once for all learners and levels."""
        known = self._sides
        return known if len(known) == n_rows else np.pad(known, (0, n_rows - len(known)))

    @cached_property
    def _sides(self) -> np.ndarray:
        sides = np.zeros(max(self.train.max(), self.test.max()) + 1, np.uint8)
        sides[self.test] = TEST
        sides[self.train] |= TRAIN
        return sides


@dataclass(eq=False)
class TrainingSet:
    """Rows to learn from. Labels, weights and groups are host arrays."""

    features: Features
    labels: np.ndarray
    n_classes: int
    weights: np.ndarray | None = None
    """With mean 1; times `weight_scale`, they are the user's."""
    weight_scale: float = 1.0
    groups: np.ndarray | None = None
    ordered: bool = False
    """Whether the rows are in time order, which inner splits must respect."""
    seed: int = 0

    @property
    def xp(self) -> Any:
        return self.features.xp

    @cached_property
    def y(self) -> Array:
        """The labels, where the features are."""
        return to_device(self.labels, self.xp)

    @cached_property
    def w(self) -> Array:
        """The weights, where the features are; ones if there are none."""
        if self.weights is None:
            return self.xp.ones(len(self.labels), np.float32)
        return to_device(self.weights, self.xp)

    def index(self, rows: np.ndarray) -> Array:
        return to_device(rows, self.xp)

    def rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    def fold_seed(self, fold: Fold) -> int:
        return int(self.rng(fold.number).integers(2**31 - 1))

    def seeing(self, features: Features) -> TrainingSet:
        """The same rows under other features, without moving their labels again."""
        other = replace(self, features=features)
        other.y, other.w = self.y, self.w
        return other

    def take(self, rows: np.ndarray) -> TrainingSet:
        return replace(
            self,
            features=self.features.take(self.index(rows)),
            labels=self.labels[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


class Model(Protocol):
    """A fitted model: plain data (see `_plain`), or an object whose `to_plain()` gives that."""

    def predict(self, features: Features) -> Array:
        """(n, l) probabilities or margins, where the features are."""


@dataclass(eq=False)
class FoldFit:
    model: Model
    held_out: Array
    """The model's output on the fold's test rows, where the features are."""


class Learner(ABC):
    name: str
    engine: str
    on_host = False
    margins = False
    """Whether the output is scores to calibrate, rather than probabilities."""
    view = "scaled"
    """The form of `Features` that it learns from, by attribute name."""
    takes_weights = True
    stops_early = False
    """Whether it watches its held-out rows, so that small folds had better train together."""
    by_class = False
    """Whether it builds a model for each class, so that many classes make it slow."""
    tunes_on_sample = True
    """Whether, on a large table, the grid is searched on a sample of the rows."""
    cost = 1.0
    """Rough time relative to the others, for ordering tasks and sharing a time limit."""
    defaults: Params

    def accepts(self, names: Collection[str]) -> bool:
        """Whether a grid may set all these parameters."""
        return set(names) <= set(self.defaults)

    def batches(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """The folds, split into tasks. This must not depend on the number of workers."""
        return [folds]

    @abstractmethod
    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        """Fit every grid point on every fold; the result is indexed [point][fold]."""

    def complete(self, grid: list[Params]) -> list[Params]:
        return [self.defaults | point for point in grid]

    def points(self, grid: list[Params], budget: Budget) -> Iterator[tuple[Params, Budget]]:
        """The grid points in turn, each with its share of a time limit."""
        for done, params in enumerate(self.complete(grid)):
            budget.check()
            yield params, budget.share(1 / (len(grid) - done))


def early_stopping_batches(folds: list[Fold]) -> list[list[Fold]]:
    held_out = sum(len(fold.test) for fold in folds)
    count = int(np.clip(held_out // EARLY_STOPPING_ROWS, 1, len(folds)))
    return [folds[first::count] for first in range(count)]


def evaluate(data: TrainingSet, folds: list[Fold], models: list[list[Any]]) -> list[list[FoldFit]]:
    """Run models, indexed [point][fold], on their folds' test rows."""
    fits: list[list[FoldFit]] = [[] for _ in models]
    for position, fold in enumerate(folds):
        held_out = data.features.take(data.index(fold.test))
        for point, row in zip(fits, models, strict=True):
            point.append(FoldFit(row[position], row[position].predict(held_out)))
    return fits


def subsample(rows: np.ndarray, labels: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """At most about `limit` of `rows`, sorted. Every class among them keeps a few rows."""
    if len(rows) <= limit:
        return rows
    rng = np.random.default_rng(seed)
    kept = np.sort(rows[rng.choice(len(rows), limit, replace=False, shuffle=False)])
    lacking = MIN_CLASS_ROWS - np.bincount(labels[kept], minlength=labels.max() + 1)
    if (lacking <= 0).all():
        return kept
    rest = rng.permutation(np.setdiff1d(rows[(lacking > 0)[labels[rows]]], kept))
    extra = [rest[labels[rest] == k][: lacking[k]] for k in np.unique(labels[rest])]
    return np.sort(np.concatenate([kept, *extra]))


def union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The rows in either, sorted. NumPy's `union1d` hashes them, which takes far longer."""
    marked = np.zeros(max(first.max(), second.max()) + 1, bool)
    marked[first] = marked[second] = True
    return np.flatnonzero(marked)


def bounded(data: TrainingSet, folds: list[Fold], limit: int) -> tuple[TrainingSet, list[Fold]]:
    """The data cut down to about `limit` of the rows that `folds` use, and the folds within it."""
    sides = [fold.sides(len(data.labels)) for fold in folds]
    used = np.flatnonzero(reduce(np.bitwise_or, sides) > 0)
    if len(used) == len(data.labels) <= limit:
        return data, folds
    firsts = [rows[0] for fold in folds for rows in (fold.train, fold.test)]  # so none is empty
    kept = union(subsample(used, data.labels, limit, data.seed), np.array(firsts))
    cut = [
        Fold(fold.number, np.flatnonzero(side & TRAIN > 0), np.flatnonzero(side & TEST > 0))
        for fold, side in zip(folds, (side[kept] for side in sides), strict=True)
    ]
    return data.take(kept), cut
