"""A fitted neural network, and the batched forward pass of several networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._learners.base import Model
from mc3_gpu._learners.models import Mean
from mc3_gpu._tables.features.features import Features
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._network import gelu_layer, input_layer

InputFunction = Callable[[Array], Array]
"""Maps row indices (n_networks, n_rows) to the input layer (n_networks, n_inputs + 1, n_rows)."""


@serializable("network")
@dataclass(eq=False)
class Network:
    """Dense layers with GELU between them, which return raw scores.

    The numeric columns also enter through a piecewise-linear encoding, which lets a small network
    bend sharply at a threshold, as a tree does. Each piece is `clip((x - knot) * slope, -0.5,
    0.5)`, and `knots` and `slopes` have shape (n_pieces, n_numeric_columns).
    """

    knots: Array
    slopes: Array
    weights: list[Array]
    biases: list[Array]

    def predict(self, features: Features) -> Array:
        """Return raw scores (n_rows, n_outputs) for the scaled features."""
        return _MeanOfNetworks(self.knots, self.slopes, _stack_weights([self])).predict(features)

    @staticmethod
    def mean_of(networks: list[Network]) -> Model:
        """Average the networks, computing the input layer once if their encodings are equal."""
        architectures = {
            (*(to_host(a).tobytes() for a in (n.knots, n.slopes)), *(w.shape for w in n.weights))
            for n in networks
        }
        if len(architectures) > 1:
            return Mean(networks)
        matrices = _stack_weights(networks)
        if len(matrices) == 1:  # a mean of linear maps is linear
            matrices = [matrices[0].mean(axis=0, keepdims=True)]
        return _MeanOfNetworks(networks[0].knots, networks[0].slopes, matrices)


@dataclass(eq=False)
class _MeanOfNetworks:
    """The average of networks of one architecture, with their weights stacked in `matrices`."""

    knots: Array
    slopes: Array
    matrices: list[Array]

    def predict(self, features: Features) -> Array:
        """Return the mean of the networks' raw scores (n_rows, n_outputs), in chunks of rows."""
        xp, inputs = features.xp, make_input_function(features.scaled, self.knots, self.slopes)
        count = len(self.matrices[0])
        out = xp.empty((len(features), self.matrices[-1].shape[1]), np.float32)
        scratch = 12 * count * sum(matrix.shape[2] for matrix in self.matrices)
        for part in row_chunks(xp, len(out), scratch, at_least=64):
            first = inputs(xp.arange(part.start, part.stop)[None])
            logits = forward(self.matrices, xp.broadcast_to(first, (count, *first.shape[1:])))[2]
            out[part] = (logits.mean(axis=0) if count > 1 else logits[0]).T
        return out


def _stack_weights(networks: list[Network]) -> list[Array]:
    """Stack each layer's weights and biases into (n_networks, n_outputs, n_inputs + 1)."""
    xp = array_namespace(networks[0].knots)
    own = [
        [xp.concatenate([w.T, b.T], axis=1) for w, b in zip(n.weights, n.biases, strict=True)]
        for n in networks
    ]
    return [xp.stack(layer) if len(own) > 1 else layer[0][None] for layer in zip(*own, strict=True)]


def make_input_function(X: Array, knots: Array, slopes: Array) -> InputFunction:
    """Return a function that builds the input layer (columns, encoding, ones) for rows of `X`."""
    X = array_namespace(X).ascontiguousarray(X)
    return lambda rows: input_layer(X, rows, knots, slopes)


def forward(
    matrices: list[Array], first: Array, dropouts: Sequence[Any] = ()
) -> tuple[list[Array], list[Array], Array]:
    """Run a batch of networks on the input layer `first`, applying one dropout per hidden layer.

    `matrices` are (n_networks, n_outputs, n_inputs + 1), with the biases last. Returns the input
    and hidden activations, the GELU gates, and raw scores (n_networks, n_outputs, n_rows).
    """
    layers, gates = [first], []
    for at, matrix in enumerate(matrices[:-1]):
        layer, gate = gelu_layer(matrix, layers[-1])
        if dropouts:
            dropouts[at].apply(layer, gate)
        layers.append(layer)
        gates.append(gate)
    return layers, gates, matrices[-1] @ layers[-1]


def fit_piecewise_linear(
    numbers: Array, most: int = 8, total: int = 256, least_width: float = 0.4, overlap: int = 2
) -> tuple[Array, Array]:
    """Return `Network.knots` and `slopes`, from the quantiles of each column of `numbers`.

    There are at most `most` pieces per column and `total` in all. A piece is `overlap` times as
    wide as its quantile interval, and at least `least_width`.
    """
    xp, count = array_namespace(numbers), min(most, total // max(1, numbers.shape[1]))
    sample = xp.sort(numbers[:: max(1, len(numbers) // 10_000)], axis=0)
    positions = np.linspace(0.01, 0.99, count + 1) * (len(sample) - 1)
    edges = sample[to_device(positions.astype(np.int64), xp)]
    widths = xp.maximum(overlap * (edges[1:] - edges[:-1]), least_width)
    return (edges[1:] + edges[:-1]) / 2, 1 / widths


def fit_table_encoding(features: Features, enabled: bool = True) -> tuple[Array, Array]:
    """Fit the numeric columns' piecewise-linear encoding; empty if disabled or above level 1."""
    numbers = features.table_scaled[:, : features.table_categories.count(0)]
    if enabled and features.meta is None:
        return fit_piecewise_linear(numbers)
    return fit_piecewise_linear(numbers, most=0)
