"""Scores with 95% intervals: Wilson's for a proportion of rows, and otherwise the bootstrap's.

The scores equal scikit-learn's. Its functions validate and sort on every call, which over hundreds
of resamples would take longer than all the rest of the report.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._utils.warn import ignore_warnings

Z = 1.96
RESAMPLES = (30, 200)
# Within those bounds, all resamples together go through this many predicted values.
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
class ScoredRows(ABC):
    """Rows with the model's `outputs` (rows, outputs) and true `labels`, and what a report says.

    There is a subclass for each kind of target. The page calls the rows `source`, and each by
    `names`. `groups` are codes from 0 of rows that are not independent, and are resampled together.
    """

    source: str
    outputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    names: np.ndarray
    groups: np.ndarray | None = None
    rule: DecisionRule | None = None

    template: ClassVar[str]
    """The file that fills in the blocks of page.html."""
    output_name: ClassVar[str]
    stratum_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_model(cls, model: Any, table: Any, **fields: Any) -> Self:
        """Complete the `fields` of this base class. `table` is None for out-of-fold rows."""

    @abstractmethod
    def make_baseline(self, model: Any, training: Self | None) -> Self:
        """Return these rows as predicted by the best constant of training."""

    @abstractmethod
    def compute_scores(
        self, only: Collection[str] = (), intervals: bool = True
    ) -> dict[str, Estimate]:
        """Return the scores by name, in page order. An undefined score is NaN."""

    @property
    @abstractmethod
    def loss_name(self) -> str:
        """The name of the loss whose rise measures importance."""

    @abstractmethod
    def row_losses(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's loss, had it been given these `outputs`."""

    def scale_loss(self, mean: Any) -> Any:
        """Convert a mean of `row_losses` to the score `loss_name`."""
        return mean

    @staticmethod
    @abstractmethod
    def measure_change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return how far each row's outputs have moved."""

    @abstractmethod
    def describe(
        self, model: Any, baseline: Self, segments: dict[Any, dict[str, np.ndarray]]
    ) -> dict[str, Any]:
        """Return the variables of `template`. `segments` has row positions by column and value."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_resamples(self) -> int:
        """The number of bootstrap resamples, which is smaller for many rows and outputs."""
        return int(np.clip(RESAMPLED_VALUES // self.outputs.size, *RESAMPLES))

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
