"""A table among rows of text, as people lay it out: under a title and a header, above notes."""

from __future__ import annotations

import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mc3_gpu._cli.files.columns import LIST_OF_INTEGERS, Columns
from mc3_gpu._cli.files.table import Hints, Row, TableFile, batch_rows, first
from mc3_gpu._cli.names import folded
from mc3_gpu._tables.spelling import as_text, count_decimal_marks, is_missing_text, is_number
from mc3_gpu._utils.warn import warn_user

SAMPLED_ROWS = 200
SAMPLED_CELLS = 100_000

Record = tuple[int, Row]
"""A row, after the number of the line that it starts on."""
Records = Callable[[], Iterator[Record]]
_ODD = "is unlike the other rows, but is read as data."

MAX_TITLE_ROWS = 50
# This many odd rows on end are no header or footer, but the end of a sorted table.
EDGE_ROWS = 20
# This many more numbers with one decimal mark than with the other settle it.
CLEAR_LEAD = 200

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_NO_VALUE = re.compile(r"(?i)unk(nown)?|refused|declined|pending|tbd|error|not? .*|#.{4,}")


class RowFile(TableFile):
    """Each call of `records` gives every row. The first `titles` are above the column names."""

    def __init__(
        self, path: Path, records: Records, titles: int, hints: Hints, separator: str | None
    ) -> None:
        self.path, self._records, self._hints, self.separator = path, records, hints, separator
        self._read_header(list(islice(records(), titles + 1)))
        head = first(self._full_rows(), 2 + SAMPLED_CELLS // self._width, lambda r: _length(r[1]))
        if not head:
            raise ValueError(f"{path} has a header but no rows.")
        self.head = [row for _, row in head]
        self._usual = Usual(self.head[:SAMPLED_ROWS])
        odd, asked = self._usual.count_odd(self.head), hints.header_rows
        # A user may or may not count a title among the header's rows.
        more = min(odd, asked - 1 - self._subheads) if asked else 0
        if not asked and (more := is_units(self.head[0], self.head[1:SAMPLED_ROWS])):
            self._say(head[0], "is skipped as units. If it is data, add --header-rows 1")
        if odd > more and asked != 1:
            option = f"--header-rows {1 + self._subheads + odd}"
            self._say(head[more], f"{_ODD} If it belongs to the header, add {option}")
        self._subheads += more

    def _read_header(self, top: list[Record]) -> None:
        self._header: Row | None = top[-1][1]
        header, self._start = [name.strip() for name in top[-1][1]], len(top)
        is_data = None if self._hints.header_rows else self._hints.is_data
        for at, record in enumerate(top):
            if is_data and len(record[1]) == len(header) and is_data(record[1]):
                self._say(record, "looks like data, so the file is read without a header")
                self._header, self._start, top = None, at, top[: at + 1]
                header = [str(position) for position in range(len(header))]
                break
        self.header = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
        super().__init__(self.path, self.header)
        self.skipped.update(line for line, _ in top[:-1])
        self._width = len(header)
        self._named_width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        if titles := sum(filled(row) > 0 for _, row in top[:-1]):
            warn_user(f"{self.path}: the header is on line {top[-1][0]}; those above are skipped.")
        self._subheads = max(0, (self._hints.header_rows or 0) - 1 - titles)

    def read(self, dropped: Collection[str] = ()) -> Columns:
        columns = super().read(dropped)
        for name in self.header[self._named_width :]:  # left by a separator at each line's end
            if name in columns and pc.all(pc.equal(columns[name], "")).as_py():
                del columns[name]
        return columns

    def _arrays(self, places: list[int], more_cells: int) -> Iterator[Sequence[Any]]:
        rows = self._data()
        while batch := first(rows, batch_rows(self._width + more_cells), _length):
            cells = pa.array(batch, pa.list_(pa.large_string())).flatten()
            n = len(batch)
            del batch
            by_column = np.add.outer(np.array(places, int), np.arange(n) * self._width)
            cells = pc.utf8_trim_whitespace(cells.take(by_column.ravel()))
            yield [cells.slice(i * n, n) for i in range(len(places))]

    def _data(self) -> Iterator[Row]:
        """The full rows, without a last one of totals."""
        tail: deque[Record] = deque(maxlen=max(2, self._usual.edge))
        for record in self._full_rows():
            if tail:
                yield tail[-1][1]
            tail.append(record)
        rows, asked = [row for _, row in reversed(tail)], self._hints.footer_rows
        total = total_in(*rows[:2]) if len(rows) > 1 else None
        known = total in self._hints.categories or any(total in row for row in self.head[:-1])
        odd = max(self._usual.count_odd(rows), bool(total))
        if skipped := bool(total and not known and asked is None):
            self._say(tail[-1], "is skipped as totals. If it is data, add --footer-rows 0")
            self._skip(tail[-1][0])
        else:
            yield tail[-1][1]
        self.empty_line *= self.empty_line < tail[-1 - skipped][0]
        if odd > skipped and asked != 0:
            self._say(tail[-odd], f"{_ODD} If it is none, add --footer-rows {(asked or 0) + odd}")

    def _full_rows(self) -> Iterator[Record]:
        """The rows between the header and the footer that are not blank, all of one width."""
        held: deque[Record] = deque()
        width, subheads, footers = self._width, self._subheads, self._hints.footer_rows or 0
        for line, row in islice(self._records(), self._start, None):
            blank = not (row and (row[0].strip() or filled(row) or len(row) == width == 1))
            # Files that were joined repeat the header.
            if blank or row == self._header or (subheads := subheads - 1) >= 0:
                self._skip(line)
                if blank and (len(row) > 1 or width == 1 or not self.separator):
                    self.empty_line = self.empty_line or line
                continue
            held.append((line, row))
            if len(held) > footers:
                yield held.popleft() if len(held[0][1]) == width else self._padded(*held.popleft())
        for line, _ in held:
            self._skip(line)

    def _padded(self, line: int, row: Row) -> Record:
        if len(row) < self._named_width or filled(row[self._width :]):
            remedy = "Complete it" if len(row) < self._width else "Quote text that holds one"
            raise ValueError(
                f"{self.path}, line {line}: the row has {len(row)} fields and the header has "
                f"{self._width}, with {self.separator!r} as the separator: {self._quoted(row)}. "
                f"{remedy}. If it is no data, leave it out with --header-rows or --footer-rows."
            )
        return line, (row + [""] * self._width)[: self._width]

    def _say(self, record: Record, fate: str) -> None:
        warn_user(f"{self.path}: line {record[0]}, {self._quoted(record[1])}, {fate}.")

    def _quoted(self, row: Row) -> str:
        return repr((self.separator or ",").join(cell[:80] for cell in row[:80])[:80])


def _length(row: Row) -> int:
    return len("".join(row))


def filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def find_header(rows: list[Row], width: int, expected: Collection[str]) -> tuple[int, int]:
    """The first of `rows` with the most `expected` names, or else that is half full: its number
    of those names, and its position."""
    keys = {folded(name) for name in expected}
    columns = itertools.islice(itertools.zip_longest(*rows, fillvalue=""), width)
    used = sum(any(map(str.strip, column)) for column in columns)
    merits = [
        (len(keys.intersection(folded("\0".join(row)).split("\0"))), 2 * filled(row) > used, -at)
        for at, row in enumerate(rows[:MAX_TITLE_ROWS])
    ]
    hits, _, at = max(merits, default=(0, 0, 0))
    return hits, -at


class Usual:
    """What each column holds in `rows`, apart from the `edge` rows at either end."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.edge = min(EDGE_ROWS, len(rows) // 3 if len(rows) > 3 else 0)
        middle = rows[self.edge : -self.edge]
        counts = list(map(Counter, zip(*middle, strict=True)))
        few = len(middle) < EDGE_ROWS // 2  # to expect a gap among them
        self._shapes = [{*map(_shape, seen), *[""] * few} for seen in counts]
        # Where every value repeats, a new one is unlikely.
        self._seen = [seen if min(seen.values()) > 1 and not few else None for seen in counts]

    def count_odd(self, rows: Iterable[Row]) -> int:
        """How many of `rows`, from the first on, do not look like the usual ones."""
        odd = list(itertools.takewhile(self._is_odd, itertools.islice(rows, self.edge)))
        return len(odd) % EDGE_ROWS

    def _is_odd(self, row: Row) -> bool:
        shapes = list(map(_shape, row))
        unlike = [
            shape not in usual or ("a" in shape and seen is not None and cell not in seen)
            for cell, shape, usual, seen in zip(row, shapes, self._shapes, self._seen, strict=True)
        ]
        lost_numbers = "0" not in shapes and {"0"} in self._shapes
        return (
            (any(shapes) and all(itertools.compress(unlike, shapes)))
            or (shapes[0] == "a" and "a" not in self._shapes[0] and any(self._shapes[0]))
            or sum(unlike) >= max(2, 0 if lost_numbers else len(row) / 2)
        )


def _shape(cell: str) -> str:
    """Whether `cell` has digits ("0"), letters ("a"), both, or nothing."""
    if is_missing_text(as_text(cell := cell[:100])):
        return ""
    return "0" * any(map(str.isdigit, cell)) + "a" * any(map(str.isalpha, cell))


def _numbers_in(cells: Iterable[str]) -> list[str]:
    """The distinct texts of a column, if most of them are numbers."""
    texts = [
        text for text in map(as_text, dict.fromkeys(cells)) if text and not is_missing_text(text)
    ]
    return texts if 2 * sum(map(is_number, texts[:50])) > len(texts[:50]) else []


def is_units(row: Row, others: Sequence[Row]) -> bool:
    """Whether `row` has only words where `others` have numbers, and no sign of being a sample."""
    columns = list(zip(*others, strict=True))
    textual = {i for i, column in enumerate(columns) if not _numbers_in(column)}
    words = [row[i] for i in range(len(columns)) if i not in textual and as_text(row[i])]
    if len(words) < filled(row):  # beside other values, "-" is a gap
        words = [word for word in words if not is_missing_text(as_text(word))]
    said = {
        i
        for i, cell in enumerate(row)
        if not is_missing_text(as_text(cell)) and cell[0] not in "(["
    }
    return len(words) >= 2 and not (
        any(map(is_number, words))
        or (textual and textual <= said)
        or any(row[i] in columns[i] or _NO_VALUE.fullmatch(row[i]) for i in said)
        or any("0" in _shape(row[i]) for i in said & textual)
    )


def total_in(row: Row, before: Row) -> str | None:
    """The only word in `row`, if it is "Total" or the like, and the row is unlike that `before`."""
    words, others = (
        {i for i, cell in enumerate(cells) if cell.strip() and not is_number(cell)}
        for cells in (row, before)
    )
    word = row[min(words)] if len(words) == 1 else ""
    unlike = words != others or filled(row) < filled(before)
    return word if unlike and _TOTAL.fullmatch(word.strip()) else None


def find_decimal(rows: Sequence[Row], names: Row, separator: str, hints: Hints) -> str | None:
    """The decimal mark, if anything shows it. "1,234" leaves it to other numbers or to training."""
    lead, doubts = 0, dict[str, str]()
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        joined = "" if name in hints.lists else " ".join(cells)
        if ("." in joined or "," in joined) and not re.search(LIST_OF_INTEGERS, joined):
            points, commas, either = count_decimal_marks(_numbers_in(cells)[:500])
            lead += commas - points
            doubts |= {name: either} if either else {}
        if abs(lead) > CLEAR_LEAD:
            break
    trained, as_trained = hints.trained_decimal, separator == hints.trained_separator
    # One odd number must not change what the ambiguous ones meant in training.
    if lead and not (doubts and as_trained and abs(lead) == 1):
        return "," if lead > 0 else "."
    if as_trained or not doubts or (trained == "," and "," in "".join(doubts.values())):
        return trained
    for name, text in doubts.items():
        if separator == ";" or (separator != "," and "," in text):
            raise ValueError(
                f"In column {name!r}, {text} could have a decimal mark or a thousands separator. "
                "Say which mark the file uses: --decimal point or --decimal comma."
            )
    return None
