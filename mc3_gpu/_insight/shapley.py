"""Shapley values of the user's columns, by SHAP's permutation explainer."""

from __future__ import annotations

from collections.abc import Callable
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
    asked = (2 * width + 1) * len(groups[0])
    step = max(1, min(probe.batch_rows, MAX_OUTPUTS // len(classes)) // asked)
    with Progress(1).bar("Explaining") as advance:
        for start in range(0, n_rows, step):
            rows = np.arange(start, min(start + step, n_rows))
            for seed, group in enumerate(groups):
                shares, rest = _solve(shap, _game(probe, cells, rows, group), width, seed)
                weight = len(group) / len(others)
                shares = shares.reshape(width, len(rows), len(classes)).transpose(1, 0, 2)
                values[rows[:, None], np.array(probe.positions, np.int64)] += weight * shares
                base[rows] += weight * rest.reshape(len(rows), -1)
                advance(weight * len(rows) / n_rows)
    return shap.Explanation(
        values,
        base,
        _shown(table, probe.encoder.feature_names_in),
        feature_names=[str(name) for name in probe.names],
        output_names=[str(label) for label in classes.tolist()],
    )


def _game(
    probe: Probe, cells: pd.DataFrame, rows: np.ndarray, background: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The mean probabilities when only some columns are known.

    All `rows` are outputs of one game, so that the model sees few and large batches.
    """

    def outputs(known: np.ndarray) -> np.ndarray:
        sources = np.where(known[:, None, None] > 0, rows[:, None, None], background[:, None])
        proba = probe.proba(cells, np.concatenate(np.concatenate(sources)))
        proba = proba.reshape(*sources.shape[:3], -1)
        return proba.mean(axis=2, dtype=np.float64).reshape(len(known), -1)

    return outputs


def _solve(
    shap: Any, game: Callable[[np.ndarray], np.ndarray], width: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's share of each output, and the outputs when no column is known."""
    if width == 0:
        return np.zeros(0), game(np.zeros((1, 0)))
    state = np.random.get_state()  # SHAP seeds NumPy's global generator
    try:
        explainer = shap.PermutationExplainer(game, lambda known, _: known[None], seed=seed)
        masks = 2 * width + 1
        found = explainer(np.ones((1, width)), max_evals=masks, batch_size=masks, silent=True)
    finally:
        np.random.set_state(state)
    return found.values[0], found.base_values[0]


def _shown(table: Table, names: list[str] | None) -> np.ndarray | None:
    """The cells that plots print beside their shares."""
    if not is_frame(table):
        return None if sparse.issparse(table) else to_host(table)
    frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    return (frame.reindex(columns=names) if names and column_names(frame) else frame).to_numpy()
