"""Solves FWLC's normal equations without the Gram matrix, by conjugate gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mc3_gpu._device import Array
from mc3_gpu.ops._fwlc_problem import Problem, no_solution_error

MAX_ITERATIONS = 500
CHECK_EVERY = 5  # Each look at the residual makes the host wait for the device.
TOLERANCE = {"float32": 1e-5, "float64": 1e-8}
# A residual this small leaves about a millionth of the possible gain, not worth a warning.
USABLE_TOLERANCE = 1e-3
# With more features than this, the preconditioner ignores their correlations.
MAX_CORRELATED_FEATURES = 3000


def solve_iteratively(problem: Problem, ridges: Sequence[float]) -> list[Array]:
    """One float64 (M, F) solution for each ridge. All ridges share each pass over the rows."""
    xp = problem.xp
    kronecker = _Kronecker(problem, ridges)
    residual = xp.stack([problem.right_side()] * len(ridges))
    solution = xp.zeros_like(residual)
    direction = kronecker.solve(residual)
    size = initial_size = _dot(residual, direction)
    goal = TOLERANCE[problem.dtype.name] ** 2 * initial_size

    for iteration in range(1, MAX_ITERATIONS + 1):
        product = problem.normal_product(direction) + kronecker.penalty * direction
        curvature = _dot(direction, product)
        active = (size > goal) & (curvature > 0)
        step = active * size / xp.where(active, curvature, 1.0)
        solution += step * direction
        residual -= step * product
        preconditioned = kronecker.solve(residual)
        size, previous = _dot(residual, preconditioned), size
        direction = preconditioned + active * size / xp.where(active, previous, 1.0) * direction
        if iteration % CHECK_EVERY == 0 and not bool((size > goal).any()):
            break

    # The recurrence drifts from the true residual, so the check starts again from the rows.
    gradient = problem.normal_product(solution, minus_target=True) + kronecker.penalty * solution
    left = _dot(gradient, kronecker.solve(gradient)) / xp.maximum(initial_size, 1e-300)
    _report(math.sqrt(abs(float(left.max()))))
    return list(solution)


def _report(relative_residual: float) -> None:
    if not math.isfinite(relative_residual):
        raise no_solution_error()
    if relative_residual > USABLE_TOLERANCE:
        warnings.warn(
            f"FWLC stopped at a relative residual of {relative_residual:.1e}. Raise the ridge.",
            ConvergenceWarning,
            stacklevel=2,
        )


def _dot(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=(1, 2), keepdims=True)


class _Kronecker:
    """Inverts the Gram matrix as it would be if all rows had the mean overlaps p_i . p_j.

    That matrix is the Kronecker product of the (M, M) overlaps and the (F, F) feature moments,
    so it removes the collinearity of both the learners and the features.
    """

    def __init__(self, problem: Problem, ridges: Sequence[float]) -> None:
        xp = problem.xp
        n_learners, n_features = problem.shape
        correlated = n_features <= MAX_CORRELATED_FEATURES
        overlaps = xp.zeros((n_learners, n_learners))
        moments = xp.zeros((n_features, n_features) if correlated else n_features)
        for rows in problem.chunks(n_features + 2 * n_learners * problem.proba.shape[2]):
            root = xp.sqrt(problem.weight[rows, None])
            proba = (problem.proba[rows] * root[:, None]).transpose(1, 0, 2).reshape(n_learners, -1)
            overlaps += proba @ proba.T
            features = problem.features[rows] * root
            moments += features.T @ features if correlated else (features * features).sum(axis=0)
        overlaps /= xp.maximum(problem.weight.sum(dtype=np.float64), 1e-300)
        if not bool(xp.isfinite(overlaps.sum() + moments.sum())):
            raise no_solution_error()

        # The direct solver's floor, with the product's diagonal standing in for the true one.
        overlap_mean = overlaps.diagonal().mean()
        squares = moments.diagonal() if correlated else moments
        floors = problem.ridge_floor * xp.where(
            squares * overlap_mean > 0, squares * overlap_mean, 1.0
        )
        self.penalty = xp.stack([xp.maximum(floors, ridge) for ridge in ridges])[:, None, :]

        learner_values, self._learner_basis = xp.linalg.eigh(overlaps)
        # Dividing the features by the penalty's root turns the penalty into the identity.
        self._scale = 1 / xp.sqrt(self.penalty)
        self._feature_basis = None
        feature_values = squares * self._scale**2
        if correlated:
            decomposed = [xp.linalg.eigh(moments * scale * scale.T) for scale in self._scale]
            feature_values = xp.stack([values for values, _ in decomposed])[:, None, :]
            self._feature_basis = xp.stack([basis for _, basis in decomposed])
        self._values = xp.maximum(learner_values, 0)[:, None] * xp.maximum(feature_values, 0) + 1

    def solve(self, stack: Array) -> Array:
        """Apply the inverse to each (M, F) matrix of a stack, with that matrix's ridge."""
        basis = self._feature_basis
        stack = self._learner_basis.T @ (stack * self._scale)
        if basis is None:
            stack = stack / self._values
        else:
            stack = (stack @ basis / self._values) @ basis.transpose(0, 2, 1)
        return self._learner_basis @ stack * self._scale
