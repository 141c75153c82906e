"""The times of the training rows, and splits that train on the past only."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

# Where the same groups recur in every period, a split holds out one group in this many.
GROUPS_FOR_ONE_HELD_OUT = 3


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each row's time, and the `horizon`: the delay until its label is known, in the same unit."""

    times: np.ndarray
    horizon: float = 0.0
    horizon_stated: bool = False
    """Whether the user gave the horizon. If not, labels may become known later than it says."""

    def take(self, rows: np.ndarray) -> Timeline:
        """Select rows. Positions beyond the end refer to stacked copies of the table."""
        return replace(self, times=self.times.take(rows, mode="wrap"))

    def find_first_usable(self, starts: np.ndarray) -> np.ndarray:
        """Return, for each row, the index of the first of the sorted `starts` that may train on it.

        That start is later than the row's time, and the row's label is known by then. The index is
        `len(starts)` if there is none.
        """
        later = np.searchsorted(starts, self.times, "right")
        return np.maximum(later, np.searchsorted(starts, self.times + self.horizon))

    def forward_splits(
        self, count: int, groups: np.ndarray | None, seed: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Make up to `count` (train, test) pairs of row indices, with similar test sizes.

        Each trains on the labels that are known when its test period starts. Rows with equal times
        stay together, and no group is on both sides.
        """
        starts = self._choose_test_starts(count)
        period = np.searchsorted(starts, self.times, "right") - 1
        known = self.find_first_usable(starts)
        splits = [(known <= k, period == k) for k in range(len(starts))]
        if groups is not None:
            rng = np.random.default_rng(seed)
            ranks = rng.permutation(groups.max() + 1)[groups]
            splits = [_separate_groups(*split, ranks, k) for k, split in enumerate(splits)]
        return [
            (np.flatnonzero(train), np.flatnonzero(test))
            for train, test in splits
            if train.any() and test.any()
        ]

    def _choose_test_starts(self, count: int) -> np.ndarray:
        """Choose the start times of up to `count` test periods with similar numbers of rows."""
        distinct, sizes = np.unique(self.times, return_counts=True)
        first_usable = self.find_first_usable(distinct)
        known = np.bincount(first_usable, minlength=len(distinct) + 1)[:-1].cumsum()
        possible = known > 0
        if not possible.any():
            return distinct[:0]
        distinct, earlier = distinct[possible], (sizes.cumsum() - sizes)[possible]
        # Rows whose labels come too late for any split do not count towards the first one's size.
        first = np.abs(known[possible] - (known[-1] + sizes[-1]) / (count + 1)).argmin()
        wanted = np.linspace(earlier[first], len(self.times), count, endpoint=False)
        return np.unique([distinct[np.abs(earlier - rows).argmin()] for rows in wanted])


def _separate_groups(
    train: np.ndarray, test: np.ndarray, groups: np.ndarray, number: int
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow the masks `train` and `test` of split `number` so that they share no group.

    If too few of the test period's groups are new, some of its others are removed from training.
    """
    new = test & ~np.isin(groups, groups[train])
    if GROUPS_FOR_ONE_HELD_OUT * new.sum() >= test.sum():
        return train, new
    _, rank = np.unique(groups, return_inverse=True)
    held_out = (rank + number) % GROUPS_FOR_ONE_HELD_OUT == 0
    return train & ~held_out, new | (test & held_out)
