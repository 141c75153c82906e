"""The training rows in brief: a histogram of each encoded feature, and every category's count."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from mc3_gpu._after_fit.inspection.category_counts import Names, reads_names
from mc3_gpu._after_fit.inspection.leakage import warn_of_leaks
from mc3_gpu._after_fit.inspection.seen_rows import SeenRows
from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._tables.lists import Tags
from mc3_gpu._tables.words import Words
from mc3_gpu._utils.serializable import serializable

BINS = 10
TAIL = 0.005
# Dates move on by nature, so only those this many days beyond training's are far.
FAR_DAYS = 3650


@serializable("profile")
@dataclass(eq=False)
class Profile:
    """Arrays have a line for the first feature of each column in use, and then further lines.

    `features` are their places in the encoded table. Values above `edges[j, b - 1]` and up to
    `edges[j, b]` lie in bin b; the last two of the `shares` are of strangers (values beyond the
    `fences`, which includes categories without a code) and of gaps.

    Older files lack the fields that have a default, and the further lines.
    """

    features: np.ndarray
    edges: np.ndarray
    fences: np.ndarray
    shares: np.ndarray
    n_rows: int
    further: np.ndarray | None = None
    """The column of each further line."""
    spans: np.ndarray | None = None
    """The last lines each add up this many features: how many known words or tags a cell has."""
    extremes: np.ndarray | None = None
    names: list[Names] | None = None
    class_counts: np.ndarray | None = None
    seen_rows: SeenRows | None = None

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(cls, encoder: TableEncoder, table: Table, raw: Array, sample: np.ndarray) -> Profile:
        """`raw` is the encoded `table`, and `sample` some of its rows on the host."""
        features, further, spans = _lines(encoder)
        values = _values(sample, features, spans)
        codes = np.array(encoder.categories, np.int64)[features]
        dates = np.array([c.kind == "date" for c in encoder.used] + [False] * len(further), bool)
        edges, fences = _edges(values), _fences(values, dates)
        # Codes run from the commonest category down, and the last stands for all others.
        fences[codes > 0] = np.stack([0 * codes, codes - 2], axis=1)[codes > 0]
        extremes = _extremes(raw)[features]
        edges, extremes = _blur_edges(edges, values), _blur_extremes(extremes, values)
        extremes[len(features) - len(spans) :, 1] = spans
        shares, names = _counts(values, edges, fences) / len(sample), Names.of_table(encoder, table)
        return cls(features, edges, fences, shares, len(sample), further, spans, extremes, names)

    def hide_singletons(self) -> Profile:
        """Return a copy without the hashes of the categories that only one row had."""
        return replace(self, names=self.names and [each.hide_singles() for each in self.names])

    @property
    def columns(self) -> np.ndarray:
        """Each line's column, numbered among those in use."""
        further = np.zeros(0, np.int64) if self.further is None else self.further
        return np.r_[np.arange(len(self.features) - len(further)), further]

    def values(self, raw: Array) -> np.ndarray:
        """(n, lines) on the host, from encoded rows."""
        return _values(raw, self.features, np.zeros(0) if self.spans is None else self.spans)

    def counts(self, values: np.ndarray) -> np.ndarray:
        """Each line's histogram, laid out as `shares`."""
        return _counts(values, self.edges, self.fences)

    def strangers(self, values: np.ndarray) -> np.ndarray:
        return beyond(values, self.fences)

    def outside(self, values: np.ndarray) -> np.ndarray:
        """The strangers that lie beyond all of training's values too."""
        known = self.extremes
        if known is None:  # the first edge is the least value
            known = np.stack([self.edges[:, 0], self.fences[:, 1]], axis=1)
        return self.strangers(values) & beyond(values, known)


def feature_offsets(encoder: TableEncoder) -> np.ndarray:
    """Where each column in use begins in the encoded table."""
    return np.cumsum([0, *(len(column.categories) for column in encoder.used)])[:-1]


def beyond(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return (values < limits[:, 0]) | (values > limits[:, 1])


def _lines(encoder: TableEncoder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`features`, `further` and `spans`. A date's calendar parts move with it, and get no line."""
    starts, singles, sums = feature_offsets(encoder), [], []
    for j, (column, first) in enumerate(zip(encoder.used, starts.tolist(), strict=True)):
        ends = itertools.accumulate(len(reading.categories) for reading in column.readings)
        for reading, end in zip(column.readings, ends, strict=True):
            if column.kind != "date" and not reads_names(reading):
                singles += [(first + k, j) for k in range(end - len(reading.categories), end) if k]
            if isinstance(reading, Words | Tags):
                flags = len(reading.words if isinstance(reading, Words) else reading.tags)
                sums += [(first + end - flags, j, flags)] if flags > 1 else []
    lines = np.array([*singles, *(line[:2] for line in sums)], np.int64).reshape(-1, 2)
    return np.r_[starts, lines[:, 0]], lines[:, 1].copy(), np.array([s[2] for s in sums], np.int64)


def _values(raw: Array, features: np.ndarray, spans: np.ndarray) -> np.ndarray:
    values = to_host(raw[:, to_device(features, array_namespace(raw))])
    for line, span in enumerate(spans.tolist(), len(features) - len(spans)):
        values[:, line] = to_host(raw[:, int(features[line]) : int(features[line]) + span].sum(1))
    return values


def _extremes(raw: Array) -> np.ndarray:
    xp, found = (
        array_namespace(raw),
        np.tile(np.array([np.inf, -np.inf], np.float32), (raw.shape[1], 1)),
    )
    for rows in row_chunks(xp, len(raw), 16 * raw.shape[1]):
        part, gaps = raw[rows], xp.isnan(raw[rows])
        low, high = (xp.where(gaps, np.float32(fill), part) for fill in (np.inf, -np.inf))
        found[:, 0] = np.minimum(found[:, 0], to_host(low.min(axis=0)))
        found[:, 1] = np.maximum(found[:, 1], to_host(high.max(axis=0)))
    return found


def _quantiles(values: np.ndarray, levels: list[float]) -> np.ndarray:
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    places = np.round(np.array(levels)[:, None] * last).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=0), places, axis=0)


def _edges(values: np.ndarray) -> np.ndarray:
    """A bin for the median alone, which may be most of a column, and deciles of the rest."""
    [median] = _quantiles(values, [0.5])
    deciles = _quantiles(np.where(values == median, np.nan, values), [*np.arange(BINS) / BINS])
    below = np.nextafter(median, np.float32(-np.inf))
    return np.sort(np.column_stack([*np.where(np.isnan(deciles), median, deciles), below, median]))


def _blur_edges(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Move each edge that is one row's own value part of the way to the next value."""
    blurred = edges.copy()
    for b, edge in enumerate(edges.T):
        above = np.where(values > edge, values, np.inf).min(axis=0)
        single = ((values == edge).sum(axis=0) == 1) & np.isfinite(above)
        blurred[single, b] += (above[single] - edge[single]) / 3
    return np.sort(blurred)


def _blur_extremes(extremes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Round an extreme's distance from the median up to one digit, unless rows share it."""
    shared = np.stack([(values == extreme).sum(axis=0) > 1 for extreme in extremes.T], axis=1)
    median = _quantiles(values, [0.5]).T.astype(np.float64)
    with np.errstate(all="ignore"):
        distance = extremes - median
        step = 10 ** np.floor(np.log10(abs(distance)))
        rounded = median + np.sign(distance) * step * (abs(distance) // step + 1)
    return np.where(shared | ~np.isfinite(rounded), extremes, rounded).astype(np.float32)


def _fences(values: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """The limits of what is not far from the bulk of each column."""
    least, low, high, most = _quantiles(values, [0, TAIL, 1 - TAIL, 1])
    low, high = np.where(low < high, [low, high], [least, most])
    reach = np.where(dates, np.maximum(high - low, FAR_DAYS), high - low)
    # A smaller unit moves positive values only a little way down, but by a large factor.
    floor = np.where((low > 0) & ~dates, np.maximum(low - reach, low / 10), low - reach)
    return np.stack([floor, high + reach], axis=1)


def _counts(values: np.ndarray, edges: np.ndarray, fences: np.ndarray) -> np.ndarray:
    gaps, strangers = np.isnan(values), beyond(values, fences)
    ordinary = ~(gaps | strangers)
    up_to = [((values <= edge) & ordinary).sum(axis=0) for edge in edges.T]
    bins = np.diff([*up_to, ordinary.sum(axis=0)], axis=0, prepend=0)
    return np.column_stack([*bins, strangers.sum(axis=0), gaps.sum(axis=0)])


SAMPLE_CELLS = 1_000_000
MIN_ROWS, MAX_ROWS = 500, 20_000


def profile_training_rows(
    encoder: TableEncoder,
    table: Table,
    raw: Array,
    labels: np.ndarray,
    classes: np.ndarray,
    groups: np.ndarray | None = None,
) -> Profile:
    """Warns of leaks in the training rows, and describes them for `drift`. `raw` encodes them."""
    rows, sample = _sample(raw, labels)
    profile = Profile.fit(encoder, table, raw, sample)
    profile.class_counts = np.bincount(labels, minlength=len(classes))
    profile.seen_rows = SeenRows.fit(raw)
    if groups is not None:  # the rows of one group agree with each other, and so are no evidence
        first = np.sort(np.unique(groups[rows], return_index=True)[1])
        rows, sample = rows[first], sample[first]
    part = take_rows(table, rows) if profile.names else table
    warn_of_leaks(encoder, profile.names or [], part, sample, labels[rows], classes)
    return profile


def _sample(values: Array, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    limit = min(MAX_ROWS, max(MIN_ROWS, SAMPLE_CELLS // max(1, values.shape[1])))
    rows = subsample(np.arange(len(labels)), labels, limit, seed=0)
    return rows, to_host(values[to_device(rows, array_namespace(values))])
