"""Reads the lines of a text file, which may be compressed, in its encoding."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import json
import lzma
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mc3_gpu._utils.warn import warn_user

MAX_ROW_LENGTH = 1 << 26
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


class UnsupportedFile(ValueError):
    """A file that is intact, but will not be read."""


def detect_encoding(path: Path) -> str:
    """Return the file's Unicode encoding, or else warn and return cp1252.

    Statistical detectors are not used, because they misjudge UTF-8.
    """
    with open_unpacked(path) as stream:
        blocks = iter(lambda: stream.read(1 << 16), b"")
        encoding: str = json.detect_encoding(start := next(blocks, b""))
        # The first accent may come late.
        non_ascii = next((b for b in itertools.chain([start], blocks) if not b.isascii()), b"")
        try:
            codecs.getincrementaldecoder(encoding)().decode(non_ascii + stream.read(4))
        except UnicodeError:
            if encoding == "utf-8":
                warn_user(f"{path} is read as Windows-1252, not UTF-8. If wrongly, use --encoding.")
                return "cp1252"
    return encoding


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of a text file, which may be compressed, without byte order marks.

    Raises `UnsupportedFile` for the wrong `encoding`, or a line that is too long.
    """
    with open_unpacked(path) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_LENGTH), ""), 1):
                if len(line) == MAX_ROW_LENGTH:
                    raise make_row_length_error(path, number)
                if number == 1 and "\u0a00" in line and line[-1] not in "\r\n":
                    raise UnicodeError  # in the wrong byte order, no line ends
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            remedy = "Name its encoding with --encoding, or save it as CSV in UTF-8"
            raise UnsupportedFile(f"{path} is not text in {encoding}. {remedy}.") from error


def make_row_length_error(path: Path, line: int) -> ValueError:
    return UnsupportedFile(
        f"{path}, line {line}: the row is over the limit of {MAX_ROW_LENGTH:,} characters. "
        "Shorten its text, or close its quote."
    )


@contextlib.contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Turn a library's error in the block into a ValueError that says `path` is damaged."""
    try:
        yield
    except (UnsupportedFile, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        raise ValueError(f"{path} is cut short or damaged ({error}). Fetch it again.") from error


@contextlib.contextmanager
def open_unpacked(path: Path) -> Iterator[Any]:
    """Open `path` as a binary stream, decompressed if its first bytes show a compression.

    Raises `UnsupportedFile` for a zip archive that does not hold exactly one file.
    """
    with path.open("rb") as file, report_damage(path):
        start = file.peek()
        if start.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(file)
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise UnsupportedFile(f"{path} holds {len(names)} files. Unpack it and name one.")
            yield archive.open(names[0])
        elif start.startswith(b"\xfd7zXZ"):
            yield lzma.LZMAFile(file)  # noqa: SIM115 (`file` is closed)
        else:
            codec = next((name for magic, name in _CODECS.items() if start.startswith(magic)), None)
            yield pa.CompressedInputStream(file, codec) if codec else file
