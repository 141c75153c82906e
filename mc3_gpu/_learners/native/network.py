"""A fitted network, and the forward pass of several side by side."""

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

FirstLayer = Callable[[Array], Array]
"""From rows (networks, rows) to the first layer (networks, inputs + 1, rows)."""


@serializable("network")
@dataclass(eq=False)
class Network:
    """Dense layers with GELU between them.

    The numeric columns also enter through short ramps, centred on `knots` (ramps, columns).
    They let a small network bend sharply at a threshold, as a tree does.
    """

    knots: Array
    slopes: Array
    weights: list[Array]
    biases: list[Array]

    def predict(self, features: Features) -> Array:
        return _Networks(self.knots, self.slopes, _matrices([self])).predict(features)

    @staticmethod
    def mean_of(networks: list[Network]) -> Model:
        """Networks that have the same ramps and sizes share their first layer."""
        forms = {
            (*(to_host(a).tobytes() for a in (n.knots, n.slopes)), *(w.shape for w in n.weights))
            for n in networks
        }
        if len(forms) > 1:
            return Mean(networks)
        matrices = _matrices(networks)
        if len(matrices) == 1:  # a mean of linear maps is one
            matrices = [matrices[0].mean(axis=0, keepdims=True)]
        return _Networks(networks[0].knots, networks[0].slopes, matrices)


@dataclass(eq=False)
class _Networks:
    knots: Array
    slopes: Array
    matrices: list[Array]

    def predict(self, features: Features) -> Array:
        xp, inputs = features.xp, first_layer(features.scaled, self.knots, self.slopes)
        count = len(self.matrices[0])
        out = xp.empty((len(features), self.matrices[-1].shape[1]), np.float32)
        scratch = 12 * count * sum(matrix.shape[2] for matrix in self.matrices)
        for part in row_chunks(xp, len(out), scratch, at_least=64):
            first = inputs(xp.arange(part.start, part.stop)[None])
            logits = forward(self.matrices, xp.broadcast_to(first, (count, *first.shape[1:])))[2]
            out[part] = (logits.mean(axis=0) if count > 1 else logits[0]).T
        return out


def _matrices(networks: list[Network]) -> list[Array]:
    xp = array_namespace(networks[0].knots)
    own = [
        [xp.concatenate([w.T, b.T], axis=1) for w, b in zip(n.weights, n.biases, strict=True)]
        for n in networks
    ]
    return [xp.stack(layer) if len(own) > 1 else layer[0][None] for layer in zip(*own, strict=True)]


def first_layer(X: Array, knots: Array, slopes: Array) -> FirstLayer:
    xp = array_namespace(X)
    X = X if xp is np else xp.ascontiguousarray(X)
    return lambda rows: input_layer(X, rows, knots, slopes)


def forward(
    matrices: list[Array], first: Array, dropouts: Sequence[Any] = ()
) -> tuple[list[Array], list[Array], Array]:
    """The input and hidden layers, the hidden layers' gates, and logits (networks, l, rows).

    `matrices` are (networks, outputs, inputs + 1), biases last.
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
    """Knots and slopes of up to `most` ramps over each column's quantiles, and `total` in all."""
    xp, count = array_namespace(numbers), min(most, total // max(1, numbers.shape[1]))
    sample = xp.sort(numbers[:: max(1, len(numbers) // 10_000)], axis=0)
    positions = np.linspace(0.01, 0.99, count + 1) * (len(sample) - 1)
    edges = sample[to_device(positions.astype(np.int64), xp)]
    widths = xp.maximum(overlap * (edges[1:] - edges[:-1]), least_width)
    return (edges[1:] + edges[:-1]) / 2, 1 / widths


def fit_table_encoding(features: Features, wanted: bool = True) -> tuple[Array, Array]:
    """Above level 1 there are none."""
    numbers = features.table_scaled[:, : features.table_categories.count(0)]
    return (
        fit_piecewise_linear(numbers)
        if wanted and features.meta is None
        else fit_piecewise_linear(numbers, most=0)
    )
