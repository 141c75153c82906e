"""The view that uses labels: encodings of categories, and ratios and differences of numbers.

It is fitted on a fold's training rows alone, and puts its columns before the table's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._method.views import search
from mc3_gpu._utils.serializable import serializable


@serializable("formula")
@dataclass(eq=False)
class Formula:
    """The ratio or difference of two columns, as its rank among the training rows."""

    operation: str
    columns: tuple[int, int]
    knots: Array
    ranks: Array

    def transform(self, raw: Array) -> Array:
        values = search.combined(self.operation, *(raw[:, c] for c in self.columns))
        return (
            array_namespace(raw).interp(values, self.knots, self.ranks).astype(np.float32)[:, None]
        )
