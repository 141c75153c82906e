"""The fast path for arrays and frames of numbers: all columns at once, in blocks of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, free_bytes, row_chunks, to_host
from mc3_gpu._tables.columns import Column, format_column_name
from mc3_gpu._tables.inputs import Table, column_names, is_frame
from mc3_gpu._tables.numeric import (
    LARGEST,
    Extent,
    Number,
    fit_numbers,
    infinity_error,
    shift_and_scale,
    subsample_rows,
)
from mc3_gpu._tables.words import Category

SORTED_COLUMNS = 256
# A frame may keep each column apart, and then takes time for each in every block of rows.
FRAME_ROWS = 1024

_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefd"}
# Taking a whole row from pandas is quick for numbers, but dearer than single cells for the rest.
NUMBERS_PER_OTHER = 3


def infer_matrix(table: Table, chosen: list[int] | None = None) -> list[Column]:
    """The columns of `table`, except the constant ones. Of a frame, only those `chosen`."""
    positions = np.arange(table.shape[1]) if chosen is None else np.array(chosen)
    names = column_names(table)
    if is_frame(table):
        table = table.iloc[:, positions]
    elif sparse.issparse(table):
        positions = np.unique(table.indices[table.data != 0])
        if len(positions) == 0:
            return []
        require_room(table.shape[0], len(positions))
        table = table[:, positions]
    extent = Extent.of(block for _, block in _blocks(table))
    if extent.infinite.any():
        first = int(positions[extent.infinite][0])
        raise infinity_error(format_column_name(first, names[first] if names else None))
    sample, numbers = (
        _dense(subsample_rows(table)) if is_frame(table) else subsample_rows(table),
        [],
    )
    for start in range(0, len(positions), SORTED_COLUMNS):
        some = slice(start, start + SORTED_COLUMNS)
        part = Extent(extent.low[some], extent.high[some], extent.gaps[some])
        numbers += fit_numbers(_dense(sample[:, some]), part)
    kind = "boolean" if not is_frame(table) and table.dtype.kind == "b" else "number"
    return [
        Column(position, kind, [number]) if varies else Column(position, "empty")
        for position, number, varies, empty in zip(
            positions.tolist(), numbers, extent.varies, extent.empty, strict=True
        )
        if varies or empty
    ]


def transform_matrix(
    table: Table, positions: list[int], numbers: list[Number], names: list[str]
) -> Array:
    """The columns at `positions` as float32, on the device of `table`."""
    xp = array_namespace(table)
    if sparse.issparse(table):
        require_room(table.shape[0], len(positions))
    every = len(positions) == table.shape[1] and positions == sorted(positions)
    wanted = slice(None) if every else xp.asarray(positions)
    if is_frame(table) or sparse.issparse(table):
        table, wanted = (table.iloc if is_frame(table) else table)[:, positions], slice(None)
    as_they_are = all(number.shift == 0 and number.scale == 1 for number in numbers)
    shift = xp.asarray([number.shift for number in numbers])
    scale = xp.asarray([number.scale for number in numbers])
    result = xp.empty((table.shape[0], len(positions)), dtype=np.float32)
    for rows, block in _blocks(table):
        block = block[:, wanted]
        if block.dtype.kind != "f" or block.dtype.itemsize < 4:
            block = block.astype(np.float64)
        large = bool((xp.abs(block) > LARGEST).any())
        if large and (infinite := to_host(xp.isinf(block).any(axis=0))).any():
            raise infinity_error(names[infinite.argmax()])
        result[rows] = block if as_they_are and not large else shift_and_scale(block, shift, scale)
    return result


def require_room(n_rows: int, n_columns: int) -> None:
    needed, free = 4 * n_rows * n_columns, free_bytes(np)
    if needed > free // 2:
        raise MemoryError(
            f"The sparse input has {n_rows:,} rows and {n_columns:,} columns in use. The learners "
            f"need it dense, which takes {needed / 2**30:.1f} GiB a copy, and {free / 2**30:.1f} "
            "GiB is free. Reduce the columns first, for example with scikit-learn's TruncatedSVD "
            "or SelectKBest."
        )


def _blocks(table: Table) -> Iterator[tuple[slice, Array]]:
    least = FRAME_ROWS if is_frame(table) else 1
    for rows in row_chunks(array_namespace(table), table.shape[0], 24 * table.shape[1], least):
        yield rows, _dense(table.iloc[rows] if is_frame(table) else table[rows])


def _dense(block: Table) -> Array:
    if is_frame(block):
        return block.to_numpy(np.float64, na_value=np.nan)
    return block.toarray() if sparse.issparse(block) else block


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
    texts = np.array([column.spell_value(value) for value in reading.values], object)
    return dict(zip(reading.values, reading.transform_texts(texts).ravel().tolist(), strict=True))
