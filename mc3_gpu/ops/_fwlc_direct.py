"""Solves FWLC's normal equations by factorising the Gram matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg

from mc3_gpu._device import Array, array_namespace
from mc3_gpu.ops._fwlc_problem import Problem, no_solution_error

MAX_ATTEMPTS = 8
FLOOR_GROWTH = 30
RESIDUAL_TOLERANCE = 1e-6


def solve_directly(problem: Problem, ridges: Sequence[float]) -> list[Array]:
    """One float64 (M, F) solution for each ridge."""
    xp = problem.xp
    gram = problem.gram()
    # Rounding errors are relative to each row's and column's scale. With a unit diagonal, one
    # floor on the ridge covers them all, however wildly the features are scaled.
    diagonal = gram.diagonal()
    scale = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, 1.0))
    gram *= scale
    gram *= scale[:, None]
    right = problem.right_side().ravel() * scale
    target_norm = problem.weight.sum(dtype=np.float64)

    solutions = []
    for ridge in ridges:
        for attempt in range(MAX_ATTEMPTS):
            penalty = xp.maximum(ridge * scale**2, problem.ridge_floor * FLOOR_GROWTH**attempt)
            solve = _solver(gram, penalty)
            solution = solve(right)
            if _is_sound(gram, penalty, right, solution, target_norm):
                break
        else:
            raise no_solution_error()
        if problem.dtype == np.float32:
            # One Newton step on the gradient from the rows removes most of the Gram matrix's
            # rounding. A large step would be rounding itself, in a collinear direction.
            v = (solution * scale).reshape(1, *problem.shape)
            gradient = problem.normal_product(v, minus_target=True).ravel() * scale
            step = solve(gradient + penalty * solution)
            solution = xp.where(
                step @ step < 0.25 * (solution @ solution), solution - step, solution
            )
        solutions.append((solution * scale).reshape(problem.shape))
        del solve  # Its factor is as large as the Gram matrix.
    return solutions


def _solver(gram: Array, penalty: Array) -> Callable[[Array], Array]:
    """Solves (gram + diag(penalty)) x = b. It may return rubbish, as CuPy's solvers do."""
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


def _is_sound(
    gram: Array, penalty: Array, right: Array, solution: Array, target_norm: Array
) -> bool:
    """Whether the equations hold, and the fit explains between none and all of the target."""
    residual = gram @ solution + penalty * solution - right
    solved = residual @ residual <= RESIDUAL_TOLERANCE**2 * (right @ right)
    explained = solution @ right
    return bool(solved & (explained >= 0) & (explained <= 1.001 * target_norm))
