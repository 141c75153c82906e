"""Convex losses of many linear models at once, with their gradients."""

from __future__ import annotations

import enum

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels

SMOOTHING = 0.1
"""The absolute error of a residual r of about unit scale is smoothed to sqrt(r^2 + SMOOTHING^2)."""


class Loss(enum.IntEnum):
    """The loss functions, numbered as in the kernel. The hinge losses are one-vs-rest."""

    CROSS_ENTROPY = 0
    SQUARED_HINGE = 1
    HINGE = 2
    SQUARED_ERROR = 3
    """Half of it, so that its second derivative is 1."""
    ABSOLUTE_ERROR = 4


def linear_loss(loss: Loss, scores: Array, y: Array, weights: Array, folds: Array) -> Array:
    """Return each problem's weighted sum of losses, and overwrite `scores` with its gradient.

    `scores` is contiguous float32 (problems, k, rows), with k = 1 for two classes or a number. `y`
    holds class positions or numbers. Problem i weighs the rows by `weights[folds[i]]`. The sums are
    float64.
    """
    xp = array_namespace(scores)
    n_problems, k, n_rows = scores.shape
    if xp is np:
        target = y[None] if k == 1 else y == np.arange(k)[:, None]
        row_losses = _NUMPY_LOSSES[loss](scores, target.astype(np.float32))
        weights = weights[folds]
        scores *= weights[:, None]
        return (row_losses * weights).sum(axis=1).astype(np.float64)
    at_once = kernels.resident_blocks("linear_loss", "linear_loss")
    parts = max(1, min(-(-n_rows // kernels.THREADS), at_once // n_problems))
    sums = xp.empty((n_problems, parts * kernels.THREADS // 32), np.float64)
    kernels.launch(
        "linear_loss",
        "linear_loss",
        n_problems * parts,
        scores,
        *kernels.dense("f4 f4 i8", y, weights, folds),
        sums,
        np.int64(n_rows),
        *map(np.int32, (k, parts, loss)),
        np.float32(SMOOTHING),
    )
    return sums.sum(axis=1)


def _cross_entropy(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return log losses (problems, rows) for a one-hot `target`; `scores` becomes the gradient."""
    # The floors keep denormal numbers, which are slow on a CPU, out of later products.
    if len(target) == 1:
        sign = 1 - 2 * target
        scores *= sign
        np.maximum(scores, -40.0, out=scores)
        loss = np.maximum(scores, 0.0) + np.log(1 + np.exp(-np.abs(scores)))
        scores -= loss
        np.exp(scores, out=scores)
        scores *= sign
        return loss[:, 0]
    scores -= scores.max(axis=1, keepdims=True)
    true = np.einsum("bkr,kr->br", scores, target)
    np.exp(np.maximum(scores, -40.0, out=scores), out=scores)
    total = scores.sum(axis=1)
    scores *= (1 / total)[:, None]
    scores -= target
    return np.log(total) - true


def _squared_hinge(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return squared hinge losses (problems, rows); `scores` becomes the gradient."""
    sign = _to_margin_violations(scores, target)
    loss = np.einsum("bkr,bkr->br", scores, scores)
    scores *= 2 * sign
    return loss


def _hinge(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return hinge losses (problems, rows); `scores` becomes the gradient."""
    sign = _to_margin_violations(scores, target)
    loss = scores.sum(axis=1)
    np.multiply(scores > 0, sign, out=scores)
    return loss


def _to_margin_violations(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Overwrite `scores` with max(0, 1 - y * score), where y is 1 or -1, and return -y."""
    sign = 1 - 2 * target
    scores *= sign
    scores += 1
    np.maximum(scores, 0.0, out=scores)
    return sign


def _squared_error(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return halved squared errors (problems, rows); `scores` becomes the gradient."""
    scores -= target
    return scores[:, 0] ** 2 / 2


def _absolute_error(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return smoothed absolute errors (problems, rows); `scores` becomes the gradient."""
    scores -= target
    loss = np.sqrt(scores * scores + SMOOTHING**2)
    scores /= loss
    return loss[:, 0]


_NUMPY_LOSSES = {
    Loss.CROSS_ENTROPY: _cross_entropy,
    Loss.SQUARED_HINGE: _squared_hinge,
    Loss.HINGE: _hinge,
    Loss.SQUARED_ERROR: _squared_error,
    Loss.ABSOLUTE_ERROR: _absolute_error,
}
