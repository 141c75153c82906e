"""What learners see of a vector column.

Its leading principal components take its place among the table's columns, so trees, splines and
the search for derived columns see only those. All its numbers follow at the end of the scaled view,
for linear models and networks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._method.views.view import Cache, FittedView, View
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._utils.serializable import serializable

T = TypeVar("T")

COMPONENTS = 16
# Under a penalty or in a distance, all of a vector's numbers weigh as much as this many columns.
WORTH = 32
SAMPLE_ROWS = 5_000
# These compare rows number by number, which hundreds of weak numbers only blur.
BY_COMPONENTS = ("knn", "naive_bayes", "kde_bayes")


@serializable("vector_basis")
@dataclass(eq=False)
class Basis:
    """For the vector that begins at column `start` of the encoded table. `axes` is (size, k)."""

    start: int
    scaler: Scaler
    axes: Array

    @classmethod
    def fit(cls, raw: Array, start: int, size: int) -> Basis:
        xp = array_namespace(raw)
        values = raw[:, start : start + size]
        rows = np.random.default_rng(0).permutation(len(raw))[:SAMPLE_ROWS]
        scaler = unit_scaler(values)
        sample = to_host(scaler.transform(values[to_device(rows, xp)]))
        count = min(COMPONENTS, len(sample))
        _, strengths, found = randomized_svd(sample, count, random_state=0)
        axes = np.zeros((size, COMPONENTS), np.float32)
        # With few distinct vectors, the last axes would pick up nothing but rounding.
        axes[:, :count] = found.T * (strengths > 1e-3 * strengths[0])
        return cls(start, scaler, to_device(axes, xp))

    @property
    def size(self) -> int:
        return len(self.axes)

    def split(self, raw: Array) -> tuple[Array, Array]:
        """The components, NaN where the cell is a gap, and the whole vector."""
        xp, values = array_namespace(raw), raw[:, self.start : self.start + self.size]
        unit = self.scaler.transform(values)
        gaps = xp.isnan(values).all(axis=1, keepdims=True)
        # In float32 the sums would depend on the batch, and tip a row over a tree's threshold.
        components = (unit.astype(np.float64) @ self.axes.astype(np.float64)).astype(np.float32)
        return xp.where(gaps, np.float32(np.nan), components), weighed(unit)


def unit_scaler(values: Array) -> Scaler:
    """Without a flag for each number's gaps, which come together."""
    scaler = Scaler.fit(values, (0,) * values.shape[1])
    return replace(scaler, gappy=scaler.gappy[:0])


def weighed(unit: Array) -> Array:
    return unit * np.float32(min(1, WORTH / unit.shape[1]) ** 0.5)


def spans(encoder: TableEncoder) -> Iterator[tuple[int, int]]:
    """Where each vector begins in the encoded table, and its size."""
    end = 0
    for column in encoder.used:
        end += len(column.categories)
        if column.kind == "vector":
            size = len(column.readings[-1].categories)
            yield end - size, size


def narrowed(encoder: TableEncoder, each: Sequence[T]) -> tuple[T, ...]:
    """From something for each encoded column, the same for each column that trees see."""
    kept = list(each)
    for start, size in reversed(list(spans(encoder))):
        del kept[start + COMPONENTS : start + size]
    return tuple(kept)


def taken_apart(raw: Array, bases: Sequence[Basis]) -> tuple[Array, list[Array]]:
    """`raw` with components in place of its vectors, and the whole vectors."""
    parts, wholes, end = [], [], 0
    for basis in bases:
        components, whole = basis.split(raw)
        parts += [raw[:, end : basis.start], components]
        wholes.append(whole)
        end = basis.start + basis.size
    return array_namespace(raw).concatenate([*parts, raw[:, end:]], axis=1), wholes


@serializable("components_view")
@dataclass(eq=False)
class Components:
    """The scaled view without its last `dropped` columns."""

    dropped: int

    def transform(self, features: Features) -> Features:
        kept = features.table_scaled[:, : -self.dropped]
        return replace(features, table_scaled=features.xp.ascontiguousarray(kept), typed=None)

    def describe(self, sources: list[str]) -> list[str]:
        return []


@dataclass(frozen=True)
class ComponentsView(View):
    dropped: int = 0

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        view = Components(self.dropped)
        return [(view, view.transform(data.features))] * len(folds)
