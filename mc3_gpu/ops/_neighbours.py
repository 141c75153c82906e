"""Exact nearest neighbours by Euclidean distance, and their vote or average."""

from __future__ import annotations

import math

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels, row_chunks

PADDING_DISTANCE = 1e30
MIN_DISTANCE = 1e-6
# A part of the references is worth a block of its own if it holds this many for each neighbour.
REFERENCES_PER_NEIGHBOUR = 16


def find_neighbours(queries: Array, references: Array, k: int) -> tuple[Array, Array]:
    """Return distances and positions (queries, k) of the `k` nearest references, nearest first."""
    xp = array_namespace(queries)
    distances = xp.empty((len(queries), k), np.float32)
    positions = xp.empty((len(queries), k), np.int32)
    search = _search_with_arrays if xp is np else _search_with_kernels
    search(queries, references, distances, positions)
    return distances, positions


def sort_neighbours(queries: Array, references: Array, positions: Array) -> tuple[Array, Array]:
    """Return exact distances and sorted `positions` (queries, k) of neighbours already found.

    Searches that use a matrix product lose small distances to rounding; this recomputes them.
    """
    xp = array_namespace(queries)
    if xp is np:
        differences = references[positions]
        differences -= queries[:, None, :]
        squares = np.einsum("qkd,qkd->qk", differences, differences)
    else:
        squares = xp.empty(positions.shape, np.float32)
        arrays = kernels.dense("f4 f4 i4", queries, references, positions)
        sizes = np.int64(len(queries)), np.int32(queries.shape[1]), np.int32(positions.shape[1])
        _launch("measure", _count_blocks(positions.size), *arrays, squares, *sizes)
    order = xp.arange(len(queries))[:, None], xp.argsort(squares, axis=1)
    return xp.sqrt(squares[order]), positions[order]


def vote(
    distances: Array,
    positions: Array,
    labels: Array,
    weights: Array,
    n_classes: int,
    k: int,
    by_distance: bool,
) -> Array:
    """Return class probabilities (queries, classes) from the first `k` of `find_neighbours`.

    Each reference votes for its label with its weight, divided by its distance if `by_distance`.
    """
    xp, n = array_namespace(distances), len(distances)
    if xp is not np:
        proba = xp.empty((n, n_classes), np.float32)
        arrays = kernels.dense("f4 i4 i4 f4", distances, positions, labels, weights)
        sizes = np.int64(n), *map(np.int32, (positions.shape[1], k, n_classes))
        min_distance = np.float32(MIN_DISTANCE * by_distance)
        _launch("vote", _count_blocks(n), *arrays, proba, *sizes, min_distance)
        return proba
    votes = weights[positions[:, :k]]
    if by_distance:
        votes = votes / np.maximum(distances[:, :k], MIN_DISTANCE)
    cells = labels[positions[:, :k]] + n_classes * np.arange(n)[:, None]
    totals = np.bincount(cells.ravel(), votes.ravel(), n * n_classes).reshape(n, n_classes)
    return (totals / totals.sum(axis=1, keepdims=True)).astype(np.float32)


def average_neighbours(
    distances: Array,
    positions: Array,
    values: Array,
    weights: Array,
    k: int,
    by_distance: bool,
    median: bool,
) -> Array:
    """Return the mean or `median` (queries, 1) of the neighbours' values, weighted as in `vote`."""
    xp, near = array_namespace(distances), positions[:, :k]
    values, votes = values[near], weights[near]
    if by_distance:
        votes = votes / xp.maximum(distances[:, :k], MIN_DISTANCE)
    votes = votes / votes.sum(axis=1, keepdims=True)
    if not median:
        return (values * votes).sum(axis=1, keepdims=True)
    queries, order = xp.arange(len(near))[:, None], xp.argsort(values, axis=1)
    values, below = values[queries, order], votes[queries, order].cumsum(axis=1)
    # The two differ where half of the votes lie on each side, as with an even k.
    low, high = ((below < half).sum(axis=1, keepdims=True) for half in (0.4999, 0.5001))
    return (values[queries, low] + values[queries, high]) / 2


def _search_with_arrays(
    queries: np.ndarray, references: np.ndarray, distances: np.ndarray, positions: np.ndarray
) -> None:
    """Fill `distances` and `positions` (queries, k) by an exact search with NumPy.

    The references are split into groups. The k nearest lie in the k groups with the smallest
    minima, so only those are searched, which is much cheaper than partitioning all distances.
    """
    (n, d), k = references.shape, positions.shape[1]
    size = max(1, int(math.sqrt(n / k) / 1.5))
    n_groups = -(-n // size)
    # One product gives |r|^2 - 2 q.r, which orders references as their distances do.
    table = np.zeros((d + 1, size * n_groups), np.float32)
    table[:d, :n] = -2 * references.T
    table[d, :n] = (references * references).sum(axis=1)
    table[d, n:] = PADDING_DISTANCE
    members = n_groups * np.arange(size)[:, None]
    at_least = max(1, min(64, 8192 // d))
    for rows in row_chunks(np, len(queries), 5 * n + 8 * k * d, at_least):
        part = queries[rows]
        m = len(part)
        scores = np.concatenate([part, np.ones((m, 1), np.float32)], axis=1) @ table
        groups = _find_k_smallest(scores.reshape(m, size, n_groups).min(axis=1), k)
        candidates = (groups[:, None, :] + members).reshape(m, -1)
        query = np.arange(m)[:, None]
        near = scores.ravel()[candidates + query * table.shape[1]]
        found = candidates[query, _find_k_smallest(near, k)]
        distances[rows], positions[rows] = sort_neighbours(part, references, found)


def _find_k_smallest(values: np.ndarray, k: int) -> np.ndarray:
    """Return the positions of the `k` smallest values in each row, in any order."""
    return np.argpartition(values, k - 1, axis=1)[:, :k]


def _search_with_kernels(
    queries: Array, references: Array, distances: Array, positions: Array
) -> None:
    """Fill `distances` and `positions` (queries, k) by an exact heap search on the GPU."""
    xp = array_namespace(queries)
    (n, d), k = references.shape, positions.shape[1]
    (references,) = kernels.dense("f4", references)
    most_parts = max(1, n // (REFERENCES_PER_NEIGHBOUR * k))
    for rows in row_chunks(xp, len(queries), 8 * k + 4 * d):
        m = rows.stop - rows.start
        parts = min(most_parts, max(1, 2 * kernels.multiprocessors() // _count_blocks(m)))
        heaps = xp.empty((parts, k, m), np.float32), xp.empty((parts, k, m), np.int32)
        (by_column,) = kernels.dense("f4", queries[rows].T)
        sizes = np.int64(m), *map(np.int32, (n, d, k, parts))
        _launch("search", parts * _count_blocks(m), by_column, references, *heaps, *sizes)
        sizes = np.int64(m), np.int32(k), np.int32(parts)
        _launch("sort", _count_blocks(m), *heaps, distances[rows], positions[rows], *sizes)


def _count_blocks(n_threads: int) -> int:
    """Return how many CUDA blocks hold `n_threads` threads."""
    return -(-n_threads // kernels.THREADS)


def _launch(name: str, blocks: int, *args: Array) -> None:
    kernels.launch("neighbours", f"neighbours_{name}", blocks, *args)
