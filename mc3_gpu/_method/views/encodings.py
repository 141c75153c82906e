"""Target and count encoding of a column, or of several columns taken together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, bin_sums, to_device, to_host
from mc3_gpu._method.views.allowed_rows import AllowedRows
from mc3_gpu._tables.features.features import Features
from mc3_gpu._target import Target
from mc3_gpu._utils.serializable import serializable

INNER_FOLDS = 5
# The least and greatest weight of the prior, in rows.
SMOOTHING = (1.0, 50.0)
# With groups or times, scales are fixed, since one that was fitted on all rows would pass on their
# labels. These bring typical target means, and counts among so many rows, to about unit size.
TARGET_SCALE, COUNTED_ROWS = 5.0, 1_000
# Saved keys depend on these two.
MIXER = 0x2545F4914F6CDD1D
MISSING_KEY = -3e38


def hash_columns(columns: list[Array]) -> Array:
    """Return a 64-bit key for each row's values in these float32 columns, each of shape (n,)."""
    xp = array_namespace(columns[0])
    keys = xp.zeros(len(columns[0]), np.int64)
    for column in columns:
        # Adding 0 turns -0.0 into 0.0.
        values = xp.where(xp.isnan(column), np.float32(MISSING_KEY), column + np.float32(0))
        keys = keys * MIXER + values.view(np.int32)
    return keys


def read_keys(features: Features, columns: tuple[int, ...]) -> Array:
    """Return each row's key in these columns, shape (n,).

    Columns are numbered as in the encoded table, and then as in `TypedColumns.category_codes`.
    """
    raw, values = features.table_raw, []
    for column in columns:
        if column < raw.shape[1]:
            values.append(raw[:, column])
        else:
            assert features.typed is not None and features.typed.category_codes is not None
            codes = features.typed.category_codes[:, column - raw.shape[1]]
            values.append(to_device(codes, features.xp))
    return hash_columns(values)


def dense_ranks(keys: Array) -> Array:
    """Number the distinct values in each row of `keys` (m, n) from 0 up, in rising order.

    Unlike `unique`, this does not make the host wait for a GPU.
    """
    xp = array_namespace(keys)
    if xp is np:
        return np.stack([np.unique(row, return_inverse=True)[1] for row in keys])
    order = (xp.argsort(keys, axis=1) + xp.arange(len(keys))[:, None] * keys.shape[1]).ravel()
    ordered, steps = keys.ravel()[order], xp.zeros(keys.size, np.int64)
    steps[1:] = ordered[1:] != ordered[:-1]
    running, ranks = xp.cumsum(steps).reshape(keys.shape), xp.empty(keys.size, np.int64)
    ranks[order] = (running - running[:, :1]).ravel()
    return ranks.reshape(keys.shape)


def factorize(keys: list[Array]) -> list[tuple[Array, Array]]:
    """Return `unique(k, return_inverse=True)` for each array of keys, with one wait in all."""
    xp = array_namespace(keys[0])
    all_codes = [dense_ranks(own[None])[0] for own in keys]
    counts = to_host(xp.stack([codes.max() for codes in all_codes])) + 1
    distinct = [xp.empty(count, np.int64) for count in counts.tolist()]
    for values, own, codes in zip(distinct, keys, all_codes, strict=True):
        values[codes] = own
    return list(zip(distinct, all_codes, strict=True))


@serializable("target_encoding")
@dataclass(eq=False)
class Encoding:
    """A lookup table from the keys of some columns to their target and count encodings.

    `values` has a row for each of the sorted `keys`, and a last one for unseen keys. It holds how
    far the key's mean of each encoding target lies from the prior, and its log count.
    """

    columns: tuple[int, ...]
    keys: Array
    values: Array

    @classmethod
    def fit(
        cls,
        columns: tuple[int, ...],
        keys: tuple[Array, Array],
        targets: Array,
        weights: Array,
        parts: Array,
        target: Target,
    ) -> tuple[Encoding, Array]:
        """Fit the encoding, and encode each training row from the inner folds other than its own.

        `keys` is an entry of `factorize`'s result, `targets` (t, n) comes from
        `target.encoding_targets`, and `parts` (n,) has each row's inner fold.
        """
        xp, (distinct, codes) = array_namespace(weights), keys
        # The long axis comes last, here and below: CuPy is slow to reduce a tall, narrow table.
        shape = (INNER_FOLDS, len(distinct) + 1)
        cell = parts * shape[1] + codes

        def sum_by_cell(values: Array) -> Array:
            return bin_sums(cell, shape[0] * shape[1], values).reshape(shape)

        sizes = sum_by_cell(weights)
        size = sizes.sum(axis=0)
        overall, crossed = [], []
        for values in targets:
            prior = (values * weights).sum() / weights.sum()
            sums = sum_by_cell((values - prior) * weights)
            total = sums.sum(axis=0)
            strength = _estimate_smoothing(
                size, total, target.encoding_variance(values, weights, prior)
            )
            overall.append(total / (size + strength))
            others = (total - sums) / (size - sizes + strength)
            crossed.append(others.ravel()[cell])
        counts = bin_sums(codes, shape[1])
        overall.append(xp.log(1.0 + counts))
        crossed.append(xp.log(1.0 * counts[codes]))  # a new row does not count itself either
        mean = xp.stack([column.mean() for column in crossed])
        squares = [((column - m) ** 2).mean() for column, m in zip(crossed, mean, strict=True)]
        spread = xp.sqrt(xp.stack(squares))
        spread = xp.where(spread > 1e-6, spread, np.inf)

        def standardise(values: list[Array]) -> Array:
            return xp.arcsinh((xp.stack(values, axis=1) - mean) / spread).astype(np.float32)

        return cls(columns, distinct, standardise(overall)), standardise(crossed)

    @classmethod
    def fit_dependent(
        cls,
        columns: tuple[int, ...],
        keys: tuple[Array, Array],
        targets: Array,
        weights: Array,
        allowed: AllowedRows,
    ) -> tuple[Encoding, Array]:
        """Do as `fit` for rows with groups or times: each is encoded from its `allowed` rows.

        Targets are centred within each cohort, so that a drift in the target is not put
        down to the values that were common at the time.
        """
        xp, (distinct, codes) = array_namespace(weights), keys
        n_cohorts, cohort = int(allowed.cohorts.max()) + 1, to_device(allowed.cohorts, xp)
        sizes = xp.maximum(bin_sums(cohort, n_cohorts, weights), 1e-30)
        errors = [t - (bin_sums(cohort, n_cohorts, t * weights) / sizes)[cohort] for t in targets]
        moments = [weights * power for error in errors for power in (error, error * error)]
        values = xp.stack([xp.ones(len(codes)), weights.astype(np.float64), *moments])
        own = xp.empty((len(codes), len(targets) + 1), np.float32)
        for rows, sums in allowed.sums(codes, len(distinct), values):
            own[rows] = _encode_sums(sums, allowed.min_rows)[codes[rows]]
        sums = xp.stack([bin_sums(codes, len(distinct) + 1, row) for row in values])
        return cls(columns, distinct, _encode_sums(sums, allowed.min_rows)), own

    def keep_only(self, kept: Array, count: int) -> Encoding:
        """Forget all keys but the `count` for which `kept` is true."""
        xp = array_namespace(kept)
        positions = xp.argsort(~kept * np.int64(1), kind="stable")[:count]
        values = xp.concatenate([self.values[positions], self.values[-1:]])
        return Encoding(self.columns, self.keys[positions], values)

    def transform(self, keys: Array) -> Array:
        """Look up `keys` (n,), and return their encodings (n, t + 1)."""
        xp = array_namespace(keys)
        if not len(self.keys):
            return xp.tile(self.values, (len(keys), 1))
        codes = xp.minimum(xp.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.values[xp.where(self.keys[codes] == keys, codes, len(self.keys))]


def _encode_sums(sums: Array, min_rows: float) -> Array:
    """Turn sums by key into encodings (keys, targets + 1). Keys with few rows get zeros.

    The rows of `sums` are counts, weights, and then each target's errors and squared errors.
    """
    xp = array_namespace(sums)
    enough = sums[0] >= min_rows
    counts, sizes = sums[0] * enough, sums[1] * enough
    encoded = []
    for errors, squares in zip(sums[2::2] * enough, sums[3::2], strict=True):
        noise = xp.maximum(squares.sum() / xp.maximum(sums[1].sum(), 1e-9), 1e-9)
        means = errors / (sizes + _estimate_smoothing(sizes, errors, noise))
        encoded.append(xp.arcsinh(TARGET_SCALE * means / xp.sqrt(noise)))
    encoded.append(xp.log(1 + COUNTED_ROWS * counts / xp.maximum(sums[0].sum(), 1.0)) / 2)
    return xp.stack(encoded, axis=1).astype(np.float32)


def _estimate_smoothing(sizes: Array, sums: Array, noise: Array) -> Array:
    """Estimate the prior's weight in rows, by the method of moments.

    It is a row's variance, `noise`, over the variance between keys. `sizes` and `sums` have each
    key's total weight and sum of residuals.
    """
    xp = array_namespace(sizes)
    excess = (sums * sums / xp.maximum(sizes, 1e-9)).sum() - noise * (sizes > 0).sum()
    between = excess / xp.maximum(xp.maximum(sizes - 1, 0).sum(), 1.0)
    return xp.clip(noise / xp.maximum(between, 1e-12), *SMOOTHING)
