"""The interface that all table readers share, and their limits on batches and memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from mc3_gpu._cli.files.columns import Columns
from mc3_gpu._device import free_bytes

BATCH_CELLS = 1_000_000
BATCH_BYTES = 8 << 20
MAX_COLUMNS = 100_000
MAX_RECORDED_LINES = 10_000

Row = list[str]
NumberedRow = tuple[int, Row]  # with the number of the line that it starts on
T = TypeVar("T")


@dataclass
class Hints:
    """What the options and the model say about a file before it is opened."""

    names: Collection[str] = ()
    """Names that the header probably has. They identify the header and the separator."""
    encoding: str | None = None
    decimal: str | None = None
    header_rows: int | None = None
    footer_rows: int | None = None
    trained_decimal: str | None = None
    trained_separator: str | None = None
    categories: Collection[str] = ()
    """Values that training had. "Total" is data if it is one of them."""
    lists: Collection[str] = ()
    """Columns in which "2,5" is two numbers."""
    is_data: Callable[[Row], bool] | None = None
    """Tells data from a header, where a file may have none."""


class TableFile:
    """An open table file. `decimal` is the decimal mark in its text, or None if unknown."""

    is_text = True
    """Whether every cell comes as text."""
    separator: str | None = None
    decimal: str | None = None
    empty_line = 0
    """The line of the first empty row that has data below it, once the file is read."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        check_width(path, len(header))
        self.path = path
        self.skipped: set[int] = set()
        """The lines that have given no row so far, up to `MAX_RECORDED_LINES` of them."""
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(header):
            self._positions.setdefault(name, []).append(position)
        self.names = list(self._positions)

    def batches(self, names: Collection[str], extra_cells: int = 0) -> Iterator[Columns]:
        """Yield the columns `names` in batches, sized for `extra_cells` more cells in each row."""
        positions = sorted(position for name in set(names) for position in self._positions[name])
        for arrays in self._read_arrays(positions, extra_cells):
            found = dict(zip(positions, arrays, strict=True))
            yield {name: self._merge_duplicates(name, found) for name in names}

    def read(self, dropped: Collection[str] = ()) -> Columns:
        """Read all but the `dropped` columns, if memory has room for a frame of them too."""
        held, start = [], pa.total_allocated_bytes()
        for batch in self.batches([name for name in self.names if name not in dropped]):
            held.append(batch)
            n_bytes = pa.total_allocated_bytes() - start
            check_memory(self.path, n_bytes, 2 * n_bytes)
        return {name: pa.chunked_array([batch[name] for batch in held]) for name in held[0]}

    def _read_arrays(self, positions: list[int], extra_cells: int) -> Iterator[Sequence[Any]]:
        """Yield, for each batch of rows, the columns at the ascending `positions` of the header."""
        raise NotImplementedError

    def _merge_duplicates(self, name: str, found: dict[int, Any]) -> Any:
        """Return the column `name` from `found`. Raise if several have that name and differ."""
        first, *duplicates = (found[position] for position in self._positions[name])
        if any(not pd.Series.equals(first.to_pandas(), other.to_pandas()) for other in duplicates):
            raise ValueError(
                f"{self.path} has several columns named {name[:40]!r}, with different values. "
                "Rename them, or add a header if the file has none."
            )
        return first

    def _record_skipped(self, line: int) -> None:
        """Remember that this line of the file holds no row, up to a limit of such lines."""
        if len(self.skipped) < MAX_RECORDED_LINES:
            self.skipped.add(line)


def check_width(what: object, width: int) -> None:
    """Raise ValueError if `width` is over the limit of columns. The message names `what`."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{what} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Each sample should be a row."
        )


def check_memory(path: Path, n_bytes: int, needed: int) -> None:
    """Raise MemoryError unless `needed` bytes are free. `n_bytes` is the file's unpacked size."""
    if needed > free_bytes(np):
        raise make_memory_error(path, n_bytes)


def make_memory_error(path: Path, n_bytes: int) -> MemoryError:
    return MemoryError(
        f"{path} unpacks to {n_bytes >> 20:,} MiB or more, which is too much for the "
        f"{free_bytes(np) >> 20:,} MiB of memory that is free. Take a sample of its rows."
    )


def count_batch_rows(width: int, row_bytes: int = 0) -> int:
    """Return the number of rows in a batch, given each row's cells and bytes."""
    return max(1, min(BATCH_CELLS // max(1, width), BATCH_BYTES // (1 + row_bytes)))


def take_batch(items: Iterable[T], n: int, size_of: Callable[[T], int], size: int = 0) -> list[T]:
    """Take up to `n` items, stopping once their sizes reach `size` or `BATCH_BYTES`."""
    taken, size = [], size or BATCH_BYTES
    for item in islice(items, n):
        taken.append(item)
        if (size := size - size_of(item)) <= 0:
            break
    return taken
