"""Shapley values of the user's columns, from a few orders of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import to_host
from mc3_gpu._insight.probe import Probe, stacked
from mc3_gpu._running.progress import Progress
from mc3_gpu._tables.inputs import Table, column_names, is_frame

# The background is dealt into this many groups, and each meets its own order of the columns.
ORDERS = 8
# Probabilities held at once.
MAX_OUTPUTS = 10_000_000
EMPTY = "(empty)"


def explanation(probe: Probe, table: Table, background: pd.DataFrame, classes: np.ndarray) -> Any:
    """A `shap.Explanation`. A column that is left out takes its value from a background row."""
    try:
        import shap
    except ImportError as error:
        raise ImportError('explain needs SHAP: pip install "mc3-gpu[explain]".') from error
    n_rows, width = table.shape[0], len(probe.positions)
    cells = stacked(probe.cells(table), background)
    others = np.arange(n_rows, len(cells))
    groups = [others[k::ORDERS] for k in range(min(ORDERS, len(others)))]
    values = np.zeros((n_rows, probe.encoder.n_features_in, len(classes)))
    base = np.zeros((n_rows, len(classes)))
    at_once = max(1, min(probe.batch_rows(cells), MAX_OUTPUTS // len(classes)) // len(groups[0]))
    step = max(1, at_once // (2 * width + 1))
    with Progress(1).bar("Explaining") as advance:
        for start in range(0, n_rows, step):
            rows = np.arange(start, min(start + step, n_rows))
            for seed, group in enumerate(groups):
                turns = np.random.default_rng(seed).permutation(width)
                path = _path(probe, cells, rows, group, turns, max(1, at_once // len(rows)))
                changes, weight = np.diff(path, axis=0), len(group) / len(others)
                shares = (changes[turns] - changes[width + turns]).transpose(1, 0, 2) / 2
                values[rows[:, None], np.array(probe.positions, np.int64)] += weight * shares
                base[rows] += weight * path[0]
                advance(weight * len(rows) / n_rows)
    data, shown = _shown(table, probe.encoder.feature_names_in)
    return shap.Explanation(
        values,
        base,
        data,
        shown,
        feature_names=[str(name) for name in probe.names],
        output_names=[str(label) for label in classes.tolist()],
    )


def _path(
    probe: Probe,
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
        proba = probe.proba(cells, np.concatenate(np.concatenate(sources)))
        parts.append(proba.reshape(*sources.shape[:3], -1).mean(axis=2, dtype=np.float64))
    return np.concatenate(parts)


def _shown(table: Table, names: list[str] | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The numbers that SHAP's plots place and colour by, and the cells that they print."""
    if sparse.issparse(table):
        return None, None
    if is_frame(table):
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
        frame = frame.reindex(columns=names) if names and column_names(frame) else frame
    else:
        frame = pd.DataFrame(to_host(table))
    if (cells := frame.to_numpy()).dtype.kind in "iuf":
        return cells, None
    data, shown = np.empty(frame.shape), frame.to_numpy(object, copy=True)
    for j, gaps in enumerate(pd.isna(shown).T):
        shown[gaps, j] = np.nan
        try:
            data[:, j] = shown[:, j].astype(np.float64)
        except (TypeError, ValueError):
            shown[:, j] = [
                EMPTY if gap else str(c) for c, gap in zip(shown[:, j], gaps, strict=True)
            ]
            data[:, j] = np.unique(shown[:, j], return_inverse=True)[1]
    return data, shown
