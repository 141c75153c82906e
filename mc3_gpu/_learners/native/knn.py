"""Nearest neighbours: one search a fold serves every k and weighting."""

from __future__ import annotations

from mc3_gpu._device import Array
from mc3_gpu._learners.base import FoldFit, Params, early_stopping_batches
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._learners.neighbours import Neighbours, max_references
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu.ops._neighbours import find_neighbours


class Knn(NativeLearner):
    name = "knn"
    defaults = {"n_neighbors": 15, "weights": "uniform"}
    grid = {"n_neighbors": [5, 15, 30, 60]}
    upper_grid = {"n_neighbors": [60]}
    cost = 2.0
    tunes_on_sample = False  # the whole grid costs little more than one point

    def search(self, queries: Array, references: Array, k: int) -> tuple[Array, Array]:
        return find_neighbours(queries, references, k)

    def batches(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        return early_stopping_batches(folds)  # the models of one task share the table

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        fits: list[list[FoldFit]] = [[] for _ in grid]
        for fold in folds:
            budget.check()
            rows = subsample(fold.train, data.labels, max_references(data), data.fold_seed(fold))
            labels = data.y[data.to_device(rows)]
            models = [
                Neighbours.over(data, rows, labels, data.n_classes, p["n_neighbors"], p["weights"])
                for p in self.complete(grid)
            ]
            queries = data.features.scaled[data.to_device(fold.test)]
            found = self.search(queries, models[0].references(), max(model.k for model in models))
            for point, model in zip(fits, models, strict=True):
                point.append(FoldFit(model, model.vote(found)))
        return fits
