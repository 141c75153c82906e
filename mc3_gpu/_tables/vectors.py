"""Long lists of numbers of one length, such as embeddings, and reading them without their text."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.lists import MIN_VECTOR_SIZE, Vector
from mc3_gpu._tables.numeric import LARGEST


def is_long(reading: Any) -> bool:
    return isinstance(reading, Vector) and reading.size >= MIN_VECTOR_SIZE


def stacked_cells(table: Table, position: int) -> np.ndarray | None:
    """(n, size) float32, as `Vector` reads their text, if every cell is a gap or such a list."""
    if not isinstance(table, pd.DataFrame) or (series := table.iloc[:, position]).dtype.kind != "O":
        return None
    present = series.notna().to_numpy()
    if not present.any() or not _may_be_one(series.iloc[int(present.argmax())]):
        return None
    try:
        values = np.array(series[present].tolist())
    except ValueError:  # they differ in length
        return None
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        return None
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    result = np.full((len(series), values.shape[1]), np.nan, np.float32)
    result[present] = np.where(np.isinf(values), np.nan, np.clip(values, -LARGEST, LARGEST))
    return result


def _may_be_one(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.size >= MIN_VECTOR_SIZE
    return isinstance(cell, list | tuple) and len(cell) >= MIN_VECTOR_SIZE
