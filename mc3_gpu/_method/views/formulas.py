"""Ratios and differences of two numeric columns, and the search for informative ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._method.views.allowed_rows import AllowedRows
from mc3_gpu._method.views.key_search import FALSE_ALARMS, score_dependent_key
from mc3_gpu._utils.serializable import serializable

QUANTILES, BINS = 129, 12
# All options are first scored on this many values in all, and the best few then on every row.
SCREENED_CELLS, SHORTLIST = 4_000_000, 60
MAX_FORMULAS = 12
# With groups or times, a formula must carry over between them by this many standard deviations.
MIN_TRANSFER = 2.0

Expression = tuple[str, tuple[int, int]]
"""An operation, "difference" or "ratio", and the two columns that it takes."""


@serializable("formula")
@dataclass(eq=False)
class Formula:
    """The ratio or difference of two columns, as its rank among the training rows."""

    operation: str
    columns: tuple[int, int]
    knots: Array
    ranks: Array

    @classmethod
    def fit(cls, operation: str, columns: tuple[int, int], sample: np.ndarray, xp: Any) -> Formula:
        """Fit the quantiles of the expression on rows of the encoded table."""
        values = evaluate(operation, *(sample[:, c] for c in columns))
        values = np.sort(np.r_[values[~np.isnan(values)], 0.0])
        knots = np.unique(values[np.linspace(0, len(values) - 1, QUANTILES).astype(int)])
        middle = (np.searchsorted(values, knots) + np.searchsorted(values, knots, "right")) / 2
        ranks = (middle / len(values) - 0.5) * 12**0.5
        return cls(operation, columns, to_device(knots, xp), to_device(ranks, xp))

    def transform(self, encoded: Array) -> Array:
        """Return the standardised rank (n, 1) for each row of the encoded table."""
        values = evaluate(self.operation, *(encoded[:, c] for c in self.columns))
        ranks = array_namespace(encoded).interp(values, self.knots, self.ranks)
        return ranks.astype(np.float32)[:, None]


def evaluate(operation: str, first: Array, second: Array) -> Array:
    """Return the difference or ratio of two columns. Saved models depend on this.

    It works in float64, so that neither overflows.
    """
    first = first.astype(np.float64)
    if operation == "difference":
        return first - second
    return first / array_namespace(second).where(second == 0, np.float32(1e-20), second)


def bin_by_quantile(values: Array) -> Array:
    """Sort the n rows into quantile bins by each of m columns, given as `values` (m, n).

    The result (m, BINS, n // BINS) holds row positions.
    """
    usable = values.shape[1] // BINS * BINS
    # Sorting each value's bits with its row is stable, and far faster where values tie.
    bits = (values[:, :usable].astype(np.float32) + np.float32(0)).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32
    keys |= array_namespace(values).arange(usable)
    keys.sort(axis=1)
    return (keys & 0xFFFFFFFF).reshape(len(values), BINS, -1)


def score_bins(bins: Array, residuals: Array) -> Array:
    """Return a chi-square statistic (m,) of how the mean `residuals` (t, n) differ between bins.

    `bins` is a result of `bin_by_quantile`.
    """
    total = array_namespace(bins).zeros(len(bins))
    for residual in residuals:
        binned = residual[bins]
        sums, squares = binned.sum(axis=2), (binned * binned).sum(axis=2)
        # The floor keeps a bin of tiny residuals, all of one sign, from counting.
        total += (
            sums * sums / (0.5 * squares + 0.5 * squares.mean(axis=1, keepdims=True) + 1e-9)
        ).sum(axis=1)
    return total


def find_formulas(
    encoded: np.ndarray, numeric: list[int], residuals: np.ndarray, xp: Any
) -> list[Expression]:
    """Choose, greedily, the expressions of `numeric` columns that explain `residuals` (t, n).

    Each must pass a chi-square test over its quantile bins, corrected for the number of options.
    """
    if len(numeric) < 2:
        return []
    columns = np.ascontiguousarray(encoded.T)
    pairs = _choose_pairs(columns, numeric)
    options = [(operation, pair) for pair in pairs for operation in ("difference", "ratio")]
    threshold = stats.chi2.isf(FALSE_ALARMS / len(options), BINS * len(residuals))

    table, on_device = to_device(columns, xp), to_device(residuals, xp)

    def bin_options(some: list[Expression], rows: int) -> Array:
        """Apply `bin_by_quantile` to these expressions, on the first `rows` rows."""
        values = xp.empty((len(some), min(rows, len(encoded))), np.float32)
        for operation in dict.fromkeys(name for name, _ in some):
            own = [(at, *pair) for at, (name, pair) in enumerate(some) if name == operation]
            at, first, second = to_device(np.array(own).T.copy(), xp)
            with np.errstate(over="ignore"):
                values[at] = evaluate(operation, table[first, :rows], table[second, :rows])
        return bin_by_quantile(values)

    if len(options) > SHORTLIST:
        rows, step = SCREENED_CELLS // len(options), SHORTLIST if xp is np else len(options)
        blocks = [options[first : first + step] for first in range(0, len(options), step)]
        scores = np.concatenate(
            [to_host(score_bins(bin_options(b, rows), on_device)) for b in blocks]
        )
        options = [options[i] for i in np.argsort(-scores, kind="stable")[:SHORTLIST]]
    binned, residuals = to_host(bin_options(options, len(encoded))), residuals.copy()
    chosen: list[Expression] = []
    while len(chosen) < MAX_FORMULAS:
        scores = score_bins(binned, residuals)
        best = int(scores.argmax())
        if scores[best] < threshold:
            break
        chosen.append(options[best])
        for residual in residuals:  # so that the next one has to explain something else
            residual[binned[best]] -= residual[binned[best]].mean(axis=1, keepdims=True)
    return chosen


def generalises(
    formula: Expression, encoded: np.ndarray, residuals: np.ndarray, allowed: AllowedRows
) -> bool:
    """Test whether a formula's quantiles explain residuals across groups and over time.

    Otherwise it may merely single out some customers, or some days on which all rows erred.
    """
    operation, (first, second) = formula
    with np.errstate(over="ignore"):
        values = evaluate(operation, encoded[:, first], encoded[:, second])
    ranks = np.sort(values).searchsorted(np.asarray(values))
    return score_dependent_key(ranks * BINS // len(encoded), residuals, allowed) > MIN_TRANSFER


def _choose_pairs(columns: np.ndarray, numeric: list[int]) -> list[tuple[int, int]]:
    """List all pairs of `numeric` columns or, if there are too many, the most promising.

    Those are pairs of the strongest columns, which come first in `numeric`, and of the most
    correlated ones: trees cannot see the small difference between two nearly equal columns.
    """
    most = SCREENED_CELLS // (2 * min(columns.shape[1], 3_000))
    first, second = np.triu_indices(len(numeric), 1)
    if len(first) > most:
        ranks = np.argsort(np.argsort(columns[numeric, :1000], axis=1), axis=1)
        alike = np.argsort(np.argsort(-np.abs(np.corrcoef(ranks))[first, second]))
        strong = np.argsort(np.argsort(second, kind="stable"))
        kept = np.argsort(np.minimum(alike, strong), kind="stable")[:most]
        first, second = first[kept], second[kept]
    return [(numeric[a], numeric[b]) for a, b in zip(first, second, strict=True)]
