"""A small neural network, with the folds trained side by side and stopped early."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.base import (
    TRAINING_LENGTH,
    Grid,
    GridFits,
    Model,
    Params,
    group_folds_for_early_stopping,
    predict_held_out,
)
from mc3_gpu._learners.budget import Budget, EarlyStopping, FixedLength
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
# A small network can sit on a plateau for so many steps, and then go on to learn.
PATIENT_STEPS = 160


class Mlp(NativeLearner):
    """`alpha` is decoupled weight decay; `max_iter` caps the early-stopping checks."""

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
        return group_folds_for_early_stopping(folds) if data.xp is np else [folds]

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        trained = [_trained(data, folds, *point) for point in self.iterate_grid(grid, budget)]
        fits = predict_held_out(data, folds, [models for models, _ in trained])
        for line, (_, length) in zip(fits, trained, strict=True):
            for fit in line:
                fit.length = length
        return fits


def _trained(
    data: TrainingSet, folds: list[Fold], params: Params, budget: Budget
) -> tuple[list[Model], int]:
    """The folds' networks, and how many rows each had drawn when they were best."""
    n_train = max(len(fold.train) for fold in folds)
    batch_rows = min(n_train, int(np.clip(n_train // 64, *BATCH_ROWS)))
    steps = int(np.clip(n_train // batch_rows, *STEPS_PER_CHECK))
    rngs = [data.rng(fold.number) for fold in folds]
    trainer, held_out = trainer_for(data, folds, params, batch_rows, rngs), _HeldOut(data, folds)
    loss = get_loss(data.target).held_out_loss(data.y[held_out.rows], data.w[held_out.rows])
    stopping = EarlyStopping(max(3, PATIENT_STEPS // steps))
    if TRAINING_LENGTH in params:
        stopping = FixedLength(params[TRAINING_LENGTH] / (steps * batch_rows))
    draws = _draws(data, folds, rngs, steps, batch_rows)
    for _, batches in zip(range(params["max_iter"]), draws, strict=False):
        trainer.train(batches, lambda _: params["learning_rate_init"], params["alpha"])
        if stopping.record(
            loss(held_out.logits(trainer, matrices := trainer.get_averaged_matrices()))
        ):
            best, drawn = matrices, trainer.steps * batch_rows
        if stopping.done or budget.past_soft_deadline:
            break
    return [add_initial_scores(n, data.features) for n in trainer.to_networks(best)], drawn


def trainer_for(
    data: TrainingSet,
    folds: list[Fold],
    params: Params,
    batch_rows: int,
    rngs: list[np.random.Generator],
) -> Trainer:
    X, start = data.features.scaled, data.features.initial_scores
    ramps = fit_table_encoding(data.features, params["ramps"])
    hidden = np.atleast_1d(params["hidden_layer_sizes"]).tolist()
    loss = get_loss(data.target)
    biases = np.array([loss.fit_network_bias(data.host_y[f.train]) for f in folds]) * (
        start is None
    )
    dropped = [(params["input_dropout"], X.shape[1] + ramps[0].size)]
    dropped += [(params["dropout"], size) for size in hidden if params["dropout"]]
    dropouts = [Dropout(share, width, batch_rows, data.seed, X) for share, width in dropped]

    def gradient(logits: Array, rows: Array) -> Array:
        return loss.network_gradient(logits, rows, start, data.y, data.w)

    return Trainer(X, ramps, hidden, gradient, biases, rngs, dropouts)


def _draws(
    data: TrainingSet, folds: list[Fold], rngs: list[np.random.Generator], steps: int, size: int
) -> Iterator[Array]:
    """(steps, folds, size): the training rows from each check to the next.

    Few of many rows rarely repeat. There, one free draw of positions serves every check, moved on
    by a random distance, which spares the host a shuffle and an upload.
    """
    count = steps * size
    while min(len(fold.train) for fold in folds) <= 2 * count:
        shuffled = [
            rng.choice(np.tile(fold.train, -(-count // len(fold.train))), count, replace=False)
            for fold, rng in zip(folds, rngs, strict=True)
        ]
        yield data.to_device(np.stack([s.reshape(steps, -1) for s in shuffled], 1, dtype=np.int64))
    pools = [data.to_device(fold.train) for fold in folds]
    positions = data.to_device(data.rng().integers(2**40, size=(steps, size)))
    while True:
        rows = [
            pool[(positions + int(rng.integers(len(pool)))) % len(pool)]
            for pool, rng in zip(pools, rngs, strict=True)
        ]
        yield data.xp.stack(rows, axis=1).astype(np.int64)


class _HeldOut:
    """The `rows` that early stopping looks at: some of each fold's test rows, fold after fold."""

    def __init__(self, data: TrainingSet, folds: list[Fold]) -> None:
        checked = [fold.test[:: -(-len(fold.test) // MAX_CHECK_ROWS)] for fold in folds]
        lengths = np.array([len(rows) for rows in checked])
        padded = np.stack([np.resize(rows, lengths.max()) for rows in checked], dtype=np.int64)
        self._padded = data.to_device(padded)
        self._real = data.to_device(np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]))
        self.rows = data.to_device(np.concatenate(checked))
        self._start = (
            None
            if data.features.initial_scores is None
            else data.features.initial_scores[self.rows]
        )

    def logits(self, trainer: Trainer, matrices: list[Array]) -> Array:
        logits = trainer.logits(matrices, self._padded).reshape(self._padded.size, -1)[self._real]
        return logits if self._start is None else logits + self._start
