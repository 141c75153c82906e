"""Ridge classification on Nyström features of an RBF kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._learners.base import Fold, FoldFit, Job, Params
from mc3_gpu._learners.features import Features
from mc3_gpu._learners.native.shared import NativeLearner, fold_sums, membership, one_hot
from mc3_gpu._plain import plain


def rbf(X: Array, landmarks: Array, gamma: float) -> Array:
    xp = array_namespace(X)
    out = X @ (landmarks.T * (2 * gamma))
    out -= gamma * (X * X).sum(axis=1, keepdims=True)
    out -= gamma * (landmarks * landmarks).sum(axis=1)
    # The floor keeps denormal numbers, which are slow on a CPU, out of the Gram matrix.
    return xp.exp(xp.maximum(out, -30.0, out=out), out=out)


@plain("kernel")
@dataclass(eq=False)
class KernelModel:
    landmarks: Array
    gamma: float
    coef: Array
    intercept: Array

    def predict(self, features: Features) -> Array:
        return _scores(features.scaled, self.landmarks, self.gamma, self.coef) + self.intercept


def _scores(X: Array, landmarks: Array, gamma: float, coef: Array) -> Array:
    xp = array_namespace(X)
    out = xp.empty((len(X), coef.shape[1]), np.float32)
    for rows in row_chunks(xp, len(X), 8 * len(landmarks), at_least=256):
        out[rows] = rbf(X[rows], landmarks, gamma) @ coef
    return out


class Kernel(NativeLearner):
    """`gamma` is in units of 1 / the rows' total variance; `n_components` counts landmarks."""

    name = "kernel"
    margins = True
    cost = 5.0

    def fit(self, job: Job, folds: list[Fold], grid: list[Params]) -> list[list[FoldFit]]:
        grid = self.complete(grid)
        fits: dict[int, list[FoldFit]] = {}
        kernels = [(point["gamma"], point["n_components"]) for point in grid]
        for kernel in dict.fromkeys(kernels):
            positions = [i for i, other in enumerate(kernels) if other == kernel]
            alphas = [grid[i]["alpha"] for i in positions]
            fits.update(zip(positions, _fit(job, folds, *kernel, alphas), strict=True))
        return [fits[i] for i in range(len(grid))]


def _fit(
    job: Job, folds: list[Fold], gamma: float, n_landmarks: int, alphas: list[float]
) -> list[list[FoldFit]]:
    xp, X = job.xp, job.features.scaled
    rows = np.flatnonzero(membership(job, folds).any(axis=0))
    landmarks = X[job.index(job.rng().choice(rows, min(n_landmarks, len(rows)), replace=False))]
    gamma = gamma / max(float(landmarks.var(axis=0).sum()), 1e-6)

    def statistics(rows: Array) -> tuple[Array, ...]:
        root = xp.sqrt(job.w[rows])[:, None]
        phi, target = rbf(X[rows], landmarks, gamma) * root, one_hot(job, rows) * root
        return phi.T @ phi, phi.T @ target, phi.T @ root, (target * root).sum(axis=0)

    sums = fold_sums(job, folds, statistics, 8 * len(landmarks))
    norm = rbf(landmarks, landmarks, gamma).astype(np.float64)
    fits: list[list[FoldFit]] = [[] for _ in alphas]
    for fold, (gram, moments, column_sums, counts) in zip(folds, sums, strict=True):
        prior = counts / counts.sum()
        # The floor covers the rounding of the float32 products, and repeated landmarks.
        gram += (2e-7 * xp.trace(gram) / len(gram) ** 0.5 + 1e-9) * xp.eye(len(gram))
        coefs = [
            xp.linalg.solve(gram + alpha * norm, moments - column_sums * prior).astype(np.float32)
            for alpha in alphas
        ]
        prior = prior.astype(np.float32)
        scores = _scores(X[job.index(fold.test)], landmarks, gamma, xp.concatenate(coefs, axis=1))
        scores = scores.reshape(len(scores), len(alphas), -1)
        for position, coef in enumerate(coefs):
            model = KernelModel(landmarks, gamma, coef, prior)
            fits[position].append(FoldFit(model, scores[:, position] + prior))
    return fits
