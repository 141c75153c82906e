"""Solves FWLC's normal equations by factorising the Gram matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg

from mc3_gpu._device import Array, array_namespace
from mc3_gpu.ops._fwlc_problem import Problem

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

    # Independent errors of size eps have a spectral norm near 2 eps sqrt(trace).
    floor = 2 * float(np.finfo(problem.dtype).eps) * math.sqrt(len(gram))
    solutions = []
    for ridge in ridges:
        for attempt in range(MAX_ATTEMPTS):
            penalty = xp.maximum(ridge * scale**2, floor * FLOOR_GROWTH**attempt)
            solution = _solve(gram, penalty, right)
            if _is_sound(gram, penalty, right, solution, target_norm):
                break
        else:
            raise ValueError(
                "FWLC's normal equations have no finite solution. Check the probabilities and "
                "features for NaN, infinities or huge values, and standardise the features."
            )
        solutions.append((solution * scale).reshape(problem.shape))
    return solutions


def _solve(gram: Array, penalty: Array, right: Array) -> Array:
    """May return rubbish, as CuPy's solvers do when they fail."""
    xp = array_namespace(gram)
    system = gram.copy()
    system.reshape(-1)[:: len(system) + 1] += penalty
    if xp is not np:
        return xp.linalg.solve(system, right)
    try:
        factor = scipy.linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return np.full_like(right, np.nan)
    return scipy.linalg.cho_solve(factor, right, check_finite=False)


def _is_sound(
    gram: Array, penalty: Array, right: Array, solution: Array, target_norm: Array
) -> bool:
    """Whether the equations hold, and the fit explains between none and all of the target."""
    residual = gram @ solution + penalty * solution - right
    solved = residual @ residual <= RESIDUAL_TOLERANCE**2 * (right @ right)
    explained = solution @ right
    return bool(solved & (explained >= 0) & (explained <= 1.001 * target_norm))
