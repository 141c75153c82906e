"""What the native learners have in common: statistics over folds, each row visited once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._learners.base import Learner
from mc3_gpu._learners.budget import Budget
from mc3_gpu._tables.features.training_set import TRAIN, Fold, TrainingSet

TINY = 1e-12


class NativeLearner(Learner):
    engine = "native"


def log_shares(counts: Array) -> Array:
    """A class without rows gets a prior that no likelihood can make up for."""
    xp = array_namespace(counts)
    return xp.where(counts > 0, xp.log(xp.maximum(counts, TINY) / counts.sum()), -1e30)


def membership(data: TrainingSet, folds: list[Fold]) -> np.ndarray:
    """(folds, n): whether a fold trains on a row."""
    return np.stack([fold.sides(data.n_rows) for fold in folds]) & TRAIN > 0


def one_hot(data: TrainingSet, rows: Array | slice) -> Array:
    return (data.y[rows][:, None] == data.xp.arange(data.n_classes)).astype(np.float32)


def fold_sums(
    data: TrainingSet,
    folds: list[Fold],
    statistics: Callable[[Array], tuple[Array, ...]],
    bytes_per_row: int,
    budget: Budget,
) -> list[list[Array]]:
    """For each fold, `statistics(rows)` summed over its training rows, in float64."""
    totals: list[list[Array]] = [[] for _ in folds]
    for rows, users in _cells(data, folds):
        index = data.to_device(rows)
        cell: list[Array] = []
        for part in row_chunks(data.xp, len(rows), bytes_per_row, at_least=2048):
            budget.check()
            _accumulate(cell, statistics(index[part]))
        for position in users:
            _accumulate(totals[position], cell)
    return totals


def _accumulate(totals: list[Array], values: list[Array] | tuple[Array, ...]) -> None:
    if not totals:
        totals.extend(value.astype(np.float64) for value in values)
        return
    for total, value in zip(totals, values, strict=True):
        total += value


def _cells(data: TrainingSet, folds: list[Fold]) -> list[tuple[np.ndarray, list[int]]]:
    """Sets of rows that the same folds train on, with those folds' positions.

    k-fold has k cells. Overlapping random splits have too many, so there each fold is its own.
    """
    if len(folds) < 63:
        signature = np.zeros(data.n_rows, np.min_scalar_type(1 << len(folds)))
        for line in membership(data, folds)[::-1]:
            signature += signature + line
        kinds = sorted(set(pd.unique(signature).tolist()) - {0})
        if len(kinds) <= 2 * len(folds):
            return [
                (np.flatnonzero(signature == kind), [p for p in range(len(folds)) if kind >> p & 1])
                for kind in kinds
            ]
    return [(fold.train, [position]) for position, fold in enumerate(folds)]
