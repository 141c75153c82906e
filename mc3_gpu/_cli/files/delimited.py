"""CSV and TSV files, as rows of text."""

from __future__ import annotations

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from mc3_gpu._cli.files.rows import SAMPLED_ROWS, Record, RowFile, filled, find_decimal, find_header
from mc3_gpu._cli.files.sources import MAX_ROW_LENGTH, lines_of, too_long
from mc3_gpu._cli.files.table import MAX_COLUMNS, Hints, Row, check_width, first

SEPARATORS = ",;\t|"
SAMPLED_BYTES = 1 << 18
PROSE_SEPARATORS = 12


def open_delimited(path: Path, encoding: str, hints: Hints) -> RowFile:
    lines = first(lines_of(path, encoding), SAMPLED_ROWS, len, SAMPLED_BYTES)

    def candidate(separator: str) -> tuple[tuple[bool, float, int], str, int]:
        rows = list(_parsed((line[: 4 * SAMPLED_BYTES] for line in lines), separator))
        widths = Counter(len(row) for row in rows if filled(row))
        width = max(widths, key=lambda size: (widths[size], size), default=0)
        hits, titles = find_header(rows, width, hints.names)
        regular = widths[width] / widths.total() if width > 1 else 0
        return (hits > 0, regular, width), separator, titles

    _, separator, titles = max(map(candidate, SEPARATORS), key=lambda found: found[0])
    file = RowFile(path, lambda: _records(path, encoding, separator), titles, hints, separator)
    file.decimal = hints.decimal or find_decimal(file.head, file.header, separator, hints)
    return file


def _parsed(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """The standard library's parser: pandas pads short rows, and pyarrow loses unclosed ones."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_LENGTH))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _records(path: Path, encoding: str, separator: str) -> Iterator[Record]:
    held: list[str] = []
    number, size = 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        # The added line shows a quote that is still open at the end.
        for line in itertools.chain(lines_of(path, encoding), [""]):
            held.append(line)
            if (size := size + len(line)) > MAX_ROW_LENGTH:
                raise too_long(path, number)
            yield line

    for row in _parsed(lines(), separator):
        if len(row) > MAX_COLUMNS:
            check_width(f"Line {number} of {path}", len(row))
        if len(held) > 1 and _has_stray_quote(held, separator, len(row)):
            raise ValueError(
                f"{path}, line {number}: a quote is never closed, or only by one in a later "
                'row. Remove it, or quote the cell and double it, as in """so good".'
            )
        if size:
            yield number, row
        number, size = number + len(held), 0
        held.clear()


def _has_stray_quote(lines: list[str], separator: str, width: int) -> bool:
    """Whether `lines`, which a quoted cell joins, are badly quoted or each look like a row."""
    try:
        next(_parsed(lines, separator, strict=True))
    except csv.Error:
        return True
    counts = [line.count(separator) for line in lines if line.strip()]
    # In prose a space follows the comma. In a table that is true of all separators or of none.
    is_prose = 0 < "".join(lines).count(separator + " ") < sum(counts) < PROSE_SEPARATORS
    return width > 1 and set(counts) == {width - 1} and not is_prose
