"""Selection of the background: a few representative rows that `explain` compares with."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.surrogate import can_fit_surrogate
from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows

BACKGROUND_ROWS = 256
# Without a surrogate, each background row costs two predictions for every column.
SMALL_BACKGROUND_ROWS = 32
CANDIDATES = 6000
MAX_FEATURES = 200
# A number's effect is rarely linear, so the fractions above these quantiles are matched too.
QUANTILES = (0.05, 0.12, 0.25, 0.4, 0.6, 0.8, 0.92)


def select_background(
    predictor: RowPredictor,
    table: Table,
    oof: Array,
    strata: np.ndarray,
    weights: np.ndarray | None,
) -> pd.DataFrame:
    """Return training rows that match all in mean features and out-of-fold predictions `oof`."""
    rows = np.arange(len(strata)) if weights is None else np.flatnonzero(weights)
    rows = subsample(rows, strata, CANDIDATES, seed=0)
    outputs = to_host(oof[to_device(rows, array_namespace(oof))])
    if (held_out := ~np.isnan(outputs[:, 0])).any():
        rows, outputs = rows[held_out], outputs[held_out]
    if not can_fit_surrogate(predictor, outputs.shape[1]):
        return predictor.select(take_rows(table, np.sort(rows[_select_by_prediction(outputs)])))
    cells = predictor.select(take_rows(table, rows))
    weights = None if weights is None else weights[rows]
    chosen = select_by_herding(predictor, cells, np.nan_to_num(outputs), weights)
    return cells.iloc[chosen].reset_index(drop=True)


def select_by_herding(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    outputs: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return row positions, each chosen to keep the chosen rows' means closest to those of all.

    The means are of the features, of the standardised `outputs`, and of each feature times their
    square. For probabilities that stresses where the model is uncertain, and so where a column can
    move it. Any prefix of the result is representative too.
    """
    raw = predictor.encoder.transform(predictor.to_table(cells))
    scaler = Scaler.fit(raw, predictor.encoder.categories)
    scaled = scaler.transform(raw)
    numbers = scaled[:, : len(scaler.numeric)]
    steps = [numbers > cut for cut in np.quantile(numbers, QUANTILES, axis=0)]
    scaled = np.hstack([scaled, *steps], dtype=np.float32)
    scaled = _standardize(scaled[:, :: -(-scaled.shape[1] // MAX_FEATURES)])
    gini, outputs = _standardize(1 - (outputs**2).sum(axis=1, keepdims=True)), _standardize(outputs)
    emphasis = np.sqrt(scaled.shape[1] / outputs.shape[1])
    points = np.hstack([scaled, scaled * gini / 2, outputs * emphasis, gini * emphasis])
    points = (points - np.average(points, axis=0, weights=weights)).astype(np.float32)
    cost, chosen = (points**2).sum(axis=1) / 2, []
    for _ in range(min(BACKGROUND_ROWS, len(points))):
        chosen.append(row := int(cost.argmin()))
        cost += points @ points[row]
        cost[row] = np.inf
    return np.array(chosen)


def _select_by_prediction(outputs: np.ndarray) -> np.ndarray:
    """Return a few row positions, evenly spaced in the order of their largest output."""
    order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
    count = min(SMALL_BACKGROUND_ROWS, len(order))
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(np.int64)]


def _standardize(values: np.ndarray) -> np.ndarray:
    """Standardize columns, with a floor on the spread so that rare categories stay small."""
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 0.1)
