"""Linear discriminant analysis from per-fold sums."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._learners.base import FoldFit, Params, evaluate
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Linear
from mc3_gpu._learners.native.shared import TINY, NativeLearner, fold_sums, log_shares, one_hot
from mc3_gpu._tables.features.training_set import Fold, TrainingSet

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

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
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
        models = [[model(sums, p["shrinkage"]) for sums in by_fold] for p in self.complete(grid)]
        return evaluate(data, folds, models)


def _row_span(data: TrainingSet) -> Array:
    """An orthonormal basis (d, at most MAX_DIMENSIONS) of a sample of rows."""
    n = len(data.labels)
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
