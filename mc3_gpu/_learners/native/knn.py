"""k-nearest neighbours: the model that all engines share, and the native learner."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._learners.base import (
    FoldFit,
    Grid,
    GridFits,
    Regressor,
    group_folds_for_early_stopping,
)
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.loss import get_loss
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._neighbours import average_neighbours, find_neighbours, vote

# Search costs rows x references, so the references are bounded.
MAX_REFERENCE_ROWS = 32_768
MAX_UPPER_REFERENCE_ROWS = 8_192


def get_max_references(data: TrainingSet) -> int:
    """Return the most training rows that a neighbour search may use at this level."""
    return MAX_REFERENCE_ROWS if data.features.level == 1 else MAX_UPPER_REFERENCE_ROWS


@serializable("neighbours")
@dataclass(eq=False)
class Neighbours:
    """A k-nearest-neighbours model, whose reference points are `rows` of `blocks`.

    `blocks` holds the scaled table and any meta-features apart, so that all folds and levels share
    one copy of the table. `labels` and `weights` have an entry for each reference.
    """

    blocks: list[Array]
    rows: Array
    labels: Array
    weights: Array
    n_classes: int
    k: int
    by_distance: bool
    average: str | None = None
    """Either "mean" or "median" if `labels` are numbers, and None if they are classes."""

    @classmethod
    def from_rows(
        cls,
        data: TrainingSet,
        rows: np.ndarray,
        labels: Array,
        n_classes: int,
        k: int,
        weighting: str,
    ) -> Neighbours:
        """Build the model with `rows` of `data` as references, and `labels` as their targets.

        `weighting` is "uniform" or "distance"; anything else raises ValueError.
        """
        if weighting not in ("uniform", "distance"):
            raise ValueError(f'weights={weighting!r} is neither "uniform" nor "distance"')
        features, index = data.features, data.to_device(rows)
        blocks = [features.table_scaled]
        if features.meta is not None:
            blocks.append(features.scaled[:, features.table_scaled.shape[1] :])
        weights = data.w[index]
        if len(features) > 4 * len(rows):  # sharing would keep far more rows than are used
            blocks, index = [block[index] for block in blocks], data.xp.arange(len(rows))
        k, average = min(k, len(rows)), get_loss(data.target).average
        return cls(blocks, index, labels, weights, n_classes, k, weighting == "distance", average)

    def gather_references(self) -> Array:
        """Return the reference points as one array (n_references, n_columns)."""
        xp = array_namespace(self.rows)
        return xp.concatenate([block[self.rows] for block in self.blocks], axis=1)

    def predict(self, features: Features) -> Array:
        """Search for each row's `k` nearest references, and return their vote or average."""
        return self.vote(find_neighbours(features.scaled, self.gather_references(), self.k))

    def vote(self, found: tuple[Array, Array]) -> Array:
        """Return predictions from the (distances, indices) of at least `k` neighbours."""
        if self.average is not None:
            references, median = (self.labels, self.weights), self.average == "median"
            return average_neighbours(*found, *references, self.k, self.by_distance, median)
        return vote(*found, self.labels, self.weights, self.n_classes, self.k, self.by_distance)


class Knn(NativeLearner):
    """k-nearest neighbours. One search per fold serves every k and weighting in the grid."""

    name = "knn"
    defaults = {"n_neighbors": 15, "weights": "uniform"}
    grid = {"n_neighbors": [5, 15, 30, 60]}
    upper_grid = {"n_neighbors": [60]}
    cost = 2.0
    tunes_on_sample = False  # the whole grid costs little more than one point

    def search(self, queries: Array, references: Array, k: int) -> tuple[Array, Array]:
        """Return distances and indices, both (n_queries, k), of the nearest references."""
        return find_neighbours(queries, references, k)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """Join small folds into tasks, because the models of one task share the table."""
        return group_folds_for_early_stopping(folds)

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Take a sample of each fold's training rows as references, and search them once."""
        fits: GridFits = [[] for _ in grid]
        settings = [(point["n_neighbors"], point["weights"]) for point in self.fill_defaults(grid)]
        for fold in folds:
            budget.check()
            seed = data.fold_seed(fold)
            rows = subsample(fold.train, data.strata, get_max_references(data), seed)
            y = data.y[data.to_device(rows)]
            models = [Neighbours.from_rows(data, rows, y, data.n_classes, *s) for s in settings]
            queries = data.features.scaled[data.to_device(fold.test)]
            largest_k = max(model.k for model in models)
            found = self.search(queries, models[0].gather_references(), largest_k)
            for point, model in zip(fits, models, strict=True):
                point.append(FoldFit(model, model.vote(found)))
        return fits


class KnnRegressor(Regressor, Knn):
    """The neighbours' mean or, under absolute error, their median."""
