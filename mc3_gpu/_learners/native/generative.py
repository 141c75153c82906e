"""Classifiers fitted from per-class sums: the prior, naive Bayes and linear discriminants."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, bin_sums, row_chunks
from mc3_gpu._learners.base import Grid, GridFits, Learner, predict_held_out
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.loss import is_regression
from mc3_gpu._learners.models import Constant, Gaussian, Linear, softmax
from mc3_gpu._learners.native.shared import (
    TINY,
    NativeLearner,
    compute_log_prior,
    encode_one_hot,
    sum_by_fold,
)
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._utils.serializable import serializable


class Prior(Learner):
    """Predicts the best constant. It is used when no column varies, or no learner ends in time."""

    name = "prior"
    engine = "native"

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit one constant on all rows, held-out ones included, and use it for every fold."""
        if is_regression(data.target):
            prior = data.target.fit_prior(data.host_y, data.weights)
        else:
            counts = np.bincount(data.host_y, data.weights, minlength=data.n_classes)
            prior = (counts / counts.sum()).astype(np.float32)
        model = Constant(data.to_device(prior))
        return predict_held_out(data, folds, [[model] * len(folds)])


BINS = 64


class NaiveBayes(NativeLearner):
    """Gaussian naive Bayes, as in scikit-learn's `GaussianNB`."""

    name = "naive_bayes"
    defaults = {"var_smoothing": 1e-9}
    grid = {"var_smoothing": [1e-9, 1e-3, 1e-1]}
    tunes_on_sample = False  # the whole grid costs little more than one point
    cost = 0.5

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit every fold and `var_smoothing` from one pass of per-class sums."""
        X = data.features.scaled

        def statistics(rows: Array) -> tuple[Array, ...]:
            """Return each class's total weight, and its weighted sums of x and of x squared."""
            x = X[rows].astype(np.float64)
            by_class = (encode_one_hot(data, rows) * data.w[rows][:, None]).T.astype(np.float64)
            return by_class.sum(axis=1), by_class @ x, by_class @ (x * x)

        sums = sum_by_fold(data, folds, statistics, 16 * (X.shape[1] + data.n_classes), budget)
        smoothings = [point["var_smoothing"] for point in self.fill_defaults(grid)]
        models = [[self._build_model(s, smoothing) for s in sums] for smoothing in smoothings]
        return predict_held_out(data, folds, models)

    @staticmethod
    def _build_model(sums: list[Array], smoothing: float) -> Gaussian:
        """Build the model from each class's total weight, sum of x and sum of x squared."""
        counts, first, second = sums
        xp = array_namespace(counts)
        sizes, total = xp.maximum(counts, TINY)[:, None], counts.sum()
        mean = first / sizes
        overall = second.sum(axis=0) / total - (first.sum(axis=0) / total) ** 2
        variance = xp.maximum(second / sizes - mean * mean, 0) + smoothing * overall.max()
        return Gaussian(mean, xp.maximum(variance, TINY), compute_log_prior(counts))


@serializable("binned_density")
@dataclass(eq=False)
class BinnedDensity:
    """Naive Bayes with a histogram density for each column and class.

    `log_density` is (n_columns * n_bins, n_classes). Column j's bins start at `low[j]`, and are
    `width[j]` wide.
    """

    low: Array
    width: Array
    log_density: Array
    log_prior: Array

    def predict(self, features: Features) -> Array:
        """Return the posterior probabilities (n_rows, n_classes) of the scaled features."""
        xp = features.xp
        d, n_classes = len(self.low), len(self.log_prior)
        n_bins = len(self.log_density) // d
        out = xp.empty((len(features), n_classes), np.float32)
        for rows in row_chunks(xp, len(features), 4 * d * (n_classes + 4)):
            cells = _find_bins(features.scaled[rows], self.low, self.width, n_bins)
            out[rows] = softmax(self.log_density[cells.T].sum(axis=0) + self.log_prior)
        return out


def _find_bins(X: Array, low: Array, width: Array, bins: int) -> Array:
    """Return each value's row in `BinnedDensity.log_density`, in the shape of `X`."""
    xp = array_namespace(X)
    return xp.clip((X - low) / width, 0, bins - 1).astype(np.int32) + bins * xp.arange(len(low))


class KdeBayes(NativeLearner):
    """Naive Bayes with binned kernel density estimates.

    `bandwidth` multiplies Silverman's rule, applied to a column's within-class spread.
    """

    name = "kde_bayes"
    defaults = {"bandwidth": 1.0}
    grid = {"bandwidth": [0.5, 1.0, 2.0]}

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        return 400 * width * shape.n_classes * n_folds  # the bins, their counts and the smoothing

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Count each fold's per-class histograms once, and smooth them for each `bandwidth`."""
        xp, X = data.xp, data.features.scaled
        d, n_classes = X.shape[1], data.n_classes
        low = X.min(axis=0)
        width = xp.maximum(X.max(axis=0) - low, 1e-6) / BINS

        def statistics(rows: Array) -> tuple[Array, ...]:
            """Return the weighted histogram of `rows`, of shape (n_columns, BINS, n_classes)."""
            cells = _find_bins(X[rows], low, width, BINS) * n_classes + data.y[rows][:, None]
            weights = xp.repeat(data.w[rows], d)
            counts = bin_sums(cells.ravel(), d * BINS * n_classes, weights)
            return (counts.reshape(d, BINS, n_classes),)

        sums = sum_by_fold(data, folds, statistics, 32 * d, budget)
        models = [
            [BinnedDensity(low, width, *self._smooth(counts, p["bandwidth"])) for (counts,) in sums]
            for p in self.fill_defaults(grid)
        ]
        return predict_held_out(data, folds, models)

    @staticmethod
    def _smooth(counts: Array, factor: float) -> tuple[Array, Array]:
        """Smooth `counts` (n_columns, BINS, n_classes) into log densities; add the log prior."""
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
        return log_density.astype(np.float32), compute_log_prior(sizes).astype(np.float32)


# The solve costs the cube of the width. A wider table is projected onto the span of this many
# of its rows, which loses nothing if those are all its rows.
MAX_DIMENSIONS = 1000


class Lda(NativeLearner):
    """Linear discriminant analysis, with the covariance shrunk towards a scaled identity."""

    name = "lda"
    defaults = {"shrinkage": 1e-4}
    grid = {"shrinkage": [1e-4, 1e-2, 0.2]}
    upper_grid = {"shrinkage": [0.5]}
    cost = 0.5
    tunes_on_sample = False  # the whole grid costs little more than one point

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit every fold and `shrinkage` from one pass of class sums and cross-products."""
        X = data.features.scaled
        basis = _fit_row_basis(data) if X.shape[1] > MAX_DIMENSIONS else None

        def statistics(rows: Array) -> tuple[Array, ...]:
            """Return each class's total weight and weighted sum of x, and the weighted X'X."""
            x, weights = X[rows] if basis is None else X[rows] @ basis, data.w[rows][:, None]
            by_class = (encode_one_hot(data, rows) * weights).T
            rooted = x * data.xp.sqrt(weights)
            return by_class.sum(axis=1), by_class @ x, rooted.T @ rooted

        def model(sums: list[Array], shrinkage: float | None) -> Linear:
            coef, intercept = _solve_lda(sums, float(shrinkage or 0), X.shape[1])
            return Linear(coef if basis is None else coef @ basis.T, intercept, True)

        by_fold = sum_by_fold(data, folds, statistics, 12 * (X.shape[1] + data.n_classes), budget)
        shrinkages = [point["shrinkage"] for point in self.fill_defaults(grid)]
        models = [[model(sums, shrinkage) for sums in by_fold] for shrinkage in shrinkages]
        return predict_held_out(data, folds, models)


def _fit_row_basis(data: TrainingSet) -> Array:
    """Return an orthonormal basis (n_columns, at most MAX_DIMENSIONS) of a sample of rows."""
    n = data.n_rows
    rows = data.rng().choice(n, min(n, MAX_DIMENSIONS), replace=False)
    return data.xp.linalg.qr(data.features.scaled[data.to_device(rows)].T)[0]


def _solve_lda(sums: list[Array], shrinkage: float, width: int) -> tuple[Array, Array]:
    """Return LDA's coefficients and intercepts from class weights, class sums and X'X.

    `width` is the number of columns before any projection.
    """
    counts, first, second = sums
    xp = array_namespace(counts)
    mean = first / xp.maximum(counts, TINY)[:, None]
    covariance = (second - first.T @ mean) / counts.sum()
    # The floor covers the rounding of the float32 products, and collinear columns.
    floor = 1e-6 * xp.trace(second) / (len(second) * counts.sum()) + TINY
    ridge = xp.maximum(shrinkage * xp.trace(covariance) / width, floor) * xp.eye(len(second))
    centre = first.sum(axis=0) / counts.sum()
    coef = xp.linalg.solve((1 - shrinkage) * covariance + ridge, (mean - centre).T).T
    intercept = compute_log_prior(counts) - (coef * (mean + centre)).sum(axis=1) / 2
    return coef.astype(np.float32), intercept.astype(np.float32)
