"""Metrics, computed on the device that holds the predictions, and a test of a fall in loss."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host

FLOOR = float(np.finfo(np.float32).eps)
# A smaller fraction of the loss is not worth a member's time.
MIN_GAIN = 0.001


class EvaluationSet:
    """The labels and weights of the rows on which predictions are scored.

    `labels` and `weights` are on the host. `y` and `w` are the same in the namespace `xp`, with
    ones for absent weights.
    """

    def __init__(self, labels: np.ndarray, weights: np.ndarray | None, xp: Any) -> None:
        self.labels, self.weights = labels, weights
        self.y = to_device(labels, xp)
        self.w = xp.ones(len(labels), np.float32) if weights is None else to_device(weights, xp)

    @cached_property
    def by_class(self) -> dict[int, Array]:
        """The row positions of each class that has any weight."""
        xp, present = array_namespace(self.y), np.bincount(self.labels, self.weights) > 0
        classes = np.flatnonzero(present).tolist()
        return {k: to_device(np.flatnonzero(self.labels == k), xp) for k in classes}

    def mean(self, values: Array) -> float:
        """Return the weighted mean of `values` (n,)."""
        return self.means(values[None])[0]

    def means(self, values: Array) -> list[float]:
        """Return the weighted mean of each row of `values` (m, n)."""
        return to_host(self.means_on_device(values)).tolist()

    def means_on_device(self, values: Array) -> Array:
        """Do as `means`, but leave the result (m,) on the device, so the host does not wait."""
        total = len(self.labels) if self.weights is None else self.weights.sum(dtype=np.float64)
        return (values * self.w).sum(axis=-1, dtype=np.float64) / max(float(total), 1e-30)

    def own_class(self, proba: Array) -> Array:
        """Return each row's probability of its true class, from `proba` (n, classes)."""
        return proba[array_namespace(proba).arange(len(proba)), self.y]


def leaderboard_scores(proba: Array, evaluation: EvaluationSet) -> dict[str, float]:
    """Return the AUC, log loss and accuracy of `proba` (n, classes)."""
    rows = [
        _row_losses(proba, evaluation),
        (proba.argmax(axis=1) == evaluation.y).astype(proba.dtype),
    ]
    xp = array_namespace(proba)
    parts = [evaluation.means_on_device(xp.stack(rows)), _auc_on_device(proba, evaluation)]
    loss, right, area = to_host(xp.concatenate(parts)).tolist()
    return {"auc": area, "log_loss": loss, "accuracy": right}


def _row_losses(proba: Array, evaluation: EvaluationSet) -> Array:
    """Return each row's unweighted log loss, shape (n,)."""
    xp = array_namespace(proba)
    return -xp.log(xp.maximum(evaluation.own_class(proba), FLOOR))


def log_loss(proba: Array, evaluation: EvaluationSet) -> float:
    """Return the weighted mean log loss of probabilities (n, classes)."""
    return evaluation.mean(_row_losses(proba, evaluation))


def accuracy(proba: Array, evaluation: EvaluationSet) -> float:
    """Return the weighted fraction of rows whose most probable class is the true one."""
    return evaluation.mean(proba.argmax(axis=1) == evaluation.y)


def auc(proba: Array, evaluation: EvaluationSet) -> float:
    """Return the mean over classes of the area under the ROC curve, each against the rest."""
    return float(to_host(_auc_on_device(proba, evaluation))[0])


def _auc_on_device(proba: Array, evaluation: EvaluationSet) -> Array:
    """Compute `auc` as a float64 array of shape (1,)."""
    xp = array_namespace(proba)
    present = list(evaluation.by_class)
    if len(present) < 2:
        return xp.full(1, 0.5)
    areas = []
    for k in present[-1:] if proba.shape[1] == 2 else present:
        score, positives = xp.ascontiguousarray(proba[:, k]), evaluation.by_class[k]
        order = xp.argsort(score)
        below = xp.zeros(len(score) + 1, np.float64)
        below[1:] = xp.cumsum((evaluation.w * (evaluation.y != k))[order], dtype=np.float64)
        ranked, own, weights = score[order], score[positives], evaluation.w[positives]
        wins = below[xp.searchsorted(ranked, own)] + below[xp.searchsorted(ranked, own, "right")]
        areas.append((wins * weights).sum() / (2 * below[-1] * weights.sum(dtype=np.float64)))
    return xp.stack(areas).mean().reshape(1)


@dataclass(frozen=True)
class Gain:
    """A fall in the mean loss and its standard error, as fractions of the loss before."""

    fraction: float
    error: float

    @classmethod
    def between(cls, before: Array, after: Array) -> Gain:
        """Compare the same rows' losses (n,) under two models."""
        xp = array_namespace(before)
        fall = (before - after) / xp.maximum(before.mean(), 1e-4)
        mean, spread = to_host(xp.stack([fall.mean(), fall.std()])).tolist()
        return cls(mean, spread / len(fall) ** 0.5)

    @property
    def shrinkage_factor(self) -> float:
        """The James-Stein factor, from 0 to 1, by which to shrink the gain for its uncertainty."""
        return 1 - (self.error / self.fraction) ** 2 if self.fraction > self.error else 0.0

    def is_clear(self, least: float = MIN_GAIN) -> bool:
        """Return whether the gain exceeds both `least` and two standard errors."""
        return self.fraction > max(least, 2 * self.error)

    def is_negligible(self, least: float) -> bool:
        """Return whether the gain stays below `least` even with one standard error added."""
        return self.fraction + self.error < least
