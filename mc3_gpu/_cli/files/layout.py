"""What the rows of a delimited file mean: titles, the header, units, totals, decimal marks."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mc3_gpu._cli.files.sources import MAX_ROW_LENGTH
from mc3_gpu._cli.names import folded
from mc3_gpu._tables.spelling import as_text, decimal_evidence, is_gap, is_number

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 100_000
# This many more numbers with one decimal mark than with the other settle it.
CLEAR_LEAD = 200
LIST_OF_INTEGERS = r"\d,\d{1,2},\d|\d,\d+,(\d{1,2}|\d{4,})\b"

Row = list[str]

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_NO_VALUE = re.compile(r"(?i)unk(nown)?|refused|declined|pending|tbd|error|not? .*|#.{4,}")


@dataclass
class Hints:
    """What is known about a file before it is opened."""

    names: Collection[str] = ()
    """Names that the header probably has. They tell it from a title, and show the separator."""
    encoding: str | None = None
    decimal: str | None = None
    trained_decimal: str | None = None
    trained_separator: str | None = None
    is_data: Callable[[Row], bool] | None = None
    """Tells data from a header, where a file may have none."""


def rows_of(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """The standard library's parser: pandas pads short rows, and pyarrow loses unclosed ones."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_LENGTH))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def too_wide(what: object, width: int) -> ValueError:
    return ValueError(
        f"{what} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
        "Each sample should be a row."
    )


def check_names(names: Sequence[str], path: Path) -> None:
    if len(names) > MAX_COLUMNS:
        raise too_wide(path, len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{path} has several columns named {repeated[0][:40]!r}. Rename them, or add a header "
            "if the file has none."
        )


def find_header(lines: list[str], expected: Collection[str]) -> tuple[str, int]:
    """The separator of a file that starts with `lines`, and the number of rows above its header."""
    keys = {folded(name) for name in expected}

    def candidate(separator: str) -> tuple[tuple[bool, float, int], str, int]:
        rows = list(rows_of(lines, separator))
        widths = Counter(len(row) for row in rows if filled(row))
        width = max(widths, key=lambda size: (widths[size], size), default=0)
        columns = itertools.islice(itertools.zip_longest(*rows, fillvalue=""), width)
        used = sum(any(map(str.strip, column)) for column in columns)
        hits = {
            at: len(keys.intersection(folded("\0".join(row)).split("\0")))
            for at, row in enumerate(rows[:MAX_TITLE_ROWS])
            if 2 * filled(row) > used
        }
        at = max(hits, key=hits.__getitem__, default=0)
        regular = widths[width] / widths.total() if width > 1 else 0
        return (hits.get(at, 0) > 0, regular, width), separator, at

    return max(map(candidate, SEPARATORS), key=lambda found: found[0])[1:]


def _numbers_in(cells: Iterable[str]) -> list[str]:
    """The distinct texts of a column, if most of them are numbers."""
    texts = [text for text in map(as_text, dict.fromkeys(cells)) if text and not is_gap(text)]
    return texts if 2 * sum(map(is_number, texts[:50])) > len(texts[:50]) else []


def wordy_cells(row: Row, others: Sequence[Row]) -> list[int]:
    """Where `row` has words and `others` have numbers, unless it also has a number there."""
    found = []
    for position, column in enumerate(zip(*others, strict=True)):
        if (text := as_text(row[position])) and _numbers_in(column):
            if is_number(text):
                return []
            found.append(position)
    if len(found) < filled(row):  # beside other values, "-" is a gap
        return [position for position in found if not is_gap(as_text(row[position]))]
    return found


def is_units_row(row: Row, others: Sequence[Row], wordy: list[int]) -> bool:
    """Whether `row`, with its `wordy_cells`, shows no sign of being a sample."""
    columns = list(zip(*others, strict=True))
    said = {i for i, cell in enumerate(row) if not is_gap(as_text(cell)) and cell[0] not in "(["}
    textual = {i for i, column in enumerate(columns) if not _numbers_in(column)}
    return not (
        (textual and textual <= said)
        or any(row[i] in columns[i] or _NO_VALUE.fullmatch(row[i]) for i in said)
        or any(re.search(r"\d", row[i]) for i in said.difference(wordy))
    )


def is_totals_row(row: Row, before: Row) -> bool:
    """Whether the only word in `row` is "Total" or the like, and it is unlike the row `before`."""

    def words(cells: Row) -> dict[int, str]:
        return {i: c.strip() for i, c in enumerate(cells) if c.strip() and not is_number(c)}

    if len(found := words(row)) != 1 or not _TOTAL.fullmatch("".join(found.values())):
        return False
    return found.keys() != words(before).keys() or filled(row) < filled(before)


def find_decimal(rows: Sequence[Row], names: Row, separator: str, hints: Hints) -> str | None:
    """The decimal mark, if anything shows it. "1,234" leaves it to other numbers or to training."""
    lead, doubts = 0, {}
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        joined = " ".join(cells)
        if ("." in joined or "," in joined) and not re.search(LIST_OF_INTEGERS, joined):
            points, commas, either = decimal_evidence(_numbers_in(cells)[:500])
            lead += commas - points
            if either:
                doubts[name] = either
        if abs(lead) > CLEAR_LEAD:
            break
    trained, as_trained = hints.trained_decimal, separator == hints.trained_separator
    if lead:
        mark = "," if lead > 0 else "."
        if doubts and as_trained and mark != trained:
            name, text = next(iter(doubts.items()))
            warnings.warn(
                f"The decimal mark was {trained!r} in training and seems to be {mark!r} now, "
                f"which decides what {text} means in column {name!r}. To settle it, use --decimal.",
                stacklevel=2,
            )
        return mark
    if as_trained or not doubts or (trained == "," and "," in "".join(doubts.values())):
        return trained
    for name, text in doubts.items():
        if separator == ";" or (separator != "," and "," in text):
            raise ValueError(
                f"In column {name!r}, {text} could have a decimal mark or a thousands separator. "
                "Say which mark the file uses: --decimal point or --decimal comma."
            )
    return None
