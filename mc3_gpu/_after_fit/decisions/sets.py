"""Conformal prediction sets: the classes that are as probable as true classes tend to be."""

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
    """The probabilities that held-out rows gave their true class (`own`), in ascending order."""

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
        """Collect the scores from probabilities (rows, classes), less rows of NaN or weight 0."""
        own = proba[np.arange(len(labels)), labels]
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        rows = np.flatnonzero(~np.isnan(own) & (weights > 0))
        rows = rows[np.argsort(own[rows], kind="stable")]
        squares = np.bincount(labels[rows], weights[rows] ** 2, proba.shape[1])
        return cls(own[rows], labels[rows].astype(np.int16), weights[rows], squares)

    def subsample(self, max_rows: int) -> ConformalScores:
        """Keep `max_rows` scores a class, each weighted as those above, so that no set shrinks."""
        kept, weights = [], np.zeros(len(self.own))
        for label in np.unique(self.labels):
            rows = np.flatnonzero(self.labels == label)
            starts = np.arange(0, len(rows), math.ceil(len(rows) / max_rows))
            weights[rows[starts]] = np.add.reduceat(self.weights[rows], starts)
            kept.append(rows[starts])
        rows = np.sort(np.concatenate(kept))
        return ConformalScores(self.own[rows], self.labels[rows], weights[rows], self.squares)

    def find_thresholds(self, coverage: Any, by_class: bool, classes: np.ndarray) -> np.ndarray:
        """Return the least probability with which each class joins a set, of shape (classes,).

        Raises ValueError if `coverage` is no fraction, or needs more rows than there are.
        """
        if isinstance(coverage, bool) or not (
            isinstance(coverage, Real) and 0 < float(coverage) < 1
        ):
            raise ValueError(f"coverage={coverage!r} is not a fraction. Use one such as 0.9.")
        if not by_class:
            threshold = _find_threshold(
                self.own, self.weights, self.squares.sum(), float(coverage), "rows"
            )
            return np.full(len(classes), threshold, np.float32)
        thresholds = np.empty(len(classes), np.float32)
        for k, name in enumerate(classes.tolist()):
            rows, rows_name = self.labels == k, f"rows of class {name!r}"
            thresholds[k] = _find_threshold(
                self.own[rows], self.weights[rows], self.squares[k], float(coverage), rows_name
            )
        return thresholds


def _find_threshold(
    scores: np.ndarray, weights: np.ndarray, squares: float, coverage: float, rows_name: str
) -> float:
    """Return the conformal quantile of ascending scores; `rows_name` is for the error.

    Without weights, that is the score of rank floor((n + 1)(1 - coverage)).
    """
    count = weights.sum() ** 2 / squares if squares else 0.0
    misses = (1 - coverage) * (count + 1) - 1 + 1e-9 * (count + 1)
    if misses < 0:
        needed = math.ceil(round(coverage / (1 - coverage), 4))
        raise ValueError(
            f"coverage={coverage} needs {needed:,} held-out {rows_name}, and the model has "
            f"{count:,.0f}. Ask for less, or fit or recalibrate on more rows."
        )
    below = (np.cumsum(weights) - weights) * (count / weights.sum())
    return float(scores[np.searchsorted(below, misses, "right") - 1])
