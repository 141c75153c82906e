"""Contingency tables of all pairs of labellings, and their NMI and agreement.

Labels are (n, M) integers in 0..n_classes-1. Pairs are numbered as in `np.triu_indices(M, 1)`.
"""

from __future__ import annotations

import itertools
import math

import numpy as np
from scipy.special import entr

from mc3_gpu._device import Array, array_namespace, kernels, row_chunks

# Beyond this many labels a table is nearly all zeros, and sorting the rows is cheaper.
MAX_TABLE_CLASSES = 4096
MAX_HOST_CELLS = 1 << 24
LABEL_TILE_WORDS = 2048
WARP = 32
BLOCKS_PER_MULTIPROCESSOR = 8
MAX_ROWS_PER_BLOCK = 1 << 30  # A block counts in 32 bits.


def contingency_tables(labels: Array, n_classes: int) -> Array:
    """Return int64 tables (M(M-1)/2, l, l). A pair's first labelling indexes its table's rows."""
    xp, n_classes = array_namespace(labels), int(n_classes)
    n_pairs = math.comb(labels.shape[1], 2)
    if xp is not np:
        labels = xp.ascontiguousarray(labels, dtype=np.int32)
        return _count_with_kernel(labels, n_classes, slice(0, n_pairs))
    tables = np.zeros((n_pairs, n_classes**2), dtype=np.int64)
    for rows in row_chunks(np, len(labels), 8 * labels.shape[1], at_least=4 * n_classes**2):
        pairs = itertools.combinations(_transpose_and_narrow(labels[rows], n_classes), 2)
        for table, (first, second) in zip(tables, pairs, strict=True):
            table += np.bincount(first * n_classes + second, minlength=table.size)
    return tables.reshape(n_pairs, n_classes, n_classes)


def pair_scores(labels: Array, n_classes: int) -> tuple[Array, Array]:
    """Return the NMI and the fraction of equal labels for all pairs, as two float64 (M, M)."""
    xp, n_classes = array_namespace(labels), int(n_classes)
    if xp is np and n_classes**2 <= min(4 * len(labels), MAX_HOST_CELLS // labels.shape[1] ** 2):
        return _score_from_tables(labels, n_classes)
    if xp is np or n_classes > MAX_TABLE_CLASSES:
        return _score_by_sorting(labels, n_classes)
    return _score_with_kernel(xp.ascontiguousarray(labels, dtype=np.int32), n_classes)


def mean_over_pairs(scores: np.ndarray) -> float:
    """Return the off-diagonal mean of a symmetric matrix, or 1 if it has a single entry."""
    return float(scores[np.triu_indices(len(scores), 1)].mean()) if len(scores) > 1 else 1.0


def _transpose_and_narrow(labels: Array, n_classes: int) -> Array:
    """Return `labels.T`, contiguous, in the smallest integer type that can index a table."""
    dtype = next(t for t in (np.uint8, np.uint16, np.int64) if n_classes**2 <= np.iinfo(t).max)
    return labels.T.astype(dtype, order="C")


def _score_from_tables(labels: np.ndarray, n_classes: int) -> tuple[Array, Array]:
    """Compute `pair_scores` on the host from dense contingency tables, for few classes."""
    n_rows, n_labellings = labels.shape
    tables = contingency_tables(labels, n_classes)
    joint = entr(tables / n_rows).sum(axis=(1, 2))
    marginals = sum(entr(tables.sum(axis=axis) / n_rows).sum(axis=1) for axis in (1, 2))
    i, j = np.triu_indices(n_labellings, 1)
    nmi, agreement = np.eye(n_labellings), np.eye(n_labellings)
    nmi[i, j] = nmi[j, i] = _compute_nmi(joint, marginals)
    agreement[i, j] = agreement[j, i] = tables.trace(axis1=1, axis2=2) / n_rows
    return nmi, agreement


def _score_by_sorting(labels: Array, n_classes: int) -> tuple[Array, Array]:
    """Compute `pair_scores` by sorting label pairs, where dense tables would be too large."""
    xp = array_namespace(labels)
    n_rows, n_labellings = labels.shape
    columns = labels.T.astype(np.int64, order="C")
    entropies = [_compute_entropy(column) for column in columns]
    nmi, agreement = xp.eye(n_labellings), xp.eye(n_labellings)
    for i, j in itertools.combinations(range(n_labellings), 2):
        joint = _compute_entropy(columns[i] * n_classes + columns[j])
        nmi[i, j] = nmi[j, i] = _compute_nmi(joint, entropies[i] + entropies[j])
        agreement[i, j] = agreement[j, i] = xp.count_nonzero(columns[i] == columns[j]) / n_rows
    return nmi, agreement


def _compute_entropy(codes: Array) -> Array:
    """Return the entropy, in nats, of the frequencies of the values in `codes`."""
    xp = array_namespace(codes)
    frequencies = xp.unique(codes, return_counts=True)[1] / len(codes)
    return -(frequencies * xp.log(frequencies)).sum()


def _compute_nmi(joint: Array, marginals: Array) -> Array:
    """Compute NMI from H(i, j) and H(i) + H(j). Constant labellings score 1, as in scikit-learn."""
    xp = array_namespace(joint)
    return xp.where(marginals > 0, xp.clip(2 - 2 * joint / xp.maximum(marginals, 1e-300), 0, 1), 1)


def _score_with_kernel(labels: Array, n_classes: int) -> tuple[Array, Array]:
    """Compute `pair_scores` on the GPU, for as many pairs at a time as fit in memory."""
    xp = array_namespace(labels)
    n_rows, n_labellings = labels.shape
    nmi, agreement = xp.eye(n_labellings), xp.eye(n_labellings)
    for pairs in row_chunks(xp, math.comb(n_labellings, 2), 8 * n_classes**2):
        kernels.launch(
            "pair_scores",
            "pair_scores",
            pairs.stop - pairs.start,
            _count_with_kernel(labels, n_classes, pairs),
            nmi,
            agreement,
            np.int64(n_rows),
            *map(np.int32, (n_labellings, n_classes)),
            np.int64(pairs.start),
        )
    return nmi, agreement


def _count_with_kernel(labels: Array, n_classes: int, pairs: slice) -> Array:
    """Return the contingency tables of a range of `pairs`, counted in shared memory if they fit."""
    xp = array_namespace(labels)
    n_rows, n_labellings = labels.shape
    n_pairs = pairs.stop - pairs.start
    tables = xp.zeros((n_pairs, n_classes, n_classes), dtype=np.int64)
    if n_pairs == 0 or n_rows == 0:
        return tables

    column_words = max(1, LABEL_TILE_WORDS // n_labellings - 1) | 1
    tile, tile_words = 4 * column_words, n_labellings * column_words
    tables_that_fit = (kernels.SHARED_BYTES // 4 - tile_words) // n_classes**2
    private = tables_that_fit > 0

    n_groups = -(-n_pairs // min(kernels.THREADS, tables_that_fit if private else n_pairs))
    group = -(-n_pairs // n_groups)
    wanted = -(-BLOCKS_PER_MULTIPROCESSOR * kernels.multiprocessors() // n_groups)
    stripes = min(-(-n_rows // tile), max(wanted, -(-n_rows // MAX_ROWS_PER_BLOCK)))
    blocks = n_groups * stripes
    args = [labels, tables, np.int64(n_rows), np.int32(n_labellings), np.int32(n_classes)]
    args += [np.int64(pairs.start), np.int32(n_pairs), np.int32(group), np.int32(tile)]
    if private:
        copies, slots = _plan_shared_counters(group, tables_that_fit)
        args += [np.int32(copies), np.int32(slots)]
        shared_bytes = 4 * (tile_words + slots * n_classes**2)
        kernels.launch("contingency", "contingency_private", blocks, *args, shared=shared_bytes)
    else:
        kernels.launch("contingency", "contingency_global", blocks, *args)
    return tables


def _plan_shared_counters(group: int, tables_that_fit: int) -> tuple[int, int]:
    """Return the copies of each table, and the words per cell, for a block of `group` pairs.

    If there is room, each lane of a warp gets its own shared-memory bank.
    """
    copies = min(-(-WARP // group), tables_that_fit // group)
    padded = -(-copies * group // WARP) * WARP
    return copies, padded if padded <= tables_that_fit else copies * group
