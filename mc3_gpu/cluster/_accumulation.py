"""Evidence accumulation (LWEA): average linkage on the weighted co-association matrix."""

from __future__ import annotations

from numbers import Real

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mc3_gpu._device import free_bytes, row_chunks, to_device, to_host
from mc3_gpu.cluster._members import Members

GIB = 1 << 30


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
