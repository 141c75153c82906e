"""Trains one network on probabilities, on the host."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.mlp import Network
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._network import gelu_gradient, gelu_layer, input_layer

HIDDEN = (64, 64)
UNITS_PER_CLASS, MAX_UNITS = 12, 256
BATCH_ROWS = 256
PASSES = 25
RATE = 0.008
DECAY = 0.02
WARM_UP = 0.02
MAX_RAMPS, RAMP_COLUMNS, MIN_RAMP_WIDTH = 16, 384, 0.1


def imitation(
    X: np.ndarray, n_numeric: int, proba: np.ndarray, seed: int, advance: Callable[[float], Any]
) -> Network:
    """`X` is of unit scale, with `n_numeric` numbers first. `advance` takes the parts done."""
    rng, (knots, slopes) = np.random.default_rng(seed), _ramps(X[:, :n_numeric])
    hidden = [min(MAX_UNITS, max(units, UNITS_PER_CLASS * proba.shape[1])) for units in HIDDEN]
    sizes = [X.shape[1] + knots.size, *hidden, proba.shape[1]]
    shapes = [(1, outputs, inputs + 1) for inputs, outputs in itertools.pairwise(sizes)]
    flat, gradient = np.zeros((2, sum(map(math.prod, shapes))), np.float32)
    matrices, partials = _split(flat, shapes), _split(gradient, shapes)
    for matrix in matrices[:-1]:
        matrix[...] = rng.standard_normal(matrix.shape) / matrix.shape[2] ** 0.5
    matrices[-1][0, :, -1] = np.log(proba.mean(axis=0) + 1e-6)

    optimiser, batches = Adam(flat), max(1, len(X) // BATCH_ROWS)
    for done in range(PASSES):
        for step, rows in enumerate(np.array_split(rng.permutation(len(X)), batches)):
            _backpropagate(
                input_layer(X, rows[None], knots, slopes), proba[rows], matrices, partials
            )
            part = (done + (step + 0.5) / batches) / PASSES
            rate = RATE * min(part / WARM_UP, 1 - part)
            optimiser.step(gradient, rate, 1 - rate * DECAY)
        advance(1 / PASSES)
    weights = [matrix[0, :, :-1].T.copy() for matrix in matrices]
    return Network(knots, slopes, weights, [matrix[0, :, -1:].T.copy() for matrix in matrices])


def _backpropagate(
    first: np.ndarray, proba: np.ndarray, matrices: list[np.ndarray], partials: list[np.ndarray]
) -> None:
    """Fill `partials` with the gradient of the cross-entropy."""
    layers, gates = [first], []
    for matrix in matrices[:-1]:
        layer, gate = gelu_layer(matrix, layers[-1])
        layers.append(layer)
        gates.append(gate)
    delta = (softmax(matrices[-1] @ layers[-1], axis=1).mT - proba) / np.float32(len(proba))
    for at in reversed(range(len(layers))):
        np.matmul(delta.mT, layers[at].mT, out=partials[at])
        if at:
            delta = gelu_gradient(delta, matrices[at], layers[at], gates[at - 1])


def _ramps(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and slopes of ramps that tile each column's quantiles."""
    count = min(MAX_RAMPS, RAMP_COLUMNS // max(1, numbers.shape[1]))
    sample = np.sort(numbers[:: max(1, len(numbers) // 10_000)], axis=0)
    edges = sample[(np.linspace(0.005, 0.995, count + 1) * (len(sample) - 1)).astype(np.int64)]
    return (edges[1:] + edges[:-1]) / 2, 1 / np.maximum(np.diff(edges, axis=0), MIN_RAMP_WIDTH)


def _split(flat: np.ndarray, shapes: list[tuple[int, int, int]]) -> list[np.ndarray]:
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
