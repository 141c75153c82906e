"""Parquet and Feather files, whose columns keep their types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mc3_gpu._cli.files.sources import report_damage
from mc3_gpu._cli.files.table import TableFile, count_batch_rows, make_memory_error
from mc3_gpu._device import free_bytes

SAMPLED_ROWS = 64


class _ColumnarFile(TableFile):
    """The base of both readers. A stored pandas index is a column if it has a name."""

    is_text = False

    def __init__(self, path: Path) -> None:
        self.path = path
        with report_damage(path):
            schema, n_rows = self._read_schema()
            indexes = (schema.pandas_metadata or {}).get("index_columns", [])
            # Of a RangeIndex, pandas stores only the bounds.
            self._ranges = {
                str(index["name"]): range(index["start"], index["stop"], index["step"])
                for index in indexes
                if isinstance(index, dict) and index["name"] not in (None, *schema.names)
            }
            self._ranges = {name: r for name, r in self._ranges.items() if len(r) == n_rows}
        if n_rows == 0:
            raise ValueError(f"{path} has no rows.")
        self._stored = schema.names
        super().__init__(path, [name.strip() for name in [*self._ranges, *self._stored]])
        self.names = [name for name in self.names if not name.startswith("__index_level_")]

    def _read_arrays(self, positions: list[int], extra_cells: int) -> Iterator[Sequence[Any]]:
        """Yield each batch's columns at `positions`, rebuilding any stored pandas RangeIndex."""
        ranges = [each for place, each in enumerate(self._ranges.values()) if place in positions]
        fields = [place - len(self._ranges) for place in positions[len(ranges) :]]
        start = 0
        with report_damage(self.path):
            for batch in self._read_batches(fields or [0], len(positions) + extra_cells):
                parts = [each[start : start + len(batch)] for each in ranges]
                counts = [pa.array(np.arange(each.start, each.stop, each.step)) for each in parts]
                yield [*counts, *batch.columns[: len(fields)]]
                start += len(batch)

    def _read_schema(self) -> tuple[Any, int]:
        """Return the Arrow schema and the number of rows."""
        raise NotImplementedError

    def _read_batches(self, fields: list[int], width: int) -> Iterator[Any]:
        """Yield record batches of the ascending `fields`, sized for `width` cells a row."""
        raise NotImplementedError


class ParquetFile(_ColumnarFile):
    def _read_schema(self) -> tuple[Any, int]:
        """Return the Arrow schema and the number of rows, from the file's footer."""
        with pq.ParquetFile(self.path) as file:
            return file.schema_arrow, file.metadata.num_rows

    def _read_batches(self, fields: list[int], width: int) -> Iterator[Any]:
        """Yield record batches of `fields`, sized by the bytes that the first rows take."""
        names = list(dict.fromkeys(self._stored[field] for field in fields))
        with pq.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max(group.total_byte_size // max(1, group.num_rows) for group in groups)
            # The stated size counts a text that repeats only once.
            first = next(file.iter_batches(SAMPLED_ROWS, columns=names))
            texts = [column for column in first.columns if not pa.types.is_dictionary(column.type)]
            row_bytes = max(row_bytes, sum(column.nbytes for column in texts) // len(first))
            # A name selects all columns of that name, and "a.b" also that field of "a".
            found = {name: iter(first.schema.get_all_field_indices(name)) for name in names}
            order = [next(found[self._stored[field]]) for field in fields]
            for batch in file.iter_batches(count_batch_rows(width, row_bytes), columns=names):
                yield batch.select(order)


class FeatherFile(_ColumnarFile):
    """A Feather file. Arrow decompresses each stored batch whole, without giving its size."""

    def _read_schema(self) -> tuple[Any, int]:
        """Return the Arrow schema and the number of rows, without reading any column."""
        import pyarrow.dataset as ds

        with pa.OSFile(str(self.path)) as file, pa.ipc.open_file(file) as reader:
            return reader.schema, ds.dataset(self.path, pa.schema([]), "feather").count_rows()

    def _read_batches(self, fields: list[int], width: int) -> Iterator[Any]:
        """Yield slices of the stored batches. Raise MemoryError if a whole one does not fit."""
        options = pa.ipc.IpcReadOptions(included_fields=fields)
        with pa.OSFile(str(self.path)) as file, pa.ipc.open_file(file, options=options) as reader:
            for index in range(reader.num_record_batches):
                try:
                    stored = reader.get_batch(index)
                except MemoryError as error:
                    raise make_memory_error(self.path, free_bytes(np)) from error
                n_rows = count_batch_rows(width, stored.nbytes // max(1, len(stored)))
                yield from (stored.slice(at, n_rows) for at in range(0, len(stored), n_rows))
