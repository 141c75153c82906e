"""Asks the ensemble about made-up rows, and trains the student on its answers."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.distill.lacking import Lacking
from mc3_gpu._after_fit.distill.mixing import Mixer
from mc3_gpu._after_fit.distill.monotone import MonotoneRamps
from mc3_gpu._after_fit.distill.student import Student, StudentView
from mc3_gpu._after_fit.distill.training import imitate_monotone, imitation
from mc3_gpu._after_fit.inspection.probe import Probe
from mc3_gpu._device import to_host
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import limited
from mc3_gpu._tables.features.vectors import narrowed
from mc3_gpu._tables.inputs import Table, take_rows

ROWS_PER_REAL_ROW = 20
MIN_ROWS, MAX_ROWS = 10_000, 300_000
# Wide tables get fewer made-up rows, so that the student's inputs stay within this many values.
MAX_VALUES = 60_000_000
BATCH_ROWS = 20_000
MIN_REAL_ROWS = 20
MAX_REAL_CELLS = 10_000_000


def most_real_rows(n_columns: int) -> int:
    return min(MAX_ROWS, max(1000, MAX_REAL_CELLS // n_columns))


def real_rows(table: Table, seed: int) -> Table:
    """As many of the user's rows as are worth holding."""
    n_rows, n_columns = table.shape
    if n_rows < MIN_REAL_ROWS:
        raise ValueError(
            f"distill needs at least {MIN_REAL_ROWS} typical rows, and X has {n_rows}. Pass the "
            "training table."
        )
    if n_rows <= (limit := most_real_rows(n_columns)):
        return table
    return take_rows(table, np.sort(np.random.default_rng(seed).choice(n_rows, limit, False)))


def taught(
    cascade: Cascade,
    probe: Probe,
    cells: pd.DataFrame,
    lacking: Lacking,
    n_rows: int | None,
    seed: int,
    signs: tuple[int, ...],
) -> Student:
    """`cells` are real rows, as `probe` takes them. `n_rows` are made up from them.

    `signs` are the monotonic constraints by encoded column, or empty.
    """
    view, encoder = StudentView.of(cascade), probe.encoder

    def inputs(rows: pd.DataFrame) -> np.ndarray:
        table = probe.table(rows)
        typed = None if view.reader is None else view.reader.reading(table, encoder)(slice(None))
        return view.features(encoder.impute(encoder.transform(table)), typed).scaled

    step = min(BATCH_ROWS, probe.batch_rows(cells))
    points = np.concatenate([inputs(cells[at : at + step]) for at in range(0, len(cells), step)])
    if n_rows is None:
        wanted = min(max(ROWS_PER_REAL_ROW * len(cells), MIN_ROWS), MAX_ROWS)
        n_rows = min(wanted, MAX_VALUES // max(1, points.shape[1]))
    with limited(1):
        mixer = Mixer.of(cells, points, encoder, seed)
    X, answers, progress = np.empty((n_rows, points.shape[1]), np.float32), [], Progress(1)
    with progress.bar("Asking the ensemble") as advance:
        for number, mixed in enumerate(mixer.batches(n_rows, step)):
            rows = lacking.to_teach(mixed, mixer.rng)
            X[number * step : (number + 1) * step] = inputs(rows)
            answers.append(to_host(probe.predict(probe.table(rows))))
            advance(len(rows) / n_rows)
    with progress.bar("Training the student") as advance, limited(1):
        lesson = (X, view.n_numeric, np.concatenate(answers), seed, advance)
        if not signs:
            return Student(view, imitation(*lesson))
        # A constrained ensemble derives no columns, so the scaled numbers come first.
        monotone = MonotoneRamps.fit(X, np.array(narrowed(encoder, signs))[view.scaler.numeric])
        return Student(view, imitate_monotone(*lesson, monotone), monotone)
