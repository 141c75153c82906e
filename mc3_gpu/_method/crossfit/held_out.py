"""The rows that some folds hold out, and how good probabilities for them are."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._method.crossfit.folds import unrepresentative_rows
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target.base import Objective, reweight
from mc3_gpu._target.logit_blend import log_prior
from mc3_gpu._target.metrics import EvaluationSet


class HeldOut:
    """Out-of-fold arrays, in the namespace `xp`, have a line for each of `rows`."""

    def __init__(
        self,
        labels: np.ndarray,
        weights: np.ndarray | None,
        folds: list[Fold],
        objective: Objective,
        xp: Any = np,
        ordered: bool = False,
    ) -> None:
        self.labels, self.weights, self.folds, self.objective = labels, weights, folds, objective
        self.xp, self.n_classes = xp, len(objective.scorer.classes)
        held = np.zeros(len(labels), bool)
        for fold in folds:
            held[fold.test] = True
        self.rows = np.flatnonzero(held)
        held = held & ~unrepresentative_rows(folds, labels) if ordered else held
        self.representative = held[self.rows]
        """A mask of the held-out rows that calibration may learn from."""
        wanted = self._wanted = objective.weights(labels, weights)
        self.truth = EvaluationSet(
            labels[self.rows], None if wanted is None else wanted[self.rows], xp
        )
        shift = objective.class_weights
        self.class_weights = None if shift is None else to_device(shift, xp)

    @classmethod
    def of(cls, data: TrainingSet, folds: list[Fold], objective: Objective) -> HeldOut:
        return cls(data.host_y, data.weights, folds, objective, data.xp, data.timeline is not None)

    def to_device(self, array: np.ndarray) -> Array:
        return to_device(array, self.xp)

    def positions(self, rows: np.ndarray) -> Array:
        """The lines of these rows."""
        every = len(self.rows) == len(self.labels)
        return self.to_device(rows if every else np.searchsorted(self.rows, rows))

    @cached_property
    def _fold_positions(self) -> list[Array]:
        return [self.positions(fold.test) for fold in self.folds]

    @cached_property
    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each fold's two sides as lines, for cross-fitting on out-of-fold values."""
        if len(self.rows) == len(self.labels):
            return [(fold.train, fold.test) for fold in self.folds]
        line = np.full(len(self.labels), -1)
        line[self.rows] = np.arange(len(self.rows))
        return [(line[f.train][line[f.train] >= 0], line[f.test]) for f in self.folds]

    @cached_property
    def prior(self) -> Array:
        """The classes' log shares under the objective's weights."""
        return self.to_device(log_prior(self.labels, self._wanted, self.n_classes))

    def gather(self, outputs: list[Array]) -> Array:
        """One array from the folds' outputs. A row held out several times gets their mean."""
        xp = self.xp
        total = xp.zeros((len(self.rows), self.n_classes), np.float32)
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
        return reweight(proba, self.class_weights)

    def score(self, proba: Array) -> float:
        return self.objective.scorer(self.reweighted(proba), self.truth)

    def spread_out(self, values: Array, fill: float) -> Array:
        """An array with a line for every training row, and `fill` in those never held out."""
        n_rows = len(self.labels)
        if len(self.rows) == n_rows:
            return values
        xp = array_namespace(values)
        out = xp.full((n_rows, *values.shape[1:]), fill, np.float32)
        out[to_device(self.rows, xp)] = values
        return out
