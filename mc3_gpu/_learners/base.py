"""The learner interface. A unit of work is several folds and a whole grid, not one fit."""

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

# Folds that stop early do so together until they hold out this many rows between them.
# On fewer, the stopping point would be fitted to the held-out labels.
EARLY_STOPPING_ROWS = 2_000
TRAINING_LENGTH = "_length"
"""Among the parameters of a learner that stops early: train for this long, and watch no rows."""


class LearnerError(RuntimeError):
    """A learner raised, or gave values that are not finite."""


class Model(Protocol):
    """A fitted model: a serializable dataclass, or an object with `to_serializable()`."""

    def predict(self, features: Features) -> Array:
        """(n, l) probabilities or margins, where the features are."""


@dataclass(eq=False)
class FoldFit:
    model: Model
    held_out: Array
    """The model's output on the fold's test rows, where the features are."""
    length: float | None = None
    """How long it trained, in the learner's own unit, if it stopped early."""


GridFits: TypeAlias = list[list[FoldFit]]
"""The fits of one task, indexed [grid point][fold]."""


class Learner(ABC):
    name: str
    engine: str
    on_host = False
    returns_scores = False
    """Whether the output is scores to calibrate, rather than probabilities."""
    representation = "scaled"
    """The form of `Features` that it learns from, by attribute name."""
    takes_weights = True
    stops_early = False
    """Whether it watches its held-out rows, so that small folds had better train together."""
    one_model_per_class = False
    """Whether it builds a model for each class, so that many classes make it slow."""
    tunes_on_sample = True
    """Whether, on a large table, the grid is searched on a sample of the rows."""
    cost = 1.0
    """Rough time relative to the others, for ordering tasks and sharing a time limit."""
    monotone = False
    """Whether it takes `monotonic_cst`."""
    defaults: ClassVar[Params] = {}
    """Every parameter, under scikit-learn's names."""
    grid: ClassVar[Params] = {}
    """Searched at level 1 under `tune=True`."""
    upper_grid: ClassVar[Params | None] = None
    """For the levels above, if it differs. There, small and smooth models do best."""
    kernels: ClassVar[tuple[str, ...]] = ()
    """The prefixes of the kernels that only this learner uses, which its self-test checks."""
    self_test_params: ClassVar[Params] = {}
    """What keeps its trial on a GPU quick."""
    self_test_tolerance = 0.005
    """The mean gap from the CPU's probabilities that rounding and stopping may leave there."""

    @staticmethod
    def get_upper_level_learner() -> Learner | None:
        """What takes its place at upper levels, if it cannot itself start from the pool."""
        return None

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """How many numbers a task holds beside its rows, if the scaled table has this `width`."""
        return 0

    def estimate_host_bytes(self, shape: Shape, params: Params, n_folds: int) -> int:
        """The size of its fold models, where that grows with the rows."""
        return 0

    def accepts(self, names: Collection[str]) -> bool:
        """Whether a grid may set all these parameters."""
        return set(names) <= set(self.defaults)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """The folds, split into tasks. This must not depend on the number of workers."""
        return [folds]

    @abstractmethod
    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit every grid point on every fold; the result is indexed [point][fold]."""

    def make_refit_params(
        self, params: Params, models: list[Model], length: float | None, growth: float
    ) -> Params:
        """The parameters for one fit on `growth` times the rows that the folds' `models` had.

        `length` is the mean of their fits'.
        """
        return params if length is None else params | {TRAINING_LENGTH: length * growth}

    def fill_defaults(self, grid: Grid) -> Grid:
        return [self.defaults | point for point in grid]

    def iterate_grid(self, grid: Grid, budget: Budget) -> Iterator[tuple[Params, Budget]]:
        """The grid points in turn, each with its share of a time limit."""
        for done, params in enumerate(self.fill_defaults(grid)):
            budget.check()
            if TRAINING_LENGTH not in params:
                yield params, budget.with_soft_deadline(1 / (len(grid) - done))
                continue
            yield params, replace(budget, soft_deadline=math.inf)
            budget.check()  # cut short, it would not suit the calibration from its folds


def group_folds_for_early_stopping(folds: list[Fold]) -> list[list[Fold]]:
    held_out = sum(len(fold.test) for fold in folds)
    count = int(np.clip(held_out // EARLY_STOPPING_ROWS, 1, len(folds)))
    return [folds[first::count] for first in range(count)]


def predict_held_out(data: TrainingSet, folds: list[Fold], models: list[list[Any]]) -> GridFits:
    """Run models, indexed [point][fold], on their folds' test rows."""
    fits: GridFits = [[] for _ in models]
    for position, fold in enumerate(folds):
        held_out = data.features.take(data.to_device(fold.test))
        for point, row in zip(fits, models, strict=True):
            point.append(FoldFit(row[position], row[position].predict(held_out)))
    return fits


def select_targets(data: TrainingSet, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `y` and the sample weights (or None) of `rows`, on the host."""
    return data.host_y[rows], None if data.weights is None else data.weights[rows]
