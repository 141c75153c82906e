"""Adapts a library's estimator to `Learner`, with one fit for each fold and grid point."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, is_device_array, to_device, to_host
from mc3_gpu._learners.base import (
    FoldFit,
    Grid,
    GridFits,
    Learner,
    LearnerError,
    Model,
    Params,
    Regressor,
)
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.loss import AbsoluteError, get_loss, measure_spread
from mc3_gpu._learners.models import Constant, PartialClassModel, predict_with_estimator
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu.ops._boosting import weigh_residuals

REWEIGHTINGS = 5


@dataclass(frozen=True)
class Sample:
    """The arguments of one estimator's `fit`. `rows` are their indices in the training set."""

    X: Any
    y: Array
    weights: Array | None
    rows: np.ndarray


class LibraryLearner(Learner):
    """A learner that fits a scikit-learn-style estimator once per fold and grid point.

    It gets float32 rows, with float32 numbers or int32 labels 0..k-1 of k >= 2 classes that are all
    present. These are NumPy arrays if `on_host`, and otherwise on the device of the features.
    """

    def max_rows(self, data: TrainingSet) -> int:
        """Return the most training rows for one fit. Larger folds are subsampled."""
        return data.n_rows

    @abstractmethod
    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return an unfitted estimator. `params` has scikit-learn's names, defaults included."""

    @abstractmethod
    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Return the `Model` that is kept of an estimator fitted on `rows` with targets `y`."""

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        """Fit `estimator` on `sample`, in place."""
        if sample.weights is None:
            estimator.fit(sample.X, sample.y)
        else:
            estimator.fit(sample.X, sample.y, sample_weight=sample.weights)

    def compute_output(self, estimator: Any, X: Array, data: TrainingSet) -> Array:
        """Return the fitted estimator's output: one column, or one for each class seen."""
        return predict_with_estimator(estimator, X, self.returns_scores, self.regression)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """Make each fold a task of its own."""
        return [[fold] for fold in folds]

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit a new estimator for each fold and grid point, on at most `max_rows` rows.

        A fold with one class gets a constant model. A library's error becomes a `LearnerError`.
        """
        fits: GridFits = [[] for _ in grid]
        for fold in folds:
            for point, params in zip(fits, self.fill_defaults(grid), strict=True):
                budget.check()
                seed = data.fold_seed(fold)
                rows = subsample(fold.train, data.strata, self.max_rows(data), seed)
                present, y = np.arange(data.target.n_outputs), data.host_y[rows]
                if not self.regression:
                    present, positions = np.unique(y, return_inverse=True)
                    if len(present) == 1:
                        point.append(_fit_single_class(data, fold, present[0]))
                        continue
                    y = positions.astype(np.int32)
                try:
                    sample = self._make_sample(data, rows, y)
                    estimator = self.build(params, data, seed, len(rows))
                    self.train(estimator, sample, data, budget)
                    point.append(self._make_fold_fit(estimator, data, fold, sample, present))
                except MemoryError:
                    raise
                except Exception as error:
                    raise make_learner_error(self.name, data, [fold], error) from error
        return fits

    def _select_input(self, data: TrainingSet, rows: np.ndarray) -> Any:
        """Return these rows of the learner's representation, on the device that it trains on."""
        X = getattr(data.features, self.representation)
        if not is_device_array(X):
            return select_rows(X, rows)
        X = X[data.to_device(rows)]
        return to_host(X) if self.on_host else X

    def _make_sample(self, data: TrainingSet, rows: np.ndarray, y: np.ndarray) -> Sample:
        """Gather the input, targets and weights of `rows` on the device that it trains on."""
        xp, weights = np if self.on_host else data.xp, None
        if data.weights is not None and self.takes_weights:
            weights = to_device(data.weights[rows], xp)
        return Sample(self._select_input(data, rows), to_device(y, xp), weights, rows)

    def _make_fold_fit(
        self, estimator: Any, data: TrainingSet, fold: Fold, sample: Sample, present: np.ndarray
    ) -> FoldFit:
        """Predict the test rows and build the model, padding for classes not `present`.

        Raises ValueError if the estimator's output has the wrong shape.
        """
        output = self.compute_output(estimator, self._select_input(data, fold.test), data)
        held_out = to_device(output, data.xp)
        if held_out.shape != (len(fold.test), len(present)):
            raise ValueError(f"its output has shape {held_out.shape}, not a column for each class")
        model = self.make_model(estimator, data, sample.rows, sample.y)
        if len(present) == data.n_classes:
            return FoldFit(model, held_out)
        partial = PartialClassModel(model, present.tolist(), data.n_classes, self.returns_scores)
        return FoldFit(partial, partial.pad_classes(held_out))


class LibraryRidge(Regressor, LibraryLearner):
    """A library's ridge regression, which learns the absolute error by reweighting the rows."""

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        """Fit in place; under absolute error, refit with rows weighted by their residuals."""
        super().train(estimator, sample, data, budget)
        if not isinstance(get_loss(data.target), AbsoluteError):
            return
        spread = measure_spread(data)
        for _ in range(REWEIGHTINGS):
            if budget.past_soft_deadline:
                return
            residuals = self.compute_output(estimator, sample.X, data)[:, 0] - sample.y
            weights = weigh_residuals(residuals, spread)
            weights *= 1 if sample.weights is None else sample.weights
            super().train(estimator, replace(sample, weights=weights), data, budget)


def _fit_single_class(data: TrainingSet, fold: Fold, label: int) -> FoldFit:
    """Return the constant model for a fold whose training rows all have `label`."""
    only = to_device(np.eye(1, data.n_classes, label, np.float32)[0], data.xp)
    return FoldFit(Constant(only), data.xp.tile(only, (len(fold.test), 1)))


def select_rows(X: Any, rows: Array) -> Any:
    """Return the rows of a DataFrame or an array at the positions `rows`."""
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def make_learner_error(
    name: str, data: TrainingSet, folds: list[Fold], cause: object
) -> LearnerError:
    """Return an error that names the learner, the level, the folds and the `cause`."""
    numbers = ", ".join(str(fold.number) for fold in folds)
    if isinstance(cause, Exception):
        cause = f"{type(cause).__name__}: {cause}"
    return LearnerError(
        f"Learner {name!r} failed at level {data.features.level}, fold {numbers}: {cause}. "
        "Correct its parameters, or leave it out of `learners`."
    )
