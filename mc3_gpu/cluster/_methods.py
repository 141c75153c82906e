"""Evidence accumulation (LWEA): average linkage on the weighted co-association matrix."""

from __future__ import annotations

from numbers import Real

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, eigsh
from sklearn.cluster import KMeans

from mc3_gpu._device import Array, free_bytes, row_chunks, to_device, to_host
from mc3_gpu.cluster._members import Members
from mc3_gpu.cluster._weights import cluster_sizes, overlaps

GIB = 1 << 30


# k-means places its centres on at most this many rows; every row is then assigned to one.
KMEANS_ROWS = 100_000
DENSE_EIGEN_SIDE = 1_500


def check_memory_limit(max_memory_gib: object) -> None:
    if not isinstance(max_memory_gib, Real) or not float(max_memory_gib) > 0:
        raise ValueError(f"max_memory_gib={max_memory_gib!r} is not a positive number of GiB.")


def check_matrix_fits(side: int, what: str, max_memory_gib: float) -> None:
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


def coassociation(members: Members, eci: np.ndarray) -> np.ndarray:
    """The host (n, n) matrix of the mean ECI that two rows share; the diagonal is left raw."""
    xp, n_rows, size = members.xp, members.n_rows, members.n_clusters + 1
    weight = members.padded(eci / members.n_members)
    matrix = np.empty((n_rows, n_rows))
    for rows in row_chunks(xp, n_rows, 8 * (2 * n_rows + size), at_least=32):
        ids = members.ids[rows]
        table = xp.zeros((size, len(ids)))
        table[ids, to_device(np.arange(len(ids))[:, None], xp)] = weight[ids]
        matrix[rows] = to_host(members.sum_over_clusters(table)).T
    return matrix


def average_linkage(similarity: np.ndarray, sizes: np.ndarray, n_clusters: int) -> np.ndarray:
    """Cut the average-linkage tree of groups of `sizes` rows. Overwrites `similarity`.

    SciPy's linkage takes no group sizes, so this is the nearest-neighbour chain written out.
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
