"""Finds the table among rows of text: its header, titles, units, totals and decimal mark."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress, islice, takewhile, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mc3_gpu._cli.files.columns import LIST_OF_INTEGERS, Columns
from mc3_gpu._cli.files.table import (
    Hints,
    NumberedRow,
    Row,
    TableFile,
    count_batch_rows,
    take_batch,
)
from mc3_gpu._cli.names import normalize_name
from mc3_gpu._tables.spelling import as_text, count_decimal_marks, is_missing_text, is_number
from mc3_gpu._utils.warn import warn_user

SAMPLED_ROWS = 200
SAMPLED_CELLS = 100_000
MAX_TITLE_ROWS = 50
# This many unusual rows in succession are the end of a sorted table, not a header or footer.
EDGE_ROWS = 20
# This many more numbers with one decimal mark than with the other settle it.
DECISIVE_LEAD = 200

RowSource = Callable[[], Iterator[NumberedRow]]

_ODD = "is unlike the other rows, but is read as data."
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_NO_VALUE = re.compile(r"(?i)unk(nown)?|refused|declined|pending|tbd|error|not? .*|#.{4,}")


class RowFile(TableFile):
    """A table in text rows, which `read_rows()` yields. `titles` rows precede the header."""

    def __init__(
        self, path: Path, read_rows: RowSource, titles: int, hints: Hints, separator: str | None
    ) -> None:
        self.path, self._read_rows, self._hints, self.separator = path, read_rows, hints, separator
        self._read_header(list(islice(read_rows(), titles + 1)))
        head = take_batch(
            self._read_body(), 2 + SAMPLED_CELLS // self._width, lambda r: _count_chars(r[1])
        )
        if not head:
            raise ValueError(f"{path} has a header but no rows.")
        self.head = [row for _, row in head]
        self._patterns = ColumnPatterns(self.head[:SAMPLED_ROWS])
        odd, asked = self._patterns.count_unusual(self.head), hints.header_rows
        # A user may or may not count a title among the header's rows.
        more = min(odd, asked - 1 - self._n_subheaders) if asked else 0
        if not asked and (more := is_units_row(self.head[0], self.head[1:SAMPLED_ROWS])):
            self._warn(head[0], "is skipped as units. If it is data, add --header-rows 1")
        if odd > more and asked != 1:
            option = f"--header-rows {1 + self._n_subheaders + odd}"
            self._warn(head[more], f"{_ODD} If it belongs to the header, add {option}")
        self._n_subheaders += more

    def _read_header(self, top: list[NumberedRow]) -> None:
        """Take the column names from the last of the `top` rows, unless one of them is data.

        Warns if rows above the header are skipped, or if the file is read without one.
        """
        self._header: Row | None = top[-1][1]
        header, self._start = [name.strip() for name in top[-1][1]], len(top)
        is_data = None if self._hints.header_rows else self._hints.is_data
        for at, record in enumerate(top):
            if is_data and len(record[1]) == len(header) and is_data(record[1]):
                self._warn(record, "looks like data, so the file is read without a header")
                self._header, self._start, top = None, at, top[: at + 1]
                header = [str(position) for position in range(len(header))]
                break
        self.header = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
        super().__init__(self.path, self.header)
        self.skipped.update(line for line, _ in top[:-1])
        self._width = len(header)
        self._named_width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        if titles := sum(count_nonblank(row) > 0 for _, row in top[:-1]):
            warn_user(f"{self.path}: the header is on line {top[-1][0]}; those above are skipped.")
        self._n_subheaders = max(0, (self._hints.header_rows or 0) - 1 - titles)

    def read(self, dropped: Collection[str] = ()) -> Columns:
        """Read all but the `dropped` columns, less any empty, unnamed ones at the end."""
        columns = super().read(dropped)
        for name in self.header[self._named_width :]:  # left by a separator at each line's end
            if name in columns and pc.all(pc.equal(columns[name], "")).as_py():
                del columns[name]
        return columns

    def _read_arrays(self, positions: list[int], extra_cells: int) -> Iterator[Sequence[Any]]:
        """Yield each batch's columns at `positions`, as text without surrounding spaces."""
        rows = self._read_data_rows()
        while batch := take_batch(rows, count_batch_rows(self._width + extra_cells), _count_chars):
            cells = pa.array(batch, pa.list_(pa.large_string())).flatten()
            n = len(batch)
            del batch
            by_column = np.add.outer(np.array(positions, int), np.arange(n) * self._width)
            cells = pc.utf8_trim_whitespace(cells.take(by_column.ravel()))
            yield [cells.slice(i * n, n) for i in range(len(positions))]

    def _read_data_rows(self) -> Iterator[Row]:
        """Yield the body without a last row of totals, and warn of unusual last rows."""
        tail: deque[NumberedRow] = deque(maxlen=max(2, self._patterns.edge))
        for record in self._read_body():
            if tail:
                yield tail[-1][1]
            tail.append(record)
        rows, asked = [row for _, row in reversed(tail)], self._hints.footer_rows
        total = find_total_label(*rows[:2]) if len(rows) > 1 else None
        known = total in self._hints.categories or any(total in row for row in self.head[:-1])
        odd = max(self._patterns.count_unusual(rows), bool(total))
        if skipped := bool(total and not known and asked is None):
            self._warn(tail[-1], "is skipped as totals. If it is data, add --footer-rows 0")
            self._record_skipped(tail[-1][0])
        else:
            yield tail[-1][1]
        self.empty_line *= self.empty_line < tail[-1 - skipped][0]
        if odd > skipped and asked != 0:
            self._warn(tail[-odd], f"{_ODD} If not data, add --footer-rows {(asked or 0) + odd}")

    def _read_body(self) -> Iterator[NumberedRow]:
        """Yield the non-blank rows between the header and the footer, padded to one width."""
        held: deque[NumberedRow] = deque()
        width, n_left, footers = self._width, self._n_subheaders, self._hints.footer_rows or 0
        for line, row in islice(self._read_rows(), self._start, None):
            blank = not (row and (row[0].strip() or count_nonblank(row) or len(row) == width == 1))
            # Files that were joined repeat the header.
            if blank or row == self._header or (n_left := n_left - 1) >= 0:
                self._record_skipped(line)
                if blank and (len(row) > 1 or width == 1 or not self.separator):
                    self.empty_line = self.empty_line or line
                continue
            held.append((line, row))
            if len(held) > footers:
                yield held.popleft() if len(held[0][1]) == width else self._pad_row(*held.popleft())
        for line, _ in held:
            self._record_skipped(line)

    def _pad_row(self, line: int, row: Row) -> NumberedRow:
        """Pad or trim `row` to the header's width. Raise if it lacks a field or has extra data."""
        if len(row) < self._named_width or count_nonblank(row[self._width :]):
            remedy = "Complete it" if len(row) < self._width else "Quote text that holds one"
            raise ValueError(
                f"{self.path}, line {line}: the row has {len(row)} fields and the header has "
                f"{self._width}, with {self.separator!r} as the separator: {self._quote(row)}. "
                f"{remedy}. If it is no data, leave it out with --header-rows or --footer-rows."
            )
        return line, (row + [""] * self._width)[: self._width]

    def _warn(self, record: NumberedRow, outcome: str) -> None:
        """Warn of a numbered row, quoting it. `outcome` ends the sentence."""
        warn_user(f"{self.path}: line {record[0]}, {self._quote(record[1])}, {outcome}.")

    def _quote(self, row: Row) -> str:
        """Return the first 80 characters of `row` in quotes, for a message."""
        return repr((self.separator or ",").join(cell[:80] for cell in row[:80])[:80])


def _count_chars(row: Row) -> int:
    return len("".join(row))


def count_nonblank(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def find_header(rows: list[Row], width: int, expected: Collection[str]) -> tuple[int, int]:
    """Find the header, by `expected` names and then by fullness. Return (matches, position)."""
    keys = {normalize_name(name) for name in expected}
    columns = islice(zip_longest(*rows, fillvalue=""), width)
    used = sum(any(map(str.strip, column)) for column in columns)
    found = [keys & {*normalize_name("\0".join(row)).split("\0")} for row in rows[:MAX_TITLE_ROWS]]
    scores = [
        (len(names), 2 * count_nonblank(rows[at]) > used, -at) for at, names in enumerate(found)
    ]
    hits, _, at = max(scores, default=(0, 0, 0))
    return hits, -at


class ColumnPatterns:
    """The kinds of cell that each column has in `rows`, apart from the `edge` rows at each end."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.edge = min(EDGE_ROWS, len(rows) // 3 if len(rows) > 3 else 0)
        middle = rows[self.edge : -self.edge]
        counts = list(map(Counter, zip(*middle, strict=True)))
        few = len(middle) < EDGE_ROWS // 2  # too few to rule out missing values
        self._kinds = [{*map(_classify_cell, seen), *[""] * few} for seen in counts]
        # Where every value repeats, a new one is unlikely.
        self._seen = [seen if min(seen.values()) > 1 and not few else None for seen in counts]

    def count_unusual(self, rows: Iterable[Row]) -> int:
        """Count the leading `rows` that break the patterns: likely part of a header or footer."""
        odd = list(takewhile(self._is_unusual, islice(rows, self.edge)))
        return len(odd) % EDGE_ROWS

    def _is_unusual(self, row: Row) -> bool:
        """Return whether `row` has digits and letters in other columns than the data has."""
        kinds = list(map(_classify_cell, row))
        unlike = [
            kind not in usual or ("a" in kind and seen is not None and cell not in seen)
            for cell, kind, usual, seen in zip(row, kinds, self._kinds, self._seen, strict=True)
        ]
        lost_numbers = "0" not in kinds and {"0"} in self._kinds
        return (
            (any(kinds) and all(compress(unlike, kinds)))
            or (kinds[0] == "a" and "a" not in self._kinds[0] and any(self._kinds[0]))
            or sum(unlike) >= max(2, 0 if lost_numbers else len(row) / 2)
        )


def _classify_cell(cell: str) -> str:
    """Return "0" if `cell` has digits, "a" if letters, "0a" if both, and otherwise ""."""
    if is_missing_text(as_text(cell := cell[:100])):
        return ""
    return "0" * any(map(str.isdigit, cell)) + "a" * any(map(str.isalpha, cell))


def _find_numeric_texts(cells: Iterable[str]) -> list[str]:
    """Return the distinct texts of a column if most of them are numbers, and else []."""
    texts = [t for t in map(as_text, dict.fromkeys(cells)) if t and not is_missing_text(t)]
    return texts if 2 * sum(map(is_number, texts[:50])) > len(texts[:50]) else []


def is_units_row(row: Row, others: Sequence[Row]) -> bool:
    """Return whether `row` holds units: only words where `others` have numbers, and no data."""
    columns = list(zip(*others, strict=True))
    textual = {i for i, column in enumerate(columns) if not _find_numeric_texts(column)}
    words = [row[i] for i in range(len(columns)) if i not in textual and as_text(row[i])]
    if len(words) < count_nonblank(row):  # beside other values, "-" is a missing value
        words = [word for word in words if not is_missing_text(as_text(word))]
    present = {i for i, c in enumerate(row) if not is_missing_text(as_text(c)) and c[0] not in "(["}
    return len(words) >= 2 and not (
        any(map(is_number, words))
        or (textual and textual <= present)
        or any(row[i] in columns[i] or _NO_VALUE.fullmatch(row[i]) for i in present)
        or any("0" in _classify_cell(row[i]) for i in present & textual)
    )


def find_total_label(row: Row, before: Row) -> str | None:
    """Return `row`'s only word if it is "Total" or similar and the row `before` is different."""
    words, others = (
        {i for i, cell in enumerate(cells) if cell.strip() and not is_number(cell)}
        for cells in (row, before)
    )
    word = row[min(words)] if len(words) == 1 else ""
    unlike = words != others or count_nonblank(row) < count_nonblank(before)
    return word if unlike and _TOTAL.fullmatch(word.strip()) else None


def find_decimal(rows: Sequence[Row], names: Row, separator: str, hints: Hints) -> str | None:
    """Infer the decimal mark of `rows`, or None. Raise if "1,234" stays ambiguous."""
    lead, ambiguous = 0, dict[str, str]()
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        joined = "" if name in hints.lists else " ".join(cells)
        if ("." in joined or "," in joined) and not re.search(LIST_OF_INTEGERS, joined):
            points, commas, either = count_decimal_marks(_find_numeric_texts(cells)[:500])
            lead += commas - points
            ambiguous |= {name: either} if either else {}
        if abs(lead) > DECISIVE_LEAD:
            break
    trained, as_trained = hints.trained_decimal, separator == hints.trained_separator
    # One odd number must not change what the ambiguous ones meant in training.
    if lead and not (ambiguous and as_trained and abs(lead) == 1):
        return "," if lead > 0 else "."
    if as_trained or not ambiguous or (trained == "," and "," in "".join(ambiguous.values())):
        return trained
    for name, text in ambiguous.items():
        if separator == ";" or (separator != "," and "," in text):
            raise ValueError(
                f"In column {name!r}, {text} could have a decimal mark or a thousands separator. "
                "Say which mark the file uses: --decimal point or --decimal comma."
            )
    return None
