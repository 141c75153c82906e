"""Turns a learner's held-out outputs into out-of-fold probabilities, and scores them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._cascade.model import reweighted
from mc3_gpu._crossfit.calibration import Pool, fit_pool, thinned
from mc3_gpu._crossfit.metrics import Scorer, Truth
from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._learners.base import Fold, TrainingSet


@dataclass(frozen=True)
class Goal:
    """What the user wants of the predictions."""

    scorer: Scorer
    class_weights: np.ndarray | None

    def weights(self, job: TrainingSet) -> np.ndarray | None:
        if self.class_weights is None:
            return job.weights
        by_class = self.class_weights[job.labels]
        return by_class if job.weights is None else by_class * job.weights

    def truth(self, job: TrainingSet, rows: np.ndarray) -> Truth:
        weights = self.weights(job)
        return Truth(job.labels[rows], None if weights is None else weights[rows], job.xp)


def held_out_rows(folds: list[Fold]) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.concatenate([fold.test for fold in folds])))


def log_prior(labels: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    counts = np.bincount(labels, weights, minlength=n_classes)
    counts = np.maximum(counts, 1e-3 * max(counts.sum(), 1e-30) / len(labels))
    return np.log(counts / counts.sum()).astype(np.float32)


class Judge:
    """Works on `rows`, those that `folds` hold out; arrays have a line for each."""

    def __init__(self, job: TrainingSet, folds: list[Fold], goal: Goal) -> None:
        self.job, self.goal = job, goal
        self.rows = held_out_rows(folds)
        self.truth = goal.truth(job, self.rows)
        self._places = [job.index(np.searchsorted(self.rows, fold.test)) for fold in folds]
        self._shift = None if goal.class_weights is None else job.index(goal.class_weights)

    def gather(self, outputs: list[Array]) -> Array:
        """One array from the folds' outputs. A row held out several times gets their mean."""
        xp = self.job.xp
        total = xp.zeros((len(self.rows), self.job.n_classes), np.float32)
        count = xp.zeros((len(self.rows), 1), np.float32)
        for places, output in zip(self._places, outputs, strict=True):
            total[places] += output
            count[places] += 1
        return total / count

    def pool(self, scores: list[Array], fit_bias: bool) -> Pool:
        job = self.job
        places = thinned(np.arange(len(self.rows)), len(scores) * job.n_classes)
        rows, index = job.index(self.rows[places]), job.index(places)
        base = np.zeros(job.n_classes, np.float32)
        if fit_bias:
            base = log_prior(job.labels, job.weights, job.n_classes)
        sample = [part[index] for part in scores]
        return fit_pool(sample, job.y[rows], job.w[rows], job.index(base), fit_bias=fit_bias)

    def probabilities(self, outputs: list[Array], margins: bool) -> tuple[Array, Pool | None]:
        values = self.gather(outputs)
        if not margins:
            return values, None
        calibration = self.pool([values], fit_bias=True)
        return calibration.proba([values]), calibration

    def reweighted(self, proba: Array) -> Array:
        return reweighted(proba, self._shift)

    def score(self, proba: Array) -> float:
        return self.goal.scorer(self.reweighted(proba), self.truth)

    def best(self, candidates: list[list[Array]], margins: bool) -> int:
        """The position of the best candidate; the first, among equals."""
        if len(candidates) == 1:
            return 0
        scores = [self.score(self.probabilities(outputs, margins)[0]) for outputs in candidates]
        return int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))


def spread_out(values: Array, rows: np.ndarray, n_rows: int, fill: float) -> Array:
    """An array of `n_rows` lines, with `values` at `rows` and `fill` elsewhere."""
    if len(rows) == n_rows:
        return values
    xp = array_namespace(values)
    out = xp.full((n_rows, *values.shape[1:]), fill, np.float32)
    out[to_device(rows, xp)] = values
    return out
