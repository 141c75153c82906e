"""The view of a table that linear and distance learners need: finite, centred and one-hot."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._plain import plain

SAMPLE_CELLS = 2_000_000
MIN_SAMPLE_ROWS = 2_000
MAX_INDICATORS = 32
# Tails are compressed by asinh(strength * z), z being in standard deviations from the median.
# A column takes the mildest strength that brings its kurtosis under the limit (a normal's is 3).
STRENGTHS = (1e-3, 1.0, 3.0, 10.0, 30.0, 100.0)
KURTOSIS_LIMIT = 5.0
SOFT_LIMIT = 12.0


@plain("scaler")
@dataclass(eq=False)
class Scaler:
    """Output columns, in order: the numeric ones, their gap flags, the category indicators."""

    numeric: Array
    median: Array
    gain: Array
    mean: Array
    spread: Array
    gappy: Array
    indicator_columns: Array
    indicator_codes: Array

    @property
    def width(self) -> int:
        return len(self.numeric) + len(self.gappy) + len(self.indicator_codes)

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
        sample = raw[:, to_device(numeric, xp)].astype(np.float64)
        gaps = xp.isnan(sample)
        middle = xp.maximum((~gaps).sum(axis=0) - 1, 0) // 2
        median = xp.sort(sample, axis=0)[middle, xp.arange(len(numeric))]
        median = xp.where(xp.isnan(median), 0.0, median)
        centred = xp.where(gaps, 0.0, sample - median)
        gain = _tail_gain(centred)
        squashed = xp.arcsinh(centred * gain)
        return cls(
            numeric=to_device(numeric, xp),
            median=median,
            gain=gain,
            mean=squashed.mean(axis=0),
            spread=_spread(squashed),
            gappy=to_device(numeric[to_host(gaps.any(axis=0))], xp),
            indicator_columns=to_device(np.ascontiguousarray(columns), xp),
            indicator_codes=to_device(codes.astype(np.float32), xp),
        )

    def transform(self, raw: Array) -> Array:
        xp = array_namespace(raw)
        out = xp.empty((len(raw), self.width), np.float32)
        flags = len(self.numeric)
        indicators = flags + len(self.gappy)
        for rows in row_chunks(xp, len(raw), 32 * self.width):
            part = raw[rows]
            centred = part[:, self.numeric] - self.median
            centred = xp.where(xp.isnan(centred), 0.0, centred)
            z = (xp.arcsinh(centred * self.gain) - self.mean) / self.spread
            # Close to z up to 6, and bounded, so that no outlier dominates a distance.
            out[rows, :flags] = z / xp.sqrt(xp.sqrt(1 + xp.square(xp.square(z / SOFT_LIMIT))))
            out[rows, flags:indicators] = xp.isnan(part[:, self.gappy])
            out[rows, indicators:] = part[:, self.indicator_columns] == self.indicator_codes
        return out


def _spread(values: Array) -> Array:
    spread = values.std(axis=0)
    return array_namespace(values).where(spread > 0, spread, 1.0)


def _tail_gain(centred: Array) -> Array:
    xp = array_namespace(centred)
    unit = 1 / _spread(centred)
    gain = unit * STRENGTHS[-1]
    for strength in reversed(STRENGTHS[:-1]):
        values = xp.arcsinh(centred * (unit * strength))
        z = (values - values.mean(axis=0)) / _spread(values)
        kurtosis = xp.square(xp.square(z)).mean(axis=0)
        gain = xp.where(kurtosis <= KURTOSIS_LIMIT, unit * strength, gain)
    return gain
