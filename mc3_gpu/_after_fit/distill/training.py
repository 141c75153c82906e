"""Trains one network on probabilities, on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.distill.augmentation import Mixer, UnseenValues
from mc3_gpu._after_fit.distill.monotone import MonotoneRamps, add_ramps
from mc3_gpu._after_fit.distill.student import Student, StudentView
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._device import to_host
from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.network import Network, fit_piecewise_linear
from mc3_gpu._learners.native.trainer import Loss, Trainer
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import limit_threads
from mc3_gpu._tables.features.vectors import narrow_to_components
from mc3_gpu._tables.inputs import Table, take_rows

UNITS_PER_CLASS, UNITS = 12, (64, 256)
BATCH_ROWS = 256
PASSES = 25
RATE = 0.008
DECAY = 0.02
WARM_UP = 0.02


def imitation(
    X: np.ndarray, n_numeric: int, proba: np.ndarray, seed: int, advance: Callable[[float], Any]
) -> Network:
    """`X` is of unit scale, with `n_numeric` numbers first. `advance` takes the parts done."""

    def loss(logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (softmax(logits, axis=1).mT - proba[rows]) / np.float32(rows.size)

    biases = np.log(proba.mean(axis=0) + 1e-6)
    return _train(X, n_numeric, loss, proba.shape[1], biases, seed, advance)


def imitate_monotone(
    X: np.ndarray,
    n_numeric: int,
    proba: np.ndarray,
    seed: int,
    advance: Callable[[float], Any],
    monotone: MonotoneRamps,
) -> Network:
    """Train a network whose outputs `add_ramps` turns into the logits of `proba` (rows, 2)."""
    free = X.copy()
    free[:, monotone.columns] = 0

    def loss(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        outputs, values = outputs[0].T, monotone.transform(X[rows[0]])
        errors = (softmax(add_ramps(outputs, values)) - proba[rows[0]]) / np.float32(rows.size)
        of_heights = errors[:, 1:] * values
        # A height below zero counts as zero. It may still rise, or it would be lost for good.
        of_heights *= (outputs[:, 2:] > 0) | (of_heights < 0)
        return np.hstack([errors, of_heights])[None]

    biases = np.r_[np.log(proba.mean(axis=0) + 1e-6), np.zeros(len(monotone.knots))]
    network = _train(free, n_numeric, loss, 2, biases, seed, advance)
    # The first layer takes the columns, and then each of its own ramps over the numeric ones.
    sources = np.r_[np.arange(X.shape[1]), np.tile(np.arange(n_numeric), len(network.knots))]
    network.weights[0][np.isin(sources, monotone.columns)] = 0
    return network


def _train(
    X: np.ndarray,
    n_numeric: int,
    loss: Loss,
    n_classes: int,
    biases: np.ndarray,
    seed: int,
    advance: Callable[[float], Any],
) -> Network:
    # The ensemble's answers hold no noise, so the ramps can be finer than a learner's.
    fine = fit_piecewise_linear(X[:, :n_numeric], most=16, total=384, least_width=0.1, overlap=1)
    hidden = [int(np.clip(UNITS_PER_CLASS * n_classes, *UNITS))] * 2
    rng = np.random.default_rng(seed)
    trainer = Trainer(X, fine, hidden, loss, biases[None], [rng])
    trainer.train_epochs(
        PASSES, BATCH_ROWS, rng, rate=RATE, warm_up=WARM_UP, decay=DECAY, advance=advance
    )
    return trainer.to_networks(trainer.get_averaged_matrices())[0]


ROWS_PER_REAL_ROW = 20
MIN_ROWS, MAX_ROWS = 10_000, 300_000
# Wide tables get fewer made-up rows, so that the student's inputs stay within this many values.
MAX_VALUES = 60_000_000
QUERY_ROWS = 20_000
MIN_REAL_ROWS = 20
MAX_REAL_CELLS = 10_000_000


def max_real_rows(n_columns: int) -> int:
    return min(MAX_ROWS, max(1000, MAX_REAL_CELLS // n_columns))


def sample_real_rows(table: Table, seed: int) -> Table:
    """As many of the user's rows as are worth holding."""
    n_rows, n_columns = table.shape
    if n_rows < MIN_REAL_ROWS:
        raise ValueError(
            f"distill needs at least {MIN_REAL_ROWS} typical rows, and X has {n_rows}. Pass the "
            "training table."
        )
    if n_rows <= (limit := max_real_rows(n_columns)):
        return table
    return take_rows(table, np.sort(np.random.default_rng(seed).choice(n_rows, limit, False)))


def train_student(
    cascade: Cascade,
    predictor: RowPredictor,
    cells: pd.DataFrame,
    lacking: UnseenValues,
    n_rows: int | None,
    seed: int,
    signs: tuple[int, ...],
) -> Student:
    """`cells` are real rows, as `predictor` takes them. `n_rows` are made up from them.

    `signs` are the monotonic constraints by encoded column, or empty.
    """
    view, encoder = StudentView.of(cascade), predictor.encoder

    def inputs(rows: pd.DataFrame) -> np.ndarray:
        table = predictor.to_table(rows)
        typed = (
            None
            if view.reader is None
            else view.reader.make_chunk_reader(table, encoder)(slice(None))
        )
        return view.features(encoder.impute(encoder.transform(table)), typed).scaled

    step = min(QUERY_ROWS, predictor.batch_rows(cells))
    points = np.concatenate([inputs(cells[at : at + step]) for at in range(0, len(cells), step)])
    if n_rows is None:
        wanted = min(max(ROWS_PER_REAL_ROW * len(cells), MIN_ROWS), MAX_ROWS)
        n_rows = min(wanted, MAX_VALUES // max(1, points.shape[1]))
    with limit_threads(1):
        mixer = Mixer.of(cells, points, encoder, seed)
    X, answers, progress = np.empty((n_rows, points.shape[1]), np.float32), [], Progress(1)
    with progress.bar("Asking the ensemble") as advance:
        for number, mixed in enumerate(mixer.batches(n_rows, step)):
            rows = lacking.insert_for_distillation(mixed, mixer.rng)
            X[number * step : (number + 1) * step] = inputs(rows)
            answers.append(to_host(predictor.predict(predictor.to_table(rows))))
            advance(len(rows) / n_rows)
    with progress.bar("Training the student") as advance, limit_threads(1):
        lesson = (X, view.n_numeric, np.concatenate(answers), seed, advance)
        if not signs:
            return Student(view, imitation(*lesson))
        # A constrained ensemble derives no columns, so the scaled numbers come first.
        monotone = MonotoneRamps.fit(
            X, np.array(narrow_to_components(encoder, signs))[view.scaler.numeric]
        )
        return Student(view, imitate_monotone(*lesson, monotone), monotone)
