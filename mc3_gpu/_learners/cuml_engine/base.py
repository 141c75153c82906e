"""What cuML's learners have in common."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.adapter import LibraryLearner
from mc3_gpu._learners.base import FoldFit, Model, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.cuml_engine.library import using_cuml
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet


class CumlLearner(LibraryLearner):
    """Holds no cuML object between fits, so it pickles and every fit starts afresh."""

    engine = "cuml"

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        with using_cuml():
            return super().fit(data, folds, [python_scalars(point) for point in grid], budget)


class ArrayLearner(CumlLearner):
    """A learner whose model is a few arrays. cuML fits them, and our own model predicts."""

    @abstractmethod
    def reduce(self, estimator: Any) -> Model:
        """The fitted estimator as plain data that shares no memory with it."""

    def output(self, estimator: Any, X: Array) -> Array:
        return self.reduce(estimator).predict(Features(X, X, ()))

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        return self.reduce(estimator)


def python_scalars(params: Params) -> Params:
    """cuML tells counts from fractions by `isinstance(value, int)`, which NumPy's integers fail."""
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in params.items()}
