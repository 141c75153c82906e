"""What rows of text mean: titles, the header, units, totals, notes and decimal marks."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from mc3_gpu._cli.files.columns import LIST_OF_INTEGERS
from mc3_gpu._cli.files.table import Hints, Row
from mc3_gpu._cli.names import folded
from mc3_gpu._tables.spelling import as_text, count_decimal_marks, is_missing_text, is_number

MAX_TITLE_ROWS = 50
# This many odd rows on end are no header or footer, but the end of a sorted table.
EDGE_ROWS = 20
# This many more numbers with one decimal mark than with the other settle it.
CLEAR_LEAD = 200

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_NO_VALUE = re.compile(r"(?i)unk(nown)?|refused|declined|pending|tbd|error|not? .*|#.{4,}")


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
