"""Solves FWLC's normal equations, by factorising the Gram matrix or by conjugate gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg
from sklearn.exceptions import ConvergenceWarning

from mc3_gpu._device import Array, array_namespace
from mc3_gpu.ops._fwlc_problem import FwlcProblem, make_no_solution_error

MAX_ATTEMPTS = 8
FLOOR_GROWTH = 30
RESIDUAL_TOLERANCE = 1e-6


MAX_ITERATIONS = 500
CHECK_EVERY = 5  # Each check of the residual makes the host wait for the device.
TOLERANCE = {"float32": 1e-5, "float64": 1e-8}
# A residual this small leaves about a millionth of the possible gain, not worth a warning.
USABLE_TOLERANCE = 1e-3
# With more features than this, the preconditioner ignores their correlations.
MAX_CORRELATED_FEATURES = 3000


def solve_directly(problem: FwlcProblem, ridges: Sequence[float]) -> list[Array]:
    """Return a float64 (M, F) solution for each ridge, by factorising the Gram matrix.

    Raises ValueError if there is no finite solution.
    """
    xp = problem.xp
    gram = problem.gram()
    # Rounding errors are relative to each row's and column's scale. With a unit diagonal, one
    # floor on the ridge covers them all, however wildly the features are scaled.
    diagonal = gram.diagonal()
    scale = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, 1.0))
    gram *= scale
    gram *= scale[:, None]
    right = problem.compute_right_hand_side().ravel() * scale
    target_norm = problem.weight.sum(dtype=np.float64)

    solutions = []
    for ridge in ridges:
        for attempt in range(MAX_ATTEMPTS):
            penalty = xp.maximum(ridge * scale**2, problem.ridge_floor * FLOOR_GROWTH**attempt)
            solve = _make_solver(gram, penalty)
            solution = solve(right)
            if _is_valid_solution(gram, penalty, right, solution, target_norm):
                break
        else:
            raise make_no_solution_error()
        if problem.dtype == np.float32:
            # One Newton step on the gradient from the rows removes most of the Gram matrix's
            # rounding. A large step would be rounding itself, in a collinear direction.
            v = (solution * scale).reshape(1, *problem.shape)
            gradient = problem.apply_normal_matrix(v, minus_target=True).ravel() * scale
            step = solve(gradient + penalty * solution)
            solution = xp.where(
                step @ step < 0.25 * (solution @ solution), solution - step, solution
            )
        solutions.append((solution * scale).reshape(problem.shape))
        del solve  # Its factor is as large as the Gram matrix.
    return solutions


def _make_solver(gram: Array, penalty: Array) -> Callable[[Array], Array]:
    """Return a function of b that solves (gram + diag(penalty)) x = b, and can fail silently."""
    xp = array_namespace(gram)
    system = gram.copy()
    system.reshape(-1)[:: len(system) + 1] += penalty
    if xp is not np:
        return lambda right: xp.linalg.solve(system, right)
    try:
        factor = scipy.linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return lambda right: np.full_like(right, np.nan)
    return lambda right: scipy.linalg.cho_solve(factor, right, check_finite=False)


def _is_valid_solution(
    gram: Array, penalty: Array, right: Array, solution: Array, target_norm: Array
) -> bool:
    """Return whether `solution` solves the equations, and explains 0 to 100% of the target."""
    residual = gram @ solution + penalty * solution - right
    solved = residual @ residual <= RESIDUAL_TOLERANCE**2 * (right @ right)
    explained = solution @ right
    return bool(solved & (explained >= 0) & (explained <= 1.001 * target_norm))


def solve_iteratively(problem: FwlcProblem, ridges: Sequence[float]) -> list[Array]:
    """Return a float64 (M, F) solution for each ridge, by preconditioned conjugate gradients.

    The Gram matrix is never built, and each pass over the rows serves all ridges. Gives a
    `ConvergenceWarning` if it stops short, and raises ValueError if there is no finite solution.
    """
    xp = problem.xp
    kronecker = _KroneckerPreconditioner(problem, ridges)
    residual = xp.stack([problem.compute_right_hand_side()] * len(ridges))
    solution = xp.zeros_like(residual)
    direction = kronecker.solve(residual)
    size = initial_size = _batched_dot(residual, direction)
    goal = TOLERANCE[problem.dtype.name] ** 2 * initial_size

    for iteration in range(1, MAX_ITERATIONS + 1):
        product = problem.apply_normal_matrix(direction) + kronecker.penalty * direction
        curvature = _batched_dot(direction, product)
        active = (size > goal) & (curvature > 0)
        step = active * size / xp.where(active, curvature, 1.0)
        solution += step * direction
        residual -= step * product
        preconditioned = kronecker.solve(residual)
        size, previous = _batched_dot(residual, preconditioned), size
        direction = preconditioned + active * size / xp.where(active, previous, 1.0) * direction
        if iteration % CHECK_EVERY == 0 and not bool((size > goal).any()):
            break

    # The recurrence drifts from the true residual, so the check starts again from the rows.
    gradient = problem.apply_normal_matrix(solution, minus_target=True)
    gradient += kronecker.penalty * solution
    remaining = _batched_dot(gradient, kronecker.solve(gradient)) / xp.maximum(initial_size, 1e-300)
    relative_residual = math.sqrt(abs(float(remaining.max())))
    if not math.isfinite(relative_residual):
        raise make_no_solution_error()
    if relative_residual > USABLE_TOLERANCE:
        warnings.warn(
            f"FWLC stopped at a relative residual of {relative_residual:.1e}. Raise the ridge.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return list(solution)


def _batched_dot(first: Array, second: Array) -> Array:
    """Return the inner products (R, 1, 1) of two stacks of matrices (R, M, F)."""
    return (first * second).sum(axis=(1, 2), keepdims=True)


class _KroneckerPreconditioner:
    """Inverts an approximate Gram matrix, in which every row has the mean products p_i . p_j.

    That matrix is the Kronecker product of these (M, M) `overlaps` and the (F, F) feature moments,
    so it removes the collinearity of both the learners and the features.
    """

    def __init__(self, problem: FwlcProblem, ridges: Sequence[float]) -> None:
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
            raise make_no_solution_error()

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
