"""The view of a table that linear and distance learners need: finite, centred and one-hot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._utils.serializable import serializable

SAMPLE_CELLS = 2_000_000
MIN_SAMPLE_ROWS = 2_000
MAX_INDICATORS = 32
# Tails are compressed by asinh(strength * z), z being in standard deviations from the median.
# A column takes the mildest strength that brings its kurtosis under the limit (a normal's is 3).
STRENGTHS = (1e-3, 1.0, 3.0, 10.0, 30.0, 100.0)
KURTOSIS_LIMIT = 5.0
SOFT_LIMIT = 12.0
# A value is wild if it lies this many times further from the median than all but this share do.
WILD_FACTOR = 10.0
WILD_SHARE = 0.02
COMPONENTS = 16
# Under a penalty or in a distance, all of a vector's numbers weigh as much as this many columns.
WORTH = 32
SAMPLE_ROWS = 5_000


@serializable("scaler")
@dataclass(eq=False)
class Scaler:
    """Output columns, in order: the numeric ones, their gap flags, the category indicators.

    With `vectors`, it is fitted on the table that has their components, and they follow whole.
    """

    numeric: Array
    median: Array
    gain: Array
    mean: Array
    spread: Array
    gappy: Array
    indicator_columns: Array
    indicator_codes: Array
    vectors: Sequence[Basis] = ()

    @property
    def width(self) -> int:
        whole = sum(basis.size for basis in self.vectors)
        return len(self.numeric) + len(self.gappy) + len(self.indicator_codes) + whole

    @classmethod
    def fit(cls, raw: Array, categories: tuple[int, ...]) -> Scaler:
        """`raw` is (n, d) with NaN gaps; `categories` counts each column's codes, 0 if numeric."""
        xp = array_namespace(raw)
        numeric = np.flatnonzero(np.array(categories, np.int64) == 0)
        indicators = [
            (column, code)
            for column, count in enumerate(categories)
            for code in range(min(count, MAX_INDICATORS))
        ]
        columns, codes = np.array(indicators, np.int64).reshape(-1, 2).T
        n_sample = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // max(1, len(numeric)))
        if len(raw) > n_sample:
            rows = np.sort(np.random.default_rng(0).choice(len(raw), n_sample, replace=False))
            raw = raw[to_device(rows, xp)]
        parts = [
            _statistics(raw[:, to_device(block, xp)])
            for block in np.array_split(numeric, 1 + len(raw) * len(numeric) // SAMPLE_CELLS)
        ]
        median, gain, mean, spread, gappy = map(xp.concatenate, zip(*parts, strict=True))
        return cls(
            numeric=to_device(numeric, xp),
            median=median,
            gain=gain,
            mean=mean,
            spread=spread,
            gappy=to_device(numeric[to_host(gappy)], xp),
            indicator_columns=to_device(np.ascontiguousarray(columns), xp),
            indicator_codes=to_device(codes.astype(np.float32), xp),
        )

    def transform(self, raw: Array, wholes: Sequence[Array] = ()) -> Array:
        xp = array_namespace(raw)
        out = xp.empty((len(raw), self.width), np.float32)
        flags = len(self.numeric)
        indicators = flags + len(self.gappy)
        end = indicators + len(self.indicator_codes)
        if self.vectors:
            out[:, end:] = xp.concatenate(list(wholes), axis=1)
        mean, spread = self.mean.astype(np.float32), self.spread.astype(np.float32)
        for rows in row_chunks(xp, len(raw), 32 * self.width):
            part = raw[rows]
            numbers = part if flags == raw.shape[1] else part[:, self.numeric]
            z = xp.clip((numbers - self.median) * self.gain, -1e30, 1e30).astype(np.float32)
            z = (xp.arcsinh(xp.where(xp.isnan(z), np.float32(0), z)) - mean) / spread
            # Close to z up to 6, and bounded, so that no outlier dominates a distance.
            out[rows, :flags] = z / xp.sqrt(xp.sqrt(1 + xp.square(xp.square(z / SOFT_LIMIT))))
            out[rows, flags:indicators] = xp.isnan(part[:, self.gappy])
            out[rows, indicators:end] = part[:, self.indicator_columns] == self.indicator_codes
        return out


def _statistics(sample: Array) -> tuple[Array, ...]:
    """Each column's median, gain, mean and spread after the gain, and whether it has gaps."""
    xp = array_namespace(sample)
    ordered = xp.sort(xp.ascontiguousarray(sample.T), axis=1)
    lines, present = xp.arange(len(ordered)), (~xp.isnan(ordered)).sum(axis=1)
    median = ordered[lines, xp.maximum(present - 1, 0) // 2].astype(np.float64)
    # Midway to the next value, so that the saved median is not one row's own number.
    median = (
        median + ordered[lines, xp.minimum((present + 1) // 2, xp.maximum(present - 1, 0))]
    ) / 2
    median = xp.where(xp.isnan(median), 0.0, median)
    # Gaps and the median itself are 0 once centred, and add nothing to any sum. In a sparse
    # table that is nearly all, so only the two ends of each sorted line are kept.
    middle = median.astype(np.float32)[:, None]
    below, above = (ordered < middle).sum(axis=1), (ordered > middle).sum(axis=1)
    low, high = (int(to_host(count).max(initial=1)) for count in (below, above))
    top = xp.maximum(present[:, None] - 1 - xp.arange(high), 0)
    ends = [ordered[:, :low] - median[:, None], ordered[lines[:, None], top] - median[:, None]]
    ends = [
        xp.where(ends[0] < 0, ends[0], 0.0),
        xp.where(xp.arange(high) < above[:, None], ends[1], 0.0),
    ]
    centred, n = xp.concatenate(ends, axis=1), len(sample)

    # A few wild values must not set the unit, or the others would all look alike.
    sizes, outer = xp.sort(xp.abs(centred), axis=1), ((below + above) * WILD_SHARE).astype(np.int64)
    usual = sizes[lines, xp.maximum(low + high - 1 - xp.maximum(outer, below + above > 4), 0)]
    bound = WILD_FACTOR * usual[:, None]
    tame = xp.where(xp.abs(centred) > bound, xp.sign(centred) * usual[:, None], centred)
    unit = 1 / _moments(tame, n)[1]
    gain = unit * STRENGTHS[-1]
    standard = (tame * unit[:, None]).astype(np.float32)
    for strength in reversed(STRENGTHS[:-1]):
        kurtosis = _moments(xp.arcsinh(standard * np.float32(strength)), n)[2]
        gain = xp.where(kurtosis <= KURTOSIS_LIMIT, unit * strength, gain)
    mean, spread, _ = _moments(xp.arcsinh(tame * gain[:, None]), n)
    return median, gain, mean, spread, present < n


def _moments(values: Array, n: int) -> tuple[Array, Array, Array]:
    """Mean, spread (1 if there is none) and kurtosis of each line, filled up to `n` with zeros."""
    xp, zeros = array_namespace(values), n - values.shape[1]
    mean = values.sum(axis=1) / n
    squares = xp.square(values - mean[:, None])
    variance = (squares.sum(axis=1) + zeros * mean**2) / n
    variance = xp.where(variance > 0, variance, 1.0)
    fourth = (xp.square(squares).sum(axis=1) + zeros * mean**4) / n
    return mean, xp.sqrt(variance), fourth / variance**2


@serializable("vector_basis")
@dataclass(eq=False)
class Basis:
    """For the vector that begins at column `start` of the encoded table. `axes` is (size, k)."""

    start: int
    scaler: Scaler
    axes: Array

    @classmethod
    def fit(cls, raw: Array, start: int, size: int) -> Basis:
        xp = array_namespace(raw)
        values = raw[:, start : start + size]
        rows = np.random.default_rng(0).permutation(len(raw))[:SAMPLE_ROWS]
        scaler = unit_scaler(values)
        sample = to_host(scaler.transform(values[to_device(rows, xp)]))
        count = min(COMPONENTS, len(sample))
        _, strengths, found = randomized_svd(sample, count, random_state=0)
        axes = np.zeros((size, COMPONENTS), np.float32)
        # With few distinct vectors, the last axes would pick up nothing but rounding.
        axes[:, :count] = found.T * (strengths > 1e-3 * strengths[0])
        return cls(start, scaler, to_device(axes, xp))

    @property
    def size(self) -> int:
        return len(self.axes)

    def split(self, raw: Array) -> tuple[Array, Array]:
        """The components, NaN where the cell is a gap, and the whole vector."""
        xp, values = array_namespace(raw), raw[:, self.start : self.start + self.size]
        unit = self.scaler.transform(values)
        gaps = xp.isnan(values).all(axis=1, keepdims=True)
        # In float32 the sums would depend on the batch, and tip a row over a tree's threshold.
        components = (unit.astype(np.float64) @ self.axes.astype(np.float64)).astype(np.float32)
        return xp.where(gaps, np.float32(np.nan), components), weighed(unit)


def unit_scaler(values: Array) -> Scaler:
    """Without a flag for each number's gaps, which come together."""
    scaler = Scaler.fit(values, (0,) * values.shape[1])
    return replace(scaler, gappy=scaler.gappy[:0])


def weighed(unit: Array) -> Array:
    return unit * np.float32(min(1, WORTH / unit.shape[1]) ** 0.5)
