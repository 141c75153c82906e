"""The lines of a text file. xopen unpacks it, and chardet names its encoding."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet
from xopen import xopen

MAX_ROW_LENGTH = 1 << 26
# Among all encodings, chardet mistakes about one short Western file in four for another.
ENCODINGS = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")

_EXCEL = "an Excel workbook. Save the sheet as CSV"
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": _EXCEL,
    rb".{257}ustar": "a tar archive. Unpack it and name the table",
    rb'\s*(\[\s*)?\{\s*"': "JSON. Save the table as CSV or Parquet",
    rb"(?i)\s*<(\?xml|!doctype|html)": "HTML or XML. Save the table as CSV or Parquet",
    rb"ARROW1\0": "a Feather file. Save the table as CSV or Parquet",
}


class _Refused(ValueError):
    pass


def first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Name a CSV, TSV or Parquet file.")
    with path.open("rb") as stream:
        return stream.read(16)


def encoding_of(path: Path) -> str:
    with _unpacked(path) as stream:
        blocks = iter(functools.partial(stream.read, 1 << 16), b"")
        start = next(blocks, b"")
        for signature, what in _OTHER_FORMATS.items():
            if re.match(signature, start, re.DOTALL):
                raise _Refused(f"{path} is {what}.")
        # The first accent may come late.
        telling = (block for block in itertools.chain([start], blocks) if not block.isascii())
        found = chardet.detect(next(telling, start), include_encodings=ENCODINGS)["encoding"]
    if found == "Windows-1252":
        warnings.warn(
            f"{path} is not UTF-8, and is read as Windows-1252. If it is in another encoding, "
            "name that with --encoding.",
            stacklevel=2,
        )
    return "utf-8" if found in (None, "ascii") else str(found)


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    with _unpacked(path) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_LENGTH), ""), 1):
                if len(line) == MAX_ROW_LENGTH:
                    raise too_long(path, number)
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise not_text(path, encoding) from error


def not_text(path: Path, encoding: str) -> ValueError:
    return _Refused(
        f"{path} is not text in {encoding}. Name its encoding with --encoding, or save it as CSV "
        "in UTF-8."
    )


def too_long(path: Path, line: int) -> ValueError:
    return _Refused(
        f"{path}, line {line}: the row is over the limit of {MAX_ROW_LENGTH:,} characters. "
        "Shorten its text, or close its quote."
    )


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    zipped = first_bytes(path).startswith(b"PK\x03\x04")
    # Opened by number, the file has no name, so xopen goes by its content.
    with open(os.open(path, os.O_RDONLY), "rb") as file:
        try:
            with _only_member(file, path) if zipped else xopen(file, "rb", threads=0) as stream:
                yield stream
        except (_Refused, MemoryError):
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise ValueError(
                f"{path} is cut short or damaged ({error}). Fetch it again."
            ) from error


def _only_member(file: IO[bytes], path: Path) -> IO[bytes]:
    with zipfile.ZipFile(file) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if "[Content_Types].xml" in names:
            raise _Refused(f"{path} is {_EXCEL}.")
        if len(names) != 1:
            raise _Refused(
                f"{path} holds {len(names)} files ({', '.join(names[:5])}). Unpack it and name one."
            )
        return archive.open(names[0])
