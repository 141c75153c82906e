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

from mc3_gpu._cli.files.columns import format_cell
from mc3_gpu._cli.files.rows import SAMPLED_ROWS, RowFile, find_decimal, find_header
from mc3_gpu._cli.files.sources import UnsupportedFile, report_damage
from mc3_gpu._cli.files.table import Hints, NumberedRow, Row, check_memory, check_width
from mc3_gpu._utils.warn import warn_user

MAX_SHEET_ROWS = 1 << 20
# Libraries compute no formula. They save none or 0 as its value, and may ask Excel to recalculate.
_UNCOMPUTED = re.compile(rb'fullCalcOnLoad="[1t]|(?<!t="str")><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


class _SheetWithFormulas(RowFile):
    def _merge_duplicates(self, name: str, found: dict[int, Any]) -> Any:
        """Also refuse formulas, for which this workbook has no saved values."""
        if pc.any(pc.starts_with(column := super()._merge_duplicates(name, found), "=")).as_py():
            raise ValueError(
                f"{self.path}: column {name[:40]!r} has formulas whose values were never saved. "
                "Open the workbook in Excel or LibreOffice and save it, or write values."
            )
        return column


def is_workbook(path: Path) -> bool:
    """Return whether a zip file is an .xlsx workbook. Raise ValueError for .xlsb and .ods."""
    with report_damage(path), zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    if "xl/workbook.bin" in names or {"mimetype", "content.xml"} <= names:
        raise ValueError(f"{path} is a workbook in another format than .xlsx. Save it as that.")
    return "[Content_Types].xml" in names


def open_workbook(path: Path, hints: Hints) -> RowFile:
    """Open the first visible sheet whose header has the most of the expected names.

    Raises ValueError if the workbook is empty or two sheets hold similar tables, and may warn that
    other sheets are left unread.
    """
    found = []
    for sheet in _load_visible_sheets(path):
        # Only numbers that were typed as text can show a decimal mark, so the others become 0.
        texts = _read_rows(
            sheet, path, lambda c: format_cell(0 if isinstance(c, float) else c, ".")
        )
        top = [row for _, row in islice(texts, SAMPLED_ROWS)]
        if width := max(map(len, top), default=0):
            found.append((*find_header(top, width, hints.names), width, top, sheet))
    if not found:
        raise ValueError(f"{path} is empty. It needs a header and at least one row.")
    hits, header_at, width, top, sheet = max(found, key=lambda each: each[0])
    check_width(path, width)
    header = set(filter(None, top[header_at]))
    for its_hits, at, its_width, its_top, other in (f for f in found if f[-1] is not sheet):
        if (its_hits, its_width) == (hits, width) or 2 * len(header & {*its_top[at]}) > len(header):
            raise ValueError(
                f"{path} has similar tables in the sheets {sheet.title!r} and {other.title!r}, and "
                "only one is read. Join their rows in one sheet, or hide the others."
            )
        if its_hits == hits:
            warn_user(f"{path}: only the sheet {sheet.title!r} is read. Hide it to read the next.")
    names, *rows = (row + [""] * (width - len(row)) for row in top[header_at:])
    shown = hints.decimal or (find_decimal(rows, names, ",", hints) if rows else None)
    to_text = functools.partial(format_cell, decimal=(decimal := shown or hints.trained_decimal))
    kind = RowFile if sheet.parent.data_only else _SheetWithFormulas
    file = kind(path, lambda: _read_rows(sheet, path, to_text, width), header_at, hints, None)
    file.decimal = decimal
    return file


def _load_visible_sheets(path: Path) -> list[Any]:
    """Open a workbook's visible sheets. Raise if openpyxl is missing or memory is short."""
    try:
        import openpyxl
    except ImportError as error:
        raise ImportError(
            f'{path} is an Excel workbook, which needs the extra: pip install "mc3-gpu[excel]".'
        ) from error
    with report_damage(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_memory(path, size, 3 * size)  # its texts are held whole, however few rows are wanted
        computed = not any(_UNCOMPUTED.search(archive.read(name)) for name in archive.namelist())
        # Given a path, openpyxl would go by its extension.
        content = io.BytesIO(path.read_bytes())
        book = openpyxl.load_workbook(content, True, data_only=computed, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state wrong ones
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _read_rows(
    sheet: Any, path: Path, to_text: Callable[[Any], str], width: int = 0
) -> Iterator[NumberedRow]:
    """Yield a sheet's numbered rows as text, padded to `width`. An empty row has no cells.

    Raises `UnsupportedFile` beyond Excel's limit of rows.
    """
    with report_damage(path):
        for number, cells in enumerate(sheet.iter_rows(max_col=width, values_only=True), 1):
            if number > MAX_SHEET_ROWS:
                raise UnsupportedFile(
                    f"{path} is over Excel's limit of {MAX_SHEET_ROWS:,} rows. Use CSV."
                )
            row: Row = list(map(to_text, cells))
            while row and not row[-1]:
                row.pop()
            yield number, row and row + [""] * (width - len(row))
