"""Linear learners: every fold and grid point in one batched solve."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from mc3_gpu._device import Array, row_chunks
from mc3_gpu._learners.base import Fold, FoldFit, Params, TrainingSet, evaluate
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Linear
from mc3_gpu._learners.native import losses
from mc3_gpu._learners.native.lbfgs import minimise
from mc3_gpu._learners.native.shared import NativeLearner, membership
from mc3_gpu.ops._adam import Adam

Loss = Callable[[Array, Array], tuple[Array, Array]]

# Whitening costs the cube of the width. Wider tables are preconditioned by the diagonal alone.
MAX_WHITENED_COLUMNS = 1500
SGD_BATCH_ROWS = 128
SGD_STEPS = (200, 1000)


class _Batch:
    """The problems mean loss + penalty / 2 * |w|^2, one for each grid point and fold.

    A problem's variables are (k, d + 1), the intercepts last.
    """

    penalised_intercept = False

    def __init__(self, data: TrainingSet, folds: list[Fold], n_points: int) -> None:
        self.data = data
        self.X = data.features.scaled
        self.k = 1 if data.n_classes == 2 else data.n_classes
        self.row_weights = data.index(membership(data, folds)) * data.w
        self.totals = self.row_weights.sum(axis=1, dtype=np.float64)
        self.row_weights /= self.totals.astype(np.float32)[:, None]
        self.fold = data.index(np.tile(np.arange(len(folds)), n_points))
        self.shape = (-1, self.k, self.X.shape[1] + 1)

    def zeros(self) -> Array:
        return self.data.xp.zeros((len(self.fold), self.k * self.shape[2]), np.float32)

    def design(self, rows: Array | slice) -> Array:
        part = self.X[rows]
        return self.data.xp.concatenate(
            [part, self.data.xp.ones((len(part), 1), np.float32)], axis=1
        )

    def scores(self, x: Array, design: Array) -> Array:
        return (x.reshape(-1, self.shape[2]) @ design.T).reshape(len(x), self.k, -1)

    def gradient(self, slopes: Array, design: Array) -> Array:
        return (slopes.reshape(-1, len(design)) @ design).reshape(len(slopes), -1)

    def shrinkage(self, x: Array, penalty: Array) -> Array:
        pull = x.reshape(self.shape) * penalty[:, None, None]
        if not self.penalised_intercept:
            pull[:, :, -1] = 0
        return pull.reshape(x.shape)


class _Convex(_Batch):
    def __init__(
        self,
        data: TrainingSet,
        folds: list[Fold],
        strengths: list[float],
        loss: Loss,
        curvature: float,
    ) -> None:
        super().__init__(data, folds, len(strengths))
        xp = data.xp
        self.loss = loss
        C = data.index(np.repeat(strengths, len(folds)).astype(np.float64))
        self.penalty = (1 / (C * self.totals[self.fold])).astype(np.float32)
        stride = max(1, len(self.X) // max(20_000, 10 * self.shape[2]))
        sample = self.design(slice(None, None, stride))
        self.basis = None
        if self.shape[2] <= MAX_WHITENED_COLUMNS:
            spectrum, basis = xp.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
            self.basis = basis.astype(np.float32)
        else:
            spectrum = (sample * sample).mean(axis=0)
        spectrum = xp.maximum(spectrum, 1e-5).astype(np.float32)
        self.inverse = 1 / (curvature * spectrum + self.penalty[:, None])

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        gradient = self.shrinkage(x, self.penalty)
        loss = (gradient * x).sum(axis=1, dtype=np.float64) / 2
        scratch = 16 * len(x) * (self.k + 2) + 4 * self.shape[2]
        for rows in row_chunks(self.data.xp, len(self.X), scratch, at_least=256):
            design, weights = self.design(rows), self.row_weights[:, rows][self.fold]
            target = losses.targets(self.data.y[rows], self.data.n_classes)
            row_losses, slopes = self.loss(self.scores(x, design), target)
            loss += (row_losses * weights).sum(axis=1)
            slopes *= weights[:, None, :]
            gradient += self.gradient(slopes, design)
        return loss, gradient

    def precondition(self, vectors: Array) -> Array:
        lines = vectors.reshape(-1, self.shape[2])
        if self.basis is not None:
            lines = lines @ self.basis
        lines = (lines.reshape(self.shape) * self.inverse[:, None, :]).reshape(lines.shape)
        if self.basis is not None:
            lines = lines @ self.basis.T
        return lines.reshape(vectors.shape)

    def keep(self, positions: Array) -> None:
        self.fold, self.penalty = self.fold[positions], self.penalty[positions]
        self.inverse = self.inverse[positions]


class _LinearLearner(NativeLearner):
    @abstractmethod
    def solve(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> Array: ...

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        solution = self.solve(data, folds, self.complete(grid), budget)
        solution = solution.reshape(len(grid), len(folds), -1, data.features.scaled.shape[1] + 1)
        models = [
            [Linear(x[:, :-1].copy(), x[:, -1].copy(), not self.margins) for x in point]
            for point in solution
        ]
        return evaluate(data, folds, models)


class Logistic(_LinearLearner):
    name = "logistic"
    cost = 2.0

    def solve(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> Array:
        curvature = 0.5 / data.n_classes
        problems = _Convex(data, folds, _positive(grid, "C"), losses.cross_entropy, curvature)
        return minimise(problems, problems.zeros(), budget)


class Svm(_LinearLearner):
    name = "svm"
    margins = True
    cost = 2.0

    def solve(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> Array:
        problems = _Convex(data, folds, _positive(grid, "C"), losses.squared_hinge, 2.0)
        problems.penalised_intercept = True  # as in scikit-learn's LinearSVC
        return minimise(problems, problems.zeros(), budget)


class Sgd(_LinearLearner):
    """Hinge loss, one against the rest. All problems share each mini-batch."""

    name = "sgd"
    margins = True

    def solve(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> Array:
        batch = _Batch(data, folds, len(grid))
        penalty = data.index(np.repeat(_positive(grid, "alpha"), len(folds)).astype(np.float32))
        n = len(batch.X)
        steps = int(np.clip(5 * n // SGD_BATCH_ROWS, *SGD_STEPS))
        size = min(n, max(SGD_BATCH_ROWS, n // steps))
        draws = data.index(data.rng().integers(n, size=(steps, size), dtype=np.int32))
        x = batch.zeros()
        optimiser = Adam(x)
        rate = 0.5 / batch.shape[2] ** 0.5
        for step in range(steps):
            rows = draws[step]
            design = batch.design(rows)
            target = losses.targets(data.y[rows], data.n_classes)
            slopes = losses.hinge_gradient(batch.scores(x, design), target)
            slopes *= (batch.row_weights[:, rows][batch.fold] * (n / size))[:, None, :]
            gradient = batch.gradient(slopes, design) + batch.shrinkage(x, penalty)
            optimiser.step(gradient, rate * (1 - step / steps))
            if budget.hurry:
                break
        return x


def _positive(grid: list[Params], name: str) -> list[float]:
    values = [float(point[name]) for point in grid]
    if not min(values) > 0:
        raise ValueError(f"{name} must be positive, not {min(values)}")
    return values
