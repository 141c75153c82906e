"""Cross-validation folds, drawn on the host so that both devices see the same ones."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._learners.adapter import select_rows
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import MIN_CLASS_ROWS, TEST, TRAIN, Fold

# StratifiedGroupKFold loops over groups in Python. With this many, chance balances them as well.
MAX_BALANCED_GROUPS = 500

# A fold is unlike the final model if its unseen strata hold this fraction of the latest rows.
UNSEEN_FRACTION = 0.02

Splits = Iterable[tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Splitting:
    """Draws folds from the user's rows, which it holds as a scikit-learn splitter expects them.

    Folds number only the rows in `used`, which leaves out those of weight 0.
    """

    table: Any
    labels: np.ndarray
    """Each row's class position or number, which a splitter gets as `y`."""
    groups: np.ndarray | None = None
    used: np.ndarray | None = None
    originals: np.ndarray | None = None
    """For each used row, the one that it is a copy of. It goes where that one goes."""
    timeline: Timeline | None = None
    """The used rows' times. With them, a number of folds means folds in time order."""
    strata: np.ndarray | None = None
    """The used rows' strata, which a number of folds balances. By default they are the labels."""

    def folds(self, cv: Any, seed: int, rows: np.ndarray | None = None) -> list[Fold]:
        """Split `rows`, by default all, by a number of folds, a splitter or a list of splits."""
        n = len(self.labels if self.used is None else self.used)
        if isinstance(cv, Integral):
            split = self._split_stratified if self.timeline is None else self._split_forward
            splits = split(int(cv), seed, np.arange(n, dtype=np.int32) if rows is None else rows)
        else:
            splits = self._split_by_user_cv(cv, seed, rows)
        folds = [Fold(number, *sides) for number, sides in enumerate(splits)]
        if self.originals is not None:
            folds = [
                Fold(f.number, self._add_copies(f.train), self._add_copies(f.test)) for f in folds
            ]
        return _drop_empty(folds)

    def _to_user_rows(self, rows: np.ndarray) -> np.ndarray:
        """Convert positions among the used rows to positions in the user's table."""
        return rows if self.used is None else self.used[rows]

    def _add_copies(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows whose original is among `rows`."""
        assert self.originals is not None
        return np.flatnonzero(_mask(rows, len(self.originals))[self.originals]).astype(np.int32)

    def _split_stratified(self, count: int, seed: int, rows: np.ndarray) -> Splits:
        """Split the originals among `rows` into `count` stratified (train, test) pairs."""
        if self.originals is not None:
            rows = rows[self.originals[rows] == rows]
        given = self._to_user_rows(rows)
        groups = None if self.groups is None else self.groups[given]
        strata = self.labels[given] if self.strata is None else self.strata[rows]
        numbers = draw_stratified(count, strata, groups, seed)
        tests = (numbers == k for k in range(numbers.max() + 1))
        return [(rows.compress(~test), rows.compress(test)) for test in tests]

    def _split_forward(self, count: int, seed: int, rows: np.ndarray) -> Splits:
        """Split `rows` into `count` (train, test) pairs, each of which trains on earlier times."""
        assert self.timeline is not None
        groups = None if self.groups is None else self.groups[self._to_user_rows(rows)]
        splits = self.timeline.take(rows).forward_splits(count, groups, seed)
        return [(rows[train], rows[test]) for train, test in splits]

    def _split_by_user_cv(self, cv: Any, seed: int, rows: np.ndarray | None) -> Splits:
        """Yield the validated (train, test) pairs of a splitter or a list of splits."""
        given = np.arange(len(self.labels)) if rows is None else self._to_user_rows(rows)
        if hasattr(cv, "split"):
            splitter = copy.deepcopy(cv)
            if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
                splitter.random_state = seed
            table = self.table if rows is None else select_rows(self.table, given)
            groups = None if self.groups is None else self.groups[given]
            cv = splitter.split(table, self.labels[given], groups)
        for number, sides in enumerate(cv):
            try:
                train, test = (_mask(given[side], len(self.labels)) for side in sides)
            except (IndexError, TypeError, ValueError) as error:
                raise ValueError(
                    f"Split {number} of `cv` is not a pair of row positions below "
                    f"{len(given)}: {error}"
                ) from error
            _check_apart(number, train, test, self.groups)
            if self.used is not None:
                train, test = train[self.used], test[self.used]
            yield np.flatnonzero(train).astype(np.int32), np.flatnonzero(test).astype(np.int32)


def draw_stratified(
    count: int, strata: np.ndarray, groups: np.ndarray | None, seed: int
) -> np.ndarray:
    """Return each row's fold number. Strata may have any size; few rows give fewer folds."""
    rng = np.random.default_rng(seed)
    numbers = np.empty(len(strata), np.int16 if count < 2**15 else np.int32)
    if groups is None:
        order = rng.permutation(len(strata))
        order = order[np.argsort(strata.astype(np.int16)[order], kind="stable")]
        numbers[order] = np.arange(len(strata)) % count
        return numbers
    names, groups = np.unique(groups, return_inverse=True)
    groups, sizes = rng.permutation(len(names))[groups], np.bincount(strata)
    if not count < len(names) <= MAX_BALANCED_GROUPS or sizes.max() < count:
        return groups % count
    # Strata too rare to stratify join the largest, so that the splitter does not warn.
    merged = np.where(sizes[strata] < count, sizes.argmax(), strata)
    for number, (_, test) in enumerate(StratifiedGroupKFold(count).split(merged, merged, groups)):
        numbers[test] = number
    return numbers


def find_unrepresentative_rows(folds: list[Fold], strata: np.ndarray) -> np.ndarray:
    """Mark the held-out rows of time-ordered folds that predate a stratum, as a mask (n,).

    Such a fold cannot predict the stratum, whereas the final model can. Its out-of-fold predictions
    would therefore spoil the calibration and the prediction sets.
    """
    counts = [np.bincount(strata[fold.train], minlength=strata.max() + 1) for fold in folds]
    last = int(np.argmax([len(fold.train) for fold in folds]))
    marked = np.zeros(len(strata), bool)
    for fold, known in zip(folds, counts, strict=True):
        unseen = (known == 0) & (counts[last] >= MIN_CLASS_ROWS)
        common = unseen[strata[folds[last].test]].mean() >= UNSEEN_FRACTION
        marked[fold.test] |= unseen[strata[fold.test]] | common
    return marked


def restrict_folds(folds: list[Fold], rows: np.ndarray, n_rows: int) -> list[Fold]:
    """Keep only `rows` in each fold, and drop the folds that are left with an empty side."""
    if len(rows) == n_rows:
        return folds
    usable = _mask(rows, n_rows)

    def restrict(fold: Fold, bit: int) -> np.ndarray:
        """Return the usable rows on the side `bit` of the fold, `TRAIN` or `TEST`."""
        return np.flatnonzero((fold.sides(n_rows) & bit > 0) & usable).astype(np.int32)

    return _drop_empty([Fold(f.number, restrict(f, TRAIN), restrict(f, TEST)) for f in folds])


def assign_fold_numbers(folds: list[Fold], n_rows: int) -> np.ndarray:
    """Return the number of the first fold that holds out each row, or -1."""
    numbers = np.full(n_rows, -1, np.int32)
    for fold in reversed(folds):
        numbers[fold.test] = fold.number
    return numbers


def _mask(rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Return a boolean mask (n_rows,) that is true at `rows`."""
    mask = np.zeros(n_rows, bool)
    mask[rows] = True
    return mask


def _drop_empty(folds: list[Fold]) -> list[Fold]:
    """Return the folds that have both training and test rows."""
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def _check_apart(number: int, train: np.ndarray, test: np.ndarray, groups: Any) -> None:
    """Raise if the masks `train` and `test` share a row or a group."""
    if (train & test).any():
        raise ValueError(f"Split {number} of `cv` trains on rows that it holds out. Separate them.")
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            f"Split {number} of `cv` has a group on both sides. Pass a number of folds or a group "
            "splitter such as GroupKFold, or leave out `groups`. For new groups at later times, "
            "name a column as `time` instead of passing a splitter."
        )


# The rest of this module tells oversampled rows from rows that repeat by nature.
MIN_DISTINCT_ROWS = 5
MIN_ROWS_TO_COMPARE = 30
# Copied rows repeat this many times as often as those of some other stratum.
CONTRAST = 6.0
MIN_REPEATED_FRACTION = 0.1
# Under random oversampling, a row's number of copies has a variance near its mean. Nature gives a
# long tail.
MAX_DISPERSION = 3.0


def find_originals(
    encoded: Array, strata: np.ndarray, category_codes: np.ndarray | None
) -> np.ndarray | None:
    """Return for each row the position of the row that it copies, or its own; None if none does.

    A copy, as from oversampling, on the other side of a fold rewards memorising, which new rows
    will not. A natural repeat rewards it too, but new rows will repeat as well, so those are left
    alone. Rows are compared by the `encoded` table, their stratum and their high-cardinality
    codes.
    """
    hashes = _hash_rows(encoded)
    if category_codes is not None:
        hashes = hashes * 31 + to_device(_hash_rows(category_codes), array_namespace(hashes))
    ordered = array_namespace(hashes).sort(hashes)
    if int((ordered[1:] == ordered[:-1]).sum()) < MIN_DISTINCT_ROWS:
        return None
    keys = to_host(hashes) * 1009 + strata
    _, first, kind, counts = np.unique(keys, True, True, True)
    by_stratum = [counts[strata[first] == k] for k in range(strata.max() + 1)]
    repeated = [(np.sum(c > 1) + 1) / len(c) for c in by_stratum if len(c) >= MIN_ROWS_TO_COMPARE]
    sizes = np.array([_count_copies(c, min(repeated, default=1.0)) for c in by_stratum])
    if (sizes == 1).all():
        return None
    # Equal rows are dealt, in order, into sets of their stratum's size.
    order = np.argsort(kind, kind="stable")
    rank = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    result = np.empty(len(order), np.int32)
    result[order] = order[np.arange(len(order)) - rank % sizes[strata[order]]]
    return result


def _count_copies(counts: np.ndarray, natural: float) -> int:
    """Return how many equal rows of a stratum count as one, or 1 if they repeat by nature.

    `counts` has the occurrences of each distinct row. `natural` is the smallest fraction of
    distinct rows that repeat in any stratum.
    """
    if len(counts) < MIN_DISTINCT_ROWS:
        return 1
    times = int(np.gcd.reduce(counts))
    if times > 1 and (len(counts) >= MIN_ROWS_TO_COMPARE or natural < MIN_REPEATED_FRACTION):
        return times
    unusual = np.mean(counts > 1) > max(MIN_REPEATED_FRACTION, CONTRAST * natural)
    even = counts.var() <= MAX_DISPERSION * (counts.mean() - 1)
    return int(counts.max()) if unusual and even else 1


def _hash_rows(values: Array) -> Array:
    """Return a 64-bit hash of each row of a float32 matrix."""
    xp = array_namespace(values)
    mixers = to_device(np.random.default_rng(0).integers(2**62, size=values.shape[1]) | 1, xp)
    hashes = xp.empty(len(values), np.int64)
    for rows in row_chunks(xp, len(values), 16 * values.shape[1]):
        hashes[rows] = (xp.ascontiguousarray(values[rows]).view(np.int32) * mixers).sum(axis=1)
    return hashes
