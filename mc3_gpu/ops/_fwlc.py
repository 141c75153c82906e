"""Feature-weighted linear combination (FWLC): fitting and scoring.

Learner i's weight on row s is v_i . f_s, and the row's scores are the weighted sum of the
learners' probabilities. The (n l) x (M F) design matrix of that model is never built.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels, row_chunks, working_dtype
from mc3_gpu.ops._fwlc_problem import FwlcProblem
from mc3_gpu.ops._fwlc_solvers import solve_directly, solve_iteratively

# The largest M * F whose Gram matrix is built: it and its factor then take 400 MB.
MAX_DIRECT_UNKNOWNS = 5000
ROWS_PER_BLOCK = 128  # As in fwlc_scores.cu.


def fwlc_solve(
    proba: Array,
    features: Array,
    y: Array,
    ridges: Sequence[float],
    weight: Array | None = None,
    true_class_only: bool = False,
) -> list[Array]:
    """Fit FWLC by ridge regression, and return coefficients v (M, F) for each of `ridges`.

    `proba` is (n, M, l), `features` (n, F) and `y` (n,), in 0..l-1. `weight` (n,) multiplies each
    row's squared errors. `true_class_only` fits only the true class's score, to 1, as the paper's
    Eq. 2 is printed. The host synchronises with the GPU only to check the solutions.
    """
    problem = FwlcProblem.build(proba, features, y, weight, true_class_only)
    direct = proba.shape[1] * features.shape[1] <= MAX_DIRECT_UNKNOWNS
    solve = solve_directly if direct else solve_iteratively
    with np.errstate(over="ignore", invalid="ignore"):  # The solvers check, and raise.
        solutions = solve(problem, ridges) if len(ridges) else []
    return [v.astype(problem.dtype) for v in solutions]


def fwlc_scores(proba: Array, features: Array, v: Array) -> Array:
    """Return FWLC's raw scores (n, l) from `proba` (n, M, l), `features` (n, F) and `v` (M, F)."""
    xp = array_namespace(proba)
    dtype = working_dtype(proba, features)
    proba, features, v = (xp.ascontiguousarray(a, dtype=dtype) for a in (proba, features, v))
    n_rows, n_learners, n_classes = proba.shape
    out = xp.empty((n_rows, n_classes), dtype=dtype)
    if xp is np:
        for rows in row_chunks(np, n_rows, 8 * n_learners * out.itemsize):
            np.matmul((features[rows] @ v.T)[:, None, :], proba[rows], out=out[rows, None, :])
        return out
    kernels.launch(
        "fwlc_scores",
        kernels.typed_name("fwlc_scores", dtype),
        -(-n_rows // ROWS_PER_BLOCK),
        proba,
        features,
        v,
        out,
        np.int64(n_rows),
        *map(np.int32, (n_learners, n_classes, features.shape[1])),
    )
    return out
