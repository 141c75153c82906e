"""The fast path for arrays and frames of numbers: all columns at once, in blocks of rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, free_bytes, row_chunks, to_host
from mc3_gpu._tables.columns import Column, label
from mc3_gpu._tables.inputs import Table, column_names, is_frame
from mc3_gpu._tables.numeric import (
    LARGEST,
    Extent,
    Number,
    fit_numbers,
    infinity_error,
    rescaled,
    sample_of,
)

SORTED_COLUMNS = 256
# A frame may keep each column apart, and then takes time for each in every block of rows.
FRAME_ROWS = 1024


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
        raise infinity_error(label(first, names[first] if names else None))
    sample, numbers = _dense(sample_of(table)) if is_frame(table) else sample_of(table), []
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
        result[rows] = block if as_they_are and not large else rescaled(block, shift, scale)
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
