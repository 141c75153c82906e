"""Folds, drawn on the host so that both devices see the same ones."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit

from mc3_gpu._learners.base import Fold, TrainingSet

# StratifiedGroupKFold loops over groups in Python. With this many, chance balances them as well.
MAX_BALANCED_GROUPS = 500

Splits = Iterable[tuple[Any, Any]]


def make_folds(cv: Any, job: TrainingSet, seed: int, rows: np.ndarray | None = None) -> list[Fold]:
    """Folds of `rows` (by default, all) from a count, a splitter or a list of splits."""
    rows = np.arange(len(job.labels)) if rows is None else rows
    labels, groups = job.labels[rows], None if job.groups is None else job.groups[rows]
    splits: Splits
    if isinstance(cv, Integral):
        splits = _dealt(int(cv), labels, groups, seed)
    elif hasattr(cv, "split"):
        splitter = copy.deepcopy(cv)
        if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
            splitter.random_state = seed
        splits = splitter.split(np.empty((len(rows), 1), np.int8), labels, groups)
    else:
        splits = cv
    folds = []
    for number, sides in enumerate(splits):
        try:
            train, test = (_sorted_once(rows[side]) for side in sides)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"Split {number} of `cv` is not a pair of row positions below {len(rows)}: {error}"
            ) from error
        _check_apart(number, train, test, job.groups)
        if job.weights is not None:
            train = train[job.weights[train] > 0]
        folds.append(Fold(number, train, test))
    return _non_empty(folds)


def inner_folds(cv: Any, job: TrainingSet, outer: Fold) -> list[Fold]:
    """Folds within `outer`'s training rows, which keep to time order if `outer` does."""
    if isinstance(cv, Integral) and job.ordered and len(outer.train) > 2:
        cv = TimeSeriesSplit(min(int(cv), len(outer.train) - 1))
    return make_folds(cv, job, job.fold_seed(outer), outer.train)


def in_time_order(folds: list[Fold]) -> bool:
    return all(fold.train[-1] < fold.test[0] for fold in folds)


def within(folds: list[Fold], rows: np.ndarray, n_rows: int) -> list[Fold]:
    """The folds cut down to `rows`."""
    if len(rows) == n_rows:
        return folds
    usable = np.zeros(n_rows, bool)
    usable[rows] = True
    cut = [Fold(f.number, f.train[usable[f.train]], f.test[usable[f.test]]) for f in folds]
    return _non_empty(cut)


def fold_numbers(folds: list[Fold], n_rows: int) -> np.ndarray:
    """The first fold that holds out each row, or -1."""
    numbers = np.full(n_rows, -1, np.int32)
    for fold in reversed(folds):
        numbers[fold.test] = fold.number
    return numbers


def _sorted_once(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(rows)).astype(np.int32)


def _non_empty(folds: list[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def _check_apart(number: int, train: np.ndarray, test: np.ndarray, groups: Any) -> None:
    if np.isin(test, train).any():
        raise ValueError(f"Split {number} of `cv` trains on rows that it holds out. Separate them.")
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            f"Split {number} of `cv` has a group on both sides. Pass a number of folds or a group "
            "splitter such as GroupKFold, or leave out `groups`."
        )


def _dealt(count: int, labels: np.ndarray, groups: np.ndarray | None, seed: int) -> Splits:
    """Stratified folds, fewer than `count` where there are too few rows or groups."""
    rng = np.random.default_rng(seed)
    if groups is None:
        order = rng.permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        assigned = np.empty(len(labels), np.int64)
        assigned[order] = np.arange(len(labels)) % count
    else:
        names, groups = np.unique(groups, return_inverse=True)
        groups = rng.permutation(len(names))[groups]
        if count < len(names) <= MAX_BALANCED_GROUPS and np.bincount(labels).max() >= count:
            # Classes too rare to stratify join the largest, so that the splitter does not warn.
            sizes = np.bincount(labels)
            strata = np.where(sizes[labels] < count, sizes.argmax(), labels)
            return StratifiedGroupKFold(count).split(strata, strata, groups)
        assigned = groups % count
    return [
        (np.flatnonzero(assigned != k), np.flatnonzero(assigned == k)) for k in np.unique(assigned)
    ]
