"""The training rows, their folds, and samples of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._target import Target

MIN_CLASS_ROWS = 5
"""A sample keeps at least this many rows of each stratum, if there are so many."""
TRAIN, TEST = 1, 2


@dataclass(frozen=True, eq=False)
class Fold:
    """One cross-validation split, as row positions on the host. Neither side is empty."""

    number: int
    train: np.ndarray
    test: np.ndarray

    def sides(self, n_rows: int) -> np.ndarray:
        """Return the bit flags `TRAIN` and `TEST` of each row, shape (n_rows,). They are cached."""
        known = self._sides
        return known if len(known) == n_rows else np.pad(known, (0, n_rows - len(known)))

    @cached_property
    def _sides(self) -> np.ndarray:
        """The TRAIN and TEST bits of each row, up to the fold's last."""
        sides = np.zeros(max(self.train.max(), self.test.max()) + 1, np.uint8)
        sides[self.test] = TEST
        sides[self.train] |= TRAIN
        return sides


@dataclass(eq=False)
class TrainingSet:
    """The rows that learners train on. Apart from `features`, the fields are on the host."""

    features: Features
    host_y: np.ndarray
    """What is learnt, shape (n,), as `target.encode` returns it."""
    target: Target
    weights: np.ndarray | None = None
    """The sample weights, with mean 1. Times `weight_scale`, they are the user's."""
    weight_scale: float = 1.0
    groups: np.ndarray | None = None
    seed: int = 0
    timeline: Timeline | None = None
    """The rows' times if the folds are in time order. Inner splits must respect them."""

    @property
    def xp(self) -> Any:
        """The array namespace of the features: NumPy or CuPy."""
        return self.features.xp

    @property
    def n_rows(self) -> int:
        return len(self.host_y)

    @property
    def n_classes(self) -> int:
        """The target's `n_outputs`, for code that only classifies."""
        return self.target.n_outputs

    @cached_property
    def strata(self) -> np.ndarray:
        """Each row's stratum, by which folds and samples are balanced. Nothing trains on it."""
        return self.target.stratify(self.host_y)

    @cached_property
    def y(self) -> Array:
        """`host_y` on the device of the features."""
        return to_device(self.host_y, self.xp)

    @cached_property
    def w(self) -> Array:
        """`weights` on the device of the features, or ones if there are none."""
        if self.weights is None:
            return self.xp.ones(self.n_rows, np.float32)
        return to_device(self.weights, self.xp)

    def to_device(self, array: np.ndarray) -> Array:
        """Return `array` on the device of the features."""
        return to_device(array, self.xp)

    def rng(self, *keys: int) -> np.random.Generator:
        """Return a random generator that depends only on `seed` and `keys`."""
        return np.random.default_rng([self.seed, *keys])

    def fold_seed(self, fold: Fold) -> int:
        """Return the random seed for a model of this fold."""
        return int(self.rng(fold.number).integers(2**31 - 1))

    def with_features(self, features: Features) -> TrainingSet:
        """Return the same rows with other features, without uploading `y` and `w` again."""
        other = replace(self, features=features)
        other.y, other.w = self.y, self.w
        return other

    def take(self, rows: np.ndarray) -> TrainingSet:
        """Return the rows at these positions."""
        return replace(
            self,
            features=self.features.take(self.to_device(rows)),
            host_y=self.host_y[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            timeline=None if self.timeline is None else self.timeline.take(rows),
        )


def subsample(rows: np.ndarray, strata: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Draw about `limit` of `rows`, sorted. Every stratum among them keeps a few rows."""
    if len(rows) <= limit:
        return rows
    rng = np.random.default_rng(seed)
    kept = np.sort(rows[rng.choice(len(rows), limit, replace=False, shuffle=False)])
    needed = MIN_CLASS_ROWS - np.bincount(strata[kept], minlength=strata.max() + 1)
    if (needed <= 0).all():
        return kept
    rest = rng.permutation(np.setdiff1d(rows[(needed > 0)[strata[rows]]], kept))
    extra = [rest[strata[rest] == k][: needed[k]] for k in np.unique(strata[rest])]
    return np.sort(np.concatenate([kept, *extra]))


def resample_by_weight(rows: np.ndarray, data: TrainingSet, seed: int) -> np.ndarray:
    """Repeat or omit each of `rows` in proportion to its weight, for a learner that takes none.

    This is systematic resampling: the number of rows stays about the same, and equal weights
    change nothing. A stratum keeps a few of its rows, however small their weights.
    """
    assert data.weights is not None
    rng, weights = np.random.default_rng(seed), data.weights[rows].astype(np.float64)
    order = rng.permutation(len(rows))
    order = order[np.argsort(data.strata[rows[order]], kind="stable")]
    strata, ends = data.strata[rows[order]], np.cumsum(weights[order] / weights.mean())
    repeats = np.diff(np.floor(np.r_[0, ends] + rng.uniform(0.01, 0.99))).astype(np.int64)
    scarce = np.bincount(strata, repeats > 0) < MIN_CLASS_ROWS
    rank = np.arange(len(rows)) - np.searchsorted(strata, strata)
    repeats = np.maximum(repeats, scarce[strata] & (rank < MIN_CLASS_ROWS))
    return np.sort(np.repeat(rows[order], repeats))


def union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the row positions in either array, sorted. NumPy's `union1d` takes far longer."""
    marked = np.zeros(max(first.max(), second.max()) + 1, bool)
    marked[first] = marked[second] = True
    return np.flatnonzero(marked)


def subsample_folds(
    data: TrainingSet, folds: list[Fold], limit: int
) -> tuple[TrainingSet, list[Fold]]:
    """Draw about `limit` of the rows that `folds` use, and return them with the folds on them."""
    sides = [fold.sides(data.n_rows) for fold in folds]
    used = np.flatnonzero(reduce(np.bitwise_or, sides) > 0)
    if len(used) == data.n_rows <= limit:
        return data, folds
    firsts = [rows[0] for fold in folds for rows in (fold.train, fold.test)]  # so none is empty
    kept = union(subsample(used, data.strata, limit, data.seed), np.array(firsts))
    smaller = [
        Fold(fold.number, np.flatnonzero(side & TRAIN > 0), np.flatnonzero(side & TEST > 0))
        for fold, side in zip(folds, (side[kept] for side in sides), strict=True)
    ]
    return data.take(kept), smaller
