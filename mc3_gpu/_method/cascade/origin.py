"""What a fit was made on, so that further learners can be fitted alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_host
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._tables.features.training_set import TEST, TRAIN, Fold
from mc3_gpu._utils.serializable import serializable

# Another device or library may round an encoded value otherwise, by far less than this.
TOLERANCE = 1e-5
GAP_VALUE = -0.739


@serializable("origin")
@dataclass(eq=False)
class Origin:
    """Rows are those of positive weight."""

    sketch: np.ndarray
    """Of the encoded table; see `sketch_of`."""
    numbers: list[list[int]]
    sides: list[np.ndarray]
    """For each level, packed bits (folds, 2, rows): who trains, and who is held out."""
    seeds: list[int]
    groups: np.ndarray | None
    ordered: bool
    reads: list[str]
    """What the cascade's reader was fitted to read."""
    refitted: bool

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def of(cls, levels: list[FittedLevel], plan: Plan, refitted: bool) -> Origin:
        data, every = levels[0].inputs.data, [level.inputs for level in levels]
        n_rows = len(data.labels)

        def packed(fold: Fold) -> list[np.ndarray]:
            return [np.packbits(fold.sides(n_rows) & bit) for bit in (TRAIN, TEST)]

        return cls(
            sketch_of(data.features.table_raw),
            [[fold.number for fold in inputs.folds] for inputs in every],
            [np.array([packed(fold) for fold in inputs.folds]) for inputs in every],
            [inputs.data.seed for inputs in every],
            data.groups,
            data.ordered,
            sorted(plan.reads),
            refitted,
        )

    def folds(self, level: int) -> list[Fold]:
        return [
            Fold(number, *(np.flatnonzero(np.unpackbits(bits)).astype(np.int32) for bits in sides))
            for number, sides in zip(self.numbers[level - 1], self.sides[level - 1], strict=True)
        ]

    def differing(self, raw: Array) -> np.ndarray:
        """The columns in which `raw` is not the encoded table of the fit."""
        return np.flatnonzero(abs(sketch_of(raw)[0] - self.sketch[0]) > TOLERANCE * self.sketch[1])


def sketch_of(raw: Array) -> np.ndarray:
    """(2, d): each column's sum under scattered weights, and its length. A hash would not bear
    rounding, nor tell the column."""
    xp = array_namespace(raw)
    sums = xp.zeros((2, raw.shape[1]), np.float64)
    for rows in row_chunks(xp, len(raw), 32 * max(1, raw.shape[1])):
        position = xp.arange(rows.start, rows.stop) % 1_000_003 + 1
        weights = position * position * 40_503 % 1_000_003 / 1_000_003 - 0.5
        values = xp.where(xp.isnan(raw[rows]), np.float32(GAP_VALUE), raw[rows]).astype(np.float64)
        sums[0] += weights @ values
        sums[1] += (weights * weights) @ (values * values)
    total, squares = to_host(sums)
    return np.stack([total, np.sqrt(squares)])
