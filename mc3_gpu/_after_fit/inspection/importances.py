"""Permutation importance of whole columns of the user's table, and screening of wide tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows

# Testing each column costs time quadratic in the width, so wider tables are screened first...
WIDE_COLUMNS = 1000
# ...in this many random groups per round, on at most this many rows...
SCREENING_GROUPS, SCREENING_ROWS = 200, 256
# ...until this many columns remain.
SCREENED_COLUMNS = 128


def permutation_importances(
    predictors: list[RowPredictor],
    folds: np.ndarray,
    table: Table,
    strata: np.ndarray,
    score: Callable[[np.ndarray, np.ndarray], float],
    n_repeats: int,
    max_rows: int,
    rng: np.random.RandomState,
) -> pd.DataFrame:
    """Return the mean and spread of the drop in `score` when each column is shuffled.

    Row i is predicted by `predictors[folds[i]]`, or left out if that number is -1. Each repeat
    samples `max_rows` rows across the `strata`. `score` takes predictions and their row positions.
    """
    predictor, eligible = predictors[0], np.flatnonzero(folds >= 0)
    drops = np.zeros((n_repeats, predictor.encoder.n_features_in))
    n_shuffles = len(predictor.positions) * n_repeats
    with Progress(predictor.verbose).bar("Importances", n_shuffles, "shuffles") as add_progress:
        for repeat in range(n_repeats):
            rows = subsample(eligible, strata, max_rows, rng.randint(2**31 - 1))
            cells, donors = predictor.select(take_rows(table, rows)), rng.permutation(len(rows))
            bases = np.arange(len(rows))
            if repeat == 0:
                some = subsample(bases, strata[rows], SCREENING_ROWS, seed=0)
                swaps = (folds[rows[some]], cells, some, donors[some])
                groups, fractions = screen_columns(predictors, *swaps)
            scores, n_steps = [], groups.max(initial=-1) + 2
            for found in _predict_swaps(predictors, folds[rows], cells, bases, donors, groups):
                scores.append(score(found, rows))
                add_progress(1 / n_steps / n_repeats)
            drops[repeat, predictor.positions] = (scores[-1] - np.array(scores)[groups]) * fractions
    return _tabulate(predictor, drops.mean(axis=0), drops.std(axis=0))


def measure_rise_in_loss(
    predictor: RowPredictor,
    table: Table,
    rows: np.ndarray,
    row_losses: Callable[[np.ndarray], np.ndarray],
    n_repeats: int,
) -> pd.DataFrame:
    """Return the rise in the mean loss of `rows` when each column is shuffled among them.

    `row_losses` takes their predictions. `spread` is the standard error over the rows, and so
    allows for the choice of rows as well as for the shuffles.
    """
    rng, cells = np.random.default_rng(0), predictor.select(take_rows(table, rows))
    bases, folds = np.arange(len(rows)), np.zeros(len(rows), np.int64)
    some = rng.permutation(bases)[:SCREENING_ROWS]
    groups, fractions = screen_columns([predictor], folds[some], cells, some, np.roll(some, 1))
    losses = np.zeros((groups.max() + 2, len(rows)))
    n_shuffles = len(predictor.positions) * n_repeats
    with Progress(predictor.verbose).bar("Importances", n_shuffles, "shuffles") as add_progress:
        for _ in range(n_repeats):
            swaps = _predict_swaps([predictor], folds, cells, bases, rng.permutation(bases), groups)
            for step, found in enumerate(swaps):
                losses[step] += row_losses(found) / n_repeats
                add_progress(1 / len(losses) / n_repeats)
    rises, (means, errors) = losses - losses[-1], np.zeros((2, predictor.encoder.n_features_in))
    means[predictor.positions] = rises.mean(axis=1)[groups] * fractions
    errors[predictor.positions] = rises.std(axis=1)[groups] * fractions / np.sqrt(len(rows))
    return _tabulate(predictor, means, errors)


def _tabulate(predictor: RowPredictor, importance: np.ndarray, spread: np.ndarray) -> pd.DataFrame:
    """Return the DataFrame of columns with their importance and spread, the largest first."""
    result = pd.DataFrame({"column": predictor.column_names})
    result = result.assign(importance=importance, spread=spread)
    return result.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def screen_columns(
    predictors: list[RowPredictor],
    folds: np.ndarray,
    cells: pd.DataFrame,
    bases: np.ndarray,
    donors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a group number for each column of `cells`, and its fraction of the group's effect.

    Each column is a group of its own, unless the table is wide. Then random groups of columns are
    swapped as in `_predict_swaps`, and the third that moves the predictions most goes on to the
    next round. The columns that drop out form one last group, weighted by their measured effects.
    """
    width = cells.shape[1]
    if width <= WIDE_COLUMNS:
        return np.arange(width), np.ones(width)
    rng, kept, effects = np.random.default_rng(0), np.arange(width), np.zeros(width)
    while len(kept) > SCREENED_COLUMNS:
        groups = np.full(width, -1)
        groups[kept] = rng.permutation(len(kept)) % SCREENING_GROUPS
        found = np.array([*_predict_swaps(predictors, folds, cells, bases, donors, groups)])
        changes = np.abs(found[:-1] - found[-1]).mean(axis=(1, 2))[groups[kept]]
        effects[kept] = changes / np.bincount(groups[kept])[groups[kept]]
        kept = kept[np.argsort(-changes, kind="stable")[: max(len(kept) // 3, SCREENED_COLUMNS)]]
    groups, effects[kept] = np.full(width, len(kept)), 0
    fractions = (effects + 1e-30) / (effects.sum() + 1e-30 * (width - len(kept)))
    groups[kept], fractions[kept] = np.arange(len(kept)), 1
    return groups, fractions


def _predict_swaps(
    predictors: list[RowPredictor],
    folds: np.ndarray,
    cells: pd.DataFrame,
    bases: np.ndarray,
    donors: np.ndarray,
    groups: np.ndarray,
) -> Iterator[np.ndarray]:
    """Yield predictions (rows, outputs) with each group of columns swapped, and last with none.

    Row i is row `bases[i]` of `cells` with the group's cells from row `donors[i]`, and is predicted
    by `predictors[folds[i]]`. `groups` has each column's group number, or -1 for none.
    """
    n_steps = groups.max(initial=-1) + 2
    step = max(1, predictors[0].batch_rows(cells) // len(bases))
    for first in range(0, n_steps, step):
        numbers = np.arange(first, min(first + step, n_steps))
        swapped = (numbers[:, None] == groups)[:, None]
        sources = np.concatenate(np.where(swapped, donors[:, None], bases[:, None]))
        tiled = np.tile(folds, len(numbers))
        parts = [predictors[k].predict_mixed(cells, sources[tiled == k]) for k in np.unique(folds)]
        found = np.concatenate(parts)[tiled.argsort(kind="stable").argsort()]
        yield from np.split(found, len(numbers))
