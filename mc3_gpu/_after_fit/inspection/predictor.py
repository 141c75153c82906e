"""A wrapper that lets a fitted model predict rows assembled from the cells of other rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.inputs import Table, column_names, is_frame

# One call of the model gets about this many cells: large batches are far cheaper than small ones.
BATCH_CELLS = 2_000_000
# It gets at most about this many characters, since a text's features take many times its size.
BATCH_CHARACTERS = 2_000_000
LENGTH_SAMPLE_ROWS = 200
LONG_KINDS = ("text", "tags", "list", "vector", "record")


@dataclass
class RowPredictor:
    """A model's prediction function, with the `positions` of the columns that it reads.

    `predict` maps a table as users pass it to predictions (rows, outputs). Throughout inspection,
    `cells` is a DataFrame of the raw columns at `positions`, labelled by position.
    """

    predict: Callable[[Any], Any]
    encoder: TableEncoder
    positions: list[int]
    verbose: int | str = 0
    """The model's parameter, for the progress bars of the tools that use this."""

    @property
    def column_names(self) -> list[Any]:
        """The names of all training columns, or their positions if they had no names."""
        return list(self.encoder.feature_names_in or range(self.encoder.n_features_in))

    def batch_rows(self, cells: pd.DataFrame) -> int:
        """Return how many rows like `cells` one call of the model may get."""
        long = [c.position for c in self.encoder.used if c.kind in LONG_KINDS]
        sample = cells[long].iloc[:: -(-len(cells) // LENGTH_SAMPLE_ROWS)].to_numpy(object)
        characters = sum(map(_count_characters, sample.flat)) // len(sample)
        limits = BATCH_CELLS // max(1, len(self.positions)), BATCH_CHARACTERS // max(1, characters)
        return max(1, min(limits))

    def select(self, table: Table) -> pd.DataFrame:
        """Return the columns of a validated table that the model reads, labelled by position."""
        return select_columns(table, self.encoder, self.positions)

    def predict_mixed(self, cells: pd.DataFrame, sources: np.ndarray) -> np.ndarray:
        """Predict mixed rows: row i takes its column j from row `sources[i, j]` of `cells`."""
        step = self.batch_rows(cells)
        batches = (sources[start : start + step] for start in range(0, len(sources), step))
        return np.concatenate([self.predict_cells(_mix_rows(cells, rows)) for rows in batches])

    def predict_cells(self, cells: pd.DataFrame) -> np.ndarray:
        """Return the predictions (rows, outputs) for columns from `select`, on the host."""
        return to_host(self.predict(self.to_table(cells)))

    def to_table(self, cells: pd.DataFrame) -> Table:
        """Turn the columns from `select` back into a table that the model accepts."""
        width, names = self.encoder.n_features_in, self.encoder.feature_names_in
        if names and self.positions:
            return cells.set_axis([names[position] for position in self.positions], axis=1)
        unread_cells = len(cells) * (width - len(self.positions))
        if unread_cells <= BATCH_CELLS or not all(map(_is_numeric, cells.dtypes)):
            return cells.reindex(columns=range(width)).set_axis(self.column_names, axis=1)
        part = sparse.csr_array(cells.to_numpy(np.float64))  # most columns are not read
        columns = np.array(self.positions, np.int64)[part.indices]
        return sparse.csr_array((part.data, columns, part.indptr), (len(cells), width))


def select_columns(table: Table, encoder: TableEncoder, positions: list[int]) -> pd.DataFrame:
    """Return the columns that training had at `positions`, on the host and labelled by those."""
    if not is_frame(table):
        part = table[:, positions]
        frame = pd.DataFrame(part.toarray() if sparse.issparse(part) else to_host(part))
    else:
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
        if (names := encoder.feature_names_in) and column_names(frame):
            frame = frame[[names[position] for position in positions]]
        else:
            frame = frame.iloc[:, positions]
    return frame.set_axis(positions, axis=1).reset_index(drop=True)


def concat_rows(upper: pd.DataFrame, lower: pd.DataFrame) -> pd.DataFrame:
    """Stack two frames without changing a cell: a long integer must not become a float."""
    pairs = zip(upper.columns, upper.dtypes, lower.dtypes, strict=True)
    differing = {name: object for name, one, other in pairs if one != other}
    if differing:
        upper, lower = upper.astype(differing), lower.astype(differing)
    return pd.concat([upper, lower], ignore_index=True)


def _mix_rows(cells: pd.DataFrame, sources: np.ndarray) -> pd.DataFrame:
    """Return a frame whose row i takes its column j from row `sources[i, j]` of `cells`."""
    by_dtype, parts = defaultdict(list), [pd.DataFrame(index=range(len(sources)))]
    for j, dtype in enumerate(cells.dtypes):
        by_dtype[dtype if _is_numeric(dtype) else None].append(j)
    for dtype, indices in by_dtype.items():
        if dtype is None:
            taken = [cells.iloc[:, j].array.take(sources[:, j]) for j in indices]
            columns = dict(zip(cells.columns[indices], taken, strict=True))
            parts.append(pd.DataFrame(columns))
        else:  # a block of numbers at once is far quicker in a wide table
            block = cells.iloc[:, indices].to_numpy()
            block = np.take_along_axis(block, sources[:, indices], axis=0)
            parts.append(pd.DataFrame(block, columns=cells.columns[indices], copy=False))
    return pd.concat(parts, axis=1)[cells.columns]


def _count_characters(cell: Any) -> int:
    return len(str(cell.tolist() if isinstance(cell, np.ndarray) else cell))


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"
