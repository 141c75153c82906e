"""Keeps `monotonic_cst` in a distilled model of two classes.

The network does not see the constrained columns. From the others it gives two logits, and a
height for each of some ramps over the constrained columns. Heights are never negative, so the
ramps that are added to the second logit can only move it in the constrained direction.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._learners.native.network import fit_piecewise_linear
from mc3_gpu._utils.serializable import serializable

RAMPS_PER_COLUMN = 32
MIN_RAMP_WIDTH = 0.02


@serializable("monotone_ramps")
@dataclass(eq=False)
class MonotoneRamps:
    """Ramp k is centred on `knots[k]` of scaled column `columns[k]`. A negative slope falls."""

    columns: Array
    knots: Array
    slopes: Array

    @classmethod
    def fit(cls, X: np.ndarray, signs: np.ndarray) -> MonotoneRamps:
        """Place ramps at the quantiles of the leading columns of `X` whose `signs` are not 0."""
        columns = np.flatnonzero(signs)
        total = RAMPS_PER_COLUMN * len(columns)
        knots, slopes = fit_piecewise_linear(
            X[:, columns], RAMPS_PER_COLUMN, total, MIN_RAMP_WIDTH, overlap=1
        )
        slopes = (slopes * signs[columns]).astype(np.float32)
        return cls(np.tile(columns, len(knots)), knots.astype(np.float32).ravel(), slopes.ravel())

    def transform(self, X: Array) -> Array:
        """Return the value (rows, ramps) of each ramp, from -0.5 to 0.5."""
        return ((X[:, self.columns] - self.knots) * self.slopes).clip(-0.5, 0.5)


def add_ramps(outputs: Array, values: Array) -> Array:
    """Return logits (rows, 2) from the network's `outputs` (rows, 2 + ramps) and ramp `values`."""
    xp = array_namespace(outputs)
    terms = (xp.maximum(outputs[:, 2:], np.float32(0)) * values).sum(axis=1)
    return xp.stack([outputs[:, 0], outputs[:, 1] + terms], axis=1)
