"""The steps between a neural network's matrix products, for all folds at once.

Layers are (folds, units + 1, rows), and their last unit is always 1. Gradients in a layer are
(folds, rows, units); on the host they are transposed views, so that every pass runs along the rows.
"""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels

# GELU as x * sigmoid(1.7 x). Saved networks depend on it.
GELU_SLOPE = 1.7
TILE = 32


def input_layer(X: Array, rows: Array, knots: Array, slopes: Array) -> Array:
    """Build the input layer for `rows` (folds, rows): `X`, its piecewise-linear encoding, and 1.

    Each of the leading columns is encoded as `clip((x - knot) * slope, -0.5, 0.5)`, with `knots`
    and `slopes` of shape (pieces, leading columns).
    """
    xp = array_namespace(X)
    (n_folds, n_rows), n_columns = rows.shape, X.shape[1]
    layer = xp.empty((n_folds, n_columns + knots.size + 1, n_rows), np.float32)
    if xp is not np:
        arrays = kernels.dense("f4 i8 f4 f4", X, rows, knots, slopes)
        sizes = (n_folds, n_rows, n_columns, knots.shape[1], knots.size)
        _launch("inputs", kernels.blocks_for(layer.size), *arrays, layer, *map(np.int32, sizes))
        return layer
    layer[:, :n_columns] = X.take(rows, axis=0).mT  # twice as fast as indexing
    layer[:, -1] = 1
    pieces = layer[:, n_columns:-1].reshape(n_folds, *knots.shape, n_rows)
    np.subtract(layer[:, None, : knots.shape[1]], knots[:, :, None], out=pieces)
    pieces *= slopes[:, :, None]
    pieces.clip(-0.5, 0.5, out=pieces)
    return layer


def gelu_layer(weights: Array, below: Array) -> tuple[Array, Array]:
    """Return the layer GELU(`weights @ below`), and its sigmoid gates (folds, units, rows)."""
    xp = array_namespace(below)
    n_folds, n_units, n_rows = shape = (*weights.shape[:2], below.shape[2])
    layer = xp.empty((n_folds, n_units + 1, n_rows), np.float32)
    if xp is not np:
        gates, scalars = weights @ below, (*map(np.int32, shape), np.float32(GELU_SLOPE))
        _launch("gelu", kernels.blocks_for(layer.size), gates, layer, *scalars)
        return layer, gates
    layer[:, -1] = 1
    gates = np.empty(shape, np.float32)
    for fold, gate in enumerate(gates):  # one at a time, to stay in the cache
        units = np.matmul(weights[fold], below[fold], out=layer[fold, :-1])
        np.tanh(np.multiply(units, GELU_SLOPE / 2, out=gate), out=gate)
        gate *= 0.5
        gate += 0.5
        units *= gate
    return layer, gates


def gelu_gradient(delta: Array, weights: Array, layer: Array, gates: Array) -> Array:
    """Backpropagate `delta`, the gradient in `weights @ layer`, to the inputs of `layer`'s GELU.

    `layer` and `gates` come from `gelu_layer`, and `gates` may be overwritten.
    """
    xp = array_namespace(delta)
    n_folds, n_units, n_rows = gates.shape
    if xp is not np:
        below = xp.empty((n_folds, n_rows, n_units), np.float32)
        tiles = n_folds * -(-n_units // TILE) * -(-n_rows // TILE)
        scalars = np.int32(n_units), np.int32(n_rows), np.float32(GELU_SLOPE)
        _launch("gelu_gradient", tiles, delta @ weights, layer, gates, below, *scalars)
        return below
    scratch = np.empty_like(gates[0])
    for fold, slope in enumerate(gates):
        np.subtract(1, slope, out=scratch)
        scratch *= layer[fold, :-1]
        scratch *= GELU_SLOPE
        slope += scratch
        slope *= np.matmul(weights[fold, :, :-1].T, delta[fold].T, out=scratch)
    return gates.mT


def softmax_gradient(
    logits: Array, rows: Array, initial_logits: Array | None, labels: Array, weights: Array
) -> Array:
    """Return the gradient of each fold's mean weighted cross-entropy in `logits` (folds, l, rows).

    `initial_logits` (n, l) are added to `logits`, which may be overwritten. They, `labels` and
    `weights` cover the whole table, and `rows` (folds, rows) selects the batch.
    """
    xp = array_namespace(logits)
    n_folds, n_classes, n_rows = logits.shape
    if xp is not np:
        delta = xp.empty((n_folds, n_rows, n_classes), np.float32)
        arrays = kernels.dense("f4 i8 f4 i4 f4", logits, rows, initial_logits, labels, weights)
        sizes = map(np.int32, (*logits.shape, initial_logits is not None))
        _launch("softmax_gradient", kernels.blocks_for(rows.size), *arrays, delta, *sizes)
        return delta
    if initial_logits is not None:
        logits += initial_logits[rows].mT
    logits -= logits.max(axis=1, keepdims=True)
    # The floor keeps denormal numbers, which are slow on a CPU, out of later products.
    np.exp(np.maximum(logits, -40.0, out=logits), out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    logits[np.arange(n_folds)[:, None], labels[rows], np.arange(n_rows)] -= 1
    logits *= (weights[rows] / n_rows)[:, None]
    return logits.mT


def error_gradient(
    scores: Array, rows: Array, initial: Array | None, y: Array, weights: Array, *, absolute: bool
) -> Array:
    """Return the gradient of each fold's mean weighted error in `scores` (folds, 1, rows).

    The error is half the squared one, or the `absolute` one. The other arguments are as in
    `softmax_gradient`.
    """
    xp, n_rows = array_namespace(scores), rows.shape[1]
    if xp is not np:
        delta = xp.empty((*rows.shape, 1), np.float32)
        arrays = kernels.dense("f4 i8 f4 f4 f4", scores, rows, initial, y, weights)
        sizes = map(np.int32, (*rows.shape, initial is not None, absolute))
        _launch("error_gradient", kernels.blocks_for(rows.size), *arrays, delta, *sizes)
        return delta
    errors = scores[:, 0] + (0 if initial is None else initial[rows, 0]) - y[rows]
    return ((np.sign(errors) if absolute else errors) * (weights[rows] / n_rows))[:, :, None]


def _launch(name: str, blocks: int | kernels.AtMost, *args: Array) -> None:
    kernels.launch("network", f"network_{name}", blocks, *args)
