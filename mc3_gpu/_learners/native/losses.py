"""Losses of scores (b, k, rows) against targets (k, rows), with k = 1 for two classes.

Each returns the loss (b, rows) and its gradient in the scores, which it may overwrite.
"""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace


def targets(y: Array, n_classes: int) -> Array:
    """(k, rows) of 0 and 1."""
    classes = array_namespace(y).arange(1 if n_classes == 2 else 0, n_classes)
    return (y == classes[:, None]).astype(np.float32)


def cross_entropy(scores: Array, target: Array) -> tuple[Array, Array]:
    xp = array_namespace(scores)
    if scores.shape[1] == 1:
        sign = 1 - 2 * target
        wrong = xp.maximum(scores * sign, -40.0)
        loss = xp.maximum(wrong, 0.0) + xp.log(1 + xp.exp(-xp.abs(wrong)))
        return loss[:, 0], xp.exp(wrong - loss) * sign
    scores -= scores.max(axis=1, keepdims=True)
    true = xp.einsum("bkr,kr->br", scores, target)
    xp.exp(xp.maximum(scores, -40.0, out=scores), out=scores)
    total = scores.sum(axis=1)
    scores *= (1 / total)[:, None]
    scores -= target
    return xp.log(total) - true, scores


def squared_hinge(scores: Array, target: Array) -> tuple[Array, Array]:
    xp = array_namespace(scores)
    sign = 1 - 2 * target
    scores *= sign
    scores += 1
    xp.maximum(scores, 0.0, out=scores)
    loss = xp.einsum("bkr,bkr->br", scores, scores)
    scores *= 2 * sign
    return loss, scores


def hinge_gradient(scores: Array, target: Array) -> Array:
    sign = 1 - 2 * target
    return (scores * sign > -1) * sign
