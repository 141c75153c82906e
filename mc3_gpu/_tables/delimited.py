"""Reads CSV and TSV files as people save them, in chunks of rows."""

from __future__ import annotations

import csv
import itertools
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mc3_gpu._tables.layout import (
    SNIFFED_ROWS,
    Row,
    detect_decimal,
    detect_layout,
    filled,
    is_totals_row,
    is_units_row,
    rows_of,
)
from mc3_gpu._tables.sources import detect_encoding, open_text
from mc3_gpu._tables.spelling import BOOLEANS, GAPS, parse_number

CHUNK_CELLS = 1_000_000
SNIFFED_CELLS = 200_000
_END = "\uffff"  # a non-character, which no text holds


class DelimitedFile:
    """`expected` are likely column names. The encoding and the decimal mark default to a guess."""

    def __init__(
        self, path: Path, expected: Collection[str], encoding: str | None, decimal: str | None
    ) -> None:
        self.path = path
        self.encoding = encoding or detect_encoding(path)
        with open_text(path, self.encoding) as text:
            layout = detect_layout(list(itertools.islice(text, 5 * SNIFFED_ROWS)), expected)
        if layout is None:
            raise ValueError(f"{path} is empty. It needs a header and at least one row.")
        self._layout = layout
        header = [name.strip().lstrip("\ufeff") for name in layout.header]
        self.names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
        self._named_width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        self._has_units = False
        self._said: set[str] = set()

        head = list(itertools.islice(self._rows(), SNIFFED_ROWS + SNIFFED_CELLS // len(header)))
        if not head:
            raise ValueError(f"{path} has a header but no rows.")
        if is_units_row(head[0], head[1:SNIFFED_ROWS]):
            self._has_units = True
            self._say("the first row has words where the others have numbers, and is skipped.")
        self.decimal = decimal or detect_decimal(head, self.names, layout.separator)

    def chunks(self, verbatim: Collection[str], text: Collection[str]) -> Iterator[pd.DataFrame]:
        """Columns in `verbatim` stay as written. The others get decimal points, and become
        float64 where they hold only numbers, unless they are in `text`."""
        rows = itertools.islice(self._rows(), self._has_units, None)
        while chunk := list(itertools.islice(rows, max(1, CHUNK_CELLS // len(self.names)))):
            columns = {}
            for name, cells in zip(self.names, zip(*chunk, strict=True), strict=True):
                column = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
                if name not in verbatim:
                    column = _with_points(column) if self.decimal == "," else column
                    column = column if name in text else _numbers_if_all(column)
                columns[name] = column
            yield pa.table(columns).to_pandas()

    def read(self, verbatim: Collection[str]) -> pd.DataFrame:
        chunks = list(self.chunks(verbatim, ()))
        kinds = pd.DataFrame([chunk.dtypes == np.float64 for chunk in chunks])
        if mixed := set(kinds.columns[kinds.nunique() > 1]):
            chunks.clear()
            chunks += self.chunks(verbatim, mixed)
        frame = pd.concat(chunks, ignore_index=True)
        spare = self.names[self._named_width :]
        return frame.drop(columns=[name for name in spare if frame[name].isna().all()])

    def _rows(self) -> Iterator[Row]:
        """The rows of data: without a last one that holds totals."""
        rows = self._all_rows()
        if (last := next(rows, None)) is None:
            return
        before = last
        for row in rows:
            yield last
            before, last = last, row
        if is_totals_row(last, before):
            self._say("the last row holds totals, and is skipped.")
        else:
            yield last

    def _all_rows(self) -> Iterator[Row]:
        """The rows below the header that are not blank, all of its width."""
        header, width = self._layout.header, len(self.names)
        with open_text(self.path, self.encoding) as text:
            # A quote that is never closed swallows the marker, where it would lose rows silently.
            reader = rows_of(itertools.chain(text, [_END]), self._layout.separator)
            if sum(map(filled, itertools.islice(reader, self._layout.titles))):
                self._say(f"the header is on line {reader.line_num + 1}; those above are skipped.")
            line = reader.line_num + 1
            try:
                for row in reader:
                    if row and row[-1].endswith(_END):
                        if row != [_END]:
                            raise csv.Error("a quote is never closed")
                    elif row == header:
                        pass  # files that were joined repeat it
                    elif len(row) == width and (row[0].strip() or filled(row) or width == 1):
                        yield row
                    elif filled(row):
                        yield self._fitted(row, line)
                    elif len(row) > 1:
                        self._say("rows that hold only separators are skipped.")
                    line = reader.line_num + 1
            except csv.Error as error:
                raise ValueError(f"{self.path}, line {line}: {error}. Mend that row.") from error

    def _fitted(self, row: Row, line: int) -> Row:
        width = len(self.names)
        if len(row) < self._named_width or filled(row[width:]):
            remedy = "Complete or remove it." if len(row) < width else "Quote text that holds one."
            raise ValueError(
                f"{self.path}, line {line}: the row has {len(row)} fields and the header has "
                f"{width}, with {self._layout.separator!r} as the separator. {remedy}"
            )
        return (row + [""] * width)[:width]

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(f"{self.path}: {message}", stacklevel=2)


def _numbers_if_all(column: pa.Array) -> pa.Array:
    gaps = pc.is_in(column, pa.array(sorted(GAPS)))
    try:
        return pc.if_else(gaps, None, column).cast(pa.float64())
    except pa.ArrowInvalid:
        return column


def _with_points(column: pa.Array) -> pa.Array:
    """`column` with each number that has a decimal comma written the plain way."""
    if pc.all(pc.match_substring_regex(column, r"^(-?\d+(,\d+)?)?$")).as_py():
        return pc.replace_substring(column, ",", ".")

    def plain(text: str) -> str:
        if text.isdecimal() or text.lower() in BOOLEANS:
            return text
        if text.replace(",", "", 1).removeprefix("-").isdecimal():
            return text.replace(",", ".")
        value = parse_number(text, ",")
        return text if np.isnan(value) else repr(value)

    encoded = column.dictionary_encode()
    return pa.array(map(plain, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
