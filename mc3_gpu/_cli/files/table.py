"""What every table file is told, and what it gives."""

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
MAX_NAMED_LINES = 10_000

Row = list[str]
T = TypeVar("T")


@dataclass
class Hints:
    """What is known about a file before it is opened."""

    names: Collection[str] = ()
    """Names that the header probably has. They tell it from a title, and show the separator."""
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
    """`decimal` is the mark in its text, or None if nothing shows it."""

    is_text = True
    """Whether every cell comes as text."""
    separator: str | None = None
    decimal: str | None = None
    empty_line = 0
    """The first empty row that has data below it, once the file is read."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        check_width(path, len(header))
        self.path = path
        self.skipped: set[int] = set()
        """The lines that have given no row so far, up to `MAX_NAMED_LINES` of them."""
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(header):
            self._places.setdefault(name, []).append(place)
        self.names = list(self._places)

    def batches(self, names: Collection[str], more_cells: int = 0) -> Iterator[Columns]:
        """The columns `names`. A batch leaves room for `more_cells` to be made of each row."""
        places = sorted(place for name in set(names) for place in self._places[name])
        for arrays in self._arrays(places, more_cells):
            found = dict(zip(places, arrays, strict=True))
            yield {name: self._one(name, found) for name in names}

    def read(self, dropped: Collection[str] = ()) -> Columns:
        """Read all but the `dropped` columns, if memory has room for a frame of them too."""
        held, start = [], pa.total_allocated_bytes()
        for batch in self.batches([name for name in self.names if name not in dropped]):
            held.append(batch)
            n_bytes = pa.total_allocated_bytes() - start
            check_room(self.path, n_bytes, 2 * n_bytes)
        return {name: pa.chunked_array([batch[name] for batch in held]) for name in held[0]}

    def _arrays(self, places: list[int], more_cells: int) -> Iterator[Sequence[Any]]:
        """For each batch of rows, the columns at the rising `places` of the header."""
        raise NotImplementedError

    def _one(self, name: str, found: dict[int, Any]) -> Any:
        """A join leaves columns of one name. They are one column as long as they agree."""
        first, *twins = (found[place] for place in self._places[name])
        if any(not pd.Series.equals(first.to_pandas(), twin.to_pandas()) for twin in twins):
            raise ValueError(
                f"{self.path} has several columns named {name[:40]!r}, with different values. "
                "Rename them, or add a header if the file has none."
            )
        return first

    def _skip(self, line: int) -> None:
        if len(self.skipped) < MAX_NAMED_LINES:
            self.skipped.add(line)


def check_width(what: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{what} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Each sample should be a row."
        )


def check_room(path: Path, unpacked: int, needed: int) -> None:
    if needed > free_bytes(np):
        raise too_large(path, unpacked)


def too_large(path: Path, unpacked: int) -> MemoryError:
    return MemoryError(
        f"{path} unpacks to {unpacked >> 20:,} MiB or more, which is too much for the "
        f"{free_bytes(np) >> 20:,} MiB of memory that is free. Take a sample of its rows."
    )


def batch_rows(width: int, row_bytes: int = 0) -> int:
    return max(1, min(BATCH_CELLS // max(1, width), BATCH_BYTES // (1 + row_bytes)))


def first(items: Iterable[T], count: int, size_of: Callable[[T], int], size: int = 0) -> list[T]:
    """Up to `count` items, ending with the one that brings them to `size`, or to a batch's."""
    taken, size = [], size or BATCH_BYTES
    for item in islice(items, count):
        taken.append(item)
        if (size := size - size_of(item)) <= 0:
            break
    return taken
