"""Works out, from its first lines, how a delimited text file is laid out."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._tables.names import folded
from mc3_gpu._tables.spelling import as_text, is_gap, parse_number, parse_numbers

SEPARATORS = ",;\t|"
SNIFFED_ROWS = 200
MAX_TITLE_ROWS = 50
MAX_FIELD_LENGTH = 1 << 26

Row = list[str]

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


@dataclass
class Layout:
    """`header` is the row of column names, which follows `titles` other rows."""

    separator: str
    titles: int
    header: Row


def rows_of(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_LENGTH))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def detect_layout(lines: list[str], expected: Collection[str]) -> Layout | None:
    """The layout of a file that starts with `lines`, or None if they are blank.

    `expected` are names that the header probably has. They tell it from a title.
    """
    keys = {folded(name) for name in expected}
    best, best_score = None, (False, 0.0, 0)
    for separator in SEPARATORS:
        rows = list(itertools.islice(rows_of(lines, separator), SNIFFED_ROWS))
        widths = Counter(len(row) for row in rows if filled(row))
        if not widths:
            continue
        width = max(widths, key=lambda size: (widths[size], size))
        used = len({i for row in rows for i, cell in enumerate(row[:width]) if cell.strip()})
        tops = [at for at, row in enumerate(rows[:MAX_TITLE_ROWS]) if 2 * filled(row) > used]
        hits = {at: len(keys.intersection(map(folded, rows[at]))) for at in tops}
        at = max(tops, key=hits.__getitem__, default=0)
        score = (hits.get(at, 0) > 0, (width > 1) * widths[width] / widths.total(), width)
        if score > best_score:
            best, best_score = Layout(separator, at, rows[at]), score
    return best


def numeric_columns(rows: Sequence[Row]) -> dict[int, list[str]]:
    """The distinct texts of each column in which most of them are numbers."""
    columns = {}
    for position, cells in enumerate(zip(*rows, strict=True)):
        texts = [text for text in map(as_text, dict.fromkeys(cells)) if text and not is_gap(text)]
        if 2 * sum(map(is_number, texts[:50])) > len(texts[:50]):
            columns[position] = texts
    return columns


def is_number(text: str) -> bool:
    return any(not np.isnan(parse_number(text.strip(), mark)) for mark in ".,")


def is_units_row(row: Row, others: Sequence[Row]) -> bool:
    """Whether `row` has words, and no number, in the columns where `others` have numbers."""
    cells = [row[position] for position in numeric_columns(others)]
    marks = [text for text in map(as_text, cells) if text]
    words = marks if len(marks) == filled(row) else [text for text in marks if not is_gap(text)]
    return len(words) >= 2 and not any(map(is_number, words))


def is_totals_row(row: Row, before: Row) -> bool:
    """Whether the only word in `row` is "Total" or the like, and it is unlike the row `before`."""

    def words(cells: Row) -> dict[int, str]:
        return {i: c.strip() for i, c in enumerate(cells) if c.strip() and not is_number(c)}

    if len(found := words(row)) != 1 or not _TOTAL.fullmatch("".join(found.values())):
        return False
    return found.keys() != words(before).keys() or filled(row) < filled(before)


def detect_decimal(rows: Sequence[Row], names: Sequence[str], separator: str) -> str:
    """The decimal mark. "1,234" could have either, so the other numbers have to settle it."""
    points = commas = 0
    doubtful: tuple[str, str] | None = None
    for position, texts in numeric_columns(rows).items():
        texts = [text for text in texts if "," in text or "." in text][:500]
        by_point, by_comma = parse_numbers(texts, "."), parse_numbers(texts, ",")
        points += int((np.isnan(by_comma) & ~np.isnan(by_point)).sum())
        commas += int((np.isnan(by_point) & ~np.isnan(by_comma)).sum())
        for row in np.flatnonzero(np.abs(by_point - by_comma) > 0):
            if separator == ";" or (separator != "," and "," in texts[row]):
                doubtful = doubtful or (names[position], texts[row])
    if doubtful and points == commas:
        raise ValueError(
            f"In column {doubtful[0]!r}, {doubtful[1]} could have a decimal mark or a thousands "
            "separator. Say which mark the file uses: --decimal point or --decimal comma."
        )
    return "," if commas > points else "."
