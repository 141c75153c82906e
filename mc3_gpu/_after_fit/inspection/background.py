"""A few rows that stand for many, for `explain` to compare with."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection import surrogate
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows

BACKGROUND_ROWS = 256
# Without a surrogate, each row of the background costs a walk through the model itself.
FEW_ROWS = 32
CANDIDATES = 6000
MAX_FEATURES = 200
# A number's effect is rarely straight, so the shares of rows above these quantiles are kept too.
CUTS = (0.05, 0.12, 0.25, 0.4, 0.6, 0.8, 0.92)


def select_background(
    predictor: RowPredictor,
    table: Table,
    oof: Array,
    labels: np.ndarray,
    weights: np.ndarray | None,
) -> pd.DataFrame:
    """The cells of training rows that average as all do."""
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    rows = subsample(rows, labels, CANDIDATES, seed=0)
    proba = to_host(oof[to_device(rows, array_namespace(oof))])
    if (held_out := ~np.isnan(proba[:, 0])).any():
        rows, proba = rows[held_out], proba[held_out]
    if not surrogate.suits(predictor, proba.shape[1]):
        return predictor.select(take_rows(table, np.sort(rows[_spread_over(proba)])))
    cells = predictor.select(take_rows(table, rows))
    chosen = typical(
        predictor, cells, np.nan_to_num(proba), None if weights is None else weights[rows]
    )
    return cells.iloc[chosen].reset_index(drop=True)


def typical(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    proba: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Positions by herding: each next row best keeps the means of those chosen at those of all.

    The means are of the features, of the probabilities, and of each feature where the model is
    unsure, which is where a column can move it. So the first few rows are typical too.
    """
    raw = predictor.encoder.transform(predictor.to_table(cells))
    scaler = Scaler.fit(raw, predictor.encoder.categories)
    scaled = scaler.transform(raw)
    numbers = scaled[:, : len(scaler.numeric)]
    steps = [numbers > cut for cut in np.quantile(numbers, CUTS, axis=0)]
    scaled = np.hstack([scaled, *steps], dtype=np.float32)
    scaled = _standard(scaled[:, :: -(-scaled.shape[1] // MAX_FEATURES)])
    doubt, answers = _standard(1 - (proba**2).sum(axis=1, keepdims=True)), _standard(proba)
    emphasis = np.sqrt(scaled.shape[1] / answers.shape[1])
    points = np.hstack([scaled, scaled * doubt / 2, answers * emphasis, doubt * emphasis])
    points = (points - np.average(points, axis=0, weights=weights)).astype(np.float32)
    cost, chosen = (points**2).sum(axis=1) / 2, []
    for _ in range(min(BACKGROUND_ROWS, len(points))):
        chosen.append(row := int(cost.argmin()))
        cost += points @ points[row]
        cost[row] = np.inf
    return np.array(chosen)


def _spread_over(proba: np.ndarray) -> np.ndarray:
    order = np.lexsort((proba.max(axis=1), proba.argmax(axis=1)))
    count = min(FEW_ROWS, len(order))
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(np.int64)]


def _standard(values: np.ndarray) -> np.ndarray:
    """A rare category is not blown up to the size of a common one."""
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 0.1)
