"""Linear learners: every fold and grid point in one batched solve."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from mc3_gpu._device import Array, row_chunks
from mc3_gpu._learners.base import Grid, GridFits, Learner, Model, predict_held_out
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.loss import get_loss
from mc3_gpu._learners.models import FromStart, Linear
from mc3_gpu._learners.native.lbfgs import minimise
from mc3_gpu._learners.native.shared import NativeLearner, membership
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._linear_loss import Loss, linear_loss

# Whitening costs the cube of the width. Wider tables are preconditioned by the diagonal alone.
MAX_WHITENED_COLUMNS = 1500
# Up to this size, a copy of the table with its column of ones is kept between steps.
MAX_KEPT_VALUES = 25_000_000
SGD_BATCH_ROWS = 128
SGD_STEPS = (200, 1000)


class _Batch:
    """The problems mean loss + penalty / 2 * |w|^2, one for each grid point and fold.

    A problem's variables are (k, d + 1), the intercepts last.
    """

    def __init__(self, data: TrainingSet, folds: list[Fold], n_points: int) -> None:
        self.data = data
        self.X = data.features.scaled
        self.k = get_loss(data.target).n_scores
        self.row_weights = data.to_device(membership(data, folds)) * data.w
        self.totals = self.row_weights.sum(axis=1, dtype=np.float64)
        self.row_weights /= self.totals.astype(np.float32)[:, None]
        self.fold = data.to_device(np.tile(np.arange(len(folds)), n_points))
        self.shape = (-1, self.k, self.X.shape[1] + 1)
        self.initial_scores: Array | None = None
        """(k, n) scores that the model's own add to."""
        self._design = None
        if self.X.size <= MAX_KEPT_VALUES:
            self._design = self.design(slice(None))

    def zeros(self) -> Array:
        return self.data.xp.zeros((len(self.fold), self.k * self.shape[2]), np.float32)

    def design(self, rows: Array | slice) -> Array:
        if self._design is not None:
            return self._design[rows]
        xp, part = self.data.xp, self.X[rows]
        return xp.concatenate([part, xp.ones((len(part), 1), np.float32)], axis=1)

    def loss_over(self, rows: Array | slice, loss: Loss, x: Array) -> tuple[Array, Array]:
        """These rows' part of the mean losses (b,), and its gradients (b, k, d + 1)."""
        design = self.design(rows)
        scores = x.reshape(-1, self.shape[2]) @ design.T
        by_problem = scores.reshape(len(x), self.k, -1)
        if self.initial_scores is not None:
            by_problem += self.initial_scores[:, rows]
        sums = linear_loss(
            loss, by_problem, self.data.y[rows], self.row_weights[:, rows], self.fold
        )
        return sums, (scores @ design).reshape(self.shape)

    def penalties(self, strengths: Array, on_intercept: bool = False) -> Array:
        """(b, 1, d + 1): each variable's penalty, from each problem's."""
        penalised = np.arange(self.shape[2]) < self.X.shape[1] + on_intercept
        return strengths.astype(np.float32)[:, None, None] * self.data.to_device(penalised)


class _Convex(_Batch):
    """Solved in whitened variables, in which the Hessian is close to the identity."""

    def __init__(self, data: TrainingSet, folds: list[Fold], grid: Grid, loss: Loss) -> None:
        super().__init__(data, folds, len(grid))
        xp = data.xp
        self.loss = loss
        C = data.to_device(np.repeat(_positive(grid, "C"), len(folds)).astype(np.float64))
        # scikit-learn's LinearSVC penalises the intercept too.
        self.penalty = self.penalties(1 / (C * self.totals[self.fold]), loss == Loss.SQUARED_HINGE)
        stride = max(1, len(self.X) // max(20_000, 10 * self.shape[2]))
        sample = self.design(slice(None, None, stride))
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
        scale = self.scale  # of all problems, before any is retired
        return self._unwhitened(minimise(self, self.zeros(), budget), scale)

    def _unwhitened(self, z: Array, scale: Array) -> Array:
        x = z.reshape(self.shape) * scale
        if self.basis is None:
            return x
        return (x.reshape(-1, self.shape[2]) @ self.basis.T).reshape(self.shape)

    def evaluate(self, z: Array) -> tuple[Array, Array]:
        x = self._unwhitened(z, self.scale)
        gradient = x * self.penalty
        loss = (gradient * x).sum(axis=(1, 2), dtype=np.float64) / 2
        # The kernel works in place, where NumPy needs a few arrays the size of the scores.
        scratch = (16 if self.data.xp is np else 4) * len(x) * (self.k + 2) + 4 * self.shape[2]
        for rows in row_chunks(self.data.xp, len(self.X), scratch, at_least=256):
            sums, slopes = self.loss_over(rows, self.loss, x)
            loss += sums
            gradient += slopes
        if self.basis is not None:
            gradient = (gradient.reshape(-1, self.shape[2]) @ self.basis).reshape(self.shape)
        gradient *= self.scale
        return loss, gradient.reshape(z.shape)

    def keep(self, positions: Array) -> None:
        self.fold, self.penalty = self.fold[positions], self.penalty[positions]
        self.scale = self.scale[positions]


class _LinearLearner(NativeLearner):
    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """The weights, and the optimiser's history."""
        return 150 * width * n_points * (shape.n_classes if shape.n_classes > 2 else 1)

    @abstractmethod
    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array: ...

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        solution = self.solve(data, folds, self.fill_defaults(grid), budget)
        solution = solution.reshape(len(grid), len(folds), -1, data.features.scaled.shape[1] + 1)
        return predict_held_out(data, folds, [[self.model(x) for x in point] for point in solution])

    def model(self, x: Array) -> Model:
        return Linear(x[:, :-1].copy(), x[:, -1].copy(), not self.returns_scores)


class Logistic(_LinearLearner):
    name = "logistic"
    defaults = {"C": 1.0}
    grid = {"C": [0.01, 0.1, 1.0, 10.0]}
    upper_grid = {"C": [0.02]}
    cost = 2.0

    @staticmethod
    def get_upper_level_learner() -> Learner:
        return _PooledLogistic()

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        return _Convex(data, folds, grid, get_loss(data.target).linear_loss).solve(budget)


class _PooledLogistic(Logistic):
    """Learns what the level below got wrong, so a strong penalty leaves that level as it is."""

    returns_scores = True

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        loss, scores = get_loss(data.target), data.features.initial_scores
        assert scores is not None
        problems = _Convex(data, folds, grid, loss.linear_loss)
        problems.initial_scores = loss.reduce_scores(scores).reshape(len(scores), -1).T
        return problems.solve(budget)

    def model(self, x: Array) -> Model:
        return FromStart(super().model(x))


class Svm(_LinearLearner):
    name = "svm"
    defaults = {"C": 1.0}
    grid = {"C": [0.001, 0.01, 0.1, 1.0]}
    upper_grid = {"C": [0.003]}
    returns_scores = True
    cost = 2.0

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        return _Convex(data, folds, grid, Loss.SQUARED_HINGE).solve(budget)


class Sgd(_LinearLearner):
    """Hinge loss, one against the rest. All problems share each mini-batch."""

    name = "sgd"
    defaults = {"alpha": 1e-4}
    grid = {"alpha": [1e-4, 1e-3, 1e-2]}
    upper_grid = {"alpha": [0.01]}
    returns_scores = True

    def solve(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> Array:
        batch = _Batch(data, folds, len(grid))
        penalty = batch.penalties(data.to_device(np.repeat(_positive(grid, "alpha"), len(folds))))
        n = len(batch.X)
        steps = int(np.clip(5 * n // SGD_BATCH_ROWS, *SGD_STEPS))
        size = min(n, max(SGD_BATCH_ROWS, n // steps))
        draws = data.to_device(data.rng().integers(n, size=(steps, size), dtype=np.int32))
        batch.row_weights *= n / size
        x = batch.zeros().reshape(batch.shape)
        optimiser = Adam(x)
        rate = 0.5 / batch.shape[2] ** 0.5
        for step in range(steps):
            _, gradient = batch.loss_over(draws[step], Loss.HINGE, x)
            gradient += x * penalty
            optimiser.step(gradient, rate * (1 - step / steps))
            if budget.past_soft_deadline:
                break
        return x


def _positive(grid: Grid, name: str) -> list[float]:
    values = [float(point[name]) for point in grid]
    if not min(values) > 0:
        raise ValueError(f"{name} must be positive, not {min(values)}")
    return values
