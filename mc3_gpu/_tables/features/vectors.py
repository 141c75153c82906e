"""How vector columns, such as embeddings, reach the learners.

A vector's leading principal components replace it among the table's columns, so trees, splines and
the search for derived columns see only those. All its values are appended to the scaled features,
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

# These learners weigh all columns alike, so hundreds of weak vector values would only add noise.
COMPONENT_ONLY_LEARNERS = ("knn", "naive_bayes", "kde_bayes")


def find_vector_columns(encoder: TableEncoder) -> Iterator[tuple[int, int]]:
    """Yield the first column and the length of each vector column in the encoded table."""
    end = 0
    for column in encoder.used:
        end += len(column.categories)
        if column.kind == "vector":
            size = len(column.readings[-1].categories)
            yield end - size, size


def narrow_to_components(encoder: TableEncoder, each: Sequence[T]) -> tuple[T, ...]:
    """Shorten `each`, which has an item per encoded column, to one per column of `table_raw`."""
    kept = list(each)
    for start, size in reversed(list(find_vector_columns(encoder))):
        del kept[start + COMPONENTS : start + size]
    return tuple(kept)


def reduce_vectors(encoded: Array, bases: Sequence[Basis]) -> tuple[Array, list[Array]]:
    """Return `encoded` with each vector replaced by its components, and the scaled vectors."""
    parts, vectors, end = [], [], 0
    for basis in bases:
        components, scaled = basis.split(encoded)
        parts += [encoded[:, end : basis.start], components]
        vectors.append(scaled)
        end = basis.start + basis.size
    return array_namespace(encoded).concatenate([*parts, encoded[:, end:]], axis=1), vectors


@serializable("components_view")
@dataclass(eq=False)
class Components:
    """A fitted view that removes the last `dropped` scaled columns: the vectors' full values."""

    dropped: int

    def transform(self, features: Features) -> Features:
        """Return `features` without their last `dropped` scaled columns, or any typed columns."""
        kept = features.table_scaled[:, : -self.dropped]
        return replace(features, table_scaled=features.xp.ascontiguousarray(kept), typed=None)

    def describe(self, sources: list[str]) -> list[str]:
        """Return no notes for the leaderboard."""
        return []


@dataclass(frozen=True)
class ComponentsView(View):
    """The view for learners that see only the principal components of vector columns."""

    dropped: int = 0

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        """Return the same view and features for every fold, since nothing is learnt."""
        view = Components(self.dropped)
        return [(view, view.transform(data.features))] * len(folds)
