"""Detects a table file's format from its content, and opens it with the matching reader."""

from __future__ import annotations

import re
from pathlib import Path

from mc3_gpu._cli.files.columnar import FeatherFile, ParquetFile
from mc3_gpu._cli.files.delimited import open_delimited
from mc3_gpu._cli.files.excel import is_workbook, open_workbook
from mc3_gpu._cli.files.json_lines import JsonLinesFile
from mc3_gpu._cli.files.sources import detect_encoding, open_unpacked, read_lines
from mc3_gpu._cli.files.table import Hints, TableFile

_COLUMNAR = {b"PAR1\x15": ParquetFile, b"ARROW1\0": FeatherFile}
_JSON = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*[\[{]\s*$')
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or locked Excel workbook. Save it as .xlsx, without a password",
    rb".{257}ustar": "a tar archive. Unpack it and name the table",
    rb"(?i)\s*<(\?xml|!doctype|html)": "HTML or XML. Save the table as CSV or Parquet",
    rb"FEA1\0|\xff{4}": "an Arrow stream or an old Feather file. Save it with to_feather",
    rb"PK\x03\x04|PAR1\x15|ARROW1\0": "a packed workbook, Parquet or Feather file. Unpack it",
}


def open_table(path: Path, hints: Hints) -> TableFile:
    """Open the table file at `path`, reading only as far as its header and first rows.

    Raises ValueError for a folder, a pipe, an empty file or a format that holds no table.
    """
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Name a table file.")
    with path.open("rb") as stream:
        start = stream.read(16)
    if kind := _COLUMNAR.get(start[:5]) or _COLUMNAR.get(start[:7]):
        _refuse_row_options(path, hints)
        return kind(path)
    if start.startswith(b"PK\x03\x04") and is_workbook(path):
        return open_workbook(path, hints)
    with open_unpacked(path) as stream:
        start = stream.read(1024)
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise ValueError(f"{path} is {what}.")
    encoding = hints.encoding or detect_encoding(path)
    lines = filter(str.strip, read_lines(path, encoding))
    if (first := next(lines, None)) is None:
        raise ValueError(f"{path} is empty. It needs a header and at least one row.")
    if _JSON.match(next(lines, "") if first.startswith(("#", "//", "```")) else first):
        _refuse_row_options(path, hints)
        return JsonLinesFile(path, encoding, hints)
    return open_delimited(path, encoding, hints)


def _refuse_row_options(path: Path, hints: Hints) -> None:
    """Raise ValueError if `hints` skip header or footer rows, which this format cannot have."""
    if hints.header_rows not in (None, 1) or hints.footer_rows:
        raise ValueError(
            f"{path} holds only rows of data. Leave out --header-rows and --footer-rows, which are "
            "for delimited text and Excel."
        )
