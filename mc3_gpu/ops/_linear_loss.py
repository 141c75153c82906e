"""Convex losses of many linear models at once, with their gradients."""

from __future__ import annotations

import enum

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels


class Loss(enum.IntEnum):
    """Numbered as in the kernel. The hinges take one class against the rest."""

    CROSS_ENTROPY = 0
    SQUARED_HINGE = 1
    HINGE = 2


def linear_loss(loss: Loss, scores: Array, labels: Array, weights: Array, folds: Array) -> Array:
    """Each problem's weighted sum of losses, in float64. `scores` becomes its gradient.

    `scores` is contiguous float32 (problems, k, rows), with k = 1 for two classes.
    Problem i weighs the rows by `weights[folds[i]]`.
    """
    xp = array_namespace(scores)
    n_problems, k, n_rows = scores.shape
    if xp is np:
        own = labels == np.arange(k)[:, None] + (k == 1)
        row_losses = _TWINS[loss](scores, own.astype(np.float32))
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
        *kernels.dense("i4 f4 i8", labels, weights, folds),
        sums,
        np.int64(n_rows),
        *map(np.int32, (k, parts, loss)),
    )
    return sums.sum(axis=1)


def _cross_entropy(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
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
    sign = _to_excess(scores, target)
    loss = np.einsum("bkr,bkr->br", scores, scores)
    scores *= 2 * sign
    return loss


def _hinge(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    sign = _to_excess(scores, target)
    loss = scores.sum(axis=1)
    np.multiply(scores > 0, sign, out=scores)
    return loss


def _to_excess(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Turn the scores into how far they fall short of the margin, and give that turn's sign."""
    sign = 1 - 2 * target
    scores *= sign
    scores += 1
    np.maximum(scores, 0.0, out=scores)
    return sign


_TWINS = {
    Loss.CROSS_ENTROPY: _cross_entropy,
    Loss.SQUARED_HINGE: _squared_hinge,
    Loss.HINGE: _hinge,
}
