"""Writes CSV files that are complete or absent."""

from __future__ import annotations

import codecs
import csv
import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from mc3_gpu._atomic import replacing
from mc3_gpu._tables.layout import is_number

# A sign with no letter or digit after it, such as the class "+", runs nothing.
_FORMULA = re.compile(r"\s*(=.|[-+@].*\w)", re.DOTALL)


def check_writable(path: Path, others: Iterable[Path | None]) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of `others`."""
    target = path.resolve()
    if any(other is not None and other.resolve() == target for other in others):
        raise ValueError(f"{path} is named twice, and would be overwritten. Name another file.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file.")
    if _is_stream(path):
        return
    if not target.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"The folder {path.parent} is not writable. Name another.")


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
    with path.open("wb") if _is_stream(path) else replacing(path) as stream:
        writer = csv.writer(codecs.getwriter("utf-8")(stream), lineterminator="\n")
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


def _is_stream(path: Path) -> bool:
    """Whether `path` is something like /dev/stdout, which cannot be replaced."""
    return path.exists() and not path.is_file()
