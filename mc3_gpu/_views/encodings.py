"""Target and count encoding of a column, or of several columns taken together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, bin_sums
from mc3_gpu._plain import plain

INNER_FOLDS = 5
# How many rows' worth of the prior a value starts with.
SMOOTHING = (1.0, 50.0)
# Saved keys depend on these two.
MIXER = 0x2545F4914F6CDD1D
GAP_KEY = -3e38


def keys_of(columns: list[Array]) -> Array:
    """One 64-bit key for each row's values in these float32 columns."""
    xp = array_namespace(columns[0])
    keys = xp.zeros(len(columns[0]), np.int64)
    for column in columns:
        values = xp.where(xp.isnan(column), np.float32(GAP_KEY), column + np.float32(0))  # no -0
        keys = keys * MIXER + values.view(np.int32)
    return keys


@plain("target_encoding")
@dataclass(eq=False)
class Encoding:
    """`values` has a line for each of the sorted `keys`, and a last one for keys not seen.

    A line holds how far the key's rows lie from the prior of each target, and their log count.
    """

    columns: tuple[int, ...]
    keys: Array
    values: Array

    @classmethod
    def fit(
        cls, columns: tuple[int, ...], keys: Array, targets: Array, weights: Array, parts: Array
    ) -> tuple[Encoding, Array]:
        """Also encodes the training rows, each from the `parts` other than its own.

        `targets` is (t, n), of 0 and 1.
        """
        xp = array_namespace(keys)
        distinct, place = xp.unique(keys, return_inverse=True)
        # The long axis comes last, here and below: CuPy is slow to reduce a tall, narrow table.
        shape = (INNER_FOLDS, len(distinct) + 1)
        cell = parts * shape[1] + place

        def by_cell(values: Array) -> Array:
            return bin_sums(cell, shape[0] * shape[1], values).reshape(shape)

        sizes = by_cell(weights)
        size = sizes.sum(axis=0)
        lines, crossed = [], []
        for target in targets:
            prior = (target * weights).sum() / weights.sum()
            sums = by_cell((target - prior) * weights)
            total = sums.sum(axis=0)
            strength = _smoothing(size, total, prior * (1 - prior))
            lines.append(total / (size + strength))
            others = (total - sums) / (size - sizes + strength)
            crossed.append(others.ravel()[cell])
        counts = bin_sums(place, shape[1])
        lines.append(xp.log(1.0 + counts))
        crossed.append(xp.log(1.0 * counts[place]))  # a new row does not count itself either
        mean = xp.stack([column.mean() for column in crossed])
        squares = [((column - m) ** 2).mean() for column, m in zip(crossed, mean, strict=True)]
        spread = xp.sqrt(xp.stack(squares))
        spread = xp.where(spread > 1e-6, spread, np.inf)

        def standard(values: list[Array]) -> Array:
            return xp.arcsinh((xp.stack(values, axis=1) - mean) / spread).astype(np.float32)

        return cls(columns, distinct, standard(lines)), standard(crossed)

    def transform(self, keys: Array) -> Array:
        xp = array_namespace(keys)
        place = xp.minimum(xp.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.values[xp.where(self.keys[place] == keys, place, len(self.keys))]


def _smoothing(sizes: Array, sums: Array, noise: Array) -> Array:
    """The noise of a row over the variance between keys, by the method of moments."""
    xp = array_namespace(sizes)
    excess = (sums * sums / xp.maximum(sizes, 1e-9)).sum() - noise * (sizes > 0).sum()
    between = excess / xp.maximum(xp.maximum(sizes - 1, 0).sum(), 1.0)
    return xp.clip(noise / xp.maximum(between, 1e-12), *SMOOTHING)
