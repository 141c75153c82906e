"""The base class of the native learners, and per-fold sums that visit each row only once."""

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


def compute_log_prior(counts: Array) -> Array:
    """Return the log prior from class counts. An empty class gets a value that nothing offsets."""
    xp = array_namespace(counts)
    return xp.where(counts > 0, xp.log(xp.maximum(counts, TINY) / counts.sum()), -1e30)


def make_training_masks(data: TrainingSet, folds: list[Fold]) -> np.ndarray:
    """Return a boolean mask (n_folds, n_rows) of each fold's training rows."""
    return np.stack([fold.sides(data.n_rows) for fold in folds]) & TRAIN > 0


def encode_one_hot(data: TrainingSet, rows: Array | slice) -> Array:
    """Return the labels of `rows` one-hot encoded, as float32 of shape (n_rows, n_classes)."""
    return (data.y[rows][:, None] == data.xp.arange(data.n_classes)).astype(np.float32)


def sum_by_fold(
    data: TrainingSet,
    folds: list[Fold],
    statistics: Callable[[Array], tuple[Array, ...]],
    bytes_per_row: int,
    budget: Budget,
) -> list[list[Array]]:
    """Return, for each fold, the float64 sums of `statistics(rows)` over its training rows.

    `statistics` is called on chunks of rows, whose size follows from `bytes_per_row`.
    """
    totals: list[list[Array]] = [[] for _ in folds]
    for rows, positions in _group_rows(data, folds):
        index = data.to_device(rows)
        group_sums: list[Array] = []
        for part in row_chunks(data.xp, len(rows), bytes_per_row, at_least=2048):
            budget.check()
            _accumulate(group_sums, statistics(index[part]))
        for position in positions:
            _accumulate(totals[position], group_sums)
    return totals


def _accumulate(totals: list[Array], values: list[Array] | tuple[Array, ...]) -> None:
    """Add `values` to `totals` in place, or start an empty list with float64 copies of them."""
    if not totals:
        totals.extend(value.astype(np.float64) for value in values)
        return
    for total, value in zip(totals, values, strict=True):
        total += value


def _group_rows(data: TrainingSet, folds: list[Fold]) -> list[tuple[np.ndarray, list[int]]]:
    """Group the rows by which folds train on them, as (rows, indices of those folds) pairs.

    k-fold gives k groups. Overlapping random splits give too many, so each fold is then its own.
    """
    if len(folds) < 63:
        signature = np.zeros(data.n_rows, np.min_scalar_type(1 << len(folds)))
        for mask in make_training_masks(data, folds)[::-1]:
            signature += signature + mask
        kinds = sorted(set(pd.unique(signature).tolist()) - {0})
        if len(kinds) <= 2 * len(folds):
            return [
                (np.flatnonzero(signature == kind), [p for p in range(len(folds)) if kind >> p & 1])
                for kind in kinds
            ]
    return [(fold.train, [position]) for position, fold in enumerate(folds)]
