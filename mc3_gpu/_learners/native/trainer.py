"""Trains a batch of networks under any loss, with all their parameters in one array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device
from mc3_gpu._learners.native.network import InputFunction, Network, forward, make_input_function
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._network import gelu_gradient

Loss = Callable[[Array, Array], Array]
"""Maps raw scores (n_networks, n_outputs, n_rows) and row indices to the transposed gradient."""

MAX_TABULATED_VALUES = 32_000_000
AVERAGED_FRACTION = 1 / 6
STEPS_PER_AVERAGE = 4  # also per weight decay, and per update of the gains
GAIN_RATE = 8.0  # times the weights' rate
GAIN_KEPT = 0.999
DROPOUT_PATTERNS = 509


class Dropout:
    """Zeroes a random `fraction` of a layer's units, with masks sliced from one random table."""

    def __init__(
        self, fraction: float, width: int, batch_rows: int, seed: int, like: Array
    ) -> None:
        if not 0 <= fraction < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {fraction}")
        self.fraction, self._rows = fraction, batch_rows
        self._rng = np.random.default_rng([seed, width, batch_rows])
        masks = self._rng.random((batch_rows + DROPOUT_PATTERNS, width + 1), np.float32) >= fraction
        masks[:, -1] = True  # the bias
        self._masks = to_device(masks.astype(np.float32), array_namespace(like)).T

    def apply(self, *layers: Array) -> None:
        """Multiply all `layers` (n_networks, n_units, n_rows) in place by the same new mask."""
        if not self.fraction:
            return
        first = int(self._rng.integers(DROPOUT_PATTERNS))
        for layer in layers:
            layer *= self._masks[: layer.shape[1], first : first + self._rows]


class Trainer:
    """Trains one network for each of `rngs` on `X`, with Adam and weight averaging.

    Each input has a learnt gain, so that useless inputs fade and add no noise. The result is a
    moving average of the weights, which acts like a decaying learning rate without fixing the
    length of training in advance.

    `encoding` holds the knots and slopes of the piecewise-linear inputs, `hidden` the layer sizes,
    and `biases` (n_networks, n_outputs) the initial output biases. `dropouts` start at the input.
    """

    def __init__(
        self,
        X: Array,
        encoding: tuple[Array, Array],
        hidden: Sequence[int],
        loss: Loss,
        biases: np.ndarray,
        rngs: list[np.random.Generator],
        dropouts: Sequence[Dropout] = (),
    ) -> None:
        xp = self.xp = array_namespace(X)
        self.n_rows = len(X)
        self.encoding, self.loss, self.dropouts, self.steps = encoding, loss, dropouts, 0
        width, self.inputs = X.shape[1] + encoding[0].size, make_input_function(X, *encoding)
        if xp is np and len(X) * width <= MAX_TABULATED_VALUES:
            self.inputs = _precompute_inputs(self.inputs, len(X), width + 1)
        sizes = itertools.pairwise([width, *hidden, biases.shape[1]])
        self.shapes = [(len(rngs), outputs, inputs + 1) for inputs, outputs in sizes]
        self.flat = to_device(self._initialize(biases, rngs), xp)
        self.matrices, self.gradient = _split(self.flat, self.shapes), xp.zeros_like(self.flat)
        # A GPU gets each matrix's gradient transposed, since CuPy copies a transposed operand.
        # There, parameter i has its gradient at `order[i]`.
        transposed = [(n, inputs, outputs) for n, outputs, inputs in self.shapes]
        if xp is np:
            self.partials, order = [m.mT for m in _split(self.gradient, self.shapes)], None
        else:
            positions = _split(np.arange(len(self.flat)), transposed)
            self.partials = _split(self.gradient, transposed)
            order = to_device(np.concatenate([part.mT.ravel() for part in positions]), xp)
        self._log_gains = xp.zeros((len(rngs), width + 1), np.float32)
        self._gains = xp.ones((len(rngs), width + 1, 1), np.float32)
        self._weight_optimizer, self._gain_optimizer = Adam(self.flat, order), Adam(self._log_gains)

    def _initialize(self, biases: np.ndarray, rngs: list[np.random.Generator]) -> np.ndarray:
        """Return all parameters, flattened: random hidden layers, and only `biases` on top."""
        flat = np.zeros(sum(map(math.prod, self.shapes)), np.float32)
        *hidden, last = _split(flat, self.shapes)
        for position, rng in enumerate(rngs):
            for matrix in (layer[position].T for layer in hidden):
                matrix[:-1] = rng.standard_normal(matrix[:-1].shape) / (len(matrix) - 1) ** 0.5
                matrix[-1] = rng.uniform(-0.5, 0.5, matrix.shape[1])
        last[:, :, -1] = biases
        return flat

    def backpropagate(self, rows: Array) -> None:
        """Fill `gradient` for the mini-batch `rows`, of shape (n_networks, batch size)."""
        first = self.inputs(rows)
        for dropout in self.dropouts[:1]:
            dropout.apply(first)
        first *= self._gains
        layers, gates, logits = forward(self.matrices, first, self.dropouts[1:])
        delta = self.loss(logits, rows)
        for at in reversed(range(len(layers))):
            self.xp.matmul(layers[at], delta, out=self.partials[at])
            if at:
                delta = gelu_gradient(delta, self.matrices[at], layers[at], gates[at - 1])

    def train(
        self, batches: Iterable[Array], rate_at: Callable[[int], float], decay: float
    ) -> None:
        """Take one step per batch, with weight `decay` and the learning rate `rate_at(steps)`.

        Pass at least STEPS_PER_AVERAGE batches, or the averaged weights do not change.
        """
        for step, rows in enumerate(batches, 1):
            self.backpropagate(rows)
            rate, self.steps = rate_at(self.steps), self.steps + 1
            if step % STEPS_PER_AVERAGE:
                self._weight_optimizer.step(self.gradient, rate)
                continue
            average_rate = min(1.0, STEPS_PER_AVERAGE / (AVERAGED_FRACTION * self.steps))
            slopes = (self.matrices[0].mT * self.partials[0]).sum(axis=2)
            self._gain_optimizer.step(slopes, GAIN_RATE * rate, GAIN_KEPT, average_rate)
            self.xp.exp(self._log_gains, out=self._gains[:, :, 0])
            self._weight_optimizer.step(
                self.gradient, rate, 1 - STEPS_PER_AVERAGE * rate * decay, average_rate
            )

    def train_epochs(
        self,
        count: int,
        batch_rows: int,
        rng: np.random.Generator,
        *,
        rate: float,
        warm_up: float,
        decay: float,
        add_progress: Callable[[float], object] = float,
    ) -> None:
        """Train a single network on the host for `count` epochs.

        The learning rate rises over the fraction `warm_up` of the steps, and then falls to zero.
        `add_progress` is called after each epoch with that epoch's fraction of the work.
        """
        batches = max(STEPS_PER_AVERAGE, self.n_rows // batch_rows)

        def rate_at(step: int) -> float:
            part = (step + 0.5) / (batches * count)
            return rate * min(part / warm_up, 1 - part)

        for _ in range(count):
            rows = rng.permutation(self.n_rows)[None]
            self.train(np.array_split(rows, batches, 1), rate_at, decay)
            add_progress(1 / count)

    def get_averaged_matrices(self) -> list[Array]:
        """Return each layer's averaged weights, with gains and dropout scaling folded in."""
        matrices = _split(self._weight_optimizer.average.copy(), self.shapes)
        matrices[0] *= self.xp.exp(self._gain_optimizer.average.reshape(len(matrices[0]), 1, -1))
        for dropout, matrix in zip(self.dropouts, matrices, strict=False):
            matrix[:, :, :-1] *= 1 - dropout.fraction
        return matrices

    def predict_scores(self, matrices: list[Array], rows: Array) -> Array:
        """Return raw scores (n_networks, n_rows, n_outputs) for each network's own `rows`."""
        out = self.xp.empty((*rows.shape, matrices[-1].shape[1]), np.float32)
        scratch = 12 * len(rows) * sum(matrix.shape[2] for matrix in matrices)
        for part in row_chunks(self.xp, rows.shape[1], scratch, at_least=64):
            out[:, part] = forward(matrices, self.inputs(rows[:, part]))[2].mT
        return out

    def to_networks(self, matrices: list[Array]) -> list[Network]:
        """Split stacked `matrices` into one serializable `Network` each."""
        return [
            Network(
                *self.encoding, [m[:, :-1].T.copy() for m in own], [m[:, -1:].T.copy() for m in own]
            )
            for own in zip(*matrices, strict=True)
        ]


def _precompute_inputs(inputs: InputFunction, n_rows: int, width: int) -> InputFunction:
    """Precompute the input layer for all rows: on the host, a lookup beats recomputing it."""
    table = np.empty((n_rows, width), np.float32)
    for part in row_chunks(np, n_rows, 16 * width):
        table[part] = inputs(np.arange(part.start, part.stop)[None])[0].T
    return lambda rows: table.take(rows, axis=0).mT


def _split(flat: Array, shapes: list[tuple[int, int, int]]) -> list[Array]:
    """Return consecutive views into `flat` that have these shapes."""
    ends = itertools.accumulate(map(math.prod, shapes))
    return [flat[e - math.prod(s) : e].reshape(s) for e, s in zip(ends, shapes, strict=True)]
