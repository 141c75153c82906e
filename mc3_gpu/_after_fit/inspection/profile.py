"""A profile of the training rows, for drift: feature histograms and category counts."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from mc3_gpu._after_fit.inspection.category_counts import CategoryCounts, is_categorical
from mc3_gpu._after_fit.inspection.leakage import LABEL_TYPES, warn_of_leakage
from mc3_gpu._after_fit.inspection.seen_rows import SeenRows
from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._tables.lists import Tags
from mc3_gpu._tables.words import Words
from mc3_gpu._target import Target
from mc3_gpu._utils.serializable import serializable

BINS = 10
TAIL = 0.005
# Dates advance by nature, so only those this many days beyond training's are outliers.
OUTLIER_DAYS = 3650
# Only a sample of this size leaves the device.
SAMPLE_CELLS = 1_000_000
MIN_ROWS, MAX_ROWS = 500, 20_000


@serializable("profile")
@dataclass(eq=False)
class Profile:
    """Histograms of the tracked features: the first of each used column, and then further ones.

    Arrays have one entry for each tracked feature. Older files lack the fields with a default.
    """

    features: np.ndarray
    """Positions in the encoded table."""
    edges: np.ndarray
    """Bin b of feature j holds the values above `edges[j, b - 1]` and up to `edges[j, b]`."""
    fences: np.ndarray
    """The limits beyond which a value is an outlier, as a category without a code is too."""
    shares: np.ndarray
    """The fraction of the `n_rows` sampled rows in each bin, then of outliers, then missing."""
    n_rows: int
    further: np.ndarray | None = None
    """The used column that each further feature belongs to."""
    spans: np.ndarray | None = None
    """The last tracked features each sum this many indicators: a cell's known words or tags."""
    extremes: np.ndarray | None = None
    names: list[CategoryCounts] | None = None
    class_counts: np.ndarray | None = None
    seen_rows: SeenRows | None = None

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(
        cls, encoder: TableEncoder, table: Table, encoded: Array, sample: np.ndarray
    ) -> Profile:
        """Profile `table`, given its `encoded` form and a `sample` of those rows on the host."""
        features, further, spans = _choose_tracked_features(encoder)
        values = _extract_tracked(sample, features, spans)
        codes = np.array(encoder.categories, np.int64)[features]
        dates = np.array([c.kind == "date" for c in encoder.used] + [False] * len(further), bool)
        edges, fences = _compute_edges(values), _compute_fences(values, dates)
        # Codes run from the commonest category down, and the last stands for all others.
        fences[codes > 0] = np.stack([0 * codes, codes - 2], axis=1)[codes > 0]
        extremes = _compute_extremes(encoded)[features]
        edges, extremes = _blur_edges(edges, values), _blur_extremes(extremes, values)
        extremes[len(features) - len(spans) :, 1] = spans
        shares = _count_in_bins(values, edges, fences) / len(sample)
        counts = CategoryCounts.fit_all(encoder, table)
        return cls(features, edges, fences, shares, len(sample), further, spans, extremes, counts)

    def hide_singletons(self) -> Profile:
        """Return a copy without the hashes of the categories that only one row had."""
        return replace(self, names=self.names and [each.hide_singletons() for each in self.names])

    @property
    def columns(self) -> np.ndarray:
        """For each tracked feature, the index of its column among the encoder's used columns."""
        further = np.zeros(0, np.int64) if self.further is None else self.further
        return np.r_[np.arange(len(self.features) - len(further)), further]

    def extract_tracked(self, encoded: Array) -> np.ndarray:
        """Return the tracked features (rows, tracked) of encoded rows, on the host."""
        spans = np.zeros(0) if self.spans is None else self.spans
        return _extract_tracked(encoded, self.features, spans)

    def count_in_bins(self, values: np.ndarray) -> np.ndarray:
        """Return the histograms of `values` (rows, tracked), in the layout of `shares`."""
        return _count_in_bins(values, self.edges, self.fences)

    def is_outlier(self, values: np.ndarray) -> np.ndarray:
        """Return whether each value (rows, tracked features) lies beyond its feature's fences."""
        return _is_beyond(values, self.fences)

    def is_out_of_range(self, values: np.ndarray) -> np.ndarray:
        """Return a mask (rows, tracked) of the outliers that lie beyond all training values too."""
        known = self.extremes
        if known is None:  # the first edge is the least value
            known = np.stack([self.edges[:, 0], self.fences[:, 1]], axis=1)
        return self.is_outlier(values) & _is_beyond(values, known)


def profile_training_rows(
    encoder: TableEncoder,
    table: Table,
    encoded: Array,
    labels: np.ndarray,
    target: Target,
    classes: np.ndarray,
    groups: np.ndarray | None = None,
) -> Profile:
    """Return the profile of the training `table`, given also `encoded`, and warn of target leakage.

    `labels` are positions in `classes`, or numbers in the user's unit.
    """
    strata = target.stratify(target.encode(labels))
    limit = min(MAX_ROWS, max(MIN_ROWS, SAMPLE_CELLS // max(1, encoded.shape[1])))
    rows = subsample(np.arange(len(labels)), strata, limit, seed=0)
    sample = to_host(encoded[to_device(rows, array_namespace(encoded))])
    profile = Profile.fit(encoder, table, encoded, sample)
    profile.class_counts = np.bincount(strata, minlength=len(classes))[: len(classes)]
    profile.seen_rows = SeenRows.fit(encoded)
    if groups is not None:  # the rows of one group agree with each other, and so are no evidence
        first = np.sort(np.unique(groups[rows], return_index=True)[1])
        rows, sample = rows[first], sample[first]
    part, offsets = take_rows(table, rows) if profile.names else table, feature_offsets(encoder)
    sampled = LABEL_TYPES[type(target)](labels[rows], classes)
    warn_of_leakage(encoder, profile.names or [], part, sample, offsets, sampled)
    return profile


def feature_offsets(encoder: TableEncoder) -> np.ndarray:
    """Return the position in the encoded table of each used column's first feature."""
    return np.cumsum([0, *(len(column.categories) for column in encoder.used)])[:-1]


def _is_beyond(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return whether each value lies outside its column's (low, high) row of `limits`."""
    return (values < limits[:, 0]) | (values > limits[:, 1])


def _choose_tracked_features(encoder: TableEncoder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a profile's `features`, `further` and `spans`. Dates' calendar parts are left out."""
    offsets, singles, sums = feature_offsets(encoder), [], []
    for j, (column, first) in enumerate(zip(encoder.used, offsets.tolist(), strict=True)):
        ends = itertools.accumulate(len(parser.categories) for parser in column.readings)
        for parser, end in zip(column.readings, ends, strict=True):
            if column.kind != "date" and not is_categorical(parser):
                singles += [(first + k, j) for k in range(end - len(parser.categories), end) if k]
            if isinstance(parser, Words | Tags):
                flags = len(parser.words if isinstance(parser, Words) else parser.tags)
                sums += [(first + end - flags, j, flags)] if flags > 1 else []
    extra = np.array([*singles, *(each[:2] for each in sums)], np.int64).reshape(-1, 2)
    return np.r_[offsets, extra[:, 0]], extra[:, 1].copy(), np.array([s[2] for s in sums], np.int64)


def _extract_tracked(encoded: Array, features: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the `features` of `encoded` on the host, the last ones summed over their `spans`."""
    values = to_host(encoded[:, to_device(features, array_namespace(encoded))])
    for j, span in enumerate(spans.tolist(), len(features) - len(spans)):
        values[:, j] = to_host(encoded[:, int(features[j]) : int(features[j]) + span].sum(1))
    return values


def _compute_extremes(encoded: Array) -> np.ndarray:
    """Return the minimum and maximum (features, 2) of each feature, ignoring missing values."""
    xp = array_namespace(encoded)
    found = np.tile(np.array([np.inf, -np.inf], np.float32), (encoded.shape[1], 1))
    for rows in row_chunks(xp, len(encoded), 16 * encoded.shape[1]):
        part, missing = encoded[rows], xp.isnan(encoded[rows])
        low, high = (xp.where(missing, np.float32(fill), part) for fill in (np.inf, -np.inf))
        found[:, 0] = np.minimum(found[:, 0], to_host(low.min(axis=0)))
        found[:, 1] = np.maximum(found[:, 1], to_host(high.max(axis=0)))
    return found


def _compute_quantiles(values: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return nearest-value quantiles (levels, features). `np.nanquantile` loops over features."""
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    ranks = np.round(np.array(levels)[:, None] * last).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)


def _compute_edges(values: np.ndarray) -> np.ndarray:
    """Return bin edges: a bin for the median, which may be most rows, and deciles of the rest."""
    [median] = _compute_quantiles(values, [0.5])
    rest = np.where(values == median, np.nan, values)
    deciles = _compute_quantiles(rest, [*np.arange(BINS) / BINS])
    below = np.nextafter(median, np.float32(-np.inf))
    return np.sort(np.column_stack([*np.where(np.isnan(deciles), median, deciles), below, median]))


def _blur_edges(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For privacy, move each edge that is a single row's value towards the next value."""
    blurred = edges.copy()
    for b, edge in enumerate(edges.T):
        above = np.where(values > edge, values, np.inf).min(axis=0)
        single = ((values == edge).sum(axis=0) == 1) & np.isfinite(above)
        blurred[single, b] += (above[single] - edge[single]) / 3
    return np.sort(blurred)


def _blur_extremes(extremes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For privacy, round a single row's extreme outwards, to one digit from the median."""
    repeated = np.stack([(values == extreme).sum(axis=0) > 1 for extreme in extremes.T], axis=1)
    median = _compute_quantiles(values, [0.5]).T.astype(np.float64)
    with np.errstate(all="ignore"):
        distance = extremes - median
        step = 10 ** np.floor(np.log10(abs(distance)))
        rounded = median + np.sign(distance) * step * (abs(distance) // step + 1)
    return np.where(repeated | ~np.isfinite(rounded), extremes, rounded).astype(np.float32)


def _compute_fences(values: np.ndarray, is_date: np.ndarray) -> np.ndarray:
    """Return outlier limits (features, 2), which lie a central range's width beyond that range."""
    least, low, high, most = _compute_quantiles(values, [0, TAIL, 1 - TAIL, 1])
    low, high = np.where(low < high, [low, high], [least, most])
    reach = np.where(is_date, np.maximum(high - low, OUTLIER_DAYS), high - low)
    # A change of unit moves positive values only a little way down, but by a large factor.
    floor = np.where((low > 0) & ~is_date, np.maximum(low - reach, low / 10), low - reach)
    return np.stack([floor, high + reach], axis=1)


def _count_in_bins(values: np.ndarray, edges: np.ndarray, fences: np.ndarray) -> np.ndarray:
    """Return each feature's counts in its bins, then of outliers, then of missing values."""
    missing, outliers = np.isnan(values), _is_beyond(values, fences)
    ordinary = ~(missing | outliers)
    cumulative = [((values <= edge) & ordinary).sum(axis=0) for edge in edges.T]
    bins = np.diff([*cumulative, ordinary.sum(axis=0)], axis=0, prepend=0)
    return np.column_stack([*bins, outliers.sum(axis=0), missing.sum(axis=0)])
