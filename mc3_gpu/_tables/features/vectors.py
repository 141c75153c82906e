"""What learners see of a vector column.

Its leading principal components take its place among the table's columns, so trees, splines and
the search for derived columns see only those. All its numbers follow at the end of the scaled view,
for linear models and networks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import COMPONENTS, Basis
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import Cache, FittedView, View
from mc3_gpu._utils.serializable import serializable

T = TypeVar("T")

# These compare rows number by number, which hundreds of weak numbers only blur.
COMPONENT_ONLY_LEARNERS = ("knn", "naive_bayes", "kde_bayes")


def spans(encoder: TableEncoder) -> Iterator[tuple[int, int]]:
    """Where each vector begins in the encoded table, and its size."""
    end = 0
    for column in encoder.used:
        end += len(column.categories)
        if column.kind == "vector":
            size = len(column.readings[-1].categories)
            yield end - size, size


def narrow_to_components(encoder: TableEncoder, each: Sequence[T]) -> tuple[T, ...]:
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
