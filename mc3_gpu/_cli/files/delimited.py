"""CSV and TSV files, as rows of text."""

from __future__ import annotations

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from mc3_gpu._cli.files.rows import SAMPLED_ROWS, RowFile, count_nonblank, find_decimal, find_header
from mc3_gpu._cli.files.sources import MAX_ROW_LENGTH, make_row_length_error, read_lines
from mc3_gpu._cli.files.table import MAX_COLUMNS, Hints, NumberedRow, Row, check_width, take_batch

SEPARATORS = ",;\t|"
SAMPLED_BYTES = 1 << 18
PROSE_SEPARATORS = 12


def open_delimited(path: Path, encoding: str, hints: Hints) -> RowFile:
    """Open a CSV-like file with the separator that gives the expected names and even rows."""
    lines = take_batch(read_lines(path, encoding), SAMPLED_ROWS, len, SAMPLED_BYTES)

    def score_separator(separator: str) -> tuple[tuple[bool, float, int], str, int]:
        rows = list(_parse_csv((line[: 4 * SAMPLED_BYTES] for line in lines), separator))
        widths = Counter(len(row) for row in rows if count_nonblank(row))
        width = max(widths, key=lambda size: (widths[size], size), default=0)
        hits, header_at = find_header(rows, width, hints.names)
        regular = widths[width] / widths.total() if width > 1 else 0
        return (hits > 0, regular, width), separator, header_at

    _, separator, header_at = max(map(score_separator, SEPARATORS), key=lambda found: found[0])
    file = RowFile(path, lambda: _read_rows(path, encoding, separator), header_at, hints, separator)
    file.decimal = hints.decimal or find_decimal(file.head, file.header, separator, hints)
    return file


def _parse_csv(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """Split lines with the `csv` module: pandas pads short rows, and pyarrow drops open quotes."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_LENGTH))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _read_rows(path: Path, encoding: str, separator: str) -> Iterator[NumberedRow]:
    """Yield each row after its first line's number. Raise for a long row or an open quote."""
    row_lines: list[str] = []
    number, size = 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        # The added line shows a quote that is still open at the end.
        for line in itertools.chain(read_lines(path, encoding), [""]):
            row_lines.append(line)
            if (size := size + len(line)) > MAX_ROW_LENGTH:
                raise make_row_length_error(path, number)
            yield line

    for row in _parse_csv(lines(), separator):
        if len(row) > MAX_COLUMNS:
            check_width(f"Line {number} of {path}", len(row))
        if len(row_lines) > 1 and _has_unbalanced_quote(row_lines, separator, len(row)):
            raise ValueError(
                f"{path}, line {number}: a quote is never closed, or only by one in a later "
                'row. Remove it, or quote the cell and double it, as in """so good".'
            )
        if size:
            yield number, row
        number, size = number + len(row_lines), 0
        row_lines.clear()


def _has_unbalanced_quote(lines: list[str], separator: str, width: int) -> bool:
    """Return whether the `lines` that one quoted cell spans are malformed, or separate rows."""
    try:
        next(_parse_csv(lines, separator, strict=True))
    except csv.Error:
        return True
    counts = [line.count(separator) for line in lines if line.strip()]
    # In prose a space follows the comma. In a table that is true of all separators or of none.
    is_prose = 0 < "".join(lines).count(separator + " ") < sum(counts) < PROSE_SEPARATORS
    return width > 1 and set(counts) == {width - 1} and not is_prose
