"""Rows to learn from, their folds, and samples of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.timeline import Timeline

MIN_CLASS_ROWS = 5
TRAIN, TEST = 1, 2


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
    """Whether the folds are in time order, so that no model has seen a later row."""
    seed: int = 0
    timeline: Timeline | None = None
    """The rows' times if the folds are in time order. Inner splits must respect them."""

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

    def to_device(self, array: np.ndarray) -> Array:
        return to_device(array, self.xp)

    def rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    def fold_seed(self, fold: Fold) -> int:
        return int(self.rng(fold.number).integers(2**31 - 1))

    def with_features(self, features: Features) -> TrainingSet:
        """The same rows under other features, without moving their labels again."""
        other = replace(self, features=features)
        other.y, other.w = self.y, self.w
        return other

    def take(self, rows: np.ndarray) -> TrainingSet:
        return replace(
            self,
            features=self.features.take(self.to_device(rows)),
            labels=self.labels[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            timeline=None if self.timeline is None else self.timeline.take(rows),
        )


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


def resample_by_weight(rows: np.ndarray, data: TrainingSet, seed: int) -> np.ndarray:
    """Repeat or omit each of `rows` in proportion to its weight, for a learner that takes none.

    This is systematic resampling: the number of rows stays about the same, and equal weights
    change nothing. A class keeps a few of its rows, however small their weights.
    """
    assert data.weights is not None
    rng, weights = np.random.default_rng(seed), data.weights[rows].astype(np.float64)
    order = rng.permutation(len(rows))
    order = order[np.argsort(data.labels[rows[order]], kind="stable")]
    labels, ends = data.labels[rows[order]], np.cumsum(weights[order] / weights.mean())
    repeats = np.diff(np.floor(np.r_[0, ends] + rng.uniform(0.01, 0.99))).astype(np.int64)
    scarce = np.bincount(labels, repeats > 0) < MIN_CLASS_ROWS
    rank = np.arange(len(rows)) - np.searchsorted(labels, labels)
    repeats = np.maximum(repeats, scarce[labels] & (rank < MIN_CLASS_ROWS))
    return np.sort(np.repeat(rows[order], repeats))


def union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The rows in either, sorted. NumPy's `union1d` hashes them, which takes far longer."""
    marked = np.zeros(max(first.max(), second.max()) + 1, bool)
    marked[first] = marked[second] = True
    return np.flatnonzero(marked)


def subsample_folds(
    data: TrainingSet, folds: list[Fold], limit: int
) -> tuple[TrainingSet, list[Fold]]:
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
