"""The rows that some folds hold out, and the scoring and calibration of predictions for them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._method.crossfit.folds import find_unrepresentative_rows
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Objective, ScoreBlend
from mc3_gpu._target.base import reweight, subsample_for_calibration
from mc3_gpu._target.metrics import EvaluationSet


class HeldOut:
    """The training rows that at least one of `folds` holds out.

    `y` and `weights` cover all training rows. An out-of-fold array has one row for each of `rows`,
    in the namespace `xp`, and a *position* is an index into such an array.
    """

    def __init__(
        self,
        y: np.ndarray,
        weights: np.ndarray | None,
        folds: list[Fold],
        objective: Objective,
        xp: Any = np,
        in_time_order: bool = False,
    ) -> None:
        self.y, self.weights, self.folds, self.objective = y, weights, folds, objective
        self.xp, self.target = xp, objective.target
        held = np.zeros(len(y), bool)
        for fold in folds:
            held[fold.test] = True
        self.rows = np.flatnonzero(held)
        if in_time_order and self.target.needs_every_stratum:
            held &= ~find_unrepresentative_rows(folds, self.target.stratify(y))
        self.representative = held[self.rows]
        """A mask of the positions that calibration may learn from."""
        w = self._objective_weights = objective.weights(y, weights)
        self.evaluation = EvaluationSet(y[self.rows], None if w is None else w[self.rows], xp)
        factors = objective.class_weights
        self.class_weights = None if factors is None else to_device(factors, xp)

    @classmethod
    def from_data(cls, data: TrainingSet, folds: list[Fold], objective: Objective) -> HeldOut:
        return cls(data.host_y, data.weights, folds, objective, data.xp, data.timeline is not None)

    def to_device(self, array: np.ndarray) -> Array:
        """Return `array` in the namespace of the out-of-fold arrays."""
        return to_device(array, self.xp)

    def positions(self, rows: np.ndarray) -> Array:
        """Return the indices of these training rows in an out-of-fold array."""
        every = len(self.rows) == len(self.y)
        return self.to_device(rows if every else np.searchsorted(self.rows, rows))

    @cached_property
    def _fold_positions(self) -> list[Array]:
        """The positions of each fold's test rows among all held-out rows."""
        return [self.positions(fold.test) for fold in self.folds]

    @cached_property
    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each fold's training and test rows as positions, for cross-fitting a combiner."""
        if len(self.rows) == len(self.y):
            return [(fold.train, fold.test) for fold in self.folds]
        position = np.full(len(self.y), -1)
        position[self.rows] = np.arange(len(self.rows))
        return [(position[f.train][position[f.train] >= 0], position[f.test]) for f in self.folds]

    @cached_property
    def prior(self) -> Array:
        """The raw scores (n_outputs,) of the best constant model under the objective's weights."""
        return self.to_device(self.target.fit_prior(self.y, self._objective_weights))

    def gather(self, outputs: list[Array]) -> Array:
        """Join the folds' outputs into one out-of-fold array, averaging rows held out twice."""
        total = self.xp.zeros((len(self.rows), self.target.n_outputs), np.float32)
        if sum(map(len, outputs)) == len(self.rows):
            for positions, output in zip(self._fold_positions, outputs, strict=True):
                total[positions] = output
            return total
        count = self.xp.zeros((len(self.rows), 1), np.float32)
        for positions, output in zip(self._fold_positions, outputs, strict=True):
            total[positions] += output
            count[positions] += 1
        return total / count

    def expand(self, values: Array, fill: float) -> Array:
        """Expand an out-of-fold array to all training rows, with `fill` in those never held out."""
        if len(self.rows) == len(self.y):
            return values
        xp = array_namespace(values)
        out = xp.full((len(self.y), *values.shape[1:]), fill, np.float32)
        out[to_device(self.rows, xp)] = values
        return out

    def reweight(self, prediction: Array) -> Array:
        """Apply the objective's `class_weights`, if it has any, to a learner's prediction."""
        return reweight(prediction, self.class_weights)

    def score(self, prediction: Array) -> float:
        """Score a learner's out-of-fold prediction by the user's `scoring`. Higher is better."""
        return self.objective.scorer(self.reweight(prediction), self.evaluation)

    def fit_calibration(self, scores: list[Array], fit_bias: bool) -> ScoreBlend:
        """Fit a weighted sum of out-of-fold raw `scores`, on a sample and without class weights."""
        width = self.target.n_outputs
        positions = np.flatnonzero(self.representative)
        positions = subsample_for_calibration(positions, len(scores) * width)
        index, base = self.to_device(positions), np.zeros(width, np.float32)
        if fit_bias:
            base = self.target.fit_prior(self.y, self.weights)
        y, w = self.evaluation.y[index], self.xp.ones(len(positions), np.float32)
        if self.weights is not None:
            w = self.to_device(self.weights[self.rows[positions]])
        sample = [part[index] for part in scores]
        return self.target.fit_calibration(sample, y, w, self.to_device(base), fit_bias=fit_bias)
