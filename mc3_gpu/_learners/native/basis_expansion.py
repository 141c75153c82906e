"""Linear models on expanded features: splines, or a Nyström approximation of a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._learners.base import Grid, GridFits, Regressor, predict_held_out
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.loss import is_regression
from mc3_gpu._learners.models import expand_binary_scores
from mc3_gpu._learners.native.linear import Logistic, Ridge
from mc3_gpu._learners.native.network import Network, fit_table_encoding
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample_folds
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._network import input_layer

# The splines of all training rows are held at once, so the rows are bounded.
MAX_SPLINE_ROWS = 200_000


def _solve(data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
    """Return the coefficients of the target's linear model: logistic or ridge regression."""
    return (Ridge() if is_regression(data.target) else Logistic()).solve(data, folds, grid, budget)


class Additive(NativeLearner):
    """An additive model: logistic regression on a piecewise-linear encoding of each column.

    The penalty `1 / C` acts on the change over each piece, which keeps the splines smooth.
    """

    name = "additive"
    defaults = {"C": 0.1}
    grid = {"C": [0.02, 0.15, 1.0]}
    upper_grid = {"C": [0.02]}
    returns_scores = True
    cost = 4.0

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit linear models on the encoded columns of a sample of rows, each as a `Network`."""
        xp, (sample, sample_folds) = data.xp, subsample_folds(data, folds, MAX_SPLINE_ROWS)
        knots, slopes = fit_table_encoding(sample.features)
        X = xp.ascontiguousarray(sample.features.scaled)
        width = X.shape[1] + knots.size
        mapped = xp.empty((len(X), width), np.float32)
        for rows in row_chunks(xp, len(X), 8 * width):
            index = xp.arange(rows.start, rows.stop)[None]
            mapped[rows] = input_layer(X, index, knots, slopes)[0, :-1].T
        linear = sample.with_features(Features(mapped, mapped, (0,) * width))
        solution = _solve(linear, sample_folds, self.fill_defaults(grid), budget)
        models = [
            [
                Network(knots, slopes, [both[:-1].copy()], [both[-1:].copy()])
                for both in (expand_binary_scores(x.T, self.regression) for x in point)
            ]
            for point in solution.reshape(len(grid), len(folds), -1, width + 1)
        ]
        return predict_held_out(data, folds, models)


class AdditiveRegressor(Regressor, Additive):
    """The additive model of a number: ridge regression on the same encoding."""

    defaults = {"alpha": 10.0}
    grid = {"alpha": [0.3, 3.0, 30.0, 300.0]}
    upper_grid = {"alpha": [200.0]}


# The features of all training rows are held at once, so the rows are bounded.
MAX_KERNEL_ROWS = 50_000


def rbf_kernel(X: Array, landmarks: Array, gamma: float) -> Array:
    """Return the RBF kernel (n_rows, n_landmarks) between the rows of `X` and `landmarks`."""
    xp = array_namespace(X)
    out = X @ (landmarks.T * (2 * gamma))
    out -= gamma * (X * X).sum(axis=1, keepdims=True)
    out -= gamma * (landmarks * landmarks).sum(axis=1)
    # The floor keeps denormal numbers, which are slow on a CPU, out of later products.
    return xp.exp(xp.maximum(out, -30.0, out=out), out=out)


@serializable("kernel")
@dataclass(eq=False)
class KernelModel:
    """A linear model on RBF features. `coef` is (n_landmarks, n_classes or 1)."""

    landmarks: Array
    gamma: float
    coef: Array
    intercept: Array
    regression: bool = False

    def predict(self, features: Features) -> Array:
        """Return raw scores (n_rows, n_outputs), from each row's kernel to the landmarks."""
        xp = features.xp
        out = xp.empty((len(features), len(self.intercept)), np.float32)
        for rows in row_chunks(xp, len(features), 8 * len(self.landmarks)):
            out[rows] = rbf_kernel(features.scaled[rows], self.landmarks, self.gamma) @ self.coef
        return expand_binary_scores(out + self.intercept, self.regression)


class Kernel(NativeLearner):
    """Logistic regression on the RBF kernel to `n_components` random rows, the landmarks.

    `gamma` is in units of 1 / the total variance of the rows.
    """

    name = "kernel"
    defaults = {"gamma": 0.5, "C": 30.0, "n_components": 500}
    grid = {"C": [10.0, 300.0]}
    upper_grid = {"C": [3.0], "gamma": [0.3], "n_components": [128]}
    self_test_params = {"n_components": 30}
    returns_scores = True
    cost = 20.0

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit on a sample of rows, computing each distinct kernel in `grid` only once."""
        grid = self.fill_defaults(grid)
        sample, sample_folds = subsample_folds(data, folds, MAX_KERNEL_ROWS)
        models: dict[int, list[KernelModel]] = {}
        kernels = [(point["gamma"], point["n_components"]) for point in grid]
        for kernel in dict.fromkeys(kernels):
            budget.check()
            positions = [i for i, other in enumerate(kernels) if other == kernel]
            points = [grid[i] for i in positions]
            fitted = _fit_nystroem(sample, sample_folds, *kernel, points, budget)
            models.update(zip(positions, fitted, strict=True))
        return predict_held_out(data, folds, [models[i] for i in range(len(grid))])


class KernelRegressor(Regressor, Kernel):
    """Kernel ridge regression, on the same landmarks."""

    defaults = {"gamma": 0.5, "alpha": 0.1, "n_components": 500}
    grid = {"alpha": [0.001, 0.01, 0.1, 1.0]}
    upper_grid = {"alpha": [1.0], "gamma": [0.3], "n_components": [128]}


def _fit_nystroem(
    data: TrainingSet, folds: list[Fold], gamma: float, n_landmarks: int, grid: Grid, budget: Budget
) -> list[list[KernelModel]]:
    """Fit the models [grid point][fold] that share one set of whitened Nyström features."""
    xp, X = data.xp, data.features.scaled
    chosen = data.rng().choice(len(X), min(n_landmarks, len(X)), replace=False)
    landmarks = X[data.to_device(chosen)]
    gamma = gamma / max(float(landmarks.var(axis=0).sum()), 1e-3)
    spectrum, basis = xp.linalg.eigh(rbf_kernel(landmarks, landmarks, gamma).astype(np.float64))
    # Directions this flat hold only rounding, or repeated landmarks.
    rank = int((spectrum > 1e-6 * spectrum[-1]).sum())
    whiten = (basis[:, -rank:] / xp.sqrt(spectrum[-rank:])).astype(np.float32)
    mapped = xp.empty((len(X), rank), np.float32)
    for rows in row_chunks(xp, len(X), 12 * len(landmarks)):
        mapped[rows] = rbf_kernel(X[rows], landmarks, gamma) @ whiten
    linear = replace(data, features=Features(mapped, mapped, (0,) * rank))
    solution = _solve(linear, folds, grid, budget)
    regression = is_regression(data.target)
    return [
        [
            KernelModel(landmarks, gamma, whiten @ x[:, :-1].T, x[:, -1].copy(), regression)
            for x in point
        ]
        for point in solution.reshape(len(grid), len(folds), -1, rank + 1)
    ]
