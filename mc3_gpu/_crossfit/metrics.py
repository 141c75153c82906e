"""Scores of probabilities, computed where the probabilities are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names

from mc3_gpu._device import Array, array_namespace, to_device, to_host

FLOOR = float(np.finfo(np.float32).eps)


class Truth:
    """Labels and weights of some rows, on the host and in the namespace `xp`."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray | None, xp: Any) -> None:
        self.labels, self.weights = labels, weights
        self.y = to_device(labels, xp)
        self.w = xp.ones(len(labels), np.float32) if weights is None else to_device(weights, xp)

    def mean(self, values: Array) -> float:
        total = len(self.labels) if self.weights is None else self.weights.sum(dtype=np.float64)
        return float((values * self.w).sum(dtype=np.float64)) / max(float(total), 1e-30)

    def own_class(self, proba: Array) -> Array:
        return proba[array_namespace(proba).arange(len(proba)), self.y]


def log_loss(proba: Array, truth: Truth) -> float:
    xp = array_namespace(proba)
    return truth.mean(-xp.log(xp.maximum(truth.own_class(proba), FLOOR)))


def accuracy(proba: Array, truth: Truth) -> float:
    return truth.mean(proba.argmax(axis=1) == truth.y)


def auc(proba: Array, truth: Truth) -> float:
    """The mean over classes of the area under the ROC curve, each against the rest."""
    xp = array_namespace(proba)
    present = np.flatnonzero(np.bincount(truth.labels, truth.weights))
    if len(present) < 2:
        return 0.5
    areas = []
    for k in present[-1:] if proba.shape[1] == 2 else present:
        score = xp.ascontiguousarray(proba[:, int(k)])
        positives = to_device(np.flatnonzero(truth.labels == k), xp)
        order = xp.argsort(score)
        below = xp.zeros(len(score) + 1, np.float64)
        below[1:] = xp.cumsum((truth.w * (truth.y != int(k)))[order], dtype=np.float64)
        ranked, own, weights = score[order], score[positives], truth.w[positives]
        wins = below[xp.searchsorted(ranked, own)] + below[xp.searchsorted(ranked, own, "right")]
        areas.append((wins * weights).sum() / (2 * below[-1] * weights.sum(dtype=np.float64)))
    return float(xp.stack(areas).mean())


@dataclass(frozen=True)
class Scorer:
    """A `scoring` parameter applied to probabilities. Higher is better.

    Log loss, accuracy and AUC stay on the device; any other scorer runs on the host.
    """

    scoring: str | Callable[..., float]
    classes: np.ndarray

    def __call__(self, proba: Array, truth: Truth) -> float:
        if self.scoring == "neg_log_loss":
            return -log_loss(proba, truth)
        if self.scoring == "accuracy":
            return accuracy(proba, truth)
        if self.scoring in ("roc_auc", "roc_auc_ovr"):
            return auc(proba, truth)
        # Named scorers take class 1 as the positive one; a user's own expects the user's labels.
        classes = self.classes if callable(self.scoring) else np.arange(len(self.classes))
        weights = {} if truth.weights is None else {"sample_weight": truth.weights}
        values = to_host(proba).astype(np.float64)
        values /= values.sum(axis=1, keepdims=True)
        return float(
            get_scorer(self.scoring)(_Echo(classes), values, classes[truth.labels], **weights)
        )

    def check(self, weighted: bool) -> None:
        """Raise now, rather than after a level's work, if the scorer does not suit the target."""
        if not callable(self.scoring) and self.scoring not in get_scorer_names():
            raise ValueError(
                f"scoring={self.scoring!r} is unknown. Use a name from "
                "sklearn.metrics.get_scorer_names(), such as 'neg_log_loss' or 'roc_auc'."
            )
        n = len(self.classes)
        trial = Truth(np.arange(n), np.ones(n, np.float32) if weighted else None, np)
        try:
            self((np.eye(n, dtype=np.float32) + 1) / (n + 1), trial)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"scoring={self.scoring!r} cannot score this target of {n} classes ({error}). "
                "Use a scorer that can, such as 'f1_macro'."
            ) from error


class _Echo(ClassifierMixin, BaseEstimator):
    """Lets a scikit-learn scorer judge ready probabilities, which it is given as X."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(axis=1)]
