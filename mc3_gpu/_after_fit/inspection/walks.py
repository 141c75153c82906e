"""Shapley values from the model itself: walks from rows of the background to a row, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor

# The background is dealt into this many groups, and each meets its own order of the columns.
ORDERS = 8
# Probabilities held at once.
MAX_OUTPUTS = 10_000_000


def orders(count: int, width: int, kinds: int = ORDERS) -> np.ndarray:
    """For each of `count` rows of the background, every column's turn."""
    return np.array([np.random.default_rng(k % kinds).permutation(width) for k in range(count)])


def walked(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    rows: np.ndarray,
    background: np.ndarray,
    n_classes: int,
    advance: Callable[[float], Any] = float,
) -> tuple[np.ndarray, np.ndarray]:
    """The shares (rows, columns, classes), and the background's mean probabilities for each row.

    `rows` and `background` are positions in `cells`. `advance` takes the number of rows done.
    """
    width = len(predictor.positions)
    groups = [background[k::ORDERS] for k in range(min(ORDERS, len(background)))]
    values, base = np.zeros((len(rows), width, n_classes)), np.zeros((len(rows), n_classes))
    at_once = max(1, min(predictor.batch_rows(cells), MAX_OUTPUTS // n_classes) // len(groups[0]))
    step = max(1, at_once // (2 * width + 1))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        count = len(rows[part])
        for turns, group in zip(orders(len(groups), width), groups, strict=True):
            path = _path(predictor, cells, rows[part], group, turns, max(1, at_once // count))
            changes, weight = np.diff(path, axis=0), len(group) / len(background)
            shares = (changes[turns] - changes[width + turns]).transpose(1, 0, 2) / 2
            values[part] += weight * shares
            base[part] += weight * path[0]
            advance(weight * count)
    return values, base


def _path(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    rows: np.ndarray,
    background: np.ndarray,
    turns: np.ndarray,
    steps_at_once: int,
) -> np.ndarray:
    """(2d + 1, rows, classes) mean probabilities, as each column becomes known in its turn, and
    then unknown again."""
    parts, n_steps = [], 2 * len(turns) + 1
    for first in range(0, n_steps, steps_at_once):
        steps = np.arange(first, min(first + steps_at_once, n_steps))[:, None]
        known = (turns < steps) & (steps <= turns + len(turns))
        sources = np.where(known[:, None, None], rows[:, None, None], background[:, None])
        proba = predictor.predict_mixed(cells, np.concatenate(np.concatenate(sources)))
        parts.append(proba.reshape(*sources.shape[:3], -1).mean(axis=2, dtype=np.float64))
    return np.concatenate(parts)
