"""Scales a table for linear and distance-based learners, and reduces its vector columns."""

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
# An outlier lies this many times further from the median than all but this fraction of values.
OUTLIER_FACTOR = 10.0
OUTLIER_FRACTION = 0.02
COMPONENTS = 16
# In a penalty or a distance, a whole vector weighs at most as much as this many columns.
VECTOR_WEIGHT = 32
SAMPLE_ROWS = 5_000


@serializable("scaler")
@dataclass(eq=False)
class Scaler:
    """Robust standardization of numeric columns, and one-hot encoding of categorical ones.

    A numeric value becomes `(asinh((x - median) * gain) - mean) / spread`, softly clipped. The
    output holds the `numeric` columns, a missing-value indicator for each column in `gappy`, the
    category indicators, and then every value of the vector columns that `vectors` describes.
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
        """The number of output columns."""
        whole = sum(basis.size for basis in self.vectors)
        return len(self.numeric) + len(self.gappy) + len(self.indicator_codes) + whole

    @classmethod
    def fit(cls, encoded: Array, categories: tuple[int, ...]) -> Scaler:
        """Fit on a sample of the `encoded` rows (n_rows, n_columns), which has NaN where missing.

        `categories` holds each column's number of categories, or 0 if it is numeric.
        """
        xp = array_namespace(encoded)
        numeric = np.flatnonzero(np.array(categories, np.int64) == 0)
        indicators = [
            (column, code)
            for column, count in enumerate(categories)
            for code in range(min(count, MAX_INDICATORS))
        ]
        columns, codes = np.array(indicators, np.int64).reshape(-1, 2).T
        n_sample = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // max(1, len(numeric)))
        if len(encoded) > n_sample:
            rows = np.sort(np.random.default_rng(0).choice(len(encoded), n_sample, replace=False))
            encoded = encoded[to_device(rows, xp)]
        parts = [
            _fit_columns(encoded[:, to_device(block, xp)])
            for block in np.array_split(numeric, 1 + len(encoded) * len(numeric) // SAMPLE_CELLS)
        ]
        median, gain, mean, spread, has_missing = map(xp.concatenate, zip(*parts, strict=True))
        return cls(
            numeric=to_device(numeric, xp),
            median=median,
            gain=gain,
            mean=mean,
            spread=spread,
            gappy=to_device(numeric[to_host(has_missing)], xp),
            indicator_columns=to_device(np.ascontiguousarray(columns), xp),
            indicator_codes=to_device(codes.astype(np.float32), xp),
        )

    def transform(self, encoded: Array, vectors: Sequence[Array] = ()) -> Array:
        """Return the float32 output (n_rows, width). `vectors` are appended as they are given."""
        xp = array_namespace(encoded)
        out = xp.empty((len(encoded), self.width), np.float32)
        flags = len(self.numeric)
        indicators = flags + len(self.gappy)
        end = indicators + len(self.indicator_codes)
        if self.vectors:
            out[:, end:] = xp.concatenate(list(vectors), axis=1)
        mean, spread = self.mean.astype(np.float32), self.spread.astype(np.float32)
        for rows in row_chunks(xp, len(encoded), 32 * self.width):
            part = encoded[rows]
            numbers = part if flags == encoded.shape[1] else part[:, self.numeric]
            z = xp.clip((numbers - self.median) * self.gain, -1e30, 1e30).astype(np.float32)
            z = (xp.arcsinh(xp.where(xp.isnan(z), np.float32(0), z)) - mean) / spread
            # Close to z up to 6, and bounded, so that no outlier dominates a distance.
            out[rows, :flags] = z / xp.sqrt(xp.sqrt(1 + xp.square(xp.square(z / SOFT_LIMIT))))
            out[rows, flags:indicators] = xp.isnan(part[:, self.gappy])
            out[rows, indicators:end] = part[:, self.indicator_columns] == self.indicator_codes
        return out


def _fit_columns(sample: Array) -> tuple[Array, ...]:
    """Return each column's `Scaler` median, gain, mean and spread, and whether it has NaN."""
    xp = array_namespace(sample)
    ordered = xp.sort(xp.ascontiguousarray(sample.T), axis=1)
    columns, present = xp.arange(len(ordered)), (~xp.isnan(ordered)).sum(axis=1)
    median = ordered[columns, xp.maximum(present - 1, 0) // 2].astype(np.float64)
    # Average with the next value, so that the saved median does not reveal one row's value.
    following = xp.minimum((present + 1) // 2, xp.maximum(present - 1, 0))
    median = (median + ordered[columns, following]) / 2
    median = xp.where(xp.isnan(median), 0.0, median)
    # Missing values and the median are 0 once centred, and add nothing to any sum. In a sparse
    # table that is nearly everything, so only the two ends of each sorted column are kept.
    middle = median.astype(np.float32)[:, None]
    below, above = (ordered < middle).sum(axis=1), (ordered > middle).sum(axis=1)
    low, high = (int(to_host(count).max(initial=1)) for count in (below, above))
    top = xp.maximum(present[:, None] - 1 - xp.arange(high), 0)
    ends = [ordered[:, :low] - median[:, None], ordered[columns[:, None], top] - median[:, None]]
    ends[0] = xp.where(ends[0] < 0, ends[0], 0.0)
    ends[1] = xp.where(xp.arange(high) < above[:, None], ends[1], 0.0)
    centred, n = xp.concatenate(ends, axis=1), len(sample)

    # A few outliers must not set the scale, or all other values would look alike.
    sizes = xp.sort(xp.abs(centred), axis=1)
    outer = ((below + above) * OUTLIER_FRACTION).astype(np.int64)
    typical = sizes[columns, xp.maximum(low + high - 1 - xp.maximum(outer, below + above > 4), 0)]
    bound = OUTLIER_FACTOR * typical[:, None]
    clipped = xp.where(xp.abs(centred) > bound, xp.sign(centred) * typical[:, None], centred)
    unit = 1 / _compute_moments(clipped, n)[1]
    gain = unit * STRENGTHS[-1]
    standard = (clipped * unit[:, None]).astype(np.float32)
    for strength in reversed(STRENGTHS[:-1]):
        kurtosis = _compute_moments(xp.arcsinh(standard * np.float32(strength)), n)[2]
        gain = xp.where(kurtosis <= KURTOSIS_LIMIT, unit * strength, gain)
    mean, spread, _ = _compute_moments(xp.arcsinh(clipped * gain[:, None]), n)
    return median, gain, mean, spread, present < n


def _compute_moments(values: Array, n: int) -> tuple[Array, Array, Array]:
    """Return mean, standard deviation (1 if 0) and kurtosis of each row, zero-padded to `n`."""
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
    """The PCA of the vector column that begins at column `start` of the encoded table.

    `scaler` standardizes the vectors, and `axes` has shape (vector size, COMPONENTS).
    """

    start: int
    scaler: Scaler
    axes: Array

    @classmethod
    def fit(cls, encoded: Array, start: int, size: int) -> Basis:
        """Fit on a sample of the rows of `raw[:, start : start + size]`, by randomized SVD."""
        xp = array_namespace(encoded)
        values = encoded[:, start : start + size]
        rows = np.random.default_rng(0).permutation(len(encoded))[:SAMPLE_ROWS]
        scaler = fit_vector_scaler(values)
        sample = to_host(scaler.transform(values[to_device(rows, xp)]))
        count = min(COMPONENTS, len(sample))
        _, strengths, found = randomized_svd(sample, count, random_state=0)
        axes = np.zeros((size, COMPONENTS), np.float32)
        # With few distinct vectors, the last axes would pick up nothing but rounding.
        axes[:, :count] = found.T * (strengths > 1e-3 * strengths[0])
        return cls(start, scaler, to_device(axes, xp))

    @property
    def size(self) -> int:
        """The number of axes in the basis."""
        return len(self.axes)

    def split(self, encoded: Array) -> tuple[Array, Array]:
        """Return the principal components (NaN for a missing vector) and the scaled vectors."""
        xp, values = array_namespace(encoded), encoded[:, self.start : self.start + self.size]
        unit = self.scaler.transform(values)
        missing = xp.isnan(values).all(axis=1, keepdims=True)
        # In float32 the sums would depend on the batch, and tip a row over a tree's threshold.
        components = (unit.astype(np.float64) @ self.axes.astype(np.float64)).astype(np.float32)
        return xp.where(missing, np.float32(np.nan), components), downweight_vectors(unit)


def fit_vector_scaler(values: Array) -> Scaler:
    """Fit a `Scaler` without missing-value indicators, since a vector is missing as a whole."""
    scaler = Scaler.fit(values, (0,) * values.shape[1])
    return replace(scaler, gappy=scaler.gappy[:0])


def downweight_vectors(unit: Array) -> Array:
    """Shrink standardized vectors so that they weigh at most as much as VECTOR_WEIGHT columns."""
    return unit * np.float32(min(1, VECTOR_WEIGHT / unit.shape[1]) ** 0.5)
