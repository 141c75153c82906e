"""Graph partitioning (LWGP): a transfer cut of the graph between rows and base clusters."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, eigsh
from sklearn.cluster import KMeans

from mc3_gpu._device import Array, row_chunks, to_device, to_host
from mc3_gpu.cluster._members import Members
from mc3_gpu.cluster._weights import cluster_sizes, overlaps

# k-means places its centres on at most this many rows; every row is then assigned to one.
KMEANS_ROWS = 100_000
DENSE_EIGEN_SIDE = 1_500


def check_enough_distinct(n_distinct: int, n_clusters: int) -> None:
    if n_distinct < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters}, but the base clusterings tell only {n_distinct} groups of "
            "rows apart. Lower n_clusters, or add finer base clusterings."
        )


def partition(
    members: Members, eci: np.ndarray, n_clusters: int, rng: np.random.RandomState
) -> np.ndarray:
    """Labels for rows that all lie in some cluster, in time and memory linear in their number."""
    if n_clusters > members.n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters}, but LWGP cannot find more than the {members.n_clusters} "
            'base clusters. Lower n_clusters, add finer base clusterings or use method="lwea".'
        )
    xp = members.xp
    sample, sample_weight = _kmeans_rows(members, rng)
    check_enough_distinct(sample.n_rows, n_clusters)
    table = members.padded(_cluster_embedding(members, eci, n_clusters, rng))
    kmeans = KMeans(n_clusters, n_init=3, max_iter=100, random_state=rng)
    kmeans.fit(to_host(_embed(sample, table)), sample_weight=sample_weight)

    centres = to_device(kmeans.cluster_centers_, xp)
    half_norms = (centres**2).sum(axis=1) / 2
    labels = np.empty(members.n_rows, np.int32)
    for rows in row_chunks(xp, members.n_rows, 16 * (members.n_members + 2 * n_clusters)):
        closeness = _embed(members.take(rows), table) @ centres.T - half_norms
        labels[rows] = to_host(closeness.argmax(axis=1))
    return labels


def _row_sums(members: Members, values: np.ndarray) -> Array:
    table = members.padded(values)
    chunks = row_chunks(members.xp, members.n_rows, 16 * members.n_members)
    return members.xp.concatenate([members.take(rows).sum_over_clusters(table) for rows in chunks])


def _kmeans_rows(members: Members, rng: np.random.RandomState) -> tuple[Members, np.ndarray]:
    """Distinct label vectors, with weights, that stand for all rows.

    A sample draws equally from every base cluster, so that it misses no small one, and its
    weights undo that preference.
    """
    weights = None
    if members.n_rows > KMEANS_ROWS:
        chance = to_host(_row_sums(members, 1 / cluster_sizes(members)))
        chance = np.minimum(1, chance * (KMEANS_ROWS / chance.sum()))
        rows = np.flatnonzero(rng.random_sample(members.n_rows) < chance)
        members, weights = members.take(rows), 1 / chance[rows]
    distinct, groups = members.distinct()
    return distinct, np.bincount(groups, weights).astype(np.float64)


def _cluster_embedding(
    members: Members, eci: np.ndarray, n_clusters: int, rng: np.random.RandomState
) -> np.ndarray:
    """A (K, k) table whose sum over a row's clusters points along that row's embedding."""
    shared = overlaps(members, 1 / _row_sums(members, eci))
    # The cluster graph is diag(eci) shared diag(eci), whose degrees come to eci times size.
    degree = eci * cluster_sizes(members)
    scale = sparse.diags_array(eci / np.sqrt(degree))
    return scale @ _top_eigenvectors(scale @ shared @ scale, degree, n_clusters, rng)


def _top_eigenvectors(
    graph: sparse.csr_array, degree: np.ndarray, count: int, rng: np.random.RandomState
) -> np.ndarray:
    """The leading eigenvectors of a normalised graph.

    Each connected component has the eigenvalue 1, and Lanczos iteration misses repeated
    eigenvalues. Those vectors are known, so they are written down and shifted out of the way.
    """
    side = len(degree)
    n_components, component = connected_components(graph, directed=False)
    volume = np.bincount(component, degree)
    largest = np.argsort(-volume, kind="stable")[:count]
    known = (component[:, None] == largest) * np.sqrt(degree / volume[component])[:, None]
    missing = count - n_components
    if missing <= 0:
        return known
    if side <= max(DENSE_EIGEN_SIDE, 4 * missing):
        shifted = graph.toarray() - 2 * known @ known.T
        vectors = linalg.eigh(shifted, subset_by_index=(side - missing, side - 1))[1]
    else:
        shifted = aslinearoperator(graph) - aslinearoperator(2 * known) @ aslinearoperator(known.T)
        vectors = eigsh(shifted, missing, which="LA", v0=rng.uniform(-1, 1, side), tol=1e-8)[1]
    return np.hstack([known, vectors])


def _embed(members: Members, table: Array) -> Array:
    points = members.sum_over_clusters(table)
    xp = members.xp
    return points / xp.maximum(xp.sqrt((points * points).sum(axis=1, keepdims=True)), 1e-300)
