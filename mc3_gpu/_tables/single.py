"""The fast path for one row of a frame: its plain numbers and known categories, without arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.numeric import LARGEST, Number
from mc3_gpu._tables.words import Category

_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefd"}
# Taking a whole row from pandas is quick for numbers, but dearer than single cells for the rest.
NUMBERS_PER_OTHER = 3


class RowReader:
    """Gives exactly what `Column.features` does, to which it leaves every other cell."""

    def __init__(self, used: list[Column], names: list[str]) -> None:
        self._plan = [(c, name, _known(c)) for c, name in zip(used, names, strict=True)]
        numbers = sum(isinstance(column.readings[0], Number) for column in used)
        self._whole = numbers > NUMBERS_PER_OTHER * (len(used) - numbers)

    def read(self, table: pd.DataFrame, positions: list[int]) -> np.ndarray:
        if self._whole:
            cells = table.to_numpy(object)[0, positions].tolist()
        else:
            at = table.iat
            cells = [at[0, position] for position in positions]
        row = []
        for (column, name, known), position, cell in zip(self._plan, positions, cells, strict=True):
            value = _value(cell, column.readings[0], known)
            if value is None:
                _refuse_list(cell, column, name)
                row += column.features(table, position, name)[0].tolist()
            else:
                row.append(value)
        return np.array([row], np.float32)


def _refuse_list(cell: Any, column: Column, name: str) -> None:
    """Catch a dict that was meant as several rows, but is one because it has a single value."""
    if isinstance(cell, list | np.ndarray) and column.kind in ("number", "boolean", "category"):
        raise ValueError(
            f"Column {name} held single values in training, but this row has a list there. To "
            "predict several rows, pass a DataFrame."
        )


def _value(cell: Any, first: Any, known: dict[str, float]) -> float | None:
    cell = cell.item() if type(cell) in _SCALARS else cell
    kind = type(cell)
    if type(first) is Number and kind in (float, int, bool) and not abs(cell) > LARGEST:
        value = (cell - first.shift) / first.scale
        return value if math.isnan(value) or abs(value) <= LARGEST else None
    if kind is str or (kind is int and abs(cell) < 2**63):
        return known.get(str(cell))
    return None


def _known(column: Column) -> dict[str, float]:
    """The code of each category under its own spelling, if the column is nothing else."""
    reading = column.readings[0]
    if len(column.readings) > 1 or column.literals or not isinstance(reading, Category):
        return {}
    texts = np.array([column.text(value) for value in reading.values], object)
    return dict(zip(reading.values, reading.from_texts(texts).ravel().tolist(), strict=True))
