"""Table files. Each gives its columns as Arrow arrays, whole or in batches of rows."""

from __future__ import annotations

from pathlib import Path

from mc3_gpu._cli.files.delimited import DelimitedFile
from mc3_gpu._cli.files.layout import Hints
from mc3_gpu._cli.files.parquet import ParquetFile
from mc3_gpu._cli.files.sources import first_bytes

TableFile = DelimitedFile | ParquetFile


def open_table(path: Path, hints: Hints) -> TableFile:
    """Read the header of `path`."""
    if first_bytes(path).startswith(b"PAR1\x15"):  # the magic word, then the first Thrift field
        return ParquetFile(path)
    return DelimitedFile(path, hints)
