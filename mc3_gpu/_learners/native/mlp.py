"""A small neural network, with the folds trained side by side."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mc3_gpu._data.features import Features
from mc3_gpu._data.training_set import Fold, TrainingSet
from mc3_gpu._device import Array, array_namespace, row_chunks, to_host
from mc3_gpu._learners.base import FoldFit, Model, Params, early_stopping_batches
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import FromStart
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._learners.stopping import EarlyStopping
from mc3_gpu._plain import plain
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._network import gelu_gradient, gelu_layer, input_layer, softmax_gradient

Inputs = Callable[[Array], Array]
"""From rows (folds, rows) to the first layer (folds, inputs + 1, rows)."""

BATCH_ROWS = (128, 2048)
STEPS_PER_CHECK = (16, 128)
MAX_CHECK_ROWS = 20_000
MAX_RAMPS = 8
RAMP_COLUMNS = 256
MIN_RAMP_WIDTH = 0.4
MAX_TABULATED_VALUES = 16_000_000
AVERAGED_PART = 1 / 6
STEPS_PER_AVERAGE = 4  # and per decay, and per step of the gains
GAIN_RATE = 8.0  # times the weights' rate
GAIN_KEPT = 0.999
INPUT_DROPOUT = 0.05
DROPOUT_PATTERNS = 509


@plain("network")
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
        return Networks(self.knots, self.slopes, _matrices([self])).predict(features)


@dataclass(eq=False)
class Networks:
    """The mean of networks that have the same ramps, and so share their first layer."""

    knots: Array
    slopes: Array
    matrices: list[Array]

    @classmethod
    def of(cls, networks: list[Network]) -> Networks | None:
        """None if they differ in their ramps or their layers."""
        forms = {
            (*(to_host(a).tobytes() for a in (n.knots, n.slopes)), *(w.shape for w in n.weights))
            for n in networks
        }
        if len(forms) > 1:
            return None
        matrices = _matrices(networks)
        if len(matrices) == 1:  # a mean of linear maps is one
            matrices = [matrices[0].mean(axis=0, keepdims=True)]
        return cls(networks[0].knots, networks[0].slopes, matrices)

    def predict(self, features: Features) -> Array:
        xp, inputs = features.xp, _inputs(features, self.knots, self.slopes)
        stack, count = _Stack(inputs, self.matrices), len(self.matrices[0])
        out = xp.empty((len(features), self.matrices[-1].shape[1]), np.float32)
        scratch = 12 * count * sum(matrix.shape[2] for matrix in self.matrices)
        for part in row_chunks(xp, len(out), scratch, at_least=64):
            first = inputs(xp.arange(part.start, part.stop)[None])
            logits = stack.forward(xp.broadcast_to(first, (count, *first.shape[1:])))[2]
            out[part] = (logits.mean(axis=0) if count > 1 else logits[0]).T
        return out


def _matrices(networks: list[Network]) -> list[Array]:
    """Layer by layer, (networks, outputs, inputs + 1)."""
    xp = array_namespace(networks[0].knots)
    own = [
        [xp.concatenate([w.T, b.T], axis=1) for w, b in zip(n.weights, n.biases, strict=True)]
        for n in networks
    ]
    return [xp.stack(layer) if len(own) > 1 else layer[0][None] for layer in zip(*own, strict=True)]


def _inputs(features: Features, knots: Array, slopes: Array) -> Inputs:
    X = features.scaled if features.xp is np else features.xp.ascontiguousarray(features.scaled)
    return lambda rows: input_layer(X, rows, knots, slopes)


def _tabulated(inputs: Inputs, n_rows: int, width: int) -> Inputs:
    """On the host, looking a row's inputs up is quicker than working them out at every step."""
    table = np.empty((n_rows, width), np.float32)
    for part in row_chunks(np, n_rows, 16 * width):
        table[part] = inputs(np.arange(part.start, part.stop)[None])[0].T
    return lambda rows: table[rows].mT


@dataclass(eq=False)
class _Stack:
    """One network for each fold. Its `matrices` are (folds, outputs, inputs + 1), biases last."""

    inputs: Inputs
    matrices: list[Array]

    def forward(
        self, first: Array, dropouts: Sequence[_Dropout] = ()
    ) -> tuple[list[Array], list[Array], Array]:
        """The input and hidden layers, the hidden layers' gates, and logits (folds, l, rows)."""
        layers, gates = [first], []
        for at, matrix in enumerate(self.matrices[:-1]):
            layer, gate = gelu_layer(matrix, layers[-1])
            if dropouts:
                dropouts[at].apply(layer, gate)
            layers.append(layer)
            gates.append(gate)
        return layers, gates, self.matrices[-1] @ layers[-1]

    def logits(self, rows: Array) -> Array:
        """(folds, rows, l), for each fold's own `rows`."""
        xp = array_namespace(rows)
        out = xp.empty((*rows.shape, self.matrices[-1].shape[1]), np.float32)
        scratch = 12 * len(rows) * sum(matrix.shape[2] for matrix in self.matrices)
        for part in row_chunks(xp, rows.shape[1], scratch, at_least=64):
            out[:, part] = self.forward(self.inputs(rows[:, part]))[2].mT
        return out


class Mlp(NativeLearner):
    """`alpha` is decoupled weight decay; `max_iter` caps the early-stopping checks."""

    name = "mlp"
    margins = True
    stops_early = True
    cost = 8.0

    def batches(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        return early_stopping_batches(folds) if data.xp is np else [folds]

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        return [
            _Training(data, folds, params).run(share) for params, share in self.points(grid, budget)
        ]


def ramps(data: TrainingSet) -> tuple[Array, Array]:
    """Knots and slopes of ramps that tile each numeric column's quantiles."""
    xp, features = data.xp, data.features
    columns = features.table_categories.count(0)
    count = min(MAX_RAMPS, RAMP_COLUMNS // max(1, columns)) if features.meta is None else 0
    sample = xp.sort(features.table_scaled[:: max(1, len(features) // 10_000), :columns], axis=0)
    places = np.linspace(0.01, 0.99, count + 1) * (len(sample) - 1)
    edges = sample[data.to_device(places.astype(np.int64))]
    widths = xp.maximum(2 * (edges[1:] - edges[:-1]), MIN_RAMP_WIDTH)  # neighbours overlap
    return (edges[1:] + edges[:-1]) / 2, 1 / widths


def _split(flat: Array, shapes: list[tuple[int, int, int]]) -> list[Array]:
    """Views into `flat`."""
    ends = itertools.accumulate(map(math.prod, shapes))
    return [flat[e - math.prod(s) : e].reshape(s) for e, s in zip(ends, shapes, strict=True)]


class _HeldOut:
    """The `rows` that early stopping looks at: some of each fold's test rows, fold after fold."""

    def __init__(self, data: TrainingSet, folds: list[Fold]) -> None:
        checked = [fold.test[:: -(-len(fold.test) // MAX_CHECK_ROWS)] for fold in folds]
        lengths = np.array([len(rows) for rows in checked])
        padded = np.stack([np.resize(rows, lengths.max()) for rows in checked], dtype=np.int64)
        self._padded = data.to_device(padded)
        self._real = data.to_device(np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]))
        self.rows = data.to_device(np.concatenate(checked))
        self._start = None if data.features.start is None else data.features.start[self.rows]

    def logits(self, stack: _Stack) -> Array:
        logits = stack.logits(self._padded).reshape(self._padded.size, -1)[self._real]
        return logits if self._start is None else logits + self._start


class _Dropout:
    """Silences a share of a layer's units, with masks cut from one table of random draws."""

    def __init__(self, data: TrainingSet, share: float, width: int, batch_rows: int) -> None:
        if not 0 <= share < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {share}")
        self._share, self._rng, self._rows = share, data.rng(width, batch_rows), batch_rows
        masks = self._rng.random((batch_rows + DROPOUT_PATTERNS, width + 1), np.float32) >= share
        masks[:, -1] = True  # the bias
        self._masks = data.to_device(masks.astype(np.float32)).T

    def apply(self, *layers: Array) -> None:
        first = int(self._rng.integers(DROPOUT_PATTERNS))
        for layer in layers:
            layer *= self._masks[: layer.shape[1], first : first + self._rows]

    def merge_into(self, matrix: Array) -> None:
        """Scale the matrix that reads this layer, for use without masks."""
        matrix[:, :, :-1] *= 1 - self._share


class _Gains:
    """A learnt factor for each input, so that useless ones fade and stop collecting noise."""

    def __init__(self, data: TrainingSet, n_folds: int, width: int) -> None:
        self._xp = data.xp
        self._logs = data.xp.zeros((n_folds, width), np.float32)
        self.factors = data.xp.ones((n_folds, width, 1), np.float32)
        self._optimiser = Adam(self._logs)

    def step(self, matrix: Array, partials: Array, rate: float, blend: float) -> None:
        self._optimiser.step((matrix.mT * partials).sum(axis=2), GAIN_RATE * rate, GAIN_KEPT, blend)
        self._xp.exp(self._logs, out=self.factors[:, :, 0])

    def merge_into(self, matrix: Array) -> None:
        matrix *= self._xp.exp(self._optimiser.average.reshape(len(matrix), 1, -1))


class _Training:
    """Adam at a constant rate. What is checked and kept is a moving average of the weights,
    which does the work of a decaying rate without fixing the length of the run in advance."""

    def __init__(self, data: TrainingSet, folds: list[Fold], params: Params) -> None:
        self.data, self.folds, self.params = data, folds, params
        hidden = np.atleast_1d(params["hidden_layer_sizes"]).tolist()
        self.ramps = ramps(data)
        width = data.features.scaled.shape[1] + self.ramps[0].size
        self.inputs = _inputs(data.features, *self.ramps)
        if data.xp is np and len(data.features) * width <= MAX_TABULATED_VALUES:
            self.inputs = _tabulated(self.inputs, len(data.features), width + 1)
        sizes = itertools.pairwise([width, *hidden, data.n_classes])
        self.shapes = [(len(folds), outputs, inputs + 1) for inputs, outputs in sizes]
        self.rngs = [data.rng(fold.number) for fold in folds]
        self.flat = data.to_device(self._initial())
        self.stack = self._stack(self.flat)
        self.gradient = data.xp.zeros_like(self.flat)
        # A GPU gets each matrix's gradient transposed, since CuPy copies a transposed operand.
        # There, parameter i has its gradient at `order[i]`.
        transposed = [(n, inputs, outputs) for n, outputs, inputs in self.shapes]
        if data.xp is np:
            self.partials, self.order = [m.mT for m in _split(self.gradient, self.shapes)], None
        else:
            places = _split(np.arange(len(self.flat)), transposed)
            self.partials = _split(self.gradient, transposed)
            self.order = data.to_device(np.concatenate([place.mT.ravel() for place in places]))
        n_train = max(len(fold.train) for fold in folds)
        self.batch_rows = min(n_train, int(np.clip(n_train // 64, *BATCH_ROWS)))
        self.steps = int(np.clip(n_train // self.batch_rows, *STEPS_PER_CHECK))
        self.gains = _Gains(data, len(folds), width + 1)
        self.dropouts = [_Dropout(data, INPUT_DROPOUT, width, self.batch_rows)] + [
            _Dropout(data, params["dropout"], size, self.batch_rows)
            for size in (hidden if params["dropout"] else [])
        ]

    def _initial(self) -> np.ndarray:
        flat = np.zeros(sum(map(math.prod, self.shapes)), np.float32)
        matrices = _split(flat, self.shapes)
        for position, (fold, rng) in enumerate(zip(self.folds, self.rngs, strict=True)):
            *hidden, last = (matrix[position].T for matrix in matrices)
            for matrix in hidden:
                matrix[:-1] = rng.standard_normal(matrix[:-1].shape) / (len(matrix) - 1) ** 0.5
                matrix[-1] = rng.uniform(-0.5, 0.5, matrix.shape[1])
            if self.data.features.start is None:
                counts = np.bincount(self.data.labels[fold.train], minlength=last.shape[1]) + 0.5
                last[-1] = np.log(counts / counts.max())
        return flat

    def _stack(self, flat: Array) -> _Stack:
        return _Stack(self.inputs, _split(flat, self.shapes))

    def _models(self, flat: Array) -> list[Model]:
        networks: list[Model] = [
            Network(
                *self.ramps,
                [matrix[:, :-1].T.copy() for matrix in matrices],
                [matrix[:, -1:].T.copy() for matrix in matrices],
            )
            for matrices in zip(*_split(flat, self.shapes), strict=True)
        ]
        return networks if self.data.features.start is None else [FromStart(n) for n in networks]

    def _backpropagate(self, rows: Array) -> None:
        data, first = self.data, self.inputs(rows)
        self.dropouts[0].apply(first)
        first *= self.gains.factors
        layers, gates, logits = self.stack.forward(first, self.dropouts[1:])
        delta = softmax_gradient(logits, rows, data.features.start, data.y, data.w)
        for at in reversed(range(len(layers))):
            data.xp.matmul(layers[at], delta, out=self.partials[at])
            if at:
                delta = gelu_gradient(delta, self.stack.matrices[at], layers[at], gates[at - 1])

    def _draws(self) -> Iterator[Array]:
        """(steps, folds, batch rows): the training rows from each check to the next.

        Few of many rows rarely repeat. There, one free draw of places serves every check, moved
        on by a random distance, which spares the host a shuffle and an upload.
        """
        data, count = self.data, self.steps * self.batch_rows
        while min(len(fold.train) for fold in self.folds) <= 2 * count:
            yield self._shuffled(count)
        pools = [data.to_device(fold.train) for fold in self.folds]
        places = data.to_device(data.rng().integers(2**40, size=(self.steps, self.batch_rows)))
        while True:
            rows = [
                pool[(places + int(rng.integers(len(pool)))) % len(pool)]
                for pool, rng in zip(pools, self.rngs, strict=True)
            ]
            yield data.xp.stack(rows, axis=1).astype(np.int64)

    def _shuffled(self, count: int) -> Array:
        draws = []
        for fold, rng in zip(self.folds, self.rngs, strict=True):
            passes = -(-count // len(fold.train))
            pool = np.tile(fold.train, passes) if passes > 1 else fold.train
            draws.append(rng.choice(pool, count, replace=False).reshape(self.steps, -1))
        return self.data.to_device(np.stack(draws, axis=1, dtype=np.int64))

    def run(self, budget: Budget) -> list[FoldFit]:
        data, rate = self.data, self.params["learning_rate_init"]
        optimiser, held_out = Adam(self.flat, self.order), _HeldOut(data, self.folds)
        stopping = EarlyStopping(data.y[held_out.rows], data.w[held_out.rows])
        kept = 1 - STEPS_PER_AVERAGE * rate * self.params["alpha"]
        for check, batches in zip(range(self.params["max_iter"]), self._draws(), strict=False):
            for step, rows in enumerate(batches, 1):
                self._backpropagate(rows)
                if step % STEPS_PER_AVERAGE:
                    optimiser.step(self.gradient, rate)
                    continue
                blend = min(1.0, STEPS_PER_AVERAGE / (AVERAGED_PART * (check * self.steps + step)))
                self.gains.step(self.stack.matrices[0], self.partials[0], rate, blend)
                optimiser.step(self.gradient, rate, kept, blend)
            average = optimiser.average.copy()
            stack = self._stack(average)
            self.gains.merge_into(stack.matrices[0])
            for dropout, matrix in zip(self.dropouts, stack.matrices, strict=False):
                dropout.merge_into(matrix)
            if stopping.improved(held_out.logits(stack)):
                best = average
            if stopping.done or budget.hurry:
                break
        return [
            FoldFit(model, model.predict(data.features.take(data.to_device(fold.test))))
            for model, fold in zip(self._models(best), self.folds, strict=True)
        ]
