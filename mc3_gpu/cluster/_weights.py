"""How far the ensemble agrees with each cluster: overlaps, uncertainty and the ECI."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from mc3_gpu._device import Array, bin_sums, row_chunks, to_device, to_host
from mc3_gpu.cluster._members import BaseClusterings
from mc3_gpu.ops._contingency import contingency_tables

# Dense count tables are used up to this many cells. Finer clusterings overlap sparsely.
DENSE_CELLS = 1 << 24
# A tiny theta would otherwise underflow, and leave rows with no weight at all.
SMALLEST_ECI = 1e-100


def compute_overlaps(
    members: BaseClusterings, row_weights: Array | None = None
) -> sparse.csr_array:
    """Return the host (K, K) matrix of the count or weight of the rows common to two clusters."""
    xp, size, n_members = members.xp, members.n_clusters + 1, members.n_members
    table_cells = n_members * (n_members - 1) // 2 * int(members.widths.max() + 1) ** 2
    if row_weights is None and 0 < table_cells <= DENSE_CELLS:
        return _count_overlaps(members)
    weights = xp.ones(members.n_rows) if row_weights is None else row_weights
    if xp is not np and size**2 <= DENSE_CELLS:
        total = xp.zeros(size**2)
        for rows in row_chunks(xp, members.n_rows, 24 * n_members**2):
            ids = members.ids[rows]
            cells = (ids[:, :, None] * size + ids[:, None, :]).ravel()
            total += bin_sums(cells, size**2, xp.repeat(weights[rows], n_members**2))
        return sparse.csr_array(to_host(total).reshape(size, size)[:-1, :-1])
    total = sparse.csr_array((size, size))
    for rows in row_chunks(np, members.n_rows, 16 * n_members, at_least=4 * size):
        chunk = replace(members, ids=to_host(members.ids[rows]))
        total += chunk.build_incidence().T @ chunk.build_incidence(to_host(weights[rows]))
    return total[:-1, :-1]


def _count_overlaps(members: BaseClusterings) -> sparse.csr_array:
    """Compute unweighted `compute_overlaps` from the contingency tables of all clusterings."""
    xp, size, widths = members.xp, members.n_clusters, members.widths
    starts, noise = np.cumsum(widths) - widths, int(widths.max())
    code_of = to_device(
        np.append(np.arange(size) - starts[members.owners], noise).astype(np.int32), xp
    )
    tables = sum(
        contingency_tables(code_of[members.ids[rows]], noise + 1).astype(np.int64)
        for rows in row_chunks(xp, members.n_rows, 4 * members.n_members, 16 * noise**2)
    )
    counts = to_host(tables)[:, :noise, :noise]
    pair, a, b = np.nonzero(counts)
    left, right = np.triu_indices(members.n_members, 1)
    upper = sparse.csr_array(
        (counts[pair, a, b], (starts[left[pair]] + a, starts[right[pair]] + b)),
        shape=(size, size),
        dtype=np.float64,
    )
    return upper + upper.T + sparse.diags_array(count_cluster_sizes(members).astype(np.float64))


def count_cluster_sizes(members: BaseClusterings) -> np.ndarray:
    """Return the number of rows in each base cluster, as a host array (K,)."""
    xp, size = members.xp, members.n_clusters + 1
    counts = sum(
        bin_sums(members.ids[rows].ravel(), size)
        for rows in row_chunks(xp, members.n_rows, 8 * members.n_members, at_least=size)
    )
    return to_host(counts)[:-1]


def compute_uncertainty(members: BaseClusterings) -> np.ndarray:
    """Return the entropy in bits of how each clustering splits a cluster, summed: shape (K,).

    Rows that a clustering leaves unclustered do not count towards its entropy.
    """
    shared = compute_overlaps(members).tocoo()
    group = shared.row.astype(np.int64) * members.n_members + members.owners[shared.col]
    p = shared.data / np.bincount(group, shared.data)[group]
    return np.bincount(shared.row, p * np.log2(1 / p), members.n_clusters)


def compute_eci(entropy: np.ndarray, n_members: int, theta: float) -> np.ndarray:
    """Return the ensemble-driven cluster index (ECI), exp(-H / (theta M)), from entropies H."""
    return np.maximum(np.exp(-entropy / (theta * n_members)), SMALLEST_ECI)


def compute_cluster_weights(members: BaseClusterings, theta: float) -> np.ndarray:
    """Return each base cluster's ECI, which is 1 for an infinite `theta`."""
    if theta == np.inf:
        return np.ones(members.n_clusters)
    return compute_eci(compute_uncertainty(members), members.n_members, theta)


def compute_support(members: BaseClusterings, eci: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (K, labels): the fraction of each base cluster in each final one, times its ECI."""
    n_labels = int(labels.max()) + 1
    size = (members.n_clusters + 1) * n_labels
    counts = sum(
        bin_sums(cells.ravel(), size) for _, cells in _iterate_cells(members, labels, n_labels)
    )
    shared = to_host(counts).reshape(-1, n_labels)[:-1]
    return eci[:, None] * (shared / shared.sum(axis=1, keepdims=True))


def compute_row_reliability(
    members: BaseClusterings, support: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return, for each row, the mean fraction of its base clusters inside its final cluster.

    The mean is weighted by the base clusters' ECI. Every row must be clustered.
    """
    own, eci = members.pad_table(support).ravel(), members.pad_table(support.sum(axis=1))
    parts = [
        own[cells].sum(axis=1) / eci[ids].sum(axis=1)
        for ids, cells in _iterate_cells(members, labels, support.shape[1])
    ]
    return to_host(members.xp.concatenate(parts))


def _iterate_cells(
    members: BaseClusterings, labels: np.ndarray, n_labels: int
) -> Iterator[tuple[Array, Array]]:
    """Yield each chunk's base clusters, and their flat indices in a (K + 1, labels) table."""
    final = to_device(labels.astype(np.int64), members.xp)
    at_least = (members.n_clusters + 1) * n_labels // members.n_members
    for rows in row_chunks(members.xp, members.n_rows, 24 * members.n_members, at_least):
        ids = members.ids[rows]
        yield ids, ids.astype(np.int64) * n_labels + final[rows, None]
