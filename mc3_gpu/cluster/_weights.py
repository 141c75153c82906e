"""How far the ensemble agrees with each cluster: overlaps, uncertainty and the ECI."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real

import numpy as np
from scipy import sparse

from mc3_gpu._device import Array, bin_sums, row_chunks, to_device, to_host
from mc3_gpu.cluster._members import Members
from mc3_gpu.ops._contingency import contingency_tables

# Dense count tables are used up to this many cells. Finer clusterings overlap sparsely.
DENSE_CELLS = 1 << 24
# A tiny theta would otherwise underflow, and leave rows with no weight at all.
SMALLEST_ECI = 1e-100


def check_theta(theta: object) -> None:
    if not isinstance(theta, Real) or not float(theta) > 0:
        raise ValueError(f"theta={theta!r} is not a positive number. Values from 0.2 to 1 suit.")


def overlaps(members: Members, row_weights: Array | None = None) -> sparse.csr_array:
    """The (K, K) host matrix of the rows, or their total weight, that two clusters share."""
    xp, size, n_members = members.xp, members.n_clusters + 1, members.n_members
    table_cells = n_members * (n_members - 1) // 2 * int(members.widths.max() + 1) ** 2
    if row_weights is None and 0 < table_cells <= DENSE_CELLS:
        return _counted_overlaps(members)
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
        chunk = members.take(rows).on_host()
        total += chunk.incidence().T @ chunk.incidence(to_host(weights[rows]))
    return total[:-1, :-1]


def _counted_overlaps(members: Members) -> sparse.csr_array:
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
    return upper + upper.T + sparse.diags_array(cluster_sizes(members).astype(np.float64))


def cluster_sizes(members: Members) -> np.ndarray:
    xp, size = members.xp, members.n_clusters + 1
    counts = sum(
        bin_sums(members.ids[rows].ravel(), size)
        for rows in row_chunks(xp, members.n_rows, 8 * members.n_members, at_least=size)
    )
    return to_host(counts)[:-1]


def uncertainty(members: Members) -> np.ndarray:
    """Each cluster's entropy in bits, summed over the clusterings that divide it.

    A clustering judges a cluster only by the rows that it has clustered itself.
    """
    shared = overlaps(members).tocoo()
    verdict = shared.row.astype(np.int64) * members.n_members + members.owners[shared.col]
    p = shared.data / np.bincount(verdict, shared.data)[verdict]
    return np.bincount(shared.row, p * np.log2(1 / p), members.n_clusters)


def cluster_index(entropy: np.ndarray, n_members: int, theta: float) -> np.ndarray:
    """The ensemble-driven cluster index (ECI), exp(-H / (theta M))."""
    return np.maximum(np.exp(-entropy / (theta * n_members)), SMALLEST_ECI)


def cluster_weights(members: Members, theta: float) -> np.ndarray:
    if theta == np.inf:
        return np.ones(members.n_clusters)
    return cluster_index(uncertainty(members), members.n_members, theta)


def support(members: Members, eci: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(K, labels): the share of each base cluster in each consensus cluster, times its ECI."""
    n_labels = int(labels.max()) + 1
    size = (members.n_clusters + 1) * n_labels
    counts = sum(bin_sums(cells.ravel(), size) for _, cells in _cells(members, labels, n_labels))
    shared = to_host(counts).reshape(-1, n_labels)[:-1]
    return eci[:, None] * (shared / shared.sum(axis=1, keepdims=True))


def row_reliability(members: Members, support: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, the share of its base clusters that lies inside its consensus cluster.

    The mean over the row's base clusters is weighted by their ECI. Every row must be clustered.
    """
    own, eci = members.padded(support).ravel(), members.padded(support.sum(axis=1))
    parts = [
        own[cells].sum(axis=1) / eci[ids].sum(axis=1)
        for ids, cells in _cells(members, labels, support.shape[1])
    ]
    return to_host(members.xp.concatenate(parts))


def _cells(members: Members, labels: np.ndarray, n_labels: int) -> Iterator[tuple[Array, Array]]:
    """By chunks of rows: their base clusters, and the cells of a flat (K + 1, labels) table."""
    final = to_device(labels.astype(np.int64), members.xp)
    at_least = (members.n_clusters + 1) * n_labels // members.n_members
    for rows in row_chunks(members.xp, members.n_rows, 24 * members.n_members, at_least):
        ids = members.ids[rows]
        yield ids, ids.astype(np.int64) * n_labels + final[rows, None]
