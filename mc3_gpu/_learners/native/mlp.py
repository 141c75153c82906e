"""A small neural network, with the folds trained side by side."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._learners.base import Fold, FoldFit, Model, Params, TrainingSet, early_stopping_batches
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.features import Features
from mc3_gpu._learners.models import FromStart, softmax
from mc3_gpu._learners.native.adam import Adam
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._learners.stopping import EarlyStopping
from mc3_gpu._plain import plain

BATCH_ROWS = (128, 2048)
STEPS_PER_CHECK = (16, 128)
MAX_CHECK_ROWS = 20_000
# GELU as x * sigmoid(1.7 x). Saved networks depend on it.
GELU_SLOPE = 1.7
MAX_RAMPS = 8
RAMP_COLUMNS = 256
MIN_RAMP_WIDTH = 0.4
AVERAGED_PART = 1 / 6


@plain("network")
@dataclass(eq=False)
class Network:
    """Dense layers with GELU between them. While training, a leading axis counts the folds.

    The numeric columns also enter through short ramps, centred on `knots` (ramps, columns).
    They let a small network bend sharply at a threshold, as a tree does.
    """

    knots: Array
    slopes: Array
    weights: list[Array]
    biases: list[Array]

    def forward(self, X: Array) -> tuple[list[Array], list[Array]]:
        """The input, each hidden layer and the logits; and the hidden layers' gates."""
        xp = array_namespace(X)
        layers, gates = [self._with_ramps(X)], []
        for weight, bias in zip(self.weights, self.biases, strict=True):
            out = layers[-1] @ weight
            out += bias
            if weight is not self.weights[-1]:
                gate = xp.tanh(out * (GELU_SLOPE / 2))
                gate *= 0.5
                gate += 0.5
                out *= gate
                gates.append(gate)
            layers.append(out)
        return layers, gates

    def _with_ramps(self, X: Array) -> Array:
        if not self.knots.size:
            return X
        xp = array_namespace(X)
        ramps = X[..., None, : self.knots.shape[1]] - self.knots
        ramps *= self.slopes
        xp.clip(ramps, -0.5, 0.5, out=ramps)
        return xp.concatenate([X, ramps.reshape(*X.shape[:-1], -1)], axis=-1)

    def predict(self, features: Features) -> Array:
        xp = features.xp
        out = xp.empty((len(features), self.weights[-1].shape[1]), np.float32)
        for rows in row_chunks(xp, len(features), 12 * sum(len(w) for w in self.weights)):
            out[rows] = self.forward(features.scaled[rows])[0][-1]
        return out


class Mlp(NativeLearner):
    """`alpha` is decoupled weight decay; `max_iter` caps the early-stopping checks."""

    name = "mlp"
    margins = True
    cost = 8.0

    def batches(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        return early_stopping_batches(folds) if data.xp is np else [folds]

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        return [
            _Training(data, folds, params).run(share) for params, share in self.points(grid, budget)
        ]


def _ramps(data: TrainingSet) -> tuple[Array, Array]:
    """Knots and slopes of ramps that tile each numeric column's quantiles."""
    xp, features = data.xp, data.features
    columns = features.table_categories.count(0)
    count = min(MAX_RAMPS, RAMP_COLUMNS // max(1, columns)) if features.meta is None else 0
    sample = xp.sort(features.table_scaled[:: max(1, len(features) // 10_000), :columns], axis=0)
    places = np.linspace(0.01, 0.99, count + 1) * (len(sample) - 1)
    edges = sample[data.index(places.astype(np.int64))]
    widths = xp.maximum(2 * (edges[1:] - edges[:-1]), MIN_RAMP_WIDTH)  # neighbours overlap
    return (edges[1:] + edges[:-1]) / 2, 1 / widths


class _Training:
    """Adam at a constant rate. What is checked and kept is a moving average of the weights,
    which does the work of a decaying rate without fixing the length of the run in advance."""

    def __init__(self, data: TrainingSet, folds: list[Fold], params: Params) -> None:
        self.data, self.folds, self.params = data, folds, params
        hidden = np.atleast_1d(params["hidden_layer_sizes"]).tolist()
        self.ramps = _ramps(data)
        width = data.features.scaled.shape[1] + self.ramps[0].size
        self.shapes = list(itertools.pairwise([width, *hidden, data.n_classes]))
        self.rngs = [data.rng(fold.number) for fold in folds]
        self.flat = data.index(self._initial())
        self.gradient = data.xp.zeros_like(self.flat)
        self.network, self.partials = self._layers(self.flat), self._layers(self.gradient)
        self.one_hot = data.xp.eye(data.n_classes, dtype=np.float32)
        n_train = max(len(fold.train) for fold in folds)
        self.batch_rows = min(n_train, int(np.clip(n_train // 64, *BATCH_ROWS)))
        self.steps = int(np.clip(n_train // self.batch_rows, *STEPS_PER_CHECK))

    def _initial(self) -> np.ndarray:
        parts: list[np.ndarray] = []
        for inputs, outputs in self.shapes:
            last = len(parts) == 2 * len(self.shapes) - 2
            scale = 0.0 if last else (1 / inputs) ** 0.5
            parts.append(scale * np.stack([r.standard_normal(inputs * outputs) for r in self.rngs]))
            parts.append(np.stack([(not last) * r.uniform(-0.5, 0.5, outputs) for r in self.rngs]))
        if self.data.features.start is None:
            for bias, fold in zip(parts[-1], self.folds, strict=True):
                counts = np.bincount(self.data.labels[fold.train], minlength=len(bias)) + 0.5
                bias += np.log(counts / counts.max())
        return np.concatenate([part.ravel() for part in parts]).astype(np.float32)

    def _layers(self, flat: Array) -> Network:
        """Views into `flat`."""
        network, used = Network(*self.ramps, [], []), 0
        for inputs, outputs in self.shapes:
            for arrays, height in ((network.weights, inputs), (network.biases, 1)):
                size = len(self.folds) * height * outputs
                arrays.append(flat[used : used + size].reshape(-1, height, outputs))
                used += size
        return network

    def _models(self, flat: Array) -> list[Model]:
        layers = self._layers(flat)
        networks: list[Model] = [
            Network(
                *self.ramps,
                [w[i].copy() for w in layers.weights],
                [b[i].copy() for b in layers.biases],
            )
            for i in range(len(self.folds))
        ]
        return networks if self.data.features.start is None else [FromStart(n) for n in networks]

    def _backpropagate(self, rows: Array) -> None:
        data, xp = self.data, self.data.xp
        (*inputs, logits), gates = self.network.forward(data.features.scaled[rows])
        if data.features.start is not None:
            logits += data.features.start[rows]
        delta = softmax(logits) - self.one_hot[data.y[rows]]
        delta *= (data.w[rows] / self.batch_rows)[:, :, None]
        for layer in reversed(range(len(inputs))):
            xp.matmul(inputs[layer].transpose(0, 2, 1), delta, out=self.partials.weights[layer])
            delta.sum(axis=1, keepdims=True, out=self.partials.biases[layer])
            if layer:
                delta = delta @ self.network.weights[layer].transpose(0, 2, 1)
                slope = 1 - gates[layer - 1]
                slope *= inputs[layer]
                slope *= GELU_SLOPE
                slope += gates[layer - 1]
                delta *= slope

    def _draw(self) -> Array:
        """(steps, folds, batch rows): the training rows until the next check."""
        count = self.steps * self.batch_rows
        draws = []
        for fold, rng in zip(self.folds, self.rngs, strict=True):
            passes = -(-count // len(fold.train))
            pool = np.tile(fold.train, passes) if passes > 1 else fold.train
            # Few of many rows rarely repeat, and drawing them freely spares a shuffle of all.
            rows = rng.choice(pool, count, replace=len(pool) > 2 * count)
            draws.append(rows.reshape(self.steps, -1))
        return self.data.index(np.stack(draws, axis=1))

    def run(self, budget: Budget) -> list[FoldFit]:
        data, xp = self.data, self.data.xp
        rate, optimiser = self.params["learning_rate_init"], Adam(self.flat)
        checked = [data.index(f.test[:: -(-len(f.test) // MAX_CHECK_ROWS)]) for f in self.folds]
        held_out = [data.features.take(rows) for rows in checked]
        every = xp.concatenate(checked)
        stopping = EarlyStopping(data.y[every], data.w[every])
        average = self.flat.copy()
        for check in range(self.params["max_iter"]):
            for step, rows in enumerate(self._draw()):
                self._backpropagate(rows)
                optimiser.step(self.gradient, rate)
                if step % 4 == 3:
                    self.flat *= 1 - 4 * rate * self.params["alpha"]
                    seen = (check * self.steps + step + 1) / 4
                    average += (self.flat - average) * min(1.0, 1 / (AVERAGED_PART * seen))
            models = self._models(average)
            logits = [m.predict(part) for m, part in zip(models, held_out, strict=True)]
            if stopping.improved(xp.concatenate(logits)):
                best = models
            if stopping.done or budget.hurry:
                break
        return [
            FoldFit(model, model.predict(data.features.take(data.index(fold.test))))
            for model, fold in zip(best, self.folds, strict=True)
        ]
