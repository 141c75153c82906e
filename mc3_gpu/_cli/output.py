"""Writes CSV files that are complete or absent."""

from __future__ import annotations

import csv
import re
import types
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from mc3_gpu._cli.printing import printable
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._tables.spelling import is_number
from mc3_gpu._utils.atomic import atomic_write

# A sign with no letter or digit after it, such as the class "+", runs nothing.
_FORMULA = re.compile(r"\s*([=\uff1d].|[-+@\uff0d\uff0b\uff20].*\w)", re.DOTALL)


def write_csv(path: Path, chunks: Iterable[pd.DataFrame], escape: bool = True) -> int:
    """Write `chunks` as one UTF-8 file and return its number of rows.

    With `escape`, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    escaped: list[str] = []

    def safe(text: str) -> str:
        if not escape or not _FORMULA.match(text) or is_number(text):
            return text
        escaped[:] = escaped or [text]
        return f"'{text}"

    n_rows = 0
    with cleaning_up(), atomic_write(path) as stream:
        shown = printable if stream.isatty() else str
        # The writer quotes only the line ends that it writes, so it is given both.
        lines = types.SimpleNamespace(
            write=lambda line: stream.write(f"{shown(line[:-2])}\n".encode())
        )
        writer = csv.writer(lines, lineterminator="\r\n")
        for index, chunk in enumerate(chunks):
            if index == 0:
                writer.writerow(map(safe, chunk.columns))
            writer.writerows(zip(*(_cells(chunk[name], safe) for name in chunk), strict=True))
            n_rows += len(chunk)
    if escaped:
        warnings.warn(
            f"Text that a spreadsheet would run as a formula, such as {escaped[0][:40]!r}, was "
            "written with a leading apostrophe. Pass --no-escape to write it unchanged.",
            stacklevel=2,
        )
    return n_rows


def _cells(column: pd.Series, safe: Callable[[str], str]) -> Iterable[str]:
    if column.dtype.kind == "f":
        return ("" if value != value else f"{value:.9g}" for value in column.tolist())
    return map(safe, column.tolist())
