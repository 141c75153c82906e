"""Fast equivalents of `Column` for many numeric columns at once, and for a single row."""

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
    ColumnRanges,
    Number,
    fit_numbers,
    make_infinity_error,
    shift_and_scale,
    subsample_rows,
)
from mc3_gpu._tables.words import Category

SORTED_COLUMNS = 256
# Each block of a frame costs time for each column, so a block has at least this many rows.
FRAME_ROWS = 1024

_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefd"}
# pandas gives a whole row faster than single cells, if numbers outnumber the rest by this factor.
NUMBERS_PER_OTHER = 3


def infer_matrix(table: Table, chosen: list[int] | None = None) -> list[Column]:
    """Fit a `Column` to each numeric column that is not constant; of a frame, those `chosen`.

    Raises ValueError for infinity.
    """
    positions = np.arange(table.shape[1]) if chosen is None else np.array(chosen)
    names = column_names(table)
    if is_frame(table):
        table = table.iloc[:, positions]
    elif sparse.issparse(table):
        positions = np.unique(table.indices[table.data != 0])
        if len(positions) == 0:
            return []
        check_dense_memory(table.shape[0], len(positions))
        table = table[:, positions]
    ranges = ColumnRanges.from_blocks(block for _, block in _iter_row_blocks(table))
    if ranges.infinite.any():
        first = int(positions[ranges.infinite][0])
        raise make_infinity_error(format_column_name(first, names[first] if names else None))
    sample, numbers = (
        _to_dense(subsample_rows(table)) if is_frame(table) else subsample_rows(table),
        [],
    )
    for start in range(0, len(positions), SORTED_COLUMNS):
        some = slice(start, start + SORTED_COLUMNS)
        part = ColumnRanges(ranges.low[some], ranges.high[some], ranges.has_missing[some])
        numbers += fit_numbers(_to_dense(sample[:, some]), part)
    kind = "boolean" if not is_frame(table) and table.dtype.kind == "b" else "number"
    return [
        Column(position, kind, [number]) if varies else Column(position, "empty")
        for position, number, varies, empty in zip(
            positions.tolist(), numbers, ranges.varies, ranges.empty, strict=True
        )
        if varies or empty
    ]


def transform_matrix(
    table: Table, positions: list[int], numbers: list[Number], names: list[str]
) -> Array:
    """Apply `numbers` to the columns at `positions`; return float32 on the table's device.

    Raises ValueError for infinity.
    """
    xp = array_namespace(table)
    if sparse.issparse(table):
        check_dense_memory(table.shape[0], len(positions))
    every = len(positions) == table.shape[1] and positions == sorted(positions)
    wanted = slice(None) if every else xp.asarray(positions)
    if is_frame(table) or sparse.issparse(table):
        table, wanted = (table.iloc if is_frame(table) else table)[:, positions], slice(None)
    is_identity = all(number.shift == 0 and number.scale == 1 for number in numbers)
    shift = xp.asarray([number.shift for number in numbers])
    scale = xp.asarray([number.scale for number in numbers])
    result = xp.empty((table.shape[0], len(positions)), dtype=np.float32)
    for rows, block in _iter_row_blocks(table):
        block = block[:, wanted]
        if block.dtype.kind != "f" or block.dtype.itemsize < 4:
            block = block.astype(np.float64)
        large = bool((xp.abs(block) > LARGEST).any())
        if large and (infinite := to_host(xp.isinf(block).any(axis=0))).any():
            raise make_infinity_error(names[infinite.argmax()])
        result[rows] = block if is_identity and not large else shift_and_scale(block, shift, scale)
    return result


def check_dense_memory(n_rows: int, n_columns: int) -> None:
    """Raise MemoryError if a dense float32 copy would take over half the free memory."""
    needed, free = 4 * n_rows * n_columns, free_bytes(np)
    if needed > free // 2:
        raise MemoryError(
            f"The sparse input has {n_rows:,} rows and {n_columns:,} columns in use. The learners "
            f"need it dense, which takes {needed / 2**30:.1f} GiB a copy, and {free / 2**30:.1f} "
            "GiB is free. Reduce the columns first, for example with scikit-learn's TruncatedSVD "
            "or SelectKBest."
        )


def _iter_row_blocks(table: Table) -> Iterator[tuple[slice, Array]]:
    """Yield (slice of rows, dense array) for blocks of a numeric table that fit in memory."""
    least = FRAME_ROWS if is_frame(table) else 1
    for rows in row_chunks(array_namespace(table), table.shape[0], 24 * table.shape[1], least):
        yield rows, _to_dense(table.iloc[rows] if is_frame(table) else table[rows])


def _to_dense(block: Table) -> Array:
    if is_frame(block):
        return block.to_numpy(np.float64, na_value=np.nan)
    return block.toarray() if sparse.issparse(block) else block


class RowReader:
    """Encodes a one-row frame. Cells other than numbers and known categories go to `Column`."""

    def __init__(self, used: list[Column], names: list[str]) -> None:
        self._plan = [(c, name, _index_codes(c)) for c, name in zip(used, names, strict=True)]
        numbers = sum(isinstance(column.readings[0], Number) for column in used)
        self._takes_whole_row = numbers > NUMBERS_PER_OTHER * (len(used) - numbers)

    def read(self, table: pd.DataFrame, positions: list[int]) -> np.ndarray:
        """Return the encoded row (1, d). `positions` locates the used columns in `table`."""
        if self._takes_whole_row:
            cells = table.to_numpy(object)[0, positions].tolist()
        else:
            at = table.iat
            cells = [at[0, position] for position in positions]
        row = []
        for (column, name, known), position, cell in zip(self._plan, positions, cells, strict=True):
            value = _transform_cell(cell, column.readings[0], known)
            if value is None:
                _refuse_list(cell, column, name)
                row += column.transform(table, position, name)[0].tolist()
            else:
                row.append(value)
        return np.array([row], np.float32)


def _refuse_list(cell: Any, column: Column, name: str) -> None:
    """Raise for a list in a scalar column: a dict that was meant as several rows."""
    if isinstance(cell, list | np.ndarray) and column.kind in ("number", "boolean", "category"):
        raise ValueError(
            f"Column {name} held single values in training, but this row has a list there. To "
            "predict several rows, pass a DataFrame."
        )


def _transform_cell(cell: Any, first: Any, known: dict[str, float]) -> float | None:
    """Return the output for a plain number or a `known` category, or None for any other cell."""
    cell = cell.item() if type(cell) in _SCALARS else cell
    kind = type(cell)
    if type(first) is Number and kind in (float, int, bool) and not abs(cell) > LARGEST:
        value = (cell - first.shift) / first.scale
        return value if math.isnan(value) or abs(value) <= LARGEST else None
    if kind is str or (kind is int and abs(cell) < 2**63):
        return known.get(str(cell))
    return None


def _index_codes(column: Column) -> dict[str, float]:
    """Return the code of each category's exact text, or {} unless `column` is only a category."""
    parser = column.readings[0]
    if len(column.readings) > 1 or column.literals or not isinstance(parser, Category):
        return {}
    texts = np.array([column.spell_value(value) for value in parser.values], object)
    return dict(zip(parser.values, parser.transform_texts(texts).ravel().tolist(), strict=True))
