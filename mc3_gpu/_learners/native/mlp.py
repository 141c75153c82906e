"""A multi-layer perceptron, with the folds' networks trained together and stopped early."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.base import (
    TRAINING_LENGTH,
    FoldFit,
    Grid,
    GridFits,
    Params,
    Regressor,
    group_folds_for_early_stopping,
    predict_held_out,
)
from mc3_gpu._learners.budget import Budget, EarlyStopping, FixedLength, OverfitStopping
from mc3_gpu._learners.loss import get_loss
from mc3_gpu._learners.models import add_initial_scores
from mc3_gpu._learners.native.network import fit_table_encoding
from mc3_gpu._learners.native.shared import NativeLearner
from mc3_gpu._learners.native.trainer import Dropout, Trainer
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet

BATCH_ROWS = (128, 2048)
STEPS_PER_CHECK = (16, 128)
MAX_CHECK_ROWS = 20_000
# A small network can sit on a plateau for this many steps, and then go on to learn. One that only
# corrects the level below gets half as many.
PATIENT_STEPS = 160
MIN_GAIN = 2.5e-3


class Mlp(NativeLearner):
    """A small neural network with GELU activations.

    `alpha` is decoupled weight decay, `max_iter` caps the early-stopping checks, and `ramps` adds a
    piecewise-linear encoding of the numeric columns.
    """

    name = "mlp"
    defaults = {
        "hidden_layer_sizes": (128, 128),
        "alpha": 0.15,
        "learning_rate_init": 6e-3,
        "max_iter": 200,
        "dropout": 0.0,
        "input_dropout": 0.05,
        "ramps": True,
    }
    upper_grid = {"hidden_layer_sizes": [(64, 64)], "learning_rate_init": [3e-3]}
    self_test_params = {"hidden_layer_sizes": (16, 16), "max_iter": 2}
    returns_scores = True
    stops_early = True
    cost = 8.0

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        return 6000 * width  # each fold's first layer, with its gradient and averages

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """Put all folds in one task on a GPU, and on a CPU as many as early stopping needs."""
        return group_folds_for_early_stopping(folds) if data.xp is np else [folds]

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Train the folds' networks together for each grid point, with early stopping."""
        return [_train_networks(data, folds, *point) for point in self.iterate_grid(grid, budget)]


class MlpRegressor(Regressor, Mlp):
    pass


def _train_networks(
    data: TrainingSet, folds: list[Fold], params: Params, budget: Budget
) -> list[FoldFit]:
    """Train a network for each fold. A fit's `length` is the rows drawn until its best check."""
    n_train = max(len(fold.train) for fold in folds)
    batch_rows = min(n_train, int(np.clip(n_train // 64, *BATCH_ROWS)))
    steps = int(np.clip(n_train // batch_rows, *STEPS_PER_CHECK))
    rngs = [data.rng(fold.number) for fold in folds]
    trainer, held_out = make_trainer(data, folds, params, batch_rows, rngs), _HeldOut(data, folds)
    loss = get_loss(data.target).held_out_loss(data.y[held_out.rows], data.w[held_out.rows])
    patient_steps = PATIENT_STEPS if data.features.initial_scores is None else PATIENT_STEPS // 2
    stopping: EarlyStopping = OverfitStopping(max(3, patient_steps // steps), MIN_GAIN)
    if TRAINING_LENGTH in params:
        stopping = FixedLength(params[TRAINING_LENGTH] / (steps * batch_rows))
    draws = _draw_batches(data, folds, rngs, steps, batch_rows)
    for _, batches in zip(range(params["max_iter"]), draws, strict=False):
        trainer.train(batches, lambda _: params["learning_rate_init"], params["alpha"])
        matrices = trainer.get_averaged_matrices()
        if stopping.record(loss(held_out.predict(trainer, matrices))):
            best, drawn = matrices, trainer.steps * batch_rows
        if stopping.done or budget.past_soft_deadline:
            break
    models = [add_initial_scores(network, data.features) for network in trainer.to_networks(best)]
    return predict_held_out(data, folds, [models], drawn)[0]


def make_trainer(
    data: TrainingSet,
    folds: list[Fold],
    params: Params,
    batch_rows: int,
    rngs: list[np.random.Generator],
) -> Trainer:
    """Return a `Trainer` with one untrained network for each fold, seeded by `rngs`."""
    X, initial_scores = data.features.scaled, data.features.initial_scores
    encoding = fit_table_encoding(data.features, params["ramps"])
    hidden = np.atleast_1d(params["hidden_layer_sizes"]).tolist()
    loss = get_loss(data.target)
    biases = np.array([loss.fit_network_bias(data.host_y[fold.train]) for fold in folds])
    biases *= initial_scores is None
    dropped = [(params["input_dropout"], X.shape[1] + encoding[0].size)]
    dropped += [(params["dropout"], size) for size in hidden if params["dropout"]]
    dropouts = [Dropout(rate, width, batch_rows, data.seed, X) for rate, width in dropped]

    def gradient(logits: Array, rows: Array) -> Array:
        return loss.network_gradient(logits, rows, initial_scores, data.y, data.w)

    return Trainer(X, encoding, hidden, gradient, biases, rngs, dropouts)


def _draw_batches(
    data: TrainingSet, folds: list[Fold], rngs: list[np.random.Generator], steps: int, size: int
) -> Iterator[Array]:
    """Yield the mini-batches between two checks, as row indices of shape (steps, folds, size).

    Small folds are shuffled. In large ones random draws rarely repeat, so one draw of positions is
    reused with a random offset, which saves a shuffle and an upload for each check.
    """
    count = steps * size
    while min(len(fold.train) for fold in folds) <= 2 * count:
        shuffled = [
            rng.choice(np.tile(fold.train, -(-count // len(fold.train))), count, replace=False)
            for fold, rng in zip(folds, rngs, strict=True)
        ]
        yield data.to_device(np.stack([s.reshape(steps, -1) for s in shuffled], 1, dtype=np.int64))
    train_rows = [data.to_device(fold.train) for fold in folds]
    positions = data.to_device(data.rng().integers(2**40, size=(steps, size)))
    while True:
        rows = [
            train[(positions + int(rng.integers(len(train)))) % len(train)]
            for train, rng in zip(train_rows, rngs, strict=True)
        ]
        yield data.xp.stack(rows, axis=1).astype(np.int64)


class _HeldOut:
    """The `rows` that early stopping evaluates: a sample of each fold's test rows, in order."""

    def __init__(self, data: TrainingSet, folds: list[Fold]) -> None:
        checked = [fold.test[:: -(-len(fold.test) // MAX_CHECK_ROWS)] for fold in folds]
        lengths = np.array([len(rows) for rows in checked])
        padded = np.stack([np.resize(rows, lengths.max()) for rows in checked], dtype=np.int64)
        self._padded = data.to_device(padded)
        self._real = data.to_device(np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]))
        self.rows = data.to_device(np.concatenate(checked))
        scores = data.features.initial_scores
        self._initial_scores = None if scores is None else scores[self.rows]

    def predict(self, trainer: Trainer, matrices: list[Array]) -> Array:
        """Return raw scores (n_rows, n_outputs) of `rows`, each from its own fold's network."""
        logits = trainer.predict_scores(matrices, self._padded).reshape(self._padded.size, -1)[
            self._real
        ]
        return logits if self._initial_scores is None else logits + self._initial_scores
