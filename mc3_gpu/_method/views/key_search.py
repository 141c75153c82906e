"""Finds the columns, always or in pairs, that are worth target-encoding."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mc3_gpu._device import Array, bin_sums, to_device, to_host
from mc3_gpu._method.views.allowed_rows import AllowedRows
from mc3_gpu._method.views.encodings import dense_ranks
from mc3_gpu._tables.features.scaling import MAX_INDICATORS

MAX_KEYS = 16
# The chance that a search through pure noise finds something.
FALSE_ALARMS = 0.05
# A key that passed the search has to keep this score beside the better ones.
MIN_REMAINING_SCORE = 3.0
# From this many rows, learners make use of the little that a redundant key adds.
PLENTY_OF_ROWS = 10_000
# A value's mean residual is shrunk as if this many more rows had none.
PRIOR_ROWS = 10.0

Columns = tuple[int, ...]
"""The one or two columns whose values together form a key."""


def to_codes(values: np.ndarray) -> np.ndarray:
    """Number the distinct `values` (n,) from 0. NaN counts as a value."""
    return pd.factorize(values, use_na_sentinel=False)[0]


def find_keys(
    codes: dict[int, np.ndarray],
    always: list[Columns],
    residuals: np.ndarray,
    allowed: AllowedRows | None,
    xp: Any,
) -> list[Columns]:
    """Return `always`, and the columns and pairs whose equal values have similar residuals.

    `codes` has each searched column's `to_codes`, and `residuals` has shape (t, n).
    """
    sizes = {column: int(values.max()) + 1 for column, values in codes.items()}
    options: list[Columns] = [(column,) for column in codes if (column,) not in always]
    options += itertools.combinations(codes, 2)
    # Trees find smaller tables by themselves.
    options = [key for key in options if math.prod(sizes[c] for c in key) > MAX_INDICATORS]

    def join(key: Columns) -> np.ndarray:
        """Return one code for each row's values in these columns."""
        if len(key) == 1:
            return codes[key[0]]
        pair = codes[key[0]] * sizes[key[1]] + codes[key[1]]
        return pair if sizes[key[0]] * sizes[key[1]] < len(pair) else to_codes(pair)

    threshold = stats.norm.isf(FALSE_ALARMS / max(1, len(options))) + 1  # the statistic is skewed
    if xp is np or allowed is not None or not options:
        scores = {key: score_key(join(key), residuals, allowed) for key in options}
    else:
        scores = dict(zip(options, score_keys_on_gpu(codes, options, residuals, xp), strict=True))
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:MAX_KEYS]
    found = {key: join(key) for key in best if scores[key] > threshold}
    chosen = (
        _drop_redundant(found, residuals, allowed)
        if residuals.shape[1] < PLENTY_OF_ROWS
        else list(found)
    )
    # Trees see a high-cardinality column only through its encodings, so redundant ones help.
    redundant = [key for key in found if any((column,) in always for column in key)]
    return always + list(dict.fromkeys(chosen + redundant))


def _drop_redundant(
    keys: dict[Columns, np.ndarray], residuals: np.ndarray, allowed: AllowedRows | None
) -> list[Columns]:
    """Keep the best key, and then each that still explains what those before it leave."""
    chosen: list[Columns] = []
    residuals = residuals.copy()
    while scores := {k: score_key(keys[k], residuals, allowed) for k in keys if k not in chosen}:
        best = max(scores, key=scores.__getitem__)
        if scores[best] < MIN_REMAINING_SCORE:
            break
        chosen.append(best)
        codes = keys[best]
        for residual in residuals:
            residual -= (np.bincount(codes, residual) / (np.bincount(codes) + PRIOR_ROWS))[codes]
    return chosen


def score_key(codes: np.ndarray, residuals: np.ndarray, allowed: AllowedRows | None) -> float:
    """Return a z-score for how far rows with the same code have similar `residuals` (t, n).

    The statistic is the sum of products of residuals over the pairs of such rows.
    """
    if allowed is not None:
        return score_dependent_key(codes, residuals, allowed)
    weights = 1 / (np.bincount(codes) + PRIOR_ROWS)
    total = variance = 0.0
    for residual in residuals:
        squared = residual * residual
        sums, squares = np.bincount(codes, residual), np.bincount(codes, squared)
        total += weights @ (sums * sums - squares)
        variance += 2 * weights**2 @ (squares * squares - np.bincount(codes, squared * squared))
    return float(total / np.sqrt(max(variance, 0) + 1e-9))


def score_keys_on_gpu(
    codes: dict[int, np.ndarray], keys: list[Columns], residuals: np.ndarray, xp: Any
) -> list[float]:
    """Compute `score_key` for all `keys` of independent rows in the same kernel launches."""
    table, n_rows = to_device(np.stack(list(codes.values())), xp), residuals.shape[1]
    ends = np.array([[list(codes).index(key[end]) for key in keys] for end in (0, -1)])
    first, second = (table[to_device(positions, xp)] for positions in ends)
    cells = dense_ranks(first * n_rows + second) + xp.arange(len(keys))[:, None] * n_rows

    def sums(values: Array) -> Array:
        """Sum `values` (n,) by each key's distinct values, into shape (keys, n)."""
        repeated = xp.tile(values, len(keys))
        return bin_sums(cells.ravel(), cells.size, repeated).reshape(cells.shape)

    weights = 1 / (sums(xp.ones(n_rows, np.float32)) + PRIOR_ROWS)
    total, variance = xp.zeros((2, len(keys)))
    for residual in to_device(residuals, xp):
        firsts, squares, fourths = (
            sums(residual),
            sums(square := residual * residual),
            sums(square * square),
        )
        total += (weights * (firsts * firsts - squares)).sum(axis=1)
        variance += (2 * weights * weights * (squares * squares - fourths)).sum(axis=1)
    return to_host(total / xp.sqrt(xp.maximum(variance, 0.0) + 1e-9)).tolist()


def score_dependent_key(codes: np.ndarray, residuals: np.ndarray, allowed: AllowedRows) -> float:
    """Compute `score_key` over the pairs of a row and one of its `allowed` rows.

    The rows of a group or a period have correlated residuals, so the variance is that of their
    sums.
    """
    n_codes, values = codes.max() + 1, np.vstack([np.ones(len(codes)), residuals])
    total = variance = 0.0
    for rows, (counts, *sums) in allowed.sums(codes, n_codes, values):
        weights = (counts >= allowed.min_rows) / (counts + PRIOR_ROWS)
        for residual, others in zip(residuals, sums, strict=True):
            products = weights * others * np.bincount(codes[rows], residual[rows], n_codes)
            total, variance = total + products.sum(), variance + products @ products
    return float(total / np.sqrt((1 + allowed.is_mutual) * variance + 1e-9))
