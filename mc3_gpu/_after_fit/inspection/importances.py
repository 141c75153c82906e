"""Permutation importance of whole columns of the user's table."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows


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
    width = len(predictor.positions)
    drops = np.zeros((n_repeats, predictor.encoder.n_features_in))
    with Progress(1).bar("Importances") as advance:
        for repeat in range(n_repeats):
            rows = subsample(eligible, strata, max_rows, rng.randint(2**31 - 1))
            cells, shuffled = predictor.select(take_rows(table, rows)), rng.permutation(len(rows))
            intact = np.arange(len(rows))[:, None]
            scores: list[float] = []
            step = max(1, predictor.batch_rows(cells) // len(rows))
            # The column after the last shuffles nothing, and gives the score to compare with.
            for first in range(0, width + 1, step):
                columns = np.arange(first, min(first + step, width + 1))
                chosen = (columns[:, None] == np.arange(width))[:, None]
                sources = np.concatenate(np.where(chosen, shuffled[:, None], intact))
                found = _predict(predictors, np.tile(folds[rows], len(columns)), cells, sources)
                scores += [score(part, rows) for part in np.split(found, len(columns))]
                advance(len(columns) / (width + 1) / n_repeats)
            drops[repeat, predictor.positions] = scores[-1] - np.array(scores[:-1])
    result = pd.DataFrame({"column": predictor.column_names})
    result = result.assign(importance=drops.mean(axis=0), spread=drops.std(axis=0))
    return result.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _predict(
    predictors: list[RowPredictor], folds: np.ndarray, cells: pd.DataFrame, sources: np.ndarray
) -> np.ndarray:
    """Predict mixed row i, which `sources[i]` picks from `cells`, with `predictors[folds[i]]`."""
    parts = [predictors[k].predict_mixed(cells, sources[folds == k]) for k in np.unique(folds)]
    return np.concatenate(parts)[folds.argsort(kind="stable").argsort()]
