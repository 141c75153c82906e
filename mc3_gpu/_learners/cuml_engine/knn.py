"""Nearest neighbours: one cuML search a fold serves the whole grid."""

from __future__ import annotations

from mc3_gpu._device import Array
from mc3_gpu._learners.cuml_engine.library import cuml_class, using_cuml
from mc3_gpu._learners.native import knn
from mc3_gpu.ops._neighbours import sort_neighbours


class Knn(knn.Knn):
    """The vote is ours, so sample weights count, though cuML's classifier takes none."""

    engine = "cuml"

    def search(self, queries: Array, references: Array, k: int) -> tuple[Array, Array]:
        return search(queries, references, k)


def search(queries: Array, references: Array, k: int) -> tuple[Array, Array]:
    """Euclidean distances and positions of each query's `k` nearest references, nearest first."""
    with using_cuml():
        # "auto" would take a ball cover for two or three columns, which limits k.
        index = cuml_class("neighbors", "NearestNeighbors")(n_neighbors=int(k), algorithm="brute")
        index.fit(references)
        positions = index.kneighbors(queries, return_distance=False)
    # cuML loses small distances to rounding, and distance weights need them. Its own remedy,
    # two_pass_precision, measures against the queries rather than the references.
    return sort_neighbours(queries, references, positions)
