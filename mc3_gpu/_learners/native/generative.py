"""The class prior: the model when no column varies, or when no learner finished in time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, bin_sums, row_chunks
from mc3_gpu._learners.base import Grid, GridFits, Learner, predict_held_out
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Constant, Gaussian, Linear, softmax
from mc3_gpu._learners.native.shared import TINY, NativeLearner, fold_sums, log_shares, one_hot
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._utils.serializable import serializable


class Prior(Learner):
    name = "prior"
    engine = "native"

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        counts = np.bincount(data.host_y, data.weights, minlength=data.n_classes)
        model = Constant(data.to_device((counts / counts.sum()).astype(np.float32)))
        return predict_held_out(data, folds, [[model] * len(folds)])


BINS = 64


class NaiveBayes(NativeLearner):
    name = "naive_bayes"
    defaults = {"var_smoothing": 1e-9}
    grid = {"var_smoothing": [1e-9, 1e-3, 1e-1]}
    tunes_on_sample = False  # the whole grid costs little more than one point
    cost = 0.5

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        X = data.features.scaled

        def statistics(rows: Array) -> tuple[Array, ...]:
            x = X[rows].astype(np.float64)
            share = (one_hot(data, rows) * data.w[rows][:, None]).T.astype(np.float64)
            return share.sum(axis=1), share @ x, share @ (x * x)

        sums = fold_sums(data, folds, statistics, 16 * (X.shape[1] + data.n_classes), budget)
        models = [
            [self._model(s, p["var_smoothing"]) for s in sums] for p in self.fill_defaults(grid)
        ]
        return predict_held_out(data, folds, models)

    @staticmethod
    def _model(sums: list[Array], smoothing: float) -> Gaussian:
        counts, first, second = sums
        xp = array_namespace(counts)
        sizes, total = xp.maximum(counts, TINY)[:, None], counts.sum()
        mean = first / sizes
        overall = second.sum(axis=0) / total - (first.sum(axis=0) / total) ** 2
        variance = xp.maximum(second / sizes - mean * mean, 0) + smoothing * overall.max()
        return Gaussian(mean, xp.maximum(variance, TINY), log_shares(counts))


@serializable("binned_density")
@dataclass(eq=False)
class BinnedDensity:
    """`log_density` is (d * bins, l). Column j's bins start at `low[j]`, `width[j]` apart."""

    low: Array
    width: Array
    log_density: Array
    log_prior: Array

    def predict(self, features: Features) -> Array:
        xp = features.xp
        d, n_classes = len(self.low), len(self.log_prior)
        out = xp.empty((len(features), n_classes), np.float32)
        for rows in row_chunks(xp, len(features), 4 * d * (n_classes + 4)):
            cells = _bin_indices(
                features.scaled[rows], self.low, self.width, len(self.log_density) // d
            )
            out[rows] = softmax(self.log_density[cells.T].sum(axis=0) + self.log_prior)
        return out


def _bin_indices(X: Array, low: Array, width: Array, bins: int) -> Array:
    xp = array_namespace(X)
    return xp.clip((X - low) / width, 0, bins - 1).astype(np.int32) + bins * xp.arange(len(low))


class KdeBayes(NativeLearner):
    """`bandwidth` multiplies Silverman's rule, taken on a column's spread within classes."""

    name = "kde_bayes"
    defaults = {"bandwidth": 1.0}
    grid = {"bandwidth": [0.5, 1.0, 2.0]}

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        return 400 * width * shape.n_classes * n_folds  # the bins, their counts and the smoothing

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        xp, X = data.xp, data.features.scaled
        d, n_classes = X.shape[1], data.n_classes
        low = X.min(axis=0)
        width = xp.maximum(X.max(axis=0) - low, 1e-6) / BINS

        def statistics(rows: Array) -> tuple[Array, ...]:
            cells = _bin_indices(X[rows], low, width, BINS) * n_classes + data.y[rows][:, None]
            weights = xp.repeat(data.w[rows], d)
            counts = bin_sums(cells.ravel(), d * BINS * n_classes, weights)
            return (counts.reshape(d, BINS, n_classes),)

        sums = fold_sums(data, folds, statistics, 32 * d, budget)
        models = [
            [BinnedDensity(low, width, *self._smooth(counts, p["bandwidth"])) for (counts,) in sums]
            for p in self.fill_defaults(grid)
        ]
        return predict_held_out(data, folds, models)

    @staticmethod
    def _smooth(counts: Array, factor: float) -> tuple[Array, Array]:
        xp = array_namespace(counts)
        sizes = counts[0].sum(axis=0)
        centres = xp.arange(BINS, dtype=np.float64)[:, None]
        means = (counts * centres).sum(axis=1, keepdims=True) / xp.maximum(sizes, TINY)
        spread = xp.sqrt((counts * (centres - means) ** 2).sum(axis=(1, 2)) / sizes.sum())
        bandwidth = xp.maximum(factor * 1.06 * spread * sizes.mean() ** -0.2, 0.3)
        distance = ((centres - centres.T) / bandwidth[:, None, None]).astype(np.float32)
        kernel = xp.exp(-xp.minimum(distance * distance, 60.0) / 2)
        kernel /= kernel.sum(axis=1, keepdims=True)
        density = (kernel @ counts.astype(np.float32) + 1 / BINS) / (sizes + 1)
        log_density = xp.log(density).reshape(-1, len(sizes))
        return log_density.astype(np.float32), log_shares(sizes).astype(np.float32)


# The solve costs the cube of the width. A wider table is projected onto the span of this many
# of its rows, which loses nothing if those are all its rows.
MAX_DIMENSIONS = 1000


class Lda(NativeLearner):
    name = "lda"
    defaults = {"shrinkage": 1e-4}
    grid = {"shrinkage": [1e-4, 1e-2, 0.2]}
    upper_grid = {"shrinkage": [0.5]}
    cost = 0.5
    tunes_on_sample = False  # the whole grid costs little more than one point

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        X = data.features.scaled
        basis = _row_span(data) if X.shape[1] > MAX_DIMENSIONS else None

        def statistics(rows: Array) -> tuple[Array, ...]:
            x, weights = X[rows] if basis is None else X[rows] @ basis, data.w[rows][:, None]
            share = (one_hot(data, rows) * weights).T
            rooted = x * data.xp.sqrt(weights)
            return share.sum(axis=1), share @ x, rooted.T @ rooted

        def model(sums: list[Array], shrinkage: float | None) -> Linear:
            coef, intercept = _solve(sums, float(shrinkage or 0), X.shape[1])
            return Linear(coef if basis is None else coef @ basis.T, intercept, True)

        by_fold = fold_sums(data, folds, statistics, 12 * (X.shape[1] + data.n_classes), budget)
        models = [
            [model(sums, p["shrinkage"]) for sums in by_fold] for p in self.fill_defaults(grid)
        ]
        return predict_held_out(data, folds, models)


def _row_span(data: TrainingSet) -> Array:
    """An orthonormal basis (d, at most MAX_DIMENSIONS) of a sample of rows."""
    n = data.n_rows
    rows = data.rng().choice(n, min(n, MAX_DIMENSIONS), replace=False)
    return data.xp.linalg.qr(data.features.scaled[data.to_device(rows)].T)[0]


def _solve(sums: list[Array], shrinkage: float, width: int) -> tuple[Array, Array]:
    counts, first, second = sums
    xp = array_namespace(counts)
    mean = first / xp.maximum(counts, TINY)[:, None]
    covariance = (second - first.T @ mean) / counts.sum()
    # The floor covers the rounding of the float32 products, and collinear columns.
    floor = 1e-6 * xp.trace(second) / (len(second) * counts.sum()) + TINY
    ridge = xp.maximum(shrinkage * xp.trace(covariance) / width, floor) * xp.eye(len(second))
    centre = first.sum(axis=0) / counts.sum()
    coef = xp.linalg.solve((1 - shrinkage) * covariance + ridge, (mean - centre).T).T
    intercept = log_shares(counts) - (coef * (mean + centre)).sum(axis=1) / 2
    return coef.astype(np.float32), intercept.astype(np.float32)
