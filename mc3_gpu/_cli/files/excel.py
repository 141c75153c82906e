"""Excel workbooks, as the rows of one sheet. openpyxl streams them."""

from __future__ import annotations

import functools
import io
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mc3_gpu._cli.files.columns import spelled
from mc3_gpu._cli.files.layout import find_decimal, find_header
from mc3_gpu._cli.files.rows import SAMPLED_ROWS, Record, RowFile
from mc3_gpu._cli.files.sources import Refused, intact
from mc3_gpu._cli.files.table import Hints, Row, check_room, check_width
from mc3_gpu._warn import warn_user

MAX_SHEET_ROWS = 1 << 20


def is_workbook(path: Path) -> bool:
    with intact(path), zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    if "xl/workbook.bin" in names or {"mimetype", "content.xml"} <= names:
        raise ValueError(f"{path} is a workbook in another format than .xlsx. Save it as that.")
    return "[Content_Types].xml" in names


def open_workbook(path: Path, hints: Hints) -> RowFile:
    """The first visible sheet whose header has the most of the expected names."""
    found = []
    for sheet in _sheets(path):
        top = [row for _, row in islice(_records(sheet, path, _only_text), SAMPLED_ROWS)]
        if width := max(map(len, top), default=0):
            found.append((*find_header(top, width, hints.names), width, top, sheet))
    if not found:
        raise ValueError(f"{path} is empty. It needs a header and at least one row.")
    hits, titles, width, top, sheet = max(found, key=lambda each: each[0])
    check_width(path, width)
    if sum(each[0] == hits for each in found) > 1:
        warn_user(
            f"{path} has several sheets that could be meant, and only {sheet.title!r} is read. "
            "To read another, move it to the front."
        )
    names, *rows = (row + [""] * (width - len(row)) for row in top[titles:])
    shown = hints.decimal or (find_decimal(rows, names, ",", hints) if rows else None)
    spell = functools.partial(spelled, decimal=(decimal := shown or hints.trained_decimal))
    file = RowFile(path, lambda: _records(sheet, path, spell, width), titles, hints, None)
    file.decimal = decimal
    return file


def _sheets(path: Path) -> list[Any]:
    try:
        import openpyxl
    except ImportError as error:
        raise ImportError(
            f'{path} is an Excel workbook, which needs the extra: pip install "mc3-gpu[excel]".'
        ) from error
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_room(path, size, 3 * size)  # its texts are held whole, however few rows are wanted
    with intact(path):
        # Given a path, openpyxl would go by its extension.
        content = io.BytesIO(path.read_bytes())
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state wrong ones
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _only_text(cell: Any) -> str:
    """Only numbers that were typed as text can show a decimal mark."""
    return "0" if isinstance(cell, float) else spelled(cell, None)


def _records(
    sheet: Any, path: Path, spell: Callable[[Any], str], width: int = 0
) -> Iterator[Record]:
    """The rows at `width`, if that is given. An empty one has no cells."""
    with intact(path):
        for number, cells in enumerate(sheet.iter_rows(max_col=width, values_only=True), 1):
            if number > MAX_SHEET_ROWS:
                raise Refused(f"{path} is over Excel's limit of {MAX_SHEET_ROWS:,} rows. Use CSV.")
            row: Row = list(map(spell, cells))
            while row and not row[-1]:
                row.pop()
            yield number, row and row + [""] * (width - len(row))
