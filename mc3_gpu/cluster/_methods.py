"""The consensus methods: evidence accumulation (LWEA) and graph partitioning (LWGP).

LWEA is average linkage on the weighted co-association matrix. LWGP is a transfer cut, a spectral
clustering of the bipartite graph between rows and base clusters.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, eigsh
from sklearn.cluster import KMeans

from mc3_gpu._device import Array, free_bytes, row_chunks, to_device, to_host
from mc3_gpu.cluster._kmeans import assign_to_centres
from mc3_gpu.cluster._members import BaseClusterings
from mc3_gpu.cluster._weights import compute_overlaps, count_cluster_sizes

GIB = 1 << 30


# k-means places its centres on at most this many rows; every row is then assigned to one.
KMEANS_ROWS = 100_000
DENSE_EIGEN_SIDE = 1_500


def check_matrix_fits(side: int, what: str, max_memory_gib: float) -> None:
    """Raise MemoryError if a float64 (side, side) matrix is too large. `what` names its rows."""
    needed, free = 8 * side**2 / GIB, free_bytes(np) / GIB
    if needed <= min(max_memory_gib, free):
        return
    obstacle, remedy = (
        (f"only {free:.3g} GiB of memory is free", "")
        if needed > free
        else (f"max_memory_gib is {max_memory_gib:g}", ", or raise max_memory_gib")
    )
    raise MemoryError(
        f"The co-association matrix of {side:,} {what} needs {needed:.3g} GiB, but {obstacle}. "
        f'Cluster with method="lwgp" (LWGP), which never builds that matrix{remedy}.'
    )


def compute_coassociation(members: BaseClusterings, eci: np.ndarray) -> np.ndarray:
    """Return the host (n, n) matrix of the `eci` of the clusters common to two rows, over M."""
    xp, n_rows, size = members.xp, members.n_rows, members.n_clusters + 1
    weight = members.pad_table(eci / members.n_members)
    matrix = np.empty((n_rows, n_rows))
    for rows in row_chunks(xp, n_rows, 8 * (2 * n_rows + size), at_least=32):
        ids = members.ids[rows]
        table = xp.zeros((size, len(ids)))
        table[ids, to_device(np.arange(len(ids))[:, None], xp)] = weight[ids]
        matrix[rows] = to_host(members.sum_over_clusters(table)).T
    return matrix


def cut_average_linkage(similarity: np.ndarray, sizes: np.ndarray, n_clusters: int) -> np.ndarray:
    """Cluster groups of `sizes` rows by average linkage on `similarity`, which is overwritten.

    SciPy's linkage takes no group sizes, so this implements the nearest-neighbour chain algorithm.
    """
    n = len(sizes)
    sizes = sizes.astype(np.float64)
    np.fill_diagonal(similarity, -np.inf)
    # Added to a row, this hides merged groups more cheaply than overwriting their columns.
    hidden = np.zeros(n)
    pairs, heights = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    chain: list[int] = []
    for step in range(n - 1):
        if not chain:
            chain.append(int(hidden.argmax()))
        while True:
            row = similarity[chain[-1]] + hidden
            nearest = int(row.argmax())
            if len(chain) > 1 and row[chain[-2]] >= row[nearest]:
                break
            chain.append(nearest)
        gone, kept = sorted((chain.pop(), chain.pop()))
        pairs[step], heights[step] = (gone, kept), similarity[gone, kept]
        total = sizes[gone] + sizes[kept]
        merged = (sizes[gone] * similarity[gone] + sizes[kept] * similarity[kept]) / total
        sizes[kept], hidden[gone] = total, -np.inf
        active = np.flatnonzero(hidden == 0)
        similarity[kept] = merged
        similarity[active, kept] = merged[active]
    joined = pairs[np.argsort(-heights, kind="stable")[: n - n_clusters]]
    graph = sparse.coo_array((np.ones(len(joined)), joined.T.astype(np.int32)), shape=(n, n))
    return connected_components(graph, directed=False)[1]


def check_enough_distinct(n_distinct: int, n_clusters: int) -> None:
    """Raise ValueError if fewer than `n_clusters` rows differ in their base clusters."""
    if n_distinct < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters}, but the base clusterings tell only {n_distinct} groups of "
            "rows apart. Lower n_clusters, or add finer base clusterings."
        )


def partition_graph(
    members: BaseClusterings, eci: np.ndarray, n_clusters: int, rng: np.random.RandomState
) -> np.ndarray:
    """Cluster the rows by a spectral cut of their graph with the base clusters (LWGP).

    Time and memory are linear in the rows, each of which must lie in some cluster. Raises
    ValueError if there are fewer base clusters than `n_clusters`.
    """
    if n_clusters > members.n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters}, but LWGP cannot find more than the {members.n_clusters} "
            'base clusters. Lower n_clusters, add finer base clusterings or use method="lwea".'
        )
    xp = members.xp
    sample, sample_weight = _sample_for_kmeans(members, rng)
    check_enough_distinct(sample.n_rows, n_clusters)
    table = members.pad_table(_embed_clusters(members, eci, n_clusters, rng))
    kmeans = KMeans(n_clusters, n_init=3, max_iter=100, random_state=rng)
    kmeans.fit(to_host(_embed_rows(sample, table)), sample_weight=sample_weight)

    centres = to_device(kmeans.cluster_centers_, xp)
    labels = np.empty(members.n_rows, np.int32)
    for rows in row_chunks(xp, members.n_rows, 16 * (members.n_members + 2 * n_clusters)):
        labels[rows] = to_host(assign_to_centres(_embed_rows(members.take(rows), table), centres))
    return labels


def _sum_cluster_values(members: BaseClusterings, values: np.ndarray) -> Array:
    """Sum, for each row, the per-cluster `values` (K,) of the clusters that contain it."""
    table = members.pad_table(values)
    chunks = row_chunks(members.xp, members.n_rows, 16 * members.n_members)
    return members.xp.concatenate([members.take(rows).sum_over_clusters(table) for rows in chunks])


def _sample_for_kmeans(
    members: BaseClusterings, rng: np.random.RandomState
) -> tuple[BaseClusterings, np.ndarray]:
    """Return distinct label vectors and their weights, which represent all rows in k-means.

    A large table is sampled equally from every base cluster, so that no small one is missed, and
    the weights correct for the unequal sampling.
    """
    weights = None
    if members.n_rows > KMEANS_ROWS:
        probability = to_host(_sum_cluster_values(members, 1 / count_cluster_sizes(members)))
        probability = np.minimum(1, probability * (KMEANS_ROWS / probability.sum()))
        rows = np.flatnonzero(rng.random_sample(members.n_rows) < probability)
        members, weights = members.take(rows), 1 / probability[rows]
    distinct, groups = members.deduplicate()
    return distinct, np.bincount(groups, weights).astype(np.float64)


def _embed_clusters(
    members: BaseClusterings, eci: np.ndarray, n_clusters: int, rng: np.random.RandomState
) -> np.ndarray:
    """Return a (K, k) table whose sum over a row's clusters is its unscaled spectral embedding."""
    shared = compute_overlaps(members, 1 / _sum_cluster_values(members, eci))
    # The cluster graph is diag(eci) shared diag(eci), whose degrees come to eci times size.
    degree = eci * count_cluster_sizes(members)
    scale = sparse.diags_array(eci / np.sqrt(degree))
    return scale @ _find_top_eigenvectors(scale @ shared @ scale, degree, n_clusters, rng)


def _find_top_eigenvectors(
    graph: sparse.csr_array, degree: np.ndarray, count: int, rng: np.random.RandomState
) -> np.ndarray:
    """Return the `count` leading eigenvectors of a normalised adjacency matrix, as columns.

    Each connected component has the eigenvalue 1, and Lanczos iteration misses repeated
    eigenvalues. Those vectors are known in closed form, so they are deflated first.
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


def _embed_rows(members: BaseClusterings, table: Array) -> Array:
    """Return the rows' spectral embeddings (n, k), of unit length, from the clusters' `table`."""
    points = members.sum_over_clusters(table)
    xp = members.xp
    return points / xp.maximum(xp.sqrt((points * points).sum(axis=1, keepdims=True)), 1e-300)
