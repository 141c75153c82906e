"""Training of the student, on the host, on the ensemble's predictions for synthetic rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.distill.augmentation import RowMixer, UnseenValues
from mc3_gpu._after_fit.distill.student import (
    MonotoneBasis,
    Student,
    StudentView,
    add_monotone_terms,
)
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._learners.native.network import Network, fit_piecewise_linear
from mc3_gpu._learners.native.trainer import Loss, Trainer
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import limit_threads
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.features.vectors import narrow_to_components
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._target import Target

UNITS_PER_OUTPUT, UNITS = 12, (64, 256)
BATCH_ROWS = 256
EPOCHS = 25
RATE = 0.008
DECAY = 0.02
WARM_UP = 0.02

ROWS_PER_REAL_ROW = 20
MIN_ROWS, MAX_ROWS = 10_000, 300_000
# Wide tables get fewer synthetic rows, so that the student's inputs stay within this many values.
MAX_VALUES = 60_000_000
QUERY_ROWS = 20_000
MIN_REAL_ROWS = 20
MAX_REAL_CELLS = 10_000_000


def max_real_rows(n_columns: int) -> int:
    """Return how many rows of a table with `n_columns` columns `distill` makes use of."""
    return min(MAX_ROWS, max(1000, MAX_REAL_CELLS // n_columns))


def sample_real_rows(table: Table, seed: int) -> Table:
    """Return a random sample of at most `max_real_rows` rows, or raise if there are too few."""
    n_rows, n_columns = table.shape
    if n_rows < MIN_REAL_ROWS:
        raise ValueError(
            f"distill needs at least {MIN_REAL_ROWS} typical rows, and X has {n_rows}. Pass the "
            "training table."
        )
    rows = subsample(np.arange(n_rows), np.zeros(n_rows, int), max_real_rows(n_columns), seed)
    return take_rows(table, rows)


def train_student(
    cascade: Cascade,
    predictor: RowPredictor,
    cells: pd.DataFrame,
    lacking: UnseenValues,
    n_rows: int | None,
    seed: int,
    signs: tuple[int, ...],
) -> Student:
    """Train a student on `n_rows` synthetic rows, generated from the real rows `cells`.

    `predictor` is the ensemble. `signs` are the monotonic constraints by encoded column, or empty.
    """
    view, encoder, target = StudentView.from_cascade(cascade), predictor.encoder, cascade.target
    progress = Progress(predictor.verbose)

    def build_inputs(rows: pd.DataFrame) -> np.ndarray:
        table = predictor.to_table(rows)
        reader = view.reader and view.reader.make_chunk_reader(table, encoder)
        typed = reader(slice(None)) if reader else None
        return view.features(encoder.impute(encoder.transform(table)), typed).scaled

    step = min(QUERY_ROWS, predictor.batch_rows(cells))
    batches = (cells[at : at + step] for at in range(0, len(cells), step))
    points = np.concatenate([build_inputs(batch) for batch in batches])
    if n_rows is None:
        wanted = min(max(ROWS_PER_REAL_ROW * len(cells), MIN_ROWS), MAX_ROWS)
        n_rows = min(wanted, MAX_VALUES // max(1, points.shape[1]))
    with limit_threads(1):
        mixer = RowMixer.fit(cells, points, encoder, seed)
    X, targets = np.empty((n_rows, points.shape[1]), np.float32), []
    with progress.bar("Asking the ensemble", n_rows, "rows") as add_progress:
        for number, mixed in enumerate(mixer.generate_batches(n_rows, step)):
            rows = lacking.insert_for_distillation(mixed, mixer.rng)
            X[number * step : (number + 1) * step] = build_inputs(rows)
            targets.append(target.encode(predictor.predict_cells(rows)))
            add_progress(len(rows) / n_rows)
    with progress.bar("Training the student", EPOCHS, "epochs") as add_progress, limit_threads(1):
        data = (X, view.n_numeric, target, np.concatenate(targets), seed, add_progress)
        if not signs:
            return Student(view, _fit_network(*data), None, target)
        # A constrained ensemble derives no columns, so the scaled numbers come first.
        feature_signs = np.array(narrow_to_components(encoder, signs))
        monotone = MonotoneBasis.fit(X, feature_signs[view.scaler.numeric])
        return Student(view, _fit_monotone_network(*data, monotone), monotone, target)


def _fit_network(
    X: np.ndarray,
    n_numeric: int,
    target: Target,
    teacher: np.ndarray,
    seed: int,
    add_progress: Callable[[float], Any],
) -> Network:
    """Train a network on the ensemble's predictions `teacher`, by cross-entropy or squared error.

    `X` is scaled, with `n_numeric` numeric features first. `add_progress` takes fractions of 1.
    """

    def gradient(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (target.to_prediction(scores[0].T) - teacher[rows]) / np.float32(rows.size)

    biases = target.to_raw_scores(teacher.mean(axis=0))
    return _train_two_layer_network(
        X, n_numeric, gradient, target.n_outputs, biases, seed, add_progress
    )


def _fit_monotone_network(
    X: np.ndarray,
    n_numeric: int,
    target: Target,
    teacher: np.ndarray,
    seed: int,
    add_progress: Callable[[float], Any],
    monotone: MonotoneBasis,
) -> Network:
    """Train a network whose outputs `add_monotone_terms` turns into raw scores of `teacher`."""
    free, k = X.copy(), target.n_outputs
    free[:, monotone.columns] = 0

    def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        outputs, values = outputs[0].T, monotone.transform(X[rows[0]])
        predicted = target.to_prediction(add_monotone_terms(outputs, values))
        errors = (predicted - teacher[rows[0]]) / np.float32(rows.size)
        of_coefficients = errors[:, -1:] * values
        # A negative coefficient counts as zero. It may still rise, or it would be lost for good.
        of_coefficients *= (outputs[:, k:] > 0) | (of_coefficients < 0)
        return np.hstack([errors, of_coefficients])[None]

    biases = np.r_[target.to_raw_scores(teacher.mean(axis=0)), np.zeros(len(monotone.knots))]
    network = _train_two_layer_network(free, n_numeric, gradient, k, biases, seed, add_progress)
    # The first layer takes the columns, then the piecewise-linear encoding of the numeric ones.
    sources = np.r_[np.arange(X.shape[1]), np.tile(np.arange(n_numeric), len(network.knots))]
    network.weights[0][np.isin(sources, monotone.columns)] = 0
    return network


def _train_two_layer_network(
    X: np.ndarray,
    n_numeric: int,
    gradient: Loss,
    n_outputs: int,
    biases: np.ndarray,
    seed: int,
    add_progress: Callable[[float], Any],
) -> Network:
    """Train a network of two hidden layers on the scaled `X`, for any loss.

    `gradient` differentiates that loss, and `biases` are the initial output biases. The first
    `n_numeric` columns also get a piecewise-linear encoding.
    """
    # The ensemble's predictions hold no noise, so the knots can be closer than a learner's.
    knots = fit_piecewise_linear(X[:, :n_numeric], most=16, total=384, least_width=0.1, overlap=1)
    hidden = [int(np.clip(UNITS_PER_OUTPUT * n_outputs, *UNITS))] * 2
    rng = np.random.default_rng(seed)
    trainer = Trainer(X, knots, hidden, gradient, biases[None], [rng])
    trainer.train_epochs(
        EPOCHS, BATCH_ROWS, rng, rate=RATE, warm_up=WARM_UP, decay=DECAY, add_progress=add_progress
    )
    return trainer.to_networks(trainer.get_averaged_matrices())[0]
