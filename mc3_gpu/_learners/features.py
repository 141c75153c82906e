"""What the learners of one level see."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host

# Stands for a gap where a tree cannot take NaN: below every value, so one split isolates it.
GAP = -1e30
PROBABILITY_FLOOR = 1e-4


@dataclass(eq=False)
class Features:
    """The table and the level below's meta-features, in float32. Views are built on first use.

    Saved models depend on these views, so changing one needs a new file format version.
    """

    table_raw: Array
    table_scaled: Array
    table_categories: tuple[int, ...]
    meta: Array | None = None
    """(n, m(2l+1)), from the level below's selected learners."""
    start: Array | None = None
    """(n, l) logits pooled from the same learners, which iterative learners go on from."""
    level: int = 1

    def __len__(self) -> int:
        return len(self.table_raw)

    @property
    def xp(self) -> Any:
        return array_namespace(self.table_raw)

    @cached_property
    def raw(self) -> Array:
        """Values as they are, NaN gaps and category codes: for boosted trees."""
        if self.meta is None:
            return self.table_raw
        return self.xp.concatenate([self.table_raw, self.meta], axis=1)

    @cached_property
    def filled(self) -> Array:
        """`raw` without NaN: for forests."""
        gaps = self.xp.isnan(self.raw)
        return self.xp.where(gaps, np.float32(GAP), self.raw) if bool(gaps.any()) else self.raw

    @cached_property
    def scaled(self) -> Array:
        """Finite and of unit scale, with probabilities as logarithms: for all other learners."""
        if self.meta is None or self.start is None:
            return self.table_scaled
        xp, n_classes = self.xp, self.start.shape[1]
        out = xp.concatenate([self.table_scaled, self.meta], axis=1)
        for first in range(self.table_scaled.shape[1], out.shape[1], 2 * n_classes + 1):
            block = out[:, first : first + n_classes]
            block[...] = xp.log(block + PROBABILITY_FLOOR) / 3 + 1
        return out

    @property
    def on_host(self) -> Features:
        return self if self.xp is np else self._host_copy

    @cached_property
    def _host_copy(self) -> Features:
        return self._map(to_host)

    def take(self, rows: Array | slice) -> Features:
        return self._map(lambda array: array[rows])

    def _map(self, function: Any) -> Features:
        names = ("table_raw", "table_scaled", "meta", "start")
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{k: function(v) for k, v in arrays.items() if v is not None})
