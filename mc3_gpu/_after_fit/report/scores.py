"""Scores with their 95% intervals: Wilson's for a share of rows, and else the bootstrap's."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._target.metrics import FLOOR

Z = 1.96
RESAMPLES = (30, 200)
# Between those bounds, all resamples together go through this many probabilities.
RESAMPLED_VALUES = 10_000_000

Metric = Callable[[np.ndarray], float]
"""From the rows' weights, which is how the bootstrap resamples them."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float = np.nan
    high: float = np.nan


@dataclass(eq=False)
class Judged:
    """Rows whose classes are known. `labels` and `called` are positions among the classes.

    `names` say which rows they are. Of two classes, `positive` is the one that recall is about.
    """

    source: str
    proba: np.ndarray
    labels: np.ndarray
    called: np.ndarray
    weights: np.ndarray
    names: np.ndarray
    positive: int
    rule: DecisionRule | None = None
    groups: np.ndarray | None = None
    """Codes from 0 of rows that are not independent, and so are resampled together."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n_classes(self) -> int:
        return self.proba.shape[1]

    @cached_property
    def present(self) -> list[int]:
        """The classes to rank against the rest: none if the rows are all of one."""
        found = np.unique(self.labels).tolist()
        return [] if len(found) < 2 else [self.positive] if self.n_classes == 2 else found

    def take(self, rows: np.ndarray) -> Judged:
        arrays = ("proba", "labels", "called", "weights", "names")
        return replace(self, groups=None, **{name: getattr(self, name)[rows] for name in arrays})

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        """(true, called) sums of the weights."""
        n, weights = self.n_classes, self.weights if weights is None else weights
        return np.bincount(self.labels * n + self.called, weights, n * n).reshape(n, n)

    def share(self, hits: np.ndarray, among: Any = slice(None)) -> Estimate:
        weights = self.weights[among]
        if not weights.sum():
            return Estimate(np.nan)
        p, n = np.average(hits[among], weights=weights), weights.sum() ** 2 / (weights**2).sum()
        if self.groups is not None:  # the design effect says how many rows they are worth
            errors = weights * (hits[among] - p)
            together = (np.bincount(self.groups[among], errors) ** 2).sum()
            n /= max(1, together / max(errors @ errors, 1e-300))
        middle, reach = p + Z**2 / (2 * n), Z * np.sqrt(p * (1 - p) / n + (Z / (2 * n)) ** 2)
        return Estimate(p, (middle - reach) / (1 + Z**2 / n), (middle + reach) / (1 + Z**2 / n))


def scores(rows: Judged, only: Collection[str] = (), intervals: bool = True) -> dict[str, Estimate]:
    """By name, in the order of the page. A score that these rows do not define is NaN."""
    k, two, right = rows.positive, rows.n_classes == 2, rows.labels == rows.called
    losses = -np.log(np.maximum(rows.proba[np.arange(len(rows)), rows.labels], FLOOR), dtype=float)
    rankings = [_Ranking(rows.proba[:, c], rows.labels == c) for c in rows.present]

    def f1(weights: np.ndarray) -> float:
        table = rows.confusion(weights)
        each = 2 * table.diagonal() / (table.sum(axis=0) + table.sum(axis=1))
        return each[k] if two else _mean(each)

    def balanced(weights: np.ndarray) -> float:
        table = rows.confusion(weights)
        return _mean(table.diagonal() / table.sum(axis=1))

    found: dict[str, Estimate | Metric | None] = {
        "Accuracy": rows.share(right),
        "AUC": lambda w: _mean([ranking.auc(w) for ranking in rankings]),
        "Log loss": lambda w: losses @ w / w.sum(),
        "Average precision": (lambda w: _mean([r.precision(w) for r in rankings])) if two else None,
        "Balanced accuracy": balanced,
        "Precision": rows.share(right, rows.called == k) if two else None,
        "Recall": rows.share(right, rows.labels == k) if two else None,
        "F1" if two else "Macro F1": f1,
    }
    count = int(np.clip(RESAMPLED_VALUES // rows.proba.size, *RESAMPLES)) * intervals
    return {
        name: way
        if isinstance(way, Estimate)
        else resampled(way, rows, count, (0, np.inf if name == "Log loss" else 1))
        for name, way in found.items()
        if way is not None and (not only or name in only)
    }


def resampled(metric: Metric, rows: Judged, count: int, bounds: tuple[float, float]) -> Estimate:
    """The interval reaches 1.96 of the resamples' standard deviations to each side."""
    rng, weights = np.random.default_rng(0), rows.weights
    units = np.arange(len(rows)) if rows.groups is None else rows.groups
    n = int(units.max()) + 1
    draws = (np.bincount(rng.integers(n, size=n), minlength=n)[units] for _ in range(count))
    with np.errstate(divide="ignore", invalid="ignore"):
        value, others = float(metric(weights)), np.array([metric(weights * d) for d in draws])
    others = others[np.isfinite(others)]
    # Resamples that all agree, as a few rows' do, say nothing of the uncertainty.
    reach = Z * others.std(ddof=1) if len(others) > 1 and np.ptp(others) > 1e-12 else np.nan
    return Estimate(value, *np.clip([value - reach, value + reach], *bounds))


class _Ranking:
    """One class against the rest, sorted once for all resamples."""

    def __init__(self, score: np.ndarray, own: np.ndarray) -> None:
        distinct, places = np.unique(-score, return_inverse=True)
        self._cells, self._size = (2 * places + own).astype(np.int32), 2 * len(distinct)

    def _sums(self, weights: np.ndarray) -> np.ndarray:
        """The weights of the others and of the class, at each score from the highest down."""
        return np.bincount(self._cells, weights, self._size).reshape(-1, 2).T

    def auc(self, weights: np.ndarray) -> float:
        others, own = self._sums(weights)
        return others @ (own.cumsum() - own / 2) / (others.sum() * own.sum())

    def precision(self, weights: np.ndarray) -> float:
        others, own = self._sums(weights)
        return own @ (own.cumsum() / np.maximum((own + others).cumsum(), 1e-300)) / own.sum()


def _mean(values: Any) -> float:
    """Of those that are defined."""
    values = np.asarray(values)
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan
