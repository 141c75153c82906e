"""The rows that some folds hold out, and how good probabilities for them are."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mc3_gpu._crossfit.metrics import Scorer, Truth
from mc3_gpu._data.training_set import Fold, TrainingSet
from mc3_gpu._device import Array, array_namespace, to_device


@dataclass(frozen=True)
class Objective:
    """What the user wants of the predictions."""

    scorer: Scorer
    class_weights: np.ndarray | None

    def weights(self, data: TrainingSet) -> np.ndarray | None:
        if self.class_weights is None:
            return data.weights
        by_class = self.class_weights[data.labels]
        return by_class if data.weights is None else by_class * data.weights


class HeldOut:
    """Out-of-fold arrays have a line for each of `rows`."""

    def __init__(self, data: TrainingSet, folds: list[Fold], objective: Objective) -> None:
        self.data, self.folds, self.objective = data, folds, objective
        held = np.zeros(len(data.labels), bool)
        for fold in folds:
            held[fold.test] = True
        self.rows = np.flatnonzero(held)
        self._weights = objective.weights(data)
        weights = None if self._weights is None else self._weights[self.rows]
        self.truth = Truth(data.labels[self.rows], weights, data.xp)
        self._shift = (
            None if objective.class_weights is None else data.to_device(objective.class_weights)
        )

    def positions(self, rows: np.ndarray) -> Array:
        """The lines of these rows."""
        every = len(self.rows) == len(self.data.labels)
        return self.data.to_device(rows if every else np.searchsorted(self.rows, rows))

    @cached_property
    def _fold_positions(self) -> list[Array]:
        return [self.positions(fold.test) for fold in self.folds]

    @cached_property
    def prior(self) -> Array:
        """The classes' log shares under the objective's weights."""
        return self.data.to_device(log_prior(self.data.labels, self._weights, self.data.n_classes))

    def gather(self, outputs: list[Array]) -> Array:
        """One array from the folds' outputs. A row held out several times gets their mean."""
        xp = self.data.xp
        total = xp.zeros((len(self.rows), self.data.n_classes), np.float32)
        if sum(map(len, outputs)) == len(self.rows):
            for positions, output in zip(self._fold_positions, outputs, strict=True):
                total[positions] = output
            return total
        count = xp.zeros((len(self.rows), 1), np.float32)
        for positions, output in zip(self._fold_positions, outputs, strict=True):
            total[positions] += output
            count[positions] += 1
        return total / count

    def reweighted(self, proba: Array) -> Array:
        return reweighted(proba, self._shift)

    def score(self, proba: Array) -> float:
        return self.objective.scorer(self.reweighted(proba), self.truth)

    def spread_out(self, values: Array, fill: float) -> Array:
        """An array with a line for every training row, and `fill` in those never held out."""
        n_rows = len(self.data.labels)
        if len(self.rows) == n_rows:
            return values
        xp = array_namespace(values)
        out = xp.full((n_rows, *values.shape[1:]), fill, np.float32)
        out[to_device(self.rows, xp)] = values
        return out


def reweighted(proba: Array, class_weights: Array | None) -> Array:
    """Probabilities as they would be if each class were `class_weights` times as common."""
    if class_weights is None:
        return proba
    out = proba * class_weights + 1e-30 * class_weights
    return out / out.sum(axis=1, keepdims=True)


def log_prior(labels: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    counts = np.bincount(labels, weights, minlength=n_classes)
    counts = np.maximum(counts, 1e-3 * max(counts.sum(), 1e-30) / len(labels))
    return np.log(counts / counts.sum()).astype(np.float32)
