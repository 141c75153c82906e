"""Shapley values of the user's columns, by antithetic permutation sampling.

A path starts at a background row, takes the explained row's cells one by one in a random order,
and gives them back in the same order. A cheap surrogate follows the paths from the whole
background. A few paths through the model itself then correct it, as a control variate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.background import (
    BACKGROUND_ROWS,
    CANDIDATES,
    SMALL_BACKGROUND_ROWS,
    select_by_herding,
)
from mc3_gpu._after_fit.inspection.importances import WIDE_COLUMNS, screen_columns
from mc3_gpu._after_fit.inspection.outputs import Outputs
from mc3_gpu._after_fit.inspection.predictor import RowPredictor, concat_rows
from mc3_gpu._after_fit.inspection.surrogate import Surrogate, can_fit_surrogate
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import one_blas_thread
from mc3_gpu._tables.features.training_set import subsample

CHUNK_ROWS = 1000
# The background is divided into this many groups, each with its own order of the columns.
N_PERMUTATIONS = 8
# The most predicted values that are held at once.
MAX_OUTPUTS = 10_000_000
# A surrogate with a smaller relative squared error needs no correction...
NEGLIGIBLE_ERROR = 0.03
# ...except in the rows whose outputs it misses by more than this.
LARGE_RESIDUAL = 0.1
MIN_PATHS = 8
# Corrected values have about the variance of those from this many paths through the model.
EQUIVALENT_PATHS = 128

AddProgress = Callable[[float], Any]
"""A progress callback, which takes a number of finished rows."""

_explainers: WeakKeyDictionary[Any, SurrogateExplainer] = WeakKeyDictionary()
"""Each model's latest explainer. It is kept here, so that no copy or file of the model holds it."""


def shapley_values(
    model: Any, outputs: Outputs, cells: pd.DataFrame, background: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return Shapley values (rows, columns read, outputs) and base values (rows, outputs).

    A column that is left out takes its value from a background row. `model` is only a cache key.
    """
    predictor, n_outputs = outputs.predictor, len(outputs.names)
    progress = Progress(predictor.verbose)
    with progress.bar("Explaining", len(cells), "rows") as advance_bar, one_blas_thread:

        def add_progress(n_rows: float) -> None:
            advance_bar(n_rows / len(cells))

        if len(background) <= SMALL_BACKGROUND_ROWS or not can_fit_surrogate(predictor, n_outputs):
            rows, starts = np.split(np.arange(len(cells) + len(background)), [len(cells)])
            both = concat_rows(cells, background)
            return _sample_permutations(predictor, both, rows, starts, n_outputs, add_progress)
        explainer = SurrogateExplainer.get_or_fit(model, outputs, background)
        chunks = (cells[at : at + CHUNK_ROWS] for at in range(0, len(cells), CHUNK_ROWS))
        values = np.concatenate(
            [explainer.explain(predictor, chunk, add_progress) for chunk in chunks]
        )
    return values, np.tile(explainer.base_values, (len(cells), 1))


@dataclass
class SurrogateExplainer:
    """A surrogate of the model, fitted to `background`, a representative sample of `given`.

    `predictions` are the model's for `given`, and `terms` the surrogate's for `background`.
    `error` is the relative squared error of the surrogate's Shapley values along a few paths.
    """

    given: pd.DataFrame
    predictions: np.ndarray
    background: pd.DataFrame
    surrogate: Surrogate
    terms: np.ndarray
    error: float = 0.0

    @classmethod
    def get_or_fit(cls, model: Any, outputs: Outputs, given: pd.DataFrame) -> SurrogateExplainer:
        """Return the model's cached explainer, or a new one if model or background has changed."""
        predictor = outputs.predictor
        predictions, cached = _predict_in_batches(predictor, given), _explainers.get(model)
        if (
            cached
            and np.array_equal(cached.predictions, predictions)
            and cached.given.equals(given)
        ):
            return cached
        chosen = subsample(np.arange(len(given)), np.zeros(len(given), int), CANDIDATES, seed=0)
        chosen = chosen[select_by_herding(predictor, given.iloc[chosen], predictions[chosen])]
        background, rows = given.iloc[chosen].reset_index(drop=True), np.arange(len(chosen))
        surrogate = Surrogate.fit(outputs, background)
        terms = surrogate.compute_terms(predictor, background, rows, rows)
        self = cls(given.copy(), predictions, background, surrogate, terms)
        tested = rows[-SMALL_BACKGROUND_ROWS:]
        true, approximate = self._compare(predictor, background, tested, terms[tested], rows[:2])
        self.error = float(np.square(true - approximate).sum() / max(np.square(true).sum(), 1e-12))
        _explainers[model] = self
        return self

    @property
    def base_values(self) -> np.ndarray:
        """The mean prediction (n_outputs,), to which each row's Shapley values add."""
        return self.predictions.mean(axis=0, dtype=np.float64)

    def explain(
        self, predictor: RowPredictor, new: pd.DataFrame, add_progress: AddProgress
    ) -> np.ndarray:
        """Return the corrected Shapley values (rows, columns, outputs) of the `new` rows."""
        cells, predictions = concat_rows(new, self.background), _predict_in_batches(predictor, new)
        rows, starts = np.split(np.arange(len(cells)), [len(new)])
        terms = self.surrogate.compute_terms(predictor, cells, rows, starts)
        ranks = _draw_permutations(len(starts), cells.shape[1], n_distinct=BACKGROUND_ROWS)
        values = self.surrogate.shapley_values(terms, self.terms, ranks).astype(np.float64)
        inexact = rows
        if self.error < NEGLIGIBLE_ERROR:
            residuals = np.abs(self.surrogate.predict(terms) - predictions).max(axis=1)
            inexact = rows[residuals > LARGE_RESIDUAL]
        add_progress(len(rows) - len(inexact))
        if len(inexact):
            n_paths = max(math.ceil(EQUIVALENT_PATHS * self.error), MIN_PATHS)
            starts = starts[: min(n_paths, SMALL_BACKGROUND_ROWS)]
            true, rough = self._compare(
                predictor, cells, inexact, terms[inexact], starts, add_progress
            )
            # A surrogate that errs by more than the values themselves only adds noise.
            values[inexact] = true + (values[inexact] - rough) * (self.error < 1)
        # The small remainder goes to the columns by their magnitudes, so that the values add up.
        sizes = np.abs(values).sum(axis=2, keepdims=True) + 1e-30
        remainder = predictions - self.base_values - values.sum(axis=1)
        return values + remainder[:, None] * sizes / sizes.sum(axis=1, keepdims=True)

    def _compare(
        self,
        predictor: RowPredictor,
        cells: pd.DataFrame,
        rows: np.ndarray,
        terms: np.ndarray,
        starts: np.ndarray,
        add_progress: AddProgress = float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's and the surrogate's Shapley values of `rows` along the same paths.

        `starts` are the positions in `cells` of the first few background rows.
        """
        n_outputs = self.predictions.shape[1]
        true, _ = _sample_permutations(predictor, cells, rows, starts, n_outputs, add_progress)
        ranks = _draw_permutations(len(starts), cells.shape[1])
        return true, self.surrogate.shapley_values(terms, self.terms[: len(starts)], ranks)


def _predict_in_batches(predictor: RowPredictor, cells: pd.DataFrame) -> np.ndarray:
    """Predict the rows of `cells` as they are, in the batches of `predict_mixed`."""
    sources = np.broadcast_to(np.arange(len(cells))[:, None], cells.shape)
    return predictor.predict_mixed(cells, sources)


def _draw_permutations(n_paths: int, width: int, n_distinct: int = N_PERMUTATIONS) -> np.ndarray:
    """Return each column's rank (paths, columns) in seeded orders, repeated after `n_distinct`."""
    seeds = np.arange(n_paths) % n_distinct
    return np.array([np.random.default_rng(seed).permutation(width) for seed in seeds])


def _sample_permutations(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    rows: np.ndarray,
    starts: np.ndarray,
    n_outputs: int,
    add_progress: AddProgress,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate Shapley values and base values with the model, by one path per background row.

    `rows` are the positions in `cells` to explain, and `starts` are those of the background.
    In a wide table, the columns that matter little to a row move together, as one group.
    """
    width = len(predictor.positions)
    parts = [starts[k::N_PERMUTATIONS] for k in range(min(N_PERMUTATIONS, len(starts)))]
    values, base = np.zeros((len(rows), width, n_outputs)), np.zeros((len(rows), n_outputs))
    batch = max(1, min(predictor.batch_rows(cells), MAX_OUTPUTS // n_outputs) // len(parts[0]))
    step = 1 if width > WIDE_COLUMNS else max(1, batch // (2 * width + 1))
    for first in range(0, len(rows), step):
        chunk = slice(first, first + step)
        count = len(rows[chunk])
        groups, fractions = _screen_for_row(predictor, cells, rows[first], starts)
        n_groups, batch_steps = groups.max(initial=-1) + 1, max(1, batch // count)
        for order, part in zip(_draw_permutations(len(parts), n_groups), parts, strict=True):
            ranks = order[groups]
            path = _predict_path(predictor, cells, rows[chunk], part, ranks, batch_steps)
            changes, weight = np.diff(path, axis=0), len(part) / len(starts)
            contributions = (changes[ranks] - changes[n_groups + ranks]).transpose(1, 0, 2) / 2
            values[chunk] += weight * contributions * fractions[:, None]
            base[chunk] += weight * path[0]
            add_progress(weight * count)
    return values, base


def _screen_for_row(
    predictor: RowPredictor, cells: pd.DataFrame, row: int, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `screen_columns` for swaps between `row` and background rows, in both directions."""
    others = starts[:: -(-len(starts) // SMALL_BACKGROUND_ROWS)]
    others = np.resize(others, max(2, len(others)))
    is_odd = np.arange(len(others)) % 2 == 1
    bases, donors = np.where(is_odd, row, others), np.where(is_odd, others, row)
    return screen_columns([predictor], np.zeros(len(others), int), cells, bases, donors)


def _predict_path(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    rows: np.ndarray,
    starts: np.ndarray,
    ranks: np.ndarray,
    batch_steps: int,
) -> np.ndarray:
    """Return predictions (2 * ranks + 1, rows, outputs), averaged over the background `starts`.

    In the order of their `ranks`, the columns switch to the cells of `rows`, and then back.
    """
    n_ranks = ranks.max(initial=-1) + 1
    parts, n_steps = [], 2 * n_ranks + 1
    for first in range(0, n_steps, batch_steps):
        steps = np.arange(first, min(first + batch_steps, n_steps))[:, None]
        present = (ranks < steps) & (steps <= ranks + n_ranks)
        sources = np.where(present[:, None, None], rows[:, None, None], starts[:, None])
        found = predictor.predict_mixed(cells, np.concatenate(np.concatenate(sources)))
        parts.append(found.reshape(*sources.shape[:3], -1).mean(axis=2, dtype=np.float64))
    return np.concatenate(parts)
