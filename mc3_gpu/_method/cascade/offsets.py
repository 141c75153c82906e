"""Corrects the predictions for values that are new in the latest rows, such as a new plan.

In time order, no fold trains on those rows. The refit does, but with the regularisation, training
length and calibration that suited the folds, which shrink the new value's effect away.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import stats

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._target import Target
from mc3_gpu._utils.serializable import serializable

MIN_ROWS = 10
# A value is new if its share of the latest rows is this many times its share of the others.
MIN_GROWTH = 4
FALSE_ALARMS = 0.01
# An offset is shrunk as if this many more rows had followed the model.
PRIOR_ROWS = 2.0
SCALING_STEPS = 50
MAX_FACTOR = 1e3


@serializable("value_offset")
@dataclass(eq=False)
class Offset:
    """Multiplies the class probabilities of rows with `value` in `column` by `factors`."""

    column: int
    value: float
    factors: Array

    def apply(self, proba: Array, raw: Array) -> Array:
        """Correct `proba` (rows, classes), given the encoded table `raw` of the same rows."""
        matches = raw[:, self.column] == np.float32(self.value)
        scaled = proba * self.factors
        scaled = scaled / scaled.sum(axis=1, keepdims=True)
        return array_namespace(proba).where(matches[:, None], scaled, proba)


def find_new_values(
    earlier: np.ndarray, latest: np.ndarray, categories: dict[int, int]
) -> list[tuple[int, float]]:
    """List the (column, value) pairs that are far commoner in `latest` than in `earlier`.

    Both are rows of the encoded table. `categories` has the columns to search and their number of
    codes; a numeric column, with 0, is searched only if it has few distinct values.
    """
    found = []
    for column, n_codes in categories.items():
        before, now = earlier[:, column], latest[:, column]
        values, counts = np.unique(now[~np.isnan(now)], return_counts=True)
        if n_codes or len(np.union1d(values, before[~np.isnan(before)])) <= MAX_INDICATORS:
            found += [
                (column, value)
                for value, count in zip(values.tolist(), counts, strict=True)
                if count >= MIN_ROWS and count / len(now) > MIN_GROWTH * np.mean(before == value)
            ]
    return found


def fit_offsets(
    target: Target,
    values: list[tuple[int, float]],
    raw: np.ndarray,
    proba: Array,
    labels: np.ndarray,
    weights: np.ndarray,
) -> list[Offset]:
    """Fit an offset for each of `values` whose rows the model clearly gets wrong, the worst first.

    `raw` (rows, columns) has the latest rows, and `proba` (rows, classes) their predictions.
    """
    xp, proba = array_namespace(proba), to_host(proba).astype(np.float64)
    truth = np.eye(proba.shape[1])[labels]
    waiting = {pair: np.flatnonzero(raw[:, pair[0]] == np.float32(pair[1])) for pair in values}
    threshold = stats.norm.isf(FALSE_ALARMS / len(values) / proba.shape[1])

    def z_score(pair: tuple[int, float]) -> float:
        rows = waiting[pair]
        p, w = proba[rows], weights[rows]
        spread = np.sqrt(w**2 @ (p * (1 - p)) + np.mean(w**2) + 1e-30)
        return float(np.max(np.abs(w @ (truth[rows] - p)) / spread))

    offsets = []
    while waiting and z_score(worst := max(waiting, key=z_score)) > threshold:
        rows = waiting.pop(worst)
        factors = _match_class_counts(proba[rows], truth[rows], weights[rows])
        proba = Offset(*worst, factors).apply(proba, raw)
        offsets.append(Offset(*worst, to_device(factors.astype(np.float32), xp)))
    return offsets


def _match_class_counts(proba: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Find class factors under which the expected class counts are the observed ones."""
    weights = weights / weights.mean()
    wanted = weights @ (truth + proba * PRIOR_ROWS / len(proba))
    wanted *= len(proba) / wanted.sum()
    factors = np.ones(proba.shape[1])
    for _ in range(SCALING_STEPS):
        scaled = proba * factors
        expected = weights @ (scaled / scaled.sum(axis=1, keepdims=True))
        factors = np.clip(factors * wanted / (expected + 1e-30), 1 / MAX_FACTOR, MAX_FACTOR)
    return factors
