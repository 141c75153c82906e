"""Scores with 95% intervals: Wilson's for a proportion of rows, and otherwise the bootstrap's.

The scores equal scikit-learn's. Its functions validate and sort on every call, which over hundreds
of resamples would take longer than all the rest of the report.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._target.metrics import FLOOR
from mc3_gpu._utils.warn import ignore_warnings

Z = 1.96
RESAMPLES = (30, 200)
# Within those bounds, all resamples together go through this many probabilities.
RESAMPLED_VALUES = 10_000_000

Metric = Callable[[np.ndarray], Any]
"""A score as a function of the row weights, through which the bootstrap resamples the rows."""


@dataclass(frozen=True)
class Estimate:
    """A score and its confidence interval, which is NaN where it is unknown."""

    value: float
    low: float = np.nan
    high: float = np.nan


@dataclass(eq=False, kw_only=True)
class WeightedRows:
    """Rows to be scored, whatever the target. The page calls them `source`, and each by `names`.

    `groups` are codes from 0 of rows that are not independent, and so are resampled together.
    """

    source: str
    weights: np.ndarray
    names: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at these positions, without their groups."""
        arrays: Any = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays | {"groups": None})

    def estimate_proportion(self, hits: np.ndarray, among: Any = slice(None)) -> Estimate:
        """Return the weighted mean of the mask `hits` over the rows `among`, by Wilson's method."""
        weights = self.weights[among]
        if not weights.sum():
            return Estimate(np.nan)
        # The effective sample size is fractional, which SciPy's `binomtest` does not take.
        p, n = np.average(hits[among], weights=weights), weights.sum() ** 2 / (weights**2).sum()
        if self.groups is not None:  # divide by the design effect
            errors = weights * (hits[among] - p)
            by_group = (np.bincount(self.groups[among], errors) ** 2).sum()
            n /= max(1, by_group / max(errors @ errors, 1e-300))
        middle, reach = p + Z**2 / (2 * n), Z * np.sqrt(p * (1 - p) / n + (Z / (2 * n)) ** 2)
        return Estimate(p, (middle - reach) / (1 + Z**2 / n), (middle + reach) / (1 + Z**2 / n))

    def bootstrap(self, metric: Metric, count: int, bounds: tuple[float, float]) -> Estimate:
        """Return `metric` with a normal interval from `count` resamples, clipped to `bounds`."""
        rng, units = np.random.default_rng(0), self.groups
        units = np.arange(len(self)) if units is None else units
        n = int(units.max()) + 1
        draws = (np.bincount(rng.integers(n, size=n), minlength=n)[units] for _ in range(count))
        with np.errstate(divide="ignore", invalid="ignore"), ignore_warnings():  # of undefined ones
            value = float(metric(self.weights))
            others = np.array([metric(self.weights * draw) for draw in draws])
        others = others[np.isfinite(others)]
        # Resamples that all agree, as those of a few rows do, say nothing of the uncertainty.
        reach = Z * others.std(ddof=1) if len(others) > 1 and np.ptp(others) > 1e-12 else np.nan
        return Estimate(value, *np.clip([value - reach, value + reach], *bounds))


@dataclass(eq=False, kw_only=True)
class ClassifiedRows(WeightedRows):
    """Rows with probabilities (rows, classes), and true and predicted class indices.

    `predicted` follows the decision `rule`. Of two classes, recall is about `positive`.
    """

    proba: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    positive: int
    rule: DecisionRule | None = None

    @property
    def n_classes(self) -> int:
        return self.proba.shape[1]

    @cached_property
    def ranked_classes(self) -> list[int]:
        """The classes to rank against the rest: none if all rows have the same class."""
        found = np.unique(self.labels).tolist()
        return [] if len(found) < 2 else [self.positive] if self.n_classes == 2 else found

    def confusion_matrix(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the sums of weights by true class (rows) and predicted class (columns)."""
        n, weights = self.n_classes, self.weights if weights is None else weights
        return np.bincount(self.labels * n + self.predicted, weights, n * n).reshape(n, n)


def compute_scores(
    rows: ClassifiedRows, only: Collection[str] = (), intervals: bool = True
) -> dict[str, Estimate]:
    """Return the classification scores by name, in page order. An undefined score is NaN."""
    y, predicted, k, binary = rows.labels, rows.predicted, rows.positive, rows.n_classes == 2
    losses = -np.log(np.maximum(rows.proba[np.arange(len(rows)), y], FLOOR), dtype=float)
    rankings = [_Ranking(rows.proba[:, c], y == c) for c in rows.ranked_classes]

    def f1(weights: np.ndarray) -> Any:
        matrix = rows.confusion_matrix(weights)
        each = 2 * matrix.diagonal() / (matrix.sum(axis=0) + matrix.sum(axis=1))
        return each[k] if binary else np.nanmean(each)

    def balanced_accuracy(weights: np.ndarray) -> Any:
        matrix = rows.confusion_matrix(weights)
        return np.nanmean(matrix.diagonal() / matrix.sum(axis=1))

    found: dict[str, Estimate | Metric | None] = {
        "Accuracy": rows.estimate_proportion(y == predicted),
        "AUC": lambda weights: np.nanmean([ranking.auc(weights) for ranking in rankings]),
        "Log loss": lambda weights: losses @ weights / weights.sum(),
        "Average precision": (rankings[0].precision if rankings else Estimate(np.nan))
        if binary
        else None,
        "Balanced accuracy": balanced_accuracy,
        "Precision": rows.estimate_proportion(y == k, predicted == k) if binary else None,
        "Recall": rows.estimate_proportion(predicted == k, y == k) if binary else None,
        "F1" if binary else "Macro F1": f1,
    }
    count = int(np.clip(RESAMPLED_VALUES // rows.proba.size, *RESAMPLES)) * intervals
    return {
        name: score
        if isinstance(score, Estimate)
        else rows.bootstrap(score, count, (0, np.inf if name == "Log loss" else 1))
        for name, score in found.items()
        if score is not None and (not only or name in only)
    }


class _Ranking:
    """The rows ranked by their `score` for one class, sorted once for all resamples."""

    def __init__(self, score: np.ndarray, is_positive: np.ndarray) -> None:
        distinct, ranks = np.unique(-score, return_inverse=True)
        self._bins, self._size = (2 * ranks + is_positive).astype(np.int32), 2 * len(distinct)

    def _sum_by_score(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights (2, scores) of negatives and positives, from the top score down."""
        return np.bincount(self._bins, weights, self._size).reshape(-1, 2).T

    def auc(self, weights: np.ndarray) -> float:
        """Return the area under the ROC curve for these row weights."""
        negative, positive = self._sum_by_score(weights)
        return negative @ (positive.cumsum() - positive / 2) / (negative.sum() * positive.sum())

    def precision(self, weights: np.ndarray) -> float:
        """Return the average precision for these row weights."""
        negative, positive = self._sum_by_score(weights)
        flagged = np.maximum((positive + negative).cumsum(), 1e-300)
        return positive @ (positive.cumsum() / flagged) / positive.sum()
