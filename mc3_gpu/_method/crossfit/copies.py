"""Tells rows that were copied, as by oversampling, from rows that repeat by nature.

A copy on the other side of a fold rewards memorising, which new rows will not. A natural repeat
rewards it too, but then new rows will repeat as well, so those are left alone.
"""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host

MIN_DISTINCT_ROWS = 5
MIN_ROWS_TO_COMPARE = 30
# Copied rows repeat this many times as often as some other class's.
CONTRAST = 6.0
MIN_REPEATED_SHARE = 0.1
# Under random oversampling, a row's number of copies has a variance near its mean. Nature gives a
# long tail.
MAX_DISPERSION = 3.0


def originals(raw: Array, labels: np.ndarray, names: np.ndarray | None) -> np.ndarray | None:
    """For each row, the position of the row that it copies, or its own. None if none does."""
    hashes = _row_hashes(raw)
    if names is not None:
        hashes = hashes * 31 + to_device(_row_hashes(names), array_namespace(hashes))
    ordered = array_namespace(hashes).sort(hashes)
    if int((ordered[1:] == ordered[:-1]).sum()) < MIN_DISTINCT_ROWS:
        return None
    keys = to_host(hashes) * 1009 + labels
    _, first, kind, counts = np.unique(keys, True, True, True)
    by_class = [counts[labels[first] == label] for label in range(labels.max() + 1)]
    repeated = [(np.sum(c > 1) + 1) / len(c) for c in by_class if len(c) >= MIN_ROWS_TO_COMPARE]
    sizes = np.array([_copies_of_each(c, min(repeated, default=1.0)) for c in by_class])
    if (sizes == 1).all():
        return None
    # Equal rows are dealt, in order, into sets of their class's size.
    order = np.argsort(kind, kind="stable")
    rank = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    result = np.empty(len(order), np.int32)
    result[order] = order[np.arange(len(order)) - rank % sizes[labels[order]]]
    return result


def _copies_of_each(counts: np.ndarray, natural: float) -> int:
    """How many equal rows of a class count as one; 1 if they repeat by nature.

    `natural` is the least share of distinct rows that repeat in any class.
    """
    if len(counts) < MIN_DISTINCT_ROWS:
        return 1
    times = int(np.gcd.reduce(counts))
    if times > 1 and (len(counts) >= MIN_ROWS_TO_COMPARE or natural < MIN_REPEATED_SHARE):
        return times
    unusual = np.mean(counts > 1) > max(MIN_REPEATED_SHARE, CONTRAST * natural)
    even = counts.var() <= MAX_DISPERSION * (counts.mean() - 1)
    return int(counts.max()) if unusual and even else 1


def _row_hashes(values: Array) -> Array:
    xp = array_namespace(values)
    mixers = to_device(np.random.default_rng(0).integers(2**62, size=values.shape[1]) | 1, xp)
    hashes = xp.empty(len(values), np.int64)
    for rows in row_chunks(xp, len(values), 16 * values.shape[1]):
        hashes[rows] = (xp.ascontiguousarray(values[rows]).view(np.int32) * mixers).sum(axis=1)
    return hashes
