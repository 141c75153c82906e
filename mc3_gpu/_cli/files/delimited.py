"""CSV and TSV files as people save them, as columns of text."""

from __future__ import annotations

import csv
import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mc3_gpu._cli.files import layout
from mc3_gpu._cli.files.columns import BATCH_BYTES, BATCH_CELLS, Columns, gathered
from mc3_gpu._cli.files.layout import Hints, Row, filled, rows_of
from mc3_gpu._cli.files.sources import MAX_ROW_LENGTH, encoding_of, lines_of, not_text, too_long

SAMPLED_ROWS = 200
SAMPLED_BYTES = 1 << 18
SAMPLED_LINE = 1 << 20
SAMPLED_CELLS = 100_000

T = TypeVar("T")


class DelimitedFile:
    """`decimal` is the file's decimal mark, or None if nothing shows it."""

    names: list[str]

    def __init__(self, path: Path, hints: Hints) -> None:
        self.path = path
        self._encoding = hints.encoding or encoding_of(path)
        self._said: set[str] = set()
        lines = _first(lines_of(path, self._encoding), SAMPLED_ROWS, SAMPLED_BYTES, len)
        if not any(map(str.strip, lines)):
            raise ValueError(f"{path} is empty. It needs a header and at least one row.")
        starts = [line[:SAMPLED_LINE] for line in lines]
        self.separator, titles = layout.find_header(starts, hints.names)
        self._read_header(titles, hints)

        n_rows = 2 + SAMPLED_CELLS // len(self.names)
        head = _first(self._rows(), n_rows, BATCH_BYTES, _length)
        if not head and not lines[0].endswith(("\n", "\r")) and "16" in self._encoding:
            raise not_text(path, self._encoding)  # in the wrong byte order, no line ends
        if not head:
            raise ValueError(f"{path} has a header but no rows.")
        others = head[1:SAMPLED_ROWS]
        if len(wordy := layout.wordy_cells(head[0], others)) >= 2:
            self._units = layout.is_units_row(head[0], others, wordy)
            fate = "skipped as units" if self._units else "read as data; delete it if it is units"
            self._say(f"the first row has words where the others have numbers, and is {fate}.")
        self.decimal = hints.decimal or layout.find_decimal(head, self.names, self.separator, hints)

    def _read_header(self, titles: int, hints: Hints) -> None:
        top = list(itertools.islice(self._records(), titles + 1))
        header = [name.strip() for name in top[-1][1]]
        self._header: Row | None = top[-1][1]
        self._start, self._units = len(top), False
        for at, (line, row) in enumerate(top):
            if hints.is_data and len(row) == len(header) and hints.is_data(row):
                self._say(f"line {line} looks like data, so the file is read without a header.")
                self._header, self._start = None, at
                header = [str(position) for position in range(len(row))]
                break
        self.names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
        layout.check_names(self.names, self.path)
        self._named_width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        if any(filled(row) for _, row in top[: min(self._start, titles)]):
            line = top[min(self._start, titles)][0]
            self._say(f"the header is on line {line}; those above are skipped.")

    def batches(self, names: Collection[str], more_cells: int = 0) -> Iterator[Columns]:
        """The columns `names`. A batch leaves room for `more_cells` to be made of each row."""
        rows, width = self._rows(), len(self.names)
        wanted = {name: i for i, name in enumerate(self.names) if name in names}
        n_rows = max(1, BATCH_CELLS // (width + more_cells))
        while batch := _first(rows, n_rows, BATCH_BYTES, _length):
            cells = pa.array(batch, pa.list_(pa.large_string())).flatten()
            n = len(batch)
            del batch
            by_column = np.add.outer(np.array([*wanted.values()], int), np.arange(n) * width)
            cells = pc.utf8_trim_whitespace(cells.take(by_column.ravel()))
            yield {name: cells.slice(i * n, n) for i, name in enumerate(wanted)}

    def read(self) -> Columns:
        columns = gathered(self.batches(set(self.names)), self.path)
        for name in self.names[self._named_width :]:  # left by a separator at the end of each line
            if pc.all(pc.equal(columns[name], "")).as_py():
                del columns[name]
        return columns

    def _rows(self) -> Iterator[Row]:
        """The rows of data: without a first one of units, or a last one of totals."""
        rows = itertools.islice(self._full_rows(), self._units, None)
        if (last := next(rows, None)) is None:
            return
        before = last
        for row in rows:
            yield last
            before, last = last, row
        if layout.is_totals_row(last, before):
            self._say("the last row holds totals, and is skipped.")
        else:
            yield last

    def _full_rows(self) -> Iterator[Row]:
        """The rows below the header that are not blank, all of its width."""
        width, after_blank = len(self.names), False
        for line, row in itertools.islice(self._records(), self._start, None):
            if row == self._header:
                continue  # files that were joined repeat it
            if len(row) == width and (row[0].strip() or filled(row) or width == 1):
                if after_blank and width == 1:
                    self._say('blank lines are skipped. In a single column, write "" for a gap.')
                yield row
            elif not filled(row):
                after_blank = True
                if len(row) > 1:
                    self._say("rows that hold only separators are skipped.")
            elif len(row) < self._named_width or filled(row[width:]):
                remedy = (
                    "Complete or remove it"
                    if len(row) < width
                    else "Quote text that holds the separator"
                )
                raise ValueError(
                    f"{self.path}, line {line}: the row has {len(row)} fields and the header has "
                    f"{width}, with {self.separator!r} as the separator. It starts with "
                    f"{row[0][:20]!r}. {remedy}."
                )
            else:
                yield (row + [""] * width)[:width]

    def _records(self) -> Iterator[tuple[int, Row]]:
        """Every row, with the number of the line that it starts on."""
        held: list[str] = []
        number, size = 1, 0

        def lines() -> Iterator[str]:
            nonlocal size
            # The added line shows a quote that is still open at the end.
            for line in itertools.chain(lines_of(self.path, self._encoding), ["\n"]):
                held.append(line)
                if (size := size + len(line)) > MAX_ROW_LENGTH:
                    raise too_long(self.path, number)
                yield line

        for row in rows_of(lines(), self.separator):
            if len(row) > layout.MAX_COLUMNS:
                raise layout.too_wide(f"Line {number} of {self.path}", len(row))
            if len(held) > 1:
                self._check_quotes(held, number, len(row))
            yield number, row
            number, size = number + len(held), 0
            held.clear()

    def _check_quotes(self, lines: list[str], number: int, width: int) -> None:
        """One row over several `lines` may be a stray quote that has swallowed other rows."""
        try:
            next(rows_of(lines, self.separator, strict=True))
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {number}: a quote is never closed, or only by one in a later "
                'row. Remove it, or quote the cell and double it, as in """so good".'
            ) from error
        counts = {line.count(self.separator) for line in lines if line.strip()}
        if width > 1 and counts == {width - 1}:
            self._say(
                "a quoted cell spans lines that each look like a row, and is read as one cell",
                f" (lines {number} to {number + len(lines) - 1}). Remove its quotes if they are.",
            )

    def _say(self, message: str, example: str = "") -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(f"{self.path}: {message}{example}", stacklevel=2)


def _length(row: Row) -> int:
    return len("".join(row))


def _first(items: Iterable[T], count: int, size: int, size_of: Callable[[T], int]) -> list[T]:
    """Up to `count` items, ending with the one that brings them to `size`."""
    taken = []
    for item in itertools.islice(items, count):
        taken.append(item)
        if (size := size - size_of(item)) <= 0:
            break
    return taken
