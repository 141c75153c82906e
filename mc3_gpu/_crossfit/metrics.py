"""Scores of probabilities, computed where the probabilities are."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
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

    @cached_property
    def by_class(self) -> dict[int, Array]:
        """The rows of each class that has any weight."""
        xp, present = array_namespace(self.y), np.bincount(self.labels, self.weights) > 0
        classes = np.flatnonzero(present).tolist()
        return {k: to_device(np.flatnonzero(self.labels == k), xp) for k in classes}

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
        return self._on_host(_Echo(self._labels), proba, truth)

    def of_decisions(self, called: np.ndarray, truth: Truth) -> float:
        """The score of the class positions `called`, for a scorer that `reads_labels`."""
        return self(np.eye(len(self.classes), dtype=np.float32)[called], truth)

    @cached_property
    def reads_labels(self) -> bool:
        """Whether the score is one of `predict`, as F1 is, rather than of `predict_proba`."""
        if self.scoring in ("neg_log_loss", "roc_auc", "roc_auc_ovr"):
            return False
        echo = _Echo(self._labels)
        self._on_host(echo, *self._trial(weighted=False))
        return echo.asked == {"predict"}

    def check(self, weighted: bool) -> None:
        """Raise now, rather than after a level's work, if the scorer does not suit the target."""
        if callable(self.scoring):
            _refuse_bare_metric(self.scoring)
        elif self.scoring not in get_scorer_names():
            raise ValueError(
                f"scoring={self.scoring!r} is unknown. Use a name from "
                "sklearn.metrics.get_scorer_names(), such as 'neg_log_loss' or 'roc_auc'."
            )
        try:
            self(*self._trial(weighted))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"scoring={self.scoring!r} cannot score this target of {len(self.classes)} classes "
                f"({error}). Use a scorer that can, such as 'f1_macro'."
            ) from error

    @cached_property
    def _labels(self) -> np.ndarray:
        """The user's labels, so that scores are scikit-learn's.

        Where a named scorer would refuse them, as "f1" does without a label 1, their positions
        serve, and so the second class is the positive one.
        """
        if callable(self.scoring):
            return self.classes
        if self.classes.dtype.kind in "iuf":
            with suppress(ValueError):
                self._on_host(_Echo(self.classes), *self._trial(weighted=False))
                return self.classes
        return np.arange(len(self.classes))

    def _trial(self, weighted: bool) -> tuple[np.ndarray, Truth]:
        n = len(self.classes)
        truth = Truth(np.arange(n), np.ones(n, np.float32) if weighted else None, np)
        return (np.eye(n, dtype=np.float32) + 1) / (n + 1), truth

    def _on_host(self, echo: _Echo, proba: Array, truth: Truth) -> float:
        weights = {} if truth.weights is None else {"sample_weight": truth.weights}
        values = to_host(proba).astype(np.float64)
        values /= values.sum(axis=1, keepdims=True)
        return float(get_scorer(self.scoring)(echo, values, echo.classes_[truth.labels], **weights))


def _refuse_bare_metric(scoring: Callable[..., float]) -> None:
    """A scorer takes (estimator, X, y); a metric takes the labels and the predictions."""
    try:
        signature = inspect.signature(scoring)
    except ValueError:  # a compiled function
        return
    try:
        first = next(iter(signature.bind(None, None, None).arguments))
        if not first.startswith(("y", "label")):
            return
    except TypeError:
        pass
    name = getattr(scoring, "__name__", "metric")
    raise ValueError(
        f"scoring={name} is a metric function, not a scorer. Pass "
        f"sklearn.metrics.make_scorer({name}), with greater_is_better=False for a loss or a cost "
        'and response_method="predict_proba" if it takes probabilities.'
    )


class _Echo(ClassifierMixin, BaseEstimator):
    """Lets a scikit-learn scorer judge ready probabilities, which it is given as X."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes
        self.asked: set[str] = set()

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        self.asked.add("predict_proba")
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        self.asked.add("predict")
        return self.classes_[X.argmax(axis=1)]
