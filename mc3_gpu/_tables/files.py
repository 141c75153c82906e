"""Opens a table file of any supported format. Only the command line loads it, and pyarrow."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mc3_gpu._tables.delimited import CHUNK_CELLS, DelimitedFile
from mc3_gpu._tables.sources import first_bytes

MAX_COLUMNS = 100_000


class ParquetFile:
    """The same interface as `DelimitedFile`. Columns keep their types, except `verbatim` ones."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self._stored = [
                n for n in file.schema_arrow.names if not n.startswith("__index_level_")
            ]
            if file.metadata.num_rows == 0:
                raise ValueError(f"{path} has no rows.")
        self.names = [name.strip() for name in self._stored]

    def chunks(self, verbatim: Collection[str], text: Collection[str]) -> Iterator[pd.DataFrame]:
        with self._opened() as file:
            for batch in file.iter_batches(
                max(1, CHUNK_CELLS // len(self.names)), None, self._stored
            ):
                yield self._frame(pa.Table.from_batches([batch]), verbatim)

    def read(self, verbatim: Collection[str]) -> pd.DataFrame:
        with self._opened() as file:
            return self._frame(file.read(self._stored), verbatim)

    def _frame(self, table: pa.Table, verbatim: Collection[str]) -> pd.DataFrame:
        columns = dict(zip(self.names, table.columns, strict=True))
        for name in verbatim:
            values = columns[name].to_pylist()
            columns[name] = pa.array(["" if v is None else str(v) for v in values], pa.string())
        return pa.table(columns).to_pandas()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(f"{self.path} is cut short or damaged. Fetch it again.") from error


TableFile = DelimitedFile | ParquetFile


def open_table(
    path: Path,
    expected: Collection[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> TableFile:
    """Read the header of `path`. `expected` are likely column names, which help to find it."""
    file: TableFile
    if first_bytes(path).startswith(b"PAR1\x15"):  # the magic word, then the first Thrift field
        file = ParquetFile(path)
    else:
        file = DelimitedFile(path, expected, encoding, decimal)
    if len(file.names) > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {len(file.names):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Each sample should be a row."
        )
    if repeated := [name for name, count in Counter(file.names).items() if count > 1]:
        raise ValueError(
            f"{path} has several columns named {repeated[0]!r}. Rename them, or add a header if "
            "the file has none."
        )
    return file
