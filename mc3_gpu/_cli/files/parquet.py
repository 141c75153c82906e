"""Parquet files, whose columns keep their types."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mc3_gpu._cli.files.columns import BATCH_BYTES, BATCH_CELLS, Columns, gathered
from mc3_gpu._cli.files.layout import check_names

SAMPLED_ROWS = 64


class ParquetFile:
    """The same interface as `DelimitedFile`."""

    separator = decimal = None

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            stored = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            if file.metadata.num_rows == 0:
                raise ValueError(f"{path} has no rows.")
        self.names = [name.strip() for name in stored]
        check_names(self.names, path)
        self._stored = dict(zip(self.names, stored, strict=True))

    def batches(self, names: Collection[str], more_cells: int = 0) -> Iterator[Columns]:
        stored = [self._stored[name] for name in names]
        with self._opened() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max(group.total_byte_size // max(1, group.num_rows) for group in groups)
            # The stated size counts a text that repeats only once.
            first = next(file.iter_batches(SAMPLED_ROWS, columns=stored))
            texts = [column for column in first.columns if not pa.types.is_dictionary(column.type)]
            row_bytes = max(row_bytes, sum(column.nbytes for column in texts) // len(first))
            n_rows = min(BATCH_CELLS // (len(names) + more_cells), BATCH_BYTES // (1 + row_bytes))
            for batch in file.iter_batches(max(1, n_rows), columns=stored):
                yield {name: batch[self._stored[name]] for name in names}

    def read(self) -> Columns:
        return gathered(self.batches(self.names), self.path)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow.parquet as pq  # it loads every file system, which text files can spare

        try:
            with pq.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(f"{self.path} is cut short or damaged. Fetch it again.") from error
