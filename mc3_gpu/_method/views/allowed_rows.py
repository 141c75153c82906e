"""The rule against leakage between rows: a training row gets only what a new row could get.

Whatever a training row takes from other rows thus comes from other groups and, in time order, from
earlier rows whose labels were known by then.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, bin_sums, to_device
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import TrainingSet

GROUP_BLOCKS = 5
PERIODS = 10
# Without a stated horizon, a customer's last labels may cover the same days as their next one.
# A value must then have this many rows to be learnt, so that it is not one customer's history.
MIN_ROWS_WITHOUT_HORIZON = 30


def min_rows_per_value(timeline: Timeline | None) -> int:
    """Return how many rows must share a value before anything is learnt about it."""
    return 1 if timeline is None or timeline.horizon_stated else MIN_ROWS_WITHOUT_HORIZON


@dataclass(frozen=True, eq=False)
class AllowedRows:
    """Says which of some training rows may learn from which. All arrays have shape (rows,).

    Row i may learn from row j if `known_from[j] <= period[i]` and, with groups, their `block`
    differs. A block is a set of whole groups.
    """

    period: np.ndarray
    known_from: np.ndarray
    block: np.ndarray | None
    min_rows: float = 1
    """How many allowed rows must share a value before anything is learnt about it."""

    @classmethod
    def among(cls, data: TrainingSet, rows: np.ndarray, seed: int) -> AllowedRows | None:
        """Apply the rule to `rows` of `data`. None means that the rows are independent."""
        block = None
        if data.groups is not None:
            groups = data.groups[rows]
            block = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % GROUP_BLOCKS
        if data.timeline is None:
            always = np.zeros(len(rows), np.int64)
            return None if block is None else cls(always, always, block)
        timeline = data.timeline.take(rows)
        starts = np.unique(np.sort(timeline.times)[np.arange(PERIODS) * len(rows) // PERIODS])
        period = np.searchsorted(starts, timeline.times, "right") - 1
        return cls(period, timeline.find_first_usable(starts), block, min_rows_per_value(timeline))

    @property
    def is_mutual(self) -> bool:
        """Whether two rows learn from each other, as they do without a time order."""
        return not self.known_from.any()

    @property
    def cohorts(self) -> np.ndarray:
        """Number the sets of rows that become available together, to the same other rows."""
        return self.known_from * GROUP_BLOCKS + (0 if self.block is None else self.block)

    def sums(self, codes: Array, n_codes: int, values: Array) -> Iterator[tuple[Array, Array]]:
        """Sum `values` (m, rows) by each row's code, over allowed rows only.

        Yields the positions of some rows, and the sums (m, n_codes) that these rows may use. Every
        row comes once.
        """
        xp = array_namespace(codes)
        block = np.zeros(len(self.period), np.int64) if self.block is None else self.block
        n_blocks = 1 if self.block is None else GROUP_BLOCKS
        cells = to_device(block, xp) * n_codes + codes
        known = xp.zeros((len(values), n_blocks, n_codes), np.float64)
        for period in range(self.period.max() + 1):
            if len(added := to_device(np.flatnonzero(self.known_from == period), xp)):
                sums = [bin_sums(cells[added], n_blocks * n_codes, line[added]) for line in values]
                known += xp.stack(sums).reshape(known.shape)
            rows, total = np.flatnonzero(self.period == period), known.sum(axis=1)
            for own in np.unique(block[rows]).tolist():
                allowed = total if self.block is None else total - known[:, own]
                yield to_device(rows[block[rows] == own], xp), allowed
