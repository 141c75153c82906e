"""Opens a text file, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_EXCEL = "{} is an Excel workbook. Save the sheet as CSV."


def first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Name a CSV, TSV or Parquet file.")
    with path.open("rb") as stream:
        return stream.read(16)


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with _open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, or save it as "
            "CSV in UTF-8."
        ) from error


def detect_encoding(path: Path) -> str:
    with _open_bytes(path) as stream:
        block = stream.read(1 << 20)
        for mark, encoding in _MARKS.items():
            if block.startswith(mark):
                return encoding
        if block[257:262] == b"ustar":
            raise ValueError(f"{path} is a tar archive. Unpack it and name the table.")
        for encoding, high_bytes in (("utf-16-le", block[1:200:2]), ("utf-16-be", block[:200:2])):
            if high_bytes.count(0) > 0.8 * len(high_bytes):
                return encoding
        if sum(byte < 9 for byte in block[:1000]) > 0.02 * len(block[:1000]) + 2:
            raise ValueError(f"{path} is not text. Name a CSV, TSV or Parquet file.")
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = stream.read(1 << 20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            warnings.warn(
                f"{path} is not UTF-8, and is read as Windows-1252. If it is in another "
                "encoding, name that with --encoding.",
                stacklevel=2,
            )
            return "cp1252"
    return "utf-8-sig"


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    try:
        with _decompressed(path) as stream:
            yield stream
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None):  # from the system, not from a decompressor
            raise
        raise ValueError(f"{path} is cut short or damaged ({error}). Fetch it again.") from error


def _decompressed(path: Path) -> Any:
    """Chosen by content, since names lie."""
    start = first_bytes(path)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.open(path)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow

        return pyarrow.input_stream(str(path), compression="zstd")
    if start.startswith(b"PK\x03\x04"):
        return _only_member(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(_EXCEL.format(path))
    return path.open("rb")


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if "[Content_Types].xml" in names:
            raise ValueError(_EXCEL.format(path))
        if len(names) != 1:
            raise ValueError(
                f"{path} holds {len(names)} files ({', '.join(names[:5])}). Unpack it and name one."
            )
        return archive.open(names[0])
