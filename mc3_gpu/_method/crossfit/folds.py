"""Folds, drawn on the host so that both devices see the same ones."""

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

# A fold that lacks classes with this part of the latest rows is unlike the final model throughout.
LACKING_FRACTION = 0.02

Splits = Iterable[tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Splitting:
    """The user's rows, as a splitter expects to see them.

    Folds number only the rows in `used`, which leaves out those of weight 0.
    """

    table: Any
    labels: np.ndarray
    groups: np.ndarray | None = None
    used: np.ndarray | None = None
    originals: np.ndarray | None = None
    """For each used row, the one that it is a copy of. It goes where that one goes."""
    timeline: Timeline | None = None
    """The used rows' times. With them, a number of folds means folds in time order."""

    def folds(self, cv: Any, seed: int, rows: np.ndarray | None = None) -> list[Fold]:
        """Folds of `rows` (by default, all) from a count, a splitter or a list of splits."""
        n = len(self.labels if self.used is None else self.used)
        if isinstance(cv, Integral):
            split = self._stratified if self.timeline is None else self._forward
            splits = split(int(cv), seed, np.arange(n, dtype=np.int32) if rows is None else rows)
        else:
            splits = self._from_splitter(cv, seed, rows)
        folds = [Fold(number, *sides) for number, sides in enumerate(splits)]
        if self.originals is not None:
            folds = [
                Fold(f.number, self._with_copies(f.train), self._with_copies(f.test)) for f in folds
            ]
        return _non_empty(folds)

    def _given(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.used is None else self.used[rows]

    def _with_copies(self, rows: np.ndarray) -> np.ndarray:
        assert self.originals is not None
        return np.flatnonzero(_mask(rows, len(self.originals))[self.originals]).astype(np.int32)

    def _stratified(self, count: int, seed: int, rows: np.ndarray) -> Splits:
        if self.originals is not None:
            rows = rows[self.originals[rows] == rows]
        given = self._given(rows)
        groups = None if self.groups is None else self.groups[given]
        numbers = stratified(count, self.labels[given], groups, seed)
        tests = (numbers == k for k in range(numbers.max() + 1))
        return [(rows.compress(~test), rows.compress(test)) for test in tests]

    def _forward(self, count: int, seed: int, rows: np.ndarray) -> Splits:
        assert self.timeline is not None
        groups = None if self.groups is None else self.groups[self._given(rows)]
        splits = self.timeline.take(rows).forward_splits(count, groups, seed)
        return [(rows[train], rows[test]) for train, test in splits]

    def _from_splitter(self, cv: Any, seed: int, rows: np.ndarray | None) -> Splits:
        given = np.arange(len(self.labels)) if rows is None else self._given(rows)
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


def stratified(count: int, labels: np.ndarray, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Each row's fold number. Classes may have any size; few rows or groups get fewer folds."""
    rng, numbers = (
        np.random.default_rng(seed),
        np.empty(len(labels), np.int16 if count < 2**15 else np.int32),
    )
    if groups is None:
        order = rng.permutation(len(labels))
        order = order[np.argsort(labels.astype(np.int16)[order], kind="stable")]
        numbers[order] = np.arange(len(labels)) % count
        return numbers
    names, groups = np.unique(groups, return_inverse=True)
    groups, sizes = rng.permutation(len(names))[groups], np.bincount(labels)
    if not count < len(names) <= MAX_BALANCED_GROUPS or sizes.max() < count:
        return groups % count
    # Classes too rare to stratify join the largest, so that the splitter does not warn.
    strata = np.where(sizes[labels] < count, sizes.argmax(), labels)
    for number, (_, test) in enumerate(StratifiedGroupKFold(count).split(strata, strata, groups)):
        numbers[test] = number
    return numbers


def unrepresentative_rows(folds: list[Fold], labels: np.ndarray) -> np.ndarray:
    """Mark the held-out rows of time-ordered folds that predate a class, as a mask (rows,).

    Such a fold gives the class no chance, whereas the final model knows it. Its out-of-fold
    probabilities would therefore spoil the calibration and the prediction sets.
    """
    counts = [np.bincount(labels[fold.train], minlength=labels.max() + 1) for fold in folds]
    last = int(np.argmax([len(fold.train) for fold in folds]))
    marked = np.zeros(len(labels), bool)
    for fold, known in zip(folds, counts, strict=True):
        lacking = (known == 0) & (counts[last] >= MIN_CLASS_ROWS)
        common = lacking[labels[folds[last].test]].mean() >= LACKING_FRACTION
        marked[fold.test] |= lacking[labels[fold.test]] | common
    return marked


def restrict_folds(folds: list[Fold], rows: np.ndarray, n_rows: int) -> list[Fold]:
    """The folds cut down to `rows`."""
    if len(rows) == n_rows:
        return folds
    usable = _mask(rows, n_rows)

    def side(fold: Fold, bit: int) -> np.ndarray:
        return np.flatnonzero((fold.sides(n_rows) & bit > 0) & usable).astype(np.int32)

    return _non_empty([Fold(f.number, side(f, TRAIN), side(f, TEST)) for f in folds])


def fold_numbers(folds: list[Fold], n_rows: int) -> np.ndarray:
    """The first fold that holds out each row, or -1."""
    numbers = np.full(n_rows, -1, np.int32)
    for fold in reversed(folds):
        numbers[fold.test] = fold.number
    return numbers


def _mask(rows: np.ndarray, n_rows: int) -> np.ndarray:
    mask = np.zeros(n_rows, bool)
    mask[rows] = True
    return mask


def _non_empty(folds: list[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def _check_apart(number: int, train: np.ndarray, test: np.ndarray, groups: Any) -> None:
    if (train & test).any():
        raise ValueError(f"Split {number} of `cv` trains on rows that it holds out. Separate them.")
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            f"Split {number} of `cv` has a group on both sides. Pass a number of folds or a group "
            "splitter such as GroupKFold, or leave out `groups`. For new groups at later times, "
            "name a column as `time` instead of passing a splitter."
        )


MIN_DISTINCT_ROWS = 5
MIN_ROWS_TO_COMPARE = 30
# Copied rows repeat this many times as often as some other class's.
CONTRAST = 6.0
MIN_REPEATED_SHARE = 0.1
# Under random oversampling, a row's number of copies has a variance near its mean. Nature gives a
# long tail.
MAX_DISPERSION = 3.0


def find_originals(raw: Array, labels: np.ndarray, names: np.ndarray | None) -> np.ndarray | None:
    """For each row, the position of the row that it copies, or its own. None if none does."""
    hashes = _row_hashes(raw)
    if names is not None:
        hashes = hashes * 31 + to_device(_row_hashes(names), array_namespace(hashes))
    ordered = array_namespace(hashes).sort(hashes)
    if int((ordered[1:] == ordered[:-1]).sum()) < MIN_DISTINCT_ROWS:
        return None
    keys = to_host(hashes) * 1009 + labels
    _, first, kind, counts = np.unique(keys, True, True, True)
    by_class = [counts[labels[first] == label] for label in range(labels.max() + 1)]
    repeated = [(np.sum(c > 1) + 1) / len(c) for c in by_class if len(c) >= MIN_ROWS_TO_COMPARE]
    sizes = np.array([_copies_of_each(c, min(repeated, default=1.0)) for c in by_class])
    if (sizes == 1).all():
        return None
    # Equal rows are dealt, in order, into sets of their class's size.
    order = np.argsort(kind, kind="stable")
    rank = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    result = np.empty(len(order), np.int32)
    result[order] = order[np.arange(len(order)) - rank % sizes[labels[order]]]
    return result


def _copies_of_each(counts: np.ndarray, natural: float) -> int:
    """How many equal rows of a class count as one; 1 if they repeat by nature.

    `natural` is the least share of distinct rows that repeat in any class.
    """
    if len(counts) < MIN_DISTINCT_ROWS:
        return 1
    times = int(np.gcd.reduce(counts))
    if times > 1 and (len(counts) >= MIN_ROWS_TO_COMPARE or natural < MIN_REPEATED_SHARE):
        return times
    unusual = np.mean(counts > 1) > max(MIN_REPEATED_SHARE, CONTRAST * natural)
    even = counts.var() <= MAX_DISPERSION * (counts.mean() - 1)
    return int(counts.max()) if unusual and even else 1


def _row_hashes(values: Array) -> Array:
    xp = array_namespace(values)
    mixers = to_device(np.random.default_rng(0).integers(2**62, size=values.shape[1]) | 1, xp)
    hashes = xp.empty(len(values), np.int64)
    for rows in row_chunks(xp, len(values), 16 * values.shape[1]):
        hashes[rows] = (xp.ascontiguousarray(values[rows]).view(np.int32) * mixers).sum(axis=1)
    return hashes
