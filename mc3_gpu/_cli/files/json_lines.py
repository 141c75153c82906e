"""JSON Lines: one object a line, whose keys are the columns."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pandas.api.types import is_list_like

from mc3_gpu._cli.files.columns import Columns, format_cell
from mc3_gpu._cli.files.sources import read_lines
from mc3_gpu._cli.files.table import Hints, TableFile, check_width, count_batch_rows, take_batch

SAMPLED_CHARACTERS = 16 << 20


class JsonLinesFile(TableFile):
    """Reads values as text: pyarrow refuses mixed types, and pandas turns integers into floats."""

    def __init__(self, path: Path, encoding: str, hints: Hints) -> None:
        super().__init__(path, [])
        self._encoding, self.decimal, size = encoding, hints.decimal or hints.trained_decimal, 0
        self._keys: dict[str, None] = {}
        for length, _ in self._read_objects():  # a key may first come in the last line
            if (size := size + length) > SAMPLED_CHARACTERS and self._keys.keys() >= {*hints.names}:
                break
        super().__init__(path, list(self._keys))

    def read(self, dropped: Collection[str] = ()) -> Columns:
        """Read all but the `dropped` columns, a second time if later rows bring new keys."""
        columns = super().read(dropped)
        if len(self.names) < len(self._keys):  # it has found later keys
            super().__init__(self.path, list(self._keys))
            columns.clear()
        return columns or super().read(dropped)

    def _read_arrays(self, positions: list[int], extra_cells: int) -> Iterator[Sequence[Any]]:
        """Yield each batch's columns at `positions`, as the text that a CSV file would hold."""
        keys, objects = [self.names[place] for place in positions], self._read_objects()
        while batch := take_batch(
            objects, count_batch_rows(len(keys) + extra_cells), lambda o: o[0]
        ):
            columns = ([format_cell(row.get(k), self.decimal) for _, row in batch] for k in keys)
            yield [pa.array(cells, pa.large_string()) for cells in columns]

    def _read_objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield (line length, object) for each line, and record the keys that are new.

        Raises ValueError for a line that is not one whole JSON object.
        """
        filled = filter(str.strip, read_lines(self.path, self._encoding))
        is_alone = not any(islice(filled, 1, 2))
        for number, line in enumerate(read_lines(self.path, self._encoding), 1):
            if line.isspace():
                self._record_skipped(number)
                continue
            try:
                row = json.loads(line)
            except RecursionError:
                raise ValueError(
                    f"{self.path}, line {number}: a value is nested too deeply. Flatten it."
                ) from None
            except ValueError:
                row = None
            # By default, to_json writes all rows as one object with a container for each column.
            if not isinstance(row, dict) or (is_alone and all(map(is_list_like, row.values()))):
                raise ValueError(
                    f"{self.path}, line {number}: {line.strip()[:60]!r} is not a whole JSON object "
                    "for one row. Write one a line, as to_json(orient='records', lines=True) does."
                )
            if not row.keys() <= self._keys.keys():
                self._keys |= dict.fromkeys(row)
                check_width(self.path, len(self._keys))
            yield len(line), row
