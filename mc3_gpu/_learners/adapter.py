"""One adapter for any library's estimator: a fit for each fold and grid point."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._device import Array, is_device_array, to_device, to_host
from mc3_gpu._learners.base import FoldFit, Grid, GridFits, Learner, LearnerError, Model, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Constant, SomeClasses, library_output
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample


@dataclass(frozen=True)
class Sample:
    """What one estimator is fitted on. `rows` are its positions in the training set."""

    X: Any
    y: Array
    weights: Array | None
    rows: np.ndarray


class LibraryLearner(Learner):
    """Estimators get float32 rows and int32 labels 0..k-1, with k >= 2 classes all present.

    These are NumPy arrays if `on_host`, and otherwise live where the features do.
    """

    def max_rows(self, data: TrainingSet) -> int:
        """A bound on one fit's training rows, for work that is worse than linear."""
        return data.n_rows

    @abstractmethod
    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """An unfitted estimator. `params` has scikit-learn's names, defaults included."""

    @abstractmethod
    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """What to keep of an estimator fitted on `rows`, with arrays where the features are."""

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        if sample.weights is None:
            estimator.fit(sample.X, sample.y)
        else:
            estimator.fit(sample.X, sample.y, sample_weight=sample.weights)

    def output(self, estimator: Any, X: Array) -> Array:
        return library_output(estimator, X, self.returns_scores)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        return [[fold] for fold in folds]

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        fits: GridFits = [[] for _ in grid]
        for fold in folds:
            for point, params in zip(fits, self.fill_defaults(grid), strict=True):
                budget.check()
                seed = data.fold_seed(fold)
                rows = subsample(fold.train, data.strata, self.max_rows(data), seed)
                present, labels = np.unique(data.host_y[rows], return_inverse=True)
                if len(present) == 1:
                    point.append(_one_class(data, fold, present[0]))
                    continue
                try:
                    sample = self._sample(data, rows, labels)
                    estimator = self.build(params, data, seed, len(rows))
                    self.train(estimator, sample, data, budget)
                    point.append(self._fold_fit(estimator, data, fold, sample, present))
                except MemoryError:
                    raise
                except Exception as error:
                    raise make_learner_error(self.name, data, [fold], error) from error
        return fits

    def _rows(self, data: TrainingSet, rows: np.ndarray) -> Any:
        X = getattr(data.features, self.representation)
        if not is_device_array(X):
            return select_rows(X, rows)
        X = X[data.to_device(rows)]
        return to_host(X) if self.on_host else X

    def _sample(self, data: TrainingSet, rows: np.ndarray, labels: np.ndarray) -> Sample:
        xp, weights = np if self.on_host else data.xp, None
        if data.weights is not None and self.takes_weights:
            weights = to_device(data.weights[rows], xp)
        return Sample(self._rows(data, rows), to_device(labels.astype(np.int32), xp), weights, rows)

    def _fold_fit(
        self, estimator: Any, data: TrainingSet, fold: Fold, sample: Sample, present: np.ndarray
    ) -> FoldFit:
        held_out = to_device(self.output(estimator, self._rows(data, fold.test)), data.xp)
        if held_out.shape != (len(fold.test), len(present)):
            raise ValueError(f"its output has shape {held_out.shape}, not a column for each class")
        model = self.export(estimator, data, sample.rows, sample.y)
        if len(present) == data.n_classes:
            return FoldFit(model, held_out)
        partial = SomeClasses(model, present.tolist(), data.n_classes, self.returns_scores)
        return FoldFit(partial, partial.widen(held_out))


def _one_class(data: TrainingSet, fold: Fold, label: int) -> FoldFit:
    only = to_device(np.eye(1, data.n_classes, label, np.float32)[0], data.xp)
    return FoldFit(Constant(only), data.xp.tile(only, (len(fold.test), 1)))


def select_rows(X: Any, rows: Array) -> Any:
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def make_learner_error(
    name: str, data: TrainingSet, folds: list[Fold], cause: object
) -> LearnerError:
    numbers = ", ".join(str(fold.number) for fold in folds)
    if isinstance(cause, Exception):
        cause = f"{type(cause).__name__}: {cause}"
    return LearnerError(
        f"Learner {name!r} failed at level {data.features.level}, fold {numbers}: {cause}. "
        "Correct its parameters, or leave it out of `learners`."
    )
