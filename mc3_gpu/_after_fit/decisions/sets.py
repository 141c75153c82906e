"""Conformal prediction sets: every class that is as likely as the true one used to be."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mc3_gpu._utils.serializable import serializable


@serializable("set_scores")
@dataclass(eq=False)
class ConformalScores:
    """The probabilities that held-out rows gave their own class, rising, with their classes."""

    own: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    squares: np.ndarray
    """For each class, the sum of its rows' squared weights."""

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def from_proba(
        cls, proba: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> ConformalScores:
        """Rows of NaN, and rows of weight 0, do not count."""
        own = proba[np.arange(len(labels)), labels]
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        rows = np.flatnonzero(~np.isnan(own) & (weights > 0))
        rows = rows[np.argsort(own[rows], kind="stable")]
        squares = np.bincount(labels[rows], weights[rows] ** 2, proba.shape[1])
        return cls(own[rows], labels[rows].astype(np.int16), weights[rows], squares)

    def thinned(self, most: int) -> ConformalScores:
        """At most `most` rows a class. Each stands for those above it, so no set gets smaller."""
        kept, weights = [], np.zeros(len(self.own))
        for label in np.unique(self.labels):
            rows = np.flatnonzero(self.labels == label)
            starts = np.arange(0, len(rows), math.ceil(len(rows) / most))
            weights[rows[starts]] = np.add.reduceat(self.weights[rows], starts)
            kept.append(rows[starts])
        rows = np.sort(np.concatenate(kept))
        return ConformalScores(self.own[rows], self.labels[rows], weights[rows], self.squares)

    def cuts(self, coverage: Any, by_class: bool, classes: np.ndarray) -> np.ndarray:
        """(l,): the least probability with which each class joins a set."""
        if isinstance(coverage, bool) or not (
            isinstance(coverage, Real) and 0 < float(coverage) < 1
        ):
            raise ValueError(f"coverage={coverage!r} is not a share. Use one such as 0.9.")
        if not by_class:
            cut = _cut(self.own, self.weights, self.squares.sum(), float(coverage), "rows")
            return np.full(len(classes), cut, np.float32)
        cuts = np.empty(len(classes), np.float32)
        for k, name in enumerate(classes.tolist()):
            rows, what = self.labels == k, f"rows of class {name!r}"
            cuts[k] = _cut(
                self.own[rows], self.weights[rows], self.squares[k], float(coverage), what
            )
        return cuts


def _cut(own: np.ndarray, weights: np.ndarray, squares: float, coverage: float, what: str) -> float:
    """Without weights, the score of rank floor((n + 1)(1 - coverage)). The 1 is the new row."""
    count = weights.sum() ** 2 / squares if squares else 0.0
    misses = (1 - coverage) * (count + 1) - 1 + 1e-9 * (count + 1)
    if misses < 0:
        needed = math.ceil(round(coverage / (1 - coverage), 4))
        raise ValueError(
            f"coverage={coverage} needs {needed:,} held-out {what}, and the model has "
            f"{count:,.0f}. Ask for less, or fit or recalibrate on more rows."
        )
    below = (np.cumsum(weights) - weights) * (count / weights.sum())
    return float(own[np.searchsorted(below, misses, "right") - 1])
