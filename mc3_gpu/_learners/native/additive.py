"""Logistic regression on a piecewise linear spline of each numeric column."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import row_chunks
from mc3_gpu._learners.base import FoldFit, Params, evaluate
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import both_classes
from mc3_gpu._learners.native.linear import Logistic
from mc3_gpu._learners.native.network import Network, table_ramps
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample_folds
from mc3_gpu.ops._network import input_layer

# The splines of all training rows are held at once, so the rows are bounded.
MAX_ROWS = 200_000


class Additive(NativeLearner):
    """A spline is a sum of ramps, so the penalty `1 / C` is on its steps, and keeps it smooth."""

    name = "additive"
    defaults = {"C": 0.1}
    grid = {"C": [0.02, 0.15, 1.0]}
    upper_grid = {"C": [0.02]}
    margins = True
    cost = 4.0

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        xp, (sample, sample_folds) = data.xp, subsample_folds(data, folds, MAX_ROWS)
        knots, slopes = table_ramps(sample.features)
        X = xp.ascontiguousarray(sample.features.scaled)
        width = X.shape[1] + knots.size
        mapped = xp.empty((len(X), width), np.float32)
        for rows in row_chunks(xp, len(X), 8 * width):
            index = xp.arange(rows.start, rows.stop)[None]
            mapped[rows] = input_layer(X, index, knots, slopes)[0, :-1].T
        linear = sample.with_features(Features(mapped, mapped, (0,) * width))
        solution = Logistic().solve(linear, sample_folds, self.complete(grid), budget)
        models = [
            [
                Network(knots, slopes, [both[:-1].copy()], [both[-1:].copy()])
                for both in (both_classes(x.T) for x in point)
            ]
            for point in solution.reshape(len(grid), len(folds), -1, width + 1)
        ]
        return evaluate(data, folds, models)
