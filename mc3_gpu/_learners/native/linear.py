"""Linear learners, which solve for all folds and grid points in one batch."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from mc3_gpu._device import Array, row_chunks
from mc3_gpu._learners.base import (
    Grid,
    GridFits,
    Learner,
    Model,
    Regressor,
    get_positive,
    predict_held_out,
)
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.loss import compute_residuals, get_loss, measure_spread
from mc3_gpu._learners.models import Linear, ResidualModel
from mc3_gpu._learners.native.lbfgs import minimize
from mc3_gpu._learners.native.shared import NativeLearner, make_training_masks, sum_by_fold
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._linear_loss import Loss, linear_loss

# Whitening costs the cube of the width. Wider tables are preconditioned by the diagonal alone.
MAX_WHITENED_COLUMNS = 1500
# Up to this size, a copy of the table with its column of ones is kept between steps.
MAX_KEPT_VALUES = 25_000_000
SGD_BATCH_ROWS = 128
SGD_STEPS = (200, 1000)


class _LinearProblems:
    """A batch of problems, mean loss + penalty / 2 * |w|^2, for each grid point and fold.

    A problem's variables have shape (n_scores, n_columns + 1), with the intercepts last.
    """

    def __init__(self, data: TrainingSet, folds: list[Fold], n_points: int) -> None:
        self.data = data
        self.X = data.features.scaled
        self.y = data.y.astype(np.float32)
        self.n_scores = get_loss(data.target).n_scores
        self.row_weights = data.to_device(make_training_masks(data, folds)) * data.w
        self.totals = self.row_weights.sum(axis=1, dtype=np.float64)
        self.row_weights /= self.totals.astype(np.float32)[:, None]
        self.fold = data.to_device(np.tile(np.arange(len(folds)), n_points))
        self.shape = (-1, self.n_scores, self.X.shape[1] + 1)
        self.initial_scores: Array | None = None
        """Fixed raw scores (n_scores, n_rows) that the model's own are added to."""
        self._design = None
        if self.X.size <= MAX_KEPT_VALUES:
            self._design = self.get_design(slice(None))

    def make_start(self) -> Array:
        """Return the starting point: zeros, with one flattened row for each problem."""
        return self.data.xp.zeros((len(self.fold), self.n_scores * self.shape[2]), np.float32)

    def get_design(self, rows: Array | slice) -> Array:
        """Return these rows of the design matrix: the scaled features and a column of ones."""
        if self._design is not None:
            return self._design[rows]
        xp, part = self.data.xp, self.X[rows]
        return xp.concatenate([part, xp.ones((len(part), 1), np.float32)], axis=1)

    def compute_loss(self, rows: Array | slice, loss: Loss, x: Array) -> tuple[Array, Array]:
        """Return what `rows` add to each problem's mean loss and to its gradient, at `x`."""
        design = self.get_design(rows)
        scores = x.reshape(-1, self.shape[2]) @ design.T
        by_problem = scores.reshape(len(x), self.n_scores, -1)
        if self.initial_scores is not None:
            by_problem += self.initial_scores[:, rows]
        sums = linear_loss(loss, by_problem, self.y[rows], self.row_weights[:, rows], self.fold)
        return sums, (scores @ design).reshape(self.shape)

    def expand_penalties(self, strengths: Array, on_intercept: bool = False) -> Array:
        """Expand each problem's penalty to its variables, as (n_problems, 1, n_columns + 1)."""
        penalised = np.arange(self.shape[2]) < self.X.shape[1] + on_intercept
        return strengths.astype(np.float32)[:, None, None] * self.data.to_device(penalised)


class _WhitenedProblems(_LinearProblems):
    """Smooth problems for L-BFGS, in whitened variables whose Hessian is near the identity.

    A wide table is solved in the span of its rows, where under an L2 penalty the optimum lies.
    """

    def __init__(self, data: TrainingSet, folds: list[Fold], grid: Grid, loss: Loss) -> None:
        xp, X, self.span = data.xp, data.features.scaled, None
        if len(X) <= min(X.shape[1] // 4, MAX_WHITENED_COLUMNS - 1):
            self.span, triangle = xp.linalg.qr(X.T)
            X = xp.ascontiguousarray(triangle.T)
            data = data.with_features(Features(X, X, (0,) * len(X)))
        super().__init__(data, folds, len(grid))
        self.loss = loss
        C = data.to_device(np.repeat([get_positive(point, "C") for point in grid], len(folds)))
        # scikit-learn's LinearSVC penalises the intercept too.
        penalties = 1 / (C * self.totals[self.fold])
        self.penalty = self.expand_penalties(penalties, on_intercept=loss == Loss.SQUARED_HINGE)
        stride = max(1, len(self.X) // max(20_000, 10 * self.shape[2]))
        sample = self.get_design(slice(None, None, stride))
        self.basis = None
        if self.shape[2] <= MAX_WHITENED_COLUMNS:
            spectrum, basis = xp.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
            self.basis = basis.astype(np.float32)
        else:
            spectrum = (sample * sample).mean(axis=0)
        spectrum = xp.maximum(spectrum, 1e-5).astype(np.float32)
        curvature = 2.0 if loss == Loss.SQUARED_HINGE else get_loss(data.target).typical_hessian
        self.scale = 1 / xp.sqrt(curvature * spectrum + self.penalty[:, :, :1])

    def solve(self, budget: Budget) -> Array:
        """Return the coefficients (n_problems, n_scores, n_columns + 1) at the minimum."""
        scale = self.scale  # of all problems, before any is retired
        if self.span is None:
            return self._unwhiten(minimize(self, self.make_start(), budget), scale)
        # So few rows are always separable, and their small loss still has to settle.
        x = self._unwhiten(minimize(self, self.make_start(), budget, min_gain=0), scale)
        slopes = (x[:, :, :-1].reshape(-1, len(self.X)) @ self.span.T).reshape(*x.shape[:2], -1)
        return self.data.xp.concatenate([slopes, x[:, :, -1:]], axis=2)

    def _unwhiten(self, z: Array, scale: Array) -> Array:
        """Convert the whitened variables `z` back to coefficients of the original columns."""
        x = z.reshape(self.shape) * scale
        if self.basis is None:
            return x
        return (x.reshape(-1, self.shape[2]) @ self.basis.T).reshape(self.shape)

    def evaluate(self, z: Array) -> tuple[Array, Array]:
        """Return the penalized losses and their gradients at the whitened variables `z`."""
        x = self._unwhiten(z, self.scale)
        gradient = x * self.penalty
        loss = (gradient * x).sum(axis=(1, 2), dtype=np.float64) / 2
        # The kernel works in place, where NumPy needs a few arrays the size of the scores.
        bytes_per_score = 16 if self.data.xp is np else 4
        scratch = bytes_per_score * len(x) * (self.n_scores + 2) + 4 * self.shape[2]
        for rows in row_chunks(self.data.xp, len(self.X), scratch, at_least=256):
            sums, slopes = self.compute_loss(rows, self.loss, x)
            loss += sums
            gradient += slopes
        if self.basis is not None:
            gradient = (gradient.reshape(-1, self.shape[2]) @ self.basis).reshape(self.shape)
        gradient *= self.scale
        return loss, gradient.reshape(z.shape)

    def keep(self, positions: Array) -> None:
        """Drop all problems except those at `positions`."""
        self.fold, self.penalty = self.fold[positions], self.penalty[positions]
        self.scale = self.scale[positions]


class _LinearLearner(NativeLearner):
    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Count the coefficients and the optimizer's history."""
        return 150 * width * n_points * (shape.n_classes if shape.n_classes > 2 else 1)

    @abstractmethod
    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return coefficients (n_points * n_folds, n_scores, n_columns + 1), intercepts last."""

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Solve all folds and grid points in one batch, and predict each fold's test rows."""
        solution = self.solve(data, folds, self.fill_defaults(grid), budget)
        solution = solution.reshape(len(grid), len(folds), -1, data.features.scaled.shape[1] + 1)
        models = [[self.build_model(x) for x in point] for point in solution]
        return predict_held_out(data, folds, models)

    def build_model(self, x: Array) -> Model:
        """Build the model from one problem's coefficients (n_scores, n_columns + 1)."""
        return Linear(x[:, :-1].copy(), x[:, -1].copy(), not self.returns_scores, self.regression)


class Logistic(_LinearLearner):
    """L2-penalized multinomial logistic regression, as in scikit-learn."""

    name = "logistic"
    defaults = {"C": 1.0}
    grid = {"C": [0.01, 0.1, 1.0, 10.0]}
    upper_grid = {"C": [0.02]}
    cost = 2.0

    @staticmethod
    def get_upper_level_learner() -> Learner:
        """Return the logistic regression that corrects the previous level's scores."""
        return _ResidualLogistic()

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return the coefficients that minimize the penalized log loss, found by L-BFGS."""
        return _WhitenedProblems(data, folds, grid, get_loss(data.target).linear_loss).solve(budget)


class _ResidualLogistic(Logistic):
    """Fits a correction to the initial scores, so a strong penalty keeps the previous level."""

    returns_scores = True

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return the coefficients of a logistic regression with the initial scores as offset."""
        loss, scores = get_loss(data.target), data.features.initial_scores
        assert scores is not None
        problems = _WhitenedProblems(data, folds, grid, loss.linear_loss)
        problems.initial_scores = loss.reduce_scores(scores).reshape(len(scores), -1).T
        return problems.solve(budget)

    def build_model(self, x: Array) -> Model:
        """Build a model that adds the linear model `x` to the initial scores."""
        return ResidualModel(super().build_model(x))


class Ridge(Regressor, _LinearLearner):
    """Ridge regression as in scikit-learn, or its counterpart under a smoothed absolute error."""

    name = "linear"
    defaults = {"alpha": 1.0}
    grid = {"alpha": [0.1, 1.0, 10.0, 100.0, 1000.0]}
    upper_grid = {"alpha": [200.0]}
    tunes_on_sample = False  # the whole grid costs little more than one point

    @staticmethod
    def get_upper_level_learner() -> Learner:
        """Return the ridge regression that corrects the previous level's predictions."""
        return _ResidualRidge()

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Count the Gram matrices or the optimizer's history, whichever is larger."""
        gram_matrices = 2 * (n_folds + 4) * min(width, MAX_WHITENED_COLUMNS) ** 2
        return max(gram_matrices, super().count_working_values(shape, width, n_points, n_folds))

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return coefficients by the normal equations; by L-BFGS if wide or for absolute error."""
        alphas = [get_positive(point, "alpha") for point in grid]
        loss = get_loss(data.target).linear_loss
        if loss == Loss.SQUARED_ERROR and data.features.scaled.shape[1] < MAX_WHITENED_COLUMNS:
            return _solve_normal_equations(data, folds, alphas, budget)
        # In units of the spread, the smoothing and the penalties mean the same for any target.
        spread, grid = measure_spread(data, data.host_y), [{"C": 1 / alpha} for alpha in alphas]
        rescaled = replace(data, host_y=data.host_y / spread)
        return _WhitenedProblems(rescaled, folds, grid, loss).solve(budget) * spread


class _ResidualRidge(Ridge):
    """Fits a correction to the initial scores, so a strong penalty keeps the previous level."""

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return the coefficients of a ridge regression on `y` less the initial scores."""
        return super().solve(replace(data, host_y=compute_residuals(data)), folds, grid, budget)

    def build_model(self, x: Array) -> Model:
        """Build a model that adds the linear model `x` to the initial scores."""
        return ResidualModel(super().build_model(x))


def _solve_normal_equations(
    data: TrainingSet, folds: list[Fold], alphas: list[float], budget: Budget
) -> Array:
    """Return ridge coefficients (n_alphas * n_folds, 1, n_columns + 1), from one pass over rows."""
    xp, X = data.xp, data.features.scaled
    width = X.shape[1] + 1

    def compute_gram(rows: Array) -> tuple[Array]:
        block = xp.ones((len(rows), width + 1), np.float64)  # the columns, 1 and y
        block[:, :-2], block[:, -1] = X[rows], data.y[rows]
        block *= xp.sqrt(data.w[rows])[:, None]
        return (block.T @ block,)

    grams = sum_by_fold(data, folds, compute_gram, 12 * width, budget)
    penalty = data.to_device(np.diag(np.r_[np.ones(width - 1), 0]))
    solutions = [
        xp.linalg.solve(gram[:-1, :-1] + alpha * penalty, gram[:-1, -1])
        for alpha in alphas
        for (gram,) in grams
    ]
    return xp.stack(solutions).astype(np.float32)[:, None]


class Svm(_LinearLearner):
    """A one-vs-rest linear SVM with the squared hinge loss, as in scikit-learn's `LinearSVC`."""

    name = "svm"
    defaults = {"C": 1.0}
    grid = {"C": [0.001, 0.01, 0.1, 1.0]}
    upper_grid = {"C": [0.003]}
    returns_scores = True
    cost = 2.0

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return the coefficients that minimize the penalized squared hinge loss, by L-BFGS."""
        return _WhitenedProblems(data, folds, grid, Loss.SQUARED_HINGE).solve(budget)


class Sgd(_LinearLearner):
    """One-vs-rest hinge loss, minimized by Adam. All problems share each mini-batch."""

    name = "sgd"
    defaults = {"alpha": 1e-4}
    grid = {"alpha": [1e-4, 1e-3, 1e-2]}
    upper_grid = {"alpha": [0.01]}
    returns_scores = True

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        """Return the coefficients after Adam's steps, whose number follows from the rows."""
        batch = _LinearProblems(data, folds, len(grid))
        alphas = np.repeat([get_positive(point, "alpha") for point in grid], len(folds))
        penalty = batch.expand_penalties(data.to_device(alphas))
        n = len(batch.X)
        steps = int(np.clip(5 * n // SGD_BATCH_ROWS, *SGD_STEPS))
        size = min(n, max(SGD_BATCH_ROWS, n // steps))
        draws = data.to_device(data.rng().integers(n, size=(steps, size), dtype=np.int32))
        batch.row_weights *= n / size
        x = batch.make_start().reshape(batch.shape)
        optimiser = Adam(x)
        rate = 0.5 / batch.shape[2] ** 0.5
        for step in range(steps):
            _, gradient = batch.compute_loss(draws[step], Loss.HINGE, x)
            gradient += x * penalty
            optimiser.step(gradient, rate * (1 - step / steps))
            if budget.past_soft_deadline:
                break
        return x
