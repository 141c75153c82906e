"""Chooses the bins of each column for the native boosted trees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import to_host
from mc3_gpu._tables.features.training_set import TrainingSet

SAMPLE_CELLS, MIN_SAMPLE_ROWS = 2_000_000, 10_000


@dataclass(frozen=True)
class Binning:
    """Bin 0 holds missing values, and bin b the values above edge b - 2, up to edge b - 1.

    `edges` is float32 of shape (columns, bins - 2), filled up with infinity. `kinds` is int32 of
    shape (columns, 2): how many bins a split may use, and whether they are categories. Categories
    that outnumber the bins share one further bin, which is never split off by itself.
    """

    edges: np.ndarray
    kinds: np.ndarray

    @classmethod
    def fit(cls, data: TrainingSet, n_bins: int) -> Binning:
        """Place at most `n_bins` bins in each column, at the quantiles of a sample of the rows."""
        raw = data.features.raw
        n_sample = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // max(1, raw.shape[1]))
        if len(raw) > n_sample:
            raw = raw[data.to_device(data.rng().integers(len(raw), size=n_sample))]
        categories = dict(enumerate(data.features.table_categories))
        edges = np.full((raw.shape[1], n_bins - 2), np.inf, np.float32)
        kinds = np.zeros((raw.shape[1], 2), np.int32)
        for column, values in enumerate(to_host(raw).T):
            if (count := categories.get(column, 0)) > 2:
                own = np.arange(min(count - 1, n_bins - 2)) + 0.5
                kinds[column] = len(own) + 1 + (count < n_bins), 1
            else:
                own = quantile_edges(values, n_bins - 1)
                kinds[column] = len(own) + 2, 0
            edges[column, : len(own)] = own
        return cls(edges, kinds)


def quantile_edges(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return float32 edges that divide `values` into at most `n_bins` bins of similar size.

    An edge lies midway between two neighbouring values. A value that would fill several bins takes
    one, and leaves the others to the remaining values.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    last_in_bin = np.arange(len(distinct) - 1)
    if len(distinct) > n_bins:
        largest = np.sort(counts)[::-1][: n_bins - 1]
        remaining = counts.sum() - np.r_[0, largest.cumsum()]
        size = (remaining / np.arange(n_bins, 0, -1)).min()
        sizes = np.minimum(counts, size)
        middles = ((sizes.cumsum() - sizes / 2) // size).astype(np.int64)
        last_in_bin = np.flatnonzero(np.diff(middles))
    below, above = distinct[last_in_bin], distinct[last_in_bin + 1]
    midway = below / 2 + above / 2
    return np.where((below <= midway) & (midway < above), midway, below)
