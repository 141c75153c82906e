"""Scores of probabilities, computed where the probabilities are."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host

FLOOR = float(np.finfo(np.float32).eps)


class EvaluationSet:
    """Labels and weights of some rows, on the host and in the namespace `xp`."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray | None, xp: Any) -> None:
        self.labels, self.weights = labels, weights
        self.y = to_device(labels, xp)
        self.w = xp.ones(len(labels), np.float32) if weights is None else to_device(weights, xp)

    @cached_property
    def by_class(self) -> dict[int, Array]:
        """The rows of each class that has any weight."""
        xp, present = array_namespace(self.y), np.bincount(self.labels, self.weights) > 0
        classes = np.flatnonzero(present).tolist()
        return {k: to_device(np.flatnonzero(self.labels == k), xp) for k in classes}

    def mean(self, values: Array) -> float:
        return self.means(values[None])[0]

    def means(self, values: Array) -> list[float]:
        """One for each line of `values`."""
        total = len(self.labels) if self.weights is None else self.weights.sum(dtype=np.float64)
        sums = to_host((values * self.w).sum(axis=-1, dtype=np.float64))
        return (sums / max(float(total), 1e-30)).tolist()

    def own_class(self, proba: Array) -> Array:
        return proba[array_namespace(proba).arange(len(proba)), self.y]


def leaderboard_scores(proba: Array, truth: EvaluationSet) -> dict[str, float]:
    """The leaderboard's."""
    rows = [_row_losses(proba, truth), (proba.argmax(axis=1) == truth.y).astype(proba.dtype)]
    loss, right = truth.means(array_namespace(proba).stack(rows))
    return {"auc": auc(proba, truth), "log_loss": loss, "accuracy": right}


def _row_losses(proba: Array, truth: EvaluationSet) -> Array:
    xp = array_namespace(proba)
    return -xp.log(xp.maximum(truth.own_class(proba), FLOOR))


def log_loss(proba: Array, truth: EvaluationSet) -> float:
    return truth.mean(_row_losses(proba, truth))


def accuracy(proba: Array, truth: EvaluationSet) -> float:
    return truth.mean(proba.argmax(axis=1) == truth.y)


def auc(proba: Array, truth: EvaluationSet) -> float:
    """The mean over classes of the area under the ROC curve, each against the rest."""
    xp = array_namespace(proba)
    present = list(truth.by_class)
    if len(present) < 2:
        return 0.5
    areas = []
    for k in present[-1:] if proba.shape[1] == 2 else present:
        score, positives = xp.ascontiguousarray(proba[:, k]), truth.by_class[k]
        order = xp.argsort(score)
        below = xp.zeros(len(score) + 1, np.float64)
        below[1:] = xp.cumsum((truth.w * (truth.y != k))[order], dtype=np.float64)
        ranked, own, weights = score[order], score[positives], truth.w[positives]
        wins = below[xp.searchsorted(ranked, own)] + below[xp.searchsorted(ranked, own, "right")]
        areas.append((wins * weights).sum() / (2 * below[-1] * weights.sum(dtype=np.float64)))
    return float(xp.stack(areas).mean())


# A smaller share of the log loss is not worth a member's time.
LEAST_GAIN = 0.001


@dataclass(frozen=True)
class Gain:
    """A fall in log loss and its standard error, as shares of the loss before."""

    fraction: float
    error: float

    @classmethod
    def between(cls, before: Array, after: Array) -> Gain:
        xp = array_namespace(before)
        fall = (before - after) / xp.maximum(before.mean(), 1e-4)
        mean, spread = to_host(xp.stack([fall.mean(), fall.std()])).tolist()
        return cls(mean, spread / len(fall) ** 0.5)

    @property
    def credence(self) -> float:
        """The part of it to believe, by James and Stein's rule."""
        return 1 - (self.error / self.fraction) ** 2 if self.fraction > self.error else 0.0

    def is_clear(self, least: float = LEAST_GAIN) -> bool:
        """Whether it is large enough to matter, and beyond chance."""
        return self.fraction > max(least, 2 * self.error)

    def is_negligible(self) -> bool:
        """Whether it is too small to matter, even if chance hid some of it."""
        return self.fraction + self.error < LEAST_GAIN
