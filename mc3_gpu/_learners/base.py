"""The learner interface. One call fits several folds and a whole grid, so they can share work."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.budget import Budget
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet

Params: TypeAlias = dict[str, Any]
Grid: TypeAlias = list[Params]

# Folds share one early-stopping decision until they hold out this many rows between them. On fewer
# rows, the stopping point would overfit the held-out labels.
EARLY_STOPPING_ROWS = 2_000
TRAINING_LENGTH = "_length"
"""A private parameter that replaces early stopping with a fixed length of training."""


class LearnerError(RuntimeError):
    """A learner raised an exception, or predicted values that are not finite."""


class Model(Protocol):
    """A fitted model: a serializable dataclass, or an object that can convert itself to one."""

    def predict(self, features: Features) -> Array:
        """Return predictions or raw scores (n_rows, n_outputs), on the device of `features`."""


@dataclass(eq=False)
class FoldFit:
    """The result of fitting one grid point on one fold."""

    model: Model
    held_out: Array
    """The model's output for the fold's test rows, on the device of the features."""
    length: float | None = None
    """The training length that early stopping chose, in rounds or rows drawn; else None."""


GridFits: TypeAlias = list[list[FoldFit]]
"""The fits of one task, indexed [grid point][fold]."""


class Learner(ABC):
    """A learning algorithm on one engine, such as "boosting" on "lightgbm". It holds no fit."""

    name: str
    engine: str
    regression = False
    """Whether it predicts a number, rather than classes."""
    on_host = False
    """Whether it trains on the CPU even when the features are on a GPU."""
    returns_scores = False
    """Whether its models return raw scores, such as logits, rather than probabilities."""
    representation = "scaled"
    """The name of the `Features` attribute that it trains on."""
    takes_weights = True
    stops_early = False
    """Whether it stops early on its held-out rows, so that small folds should train together."""
    tunes_on_sample = True
    """Whether, on a large table, the grid is searched on a sample of the rows."""
    cost = 1.0
    """Its rough relative fit time, for ordering tasks and dividing a time limit."""
    monotone = False
    """Whether it takes `monotonic_cst`."""
    defaults: ClassVar[Params] = {}
    """The default of every parameter, under scikit-learn's names."""
    grid: ClassVar[Params] = {}
    """The grid that is searched at level 1 under `tune=True`."""
    upper_grid: ClassVar[Params | None] = None
    """The grid for higher levels, where small, smooth models do best; None if the same."""
    kernels: ClassVar[tuple[str, ...]] = ()
    """The prefixes of the kernels that only this learner uses, which its self-test checks."""
    self_test_params: ClassVar[Params] = {}
    """Parameters that keep its self-test on a GPU quick."""
    self_test_tolerance = 0.005
    """The largest mean absolute difference from the CPU's predictions in its self-test."""

    @staticmethod
    def get_upper_level_learner() -> Learner | None:
        """Return a variant that adds to the initial scores at higher levels, if one is needed."""
        return None

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Estimate a task's float32 values beyond its input, for `width` scaled columns."""
        return 0

    def estimate_host_bytes(self, shape: Shape, params: Params, n_folds: int) -> int:
        """Estimate the host memory of all its fold models, where that grows with the rows."""
        return 0

    def accepts(self, names: Collection[str]) -> bool:
        """Return whether it supports all these parameter names."""
        return set(names) <= set(self.defaults)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """Group the folds into tasks. The result must not depend on the number of workers."""
        return [folds]

    @abstractmethod
    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit every grid point on each fold's training rows, and predict its test rows."""

    def make_refit_params(
        self, params: Params, models: list[Model], length: float | None, growth: float
    ) -> Params:
        """Return the parameters for a refit on `growth` times the rows that `models` had.

        `length` is the mean `FoldFit.length` of those fold models.
        """
        return params if length is None else params | {TRAINING_LENGTH: length * growth}

    def fill_defaults(self, grid: Grid) -> Grid:
        """Return the grid points with each unset parameter at its default."""
        return [self.defaults | point for point in grid]

    def iterate_grid(self, grid: Grid, budget: Budget) -> Iterator[tuple[Params, Budget]]:
        """Yield each grid point, with defaults, and a budget with its part of the time left."""
        for done, params in enumerate(self.fill_defaults(grid)):
            budget.check()
            if TRAINING_LENGTH not in params:
                yield params, budget.with_soft_deadline(1 / (len(grid) - done))
                continue
            yield params, replace(budget, soft_deadline=math.inf)
            budget.check()  # a shortened refit would not match the folds' calibration


class Regressor:
    """A mixin for a `Learner` of numbers. Its output is calibrated for the loss, as scores are."""

    regression = True
    returns_scores = True


def group_folds_for_early_stopping(folds: list[Fold]) -> list[list[Fold]]:
    """Group the folds so that each group holds out at least EARLY_STOPPING_ROWS, if it can."""
    held_out = sum(len(fold.test) for fold in folds)
    count = int(np.clip(held_out // EARLY_STOPPING_ROWS, 1, len(folds)))
    return [folds[first::count] for first in range(count)]


def predict_held_out(
    data: TrainingSet, folds: list[Fold], models: list[list[Any]], length: float | None = None
) -> GridFits:
    """Predict each fold's test rows with its models, which are indexed [grid point][fold]."""
    fits: GridFits = [[] for _ in models]
    for position, fold in enumerate(folds):
        held_out = data.features.take(data.to_device(fold.test))
        for point, row in zip(fits, models, strict=True):
            point.append(FoldFit(row[position], row[position].predict(held_out), length))
    return fits


def select_targets(data: TrainingSet, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `y` and the sample weights (or None) of `rows`, on the host."""
    return data.host_y[rows], None if data.weights is None else data.weights[rows]


def get_positive(params: Params, name: str) -> float:
    """Return `params[name]` as a float, or raise ValueError unless it is above 0."""
    if not float(params[name]) > 0:
        raise ValueError(f"{name}={params[name]!r} must be above 0")
    return float(params[name])
