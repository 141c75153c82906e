"""Detection of training rows among test rows, without keeping any row.

It is a Bloom filter with one hash, and so small that about a fifth of all new rows match it. That
says little about one row, and much about a batch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.stats import binom

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._utils.serializable import serializable

BITS_PER_ROW = 4
# Of a larger table, a sample of about this many rows is recorded.
MAX_ROWS = 100_000
MAX_FEATURES = 128
MIN_SHUFFLED_ROWS = 5000
# Of a float32's 23 binary digits, these are rounded away, as writing a file may do.
ROUNDED_BITS = 10
# A batch counts as seen if this fraction of it is, and chance is ruled out at this level.
MIN_OVERLAP = 0.1
SIGNIFICANCE = 1e-5


@serializable("seen_rows")
@dataclass(eq=False)
class SeenRows:
    """A Bloom filter of one training row in `step`, as packed `bits`.

    `repeats` is the fraction of duplicate training rows, and so the expected one of new rows.
    """

    bits: np.ndarray
    step: int
    repeats: float

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(cls, encoded: Array) -> SeenRows:
        """Record the encoded training rows (rows, features)."""
        hashes = hash_rows(encoded, step := -(-len(encoded) // MAX_ROWS))
        repeats = float(pd.Series(hashes).duplicated(keep=False).sum() / max(1, len(hashes)))
        bits = np.zeros(8 * -(-BITS_PER_ROW * len(encoded) // (8 * step)), bool)
        bits[hashes % len(bits)] = True
        return cls(np.packbits(bits), step, repeats)

    def estimate_overlap(self, encoded: Array) -> float:
        """Return the fraction of the encoded rows that come from training, or 0 if unclear."""
        bits, cells = np.unpackbits(self.bits), to_host(encoded[:, :: _feature_stride(encoded)])
        # Copies of a row are one piece of evidence.
        if not len(matched := bits[np.unique(hash_rows(cells, self.step)) % len(bits)]):
            return 0.0
        # In a table of few distinct rows, even rows with shuffled cells are those of training.
        many = np.resize(cells, (max(len(cells), MIN_SHUFFLED_ROWS), cells.shape[1]))
        many = np.random.default_rng(0).permuted(many, axis=0)
        shuffled = bits[hash_rows(many, self.step) % len(bits)]
        chance = bits.mean() + (1 - bits.mean()) * self.repeats
        chance = max(chance, shuffled.mean() if len(shuffled) else 0)
        if binom.sf(matched.sum() - 1, len(matched), chance) > SIGNIFICANCE:
            return 0.0
        overlap = float((matched.mean() - chance) / (1 - chance))
        return overlap if overlap >= MIN_OVERLAP else 0.0


def hash_rows(encoded: Array, step: int = 1) -> np.ndarray:
    """Return a non-negative int64 for each encoded row. Saved models depend on this hash.

    With a `step`, one row in so many is picked, by its content, and only those leave the device.
    """
    xp, cells = array_namespace(encoded), encoded[:, :: _feature_stride(encoded)]
    factors = to_device(_splitmix64(np.arange(1, cells.shape[1] + 1)) | 1, xp)
    sums = xp.empty(len(cells), np.int64)
    for rows in row_chunks(xp, len(cells), 32 * max(1, cells.shape[1])):
        values = xp.where(xp.isnan(cells[rows]), np.float32(np.inf), cells[rows] + np.float32(0))
        digits = values.view(np.int32).astype(np.int64) + (1 << ROUNDED_BITS - 1)
        sums[rows] = (digits // (1 << ROUNDED_BITS) * factors).sum(axis=1)
    return _splitmix64(to_host(sums if step == 1 else sums[sums // 2**32 % step == 0]))


def _feature_stride(encoded: Array) -> int:
    """Return the step between hashed features that keeps them within `MAX_FEATURES`."""
    return max(1, -(-encoded.shape[1] // MAX_FEATURES))


def _splitmix64(values: np.ndarray) -> np.ndarray:
    """Scatter int64 values by the output function of SplitMix64."""
    mixed = values.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed >> np.uint64(1)).astype(np.int64)
