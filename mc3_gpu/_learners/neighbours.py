"""Nearest-neighbour search and votes, and the model that every engine's KNN reduces to."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._learners.base import TrainingSet
from mc3_gpu._learners.features import Features
from mc3_gpu._plain import plain

# Search costs rows x references, so the references are bounded.
MAX_REFERENCE_ROWS = 32_768
MAX_UPPER_REFERENCE_ROWS = 8_192
FAR = 1e30


def max_references(data: TrainingSet) -> int:
    return MAX_REFERENCE_ROWS if data.features.level == 1 else MAX_UPPER_REFERENCE_ROWS


@plain("neighbours")
@dataclass(eq=False)
class Neighbours:
    """The references are `rows` of the column blocks side by side.

    Folds and levels share the table's block, so it is stored once.
    """

    blocks: list[Array]
    rows: Array
    labels: Array
    weights: Array
    n_classes: int
    k: int
    by_distance: bool

    @classmethod
    def over(
        cls,
        data: TrainingSet,
        rows: np.ndarray,
        labels: Array,
        n_classes: int,
        k: int,
        weighting: str,
    ) -> Neighbours:
        if weighting not in ("uniform", "distance"):
            raise ValueError(f'weights={weighting!r} is neither "uniform" nor "distance"')
        features, index = data.features, data.index(rows)
        blocks = [features.table_scaled]
        if features.meta is not None:
            blocks.append(features.scaled[:, features.table_scaled.shape[1] :])
        weights = data.w[index]
        if len(features) > 4 * len(rows):  # sharing would keep far more rows than are used
            blocks, index = [block[index] for block in blocks], data.xp.arange(len(rows))
        k = min(k, len(rows))
        return cls(blocks, index, labels, weights, n_classes, k, weighting == "distance")

    def references(self) -> Array:
        xp = array_namespace(self.rows)
        return xp.concatenate([block[self.rows] for block in self.blocks], axis=1)

    def predict(self, features: Features) -> Array:
        return self.vote(*nearest(features.scaled, self.references(), self.k))

    def vote(self, distances: Array, neighbours: Array) -> Array:
        """Probabilities from a search for at least `k` neighbours."""
        xp = array_namespace(distances)
        distances, neighbours = distances[:, : self.k], neighbours[:, : self.k]
        votes = self.weights[neighbours]
        if self.by_distance:
            votes = votes / xp.maximum(distances, 1e-6)
        n = len(votes)
        cells = self.labels[neighbours] + self.n_classes * xp.arange(n)[:, None]
        totals = xp.bincount(cells.ravel(), votes.ravel(), minlength=n * self.n_classes)
        totals = totals.reshape(n, self.n_classes)
        return (totals / totals.sum(axis=1, keepdims=True)).astype(np.float32)


def nearest(queries: Array, references: Array, k: int) -> tuple[Array, Array]:
    """Euclidean distances and positions of each query's `k` nearest references, nearest first.

    References are dealt into groups. The k nearest lie in the k groups with the smallest minima,
    so only those groups are sorted. That is exact, and much cheaper than partitioning every row.
    """
    xp = array_namespace(queries)
    n, d = references.shape
    size = max(1, int(math.sqrt(n / k) / 1.5))
    n_groups = -(-n // size)
    # One product gives |r|^2 - 2 q.r, which orders references as their distances do.
    table = xp.zeros((d + 1, size * n_groups), np.float32)
    table[:d, :n] = -2 * references.T
    table[d, :n] = (references * references).sum(axis=1)
    table[d, n:] = FAR
    members = n_groups * xp.arange(size)[:, None]
    distances = xp.empty((len(queries), k), np.float32)
    positions = xp.empty((len(queries), k), np.int32)
    for rows in row_chunks(
        xp, len(queries), 5 * n + 8 * k * d, at_least=max(1, min(64, 8192 // d))
    ):
        part = queries[rows]
        m = len(part)
        scores = xp.concatenate([part, xp.ones((m, 1), np.float32)], axis=1) @ table
        groups = _smallest(scores.reshape(m, size, n_groups).min(axis=1), k)
        candidates = (groups[:, None, :] + members).reshape(m, -1)
        line = xp.arange(m)[:, None]
        near = scores.ravel()[candidates + line * table.shape[1]]
        found = candidates[line, _smallest(near, k)]
        # The product loses small distances to rounding, and distance weights need them.
        gaps = references[found]
        gaps -= part[:, None, :]
        exact = xp.einsum("qkd,qkd->qk", gaps, gaps)
        order = xp.argsort(exact, axis=1)
        distances[rows], positions[rows] = xp.sqrt(exact[line, order]), found[line, order]
    return distances, positions


def _smallest(values: Array, k: int) -> Array:
    return array_namespace(values).argpartition(values, k - 1, axis=1)[:, :k]
