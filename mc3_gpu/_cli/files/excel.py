"""Excel workbooks, as the rows of one sheet. openpyxl streams them."""

from __future__ import annotations

import functools
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from mc3_gpu._cli.files.columns import spelled
from mc3_gpu._cli.files.rows import SAMPLED_ROWS, Record, RowFile, find_decimal, find_header
from mc3_gpu._cli.files.sources import Refused, intact
from mc3_gpu._cli.files.table import Hints, Row, check_room, check_width
from mc3_gpu._utils.warn import warn_user

MAX_SHEET_ROWS = 1 << 20
# Libraries compute no formula. They save none or 0 as its value, and may ask Excel to recalculate.
_UNCOMPUTED = re.compile(rb'fullCalcOnLoad="[1t]|(?<!t="str")><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


class _UncomputedSheet(RowFile):
    def _one(self, name: str, found: dict[int, Any]) -> Any:
        if pc.any(pc.starts_with(column := super()._one(name, found), "=")).as_py():
            raise ValueError(
                f"{self.path}: column {name[:40]!r} has formulas whose values were never saved. "
                "Open the workbook in Excel or LibreOffice and save it, or write values."
            )
        return column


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
        # Only numbers that were typed as text can show a decimal mark, so the others become 0.
        texts = _records(sheet, path, lambda c: "0" if isinstance(c, float) else spelled(c, None))
        top = [row for _, row in islice(texts, SAMPLED_ROWS)]
        if width := max(map(len, top), default=0):
            found.append((*find_header(top, width, hints.names), width, top, sheet))
    if not found:
        raise ValueError(f"{path} is empty. It needs a header and at least one row.")
    hits, titles, width, top, sheet = max(found, key=lambda each: each[0])
    check_width(path, width)
    header = set(filter(None, top[titles]))
    for its_hits, at, its_width, its_top, other in (f for f in found if f[-1] is not sheet):
        if (its_hits, its_width) == (hits, width) or 2 * len(header & {*its_top[at]}) > len(header):
            raise ValueError(
                f"{path} has like tables in the sheets {sheet.title!r} and {other.title!r}, and "
                "only one is read. Join their rows in one sheet, or hide the others."
            )
        if its_hits == hits:
            warn_user(f"{path}: only the sheet {sheet.title!r} is read. Hide it to read the next.")
    names, *rows = (row + [""] * (width - len(row)) for row in top[titles:])
    shown = hints.decimal or (find_decimal(rows, names, ",", hints) if rows else None)
    spell = functools.partial(spelled, decimal=(decimal := shown or hints.trained_decimal))
    kind = RowFile if sheet.parent.data_only else _UncomputedSheet
    file = kind(path, lambda: _records(sheet, path, spell, width), titles, hints, None)
    file.decimal = decimal
    return file


def _sheets(path: Path) -> list[Any]:
    try:
        import openpyxl
    except ImportError as error:
        raise ImportError(
            f'{path} is an Excel workbook, which needs the extra: pip install "mc3-gpu[excel]".'
        ) from error
    with intact(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_room(path, size, 3 * size)  # its texts are held whole, however few rows are wanted
        computed = not any(_UNCOMPUTED.search(archive.read(name)) for name in archive.namelist())
        # Given a path, openpyxl would go by its extension.
        content = io.BytesIO(path.read_bytes())
        book = openpyxl.load_workbook(content, True, data_only=computed, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state wrong ones
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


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
