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
# A value is new if it is this many times as frequent in the latest rows as in the others.
MIN_GROWTH = 4
FALSE_ALARMS = 0.01


@serializable("value_offset")
@dataclass(eq=False)
class Offset:
    """Corrects the rows with `value` in `column` by `factors`, from `Target.fit_offset`."""

    column: int
    value: float
    factors: Array

    def apply(self, target: Target, prediction: Array, encoded: Array) -> Array:
        """Correct `prediction` (n, n_outputs), given the `encoded` table of the same rows."""
        matches = encoded[:, self.column] == np.float32(self.value)
        corrected = target.apply_offset(prediction, self.factors)
        return array_namespace(prediction).where(matches[:, None], corrected, prediction)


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
    encoded: np.ndarray,
    prediction: Array,
    y: np.ndarray,
    weights: np.ndarray,
) -> list[Offset]:
    """Fit an offset for each of `values` whose rows the model clearly gets wrong, the worst first.

    `encoded` (n, columns) has the latest rows, and `prediction` (n, n_outputs) is for those rows.
    """
    xp, prediction = array_namespace(prediction), to_host(prediction).astype(np.float64)
    waiting = {pair: np.flatnonzero(encoded[:, pair[0]] == np.float32(pair[1])) for pair in values}
    threshold = stats.norm.isf(FALSE_ALARMS / len(values) / target.n_outputs)

    def measure_bias(pair: tuple[int, float]) -> float:
        rows = waiting[pair]
        return target.bias_z_score(prediction[rows], y[rows], weights[rows])

    offsets = []
    while waiting and measure_bias(worst := max(waiting, key=measure_bias)) > threshold:
        rows = waiting.pop(worst)
        factors = target.fit_offset(prediction[rows], y[rows], weights[rows])
        prediction = Offset(*worst, factors).apply(target, prediction, encoded)
        offsets.append(Offset(*worst, to_device(factors.astype(np.float32), xp)))
    return offsets
