"""Shapley values as SHAP's `Explanation`, with the cells that its plots print."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.shapley import shapley_values
from mc3_gpu._after_fit.inspection.wording import word_effects
from mc3_gpu._device import to_host
from mc3_gpu._tables.cells import NUMERIC_OBJECTS
from mc3_gpu._tables.inputs import Table, column_names, is_frame

EMPTY = "(empty)"


def build_explanation(
    model: Any, predictor: RowPredictor, table: Table, background: pd.DataFrame
) -> Any:
    try:
        import shap
    except ImportError as error:
        raise ImportError('explain needs SHAP: pip install "mc3-gpu[explain]".') from error
    cells, classes = predictor.select(table), model.classes_
    values = np.zeros((len(cells), predictor.encoder.n_features_in, len(classes)))
    values[:, predictor.positions], base = shapley_values(
        model, predictor, cells, background, len(classes)
    )
    result = shap.Explanation(
        values,
        base,
        *_shown(table, predictor.encoder.feature_names_in),
        feature_names=[str(name) for name in predictor.column_names],
        output_names=[str(label) for label in classes.tolist()],
    )
    result.positive_class = str(model.positive_class_)
    result.words = word_effects(predictor, cells, classes)
    return result


class _Gap(float):
    """A NaN that sorts before every word. SHAP sorts a column's words to place them on an axis."""

    def __lt__(self, other: Any) -> bool:
        return isinstance(other, str)

    def __gt__(self, other: Any) -> bool:
        return False

    def __reduce__(self) -> tuple[type[float], tuple[str]]:
        return float, ("nan",)  # stored cells must open without this package


def _shown(table: Table, names: list[str] | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The cells and, if words have gaps among them, the same with a name for those."""
    if not is_frame(table):
        cells = None if sparse.issparse(table) else to_host(table)
    else:
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
        frame = frame.reindex(columns=names) if names and column_names(frame) else frame
        cells = frame.to_numpy()
    if cells is None or cells.dtype != object:
        return cells, None
    cells, gaps = cells.copy(), pd.isna(cells)
    for j in np.flatnonzero(gaps.any(axis=0)):
        content = pd.api.types.infer_dtype(cells[~gaps[:, j], j])
        if content in NUMERIC_OBJECTS:  # SHAP's plots take only NaN among numbers
            cells[gaps[:, j], j] = np.nan
        gaps[:, j] &= content == "string"
    if not gaps.any():
        return cells, None
    data, shown = cells.copy(), cells.copy()
    shown[gaps] = EMPTY
    # None and pd.NA stay as they are: programs test the cells for them.
    data[gaps] = np.array(
        [_Gap(gap) if isinstance(gap, float) else gap for gap in cells[gaps]], object
    )
    return data, shown
