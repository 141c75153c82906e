"""Turns any table into a float32 matrix of numbers and category codes."""

from __future__ import annotations

import difflib
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, namespace, to_device
from mc3_gpu._plain import plain
from mc3_gpu._tables.cells import Numbers, Texts, cells_of
from mc3_gpu._tables.dates import Date, parse_dates
from mc3_gpu._tables.inference import Column, infer_column, label
from mc3_gpu._tables.inputs import Table, as_table, column_names, is_matrix, on_device
from mc3_gpu._tables.matrices import infer_matrix, transform_matrix
from mc3_gpu._tables.numeric import Number, infinity_error
from mc3_gpu._tables.spelling import is_gap


@plain("table_encoder")
@dataclass
class TableEncoder:
    """How each column is read. An input column that `columns` does not list was constant."""

    n_features_in: int
    feature_names_in: list[str] | None
    columns: list[Column]

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(cls, X: Any) -> TableEncoder:
        table = as_table(X)
        names = column_names(table)
        if is_matrix(table):
            return cls(table.shape[1], None, infer_matrix(table))
        columns = [
            infer_column(cells_of(table, position), position, names[position] if names else None)
            for position in range(table.shape[1])
        ]
        return cls(table.shape[1], names, [c for c in columns if c.kind != "constant"])

    @property
    def categories(self) -> tuple[int, ...]:
        """For each output column its number of codes, or 0 if it is numeric."""
        return tuple(codes for column in self.columns for codes in column.categories)

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.readings]

    def transform(self, X: Any, xp: Any = np, owner: str = "TableEncoder") -> Array:
        """`X` as a C-contiguous float32 array (n, d) in the namespace `xp`, with NaN for gaps.

        Each row's result depends on that row alone. `owner` names the estimator in messages.
        """
        table = as_table(X)
        used, positions = self.used, self._positions_in(table, owner)
        numbers = [c.readings[0] for c in used if isinstance(c.readings[0], Number)]
        if used and is_matrix(table) and len(numbers) == len(used):
            return to_device(transform_matrix(table, positions, numbers), xp)
        home = namespace("cuda" if on_device(table) else "cpu")
        result = home.empty((table.shape[0], len(self.categories)), dtype=np.float32)
        start = 0
        for column, position in zip(used, positions, strict=True):
            name = label(column.position, self._name(column.position))
            exact = not isinstance(column.readings[0], Number | Date)
            features = _features(column, cells_of(table, position, exact), name)
            result[:, start : start + features.shape[1]] = features
            start += features.shape[1]
        return to_device(result, xp)

    def describe(self) -> pd.DataFrame:
        """A row for each input column: `column`, `kind` and `detail`."""
        kinds, details = ["constant"] * self.n_features_in, ["dropped"] * self.n_features_in
        for column in self.columns:
            kinds[column.position], details[column.position] = column.kind, column.describe()
        names = self.feature_names_in or range(self.n_features_in)
        return pd.DataFrame({"column": names, "kind": kinds, "detail": details})

    def _name(self, position: int) -> str | None:
        return self.feature_names_in[position] if self.feature_names_in else None

    def _positions_in(self, table: Table, owner: str) -> list[int]:
        """Where `table` has the columns in use: by name if both sides have names."""
        names = column_names(table)
        if names and self.feature_names_in:
            found = {name: position for position, name in enumerate(names)}
            needed = [self.feature_names_in[column.position] for column in self.used]
            missing = [name for name in needed if name not in found]
            if missing:
                others = sorted(set(names) - set(self.feature_names_in))
                raise ValueError(_missing_columns(missing, others, owner))
            return [found[name] for name in needed]
        if table.shape[1] != self.n_features_in:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{self.n_features_in} features as input. Pass the columns that it was fitted on."
            )
        if self.feature_names_in:
            warnings.warn(
                f"X does not have valid feature names, but {owner} was fitted with feature "
                "names. Its columns are taken in the order of training.",
                stacklevel=4,
            )
        return [column.position for column in self.used]


def _missing_columns(missing: list[str], others: list[str], owner: str) -> str:
    listed = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
    close = difflib.get_close_matches(missing[0], others, n=1)
    remedy = (
        f"Is {close[0]!r} meant to be {missing[0]!r}?" if close else "Add them, as NaN if unknown."
    )
    return f"X is missing columns that {owner} was fitted on: {listed}. {remedy}"


def _features(column: Column, cells: Numbers | Texts, name: str) -> Array:
    """The output columns (n, width) for one input column, on the device of `cells`."""
    first = column.readings[0]
    if isinstance(cells, Numbers):
        if bool(array_namespace(cells.values).isinf(cells.values).any()):
            raise infinity_error(name)
        if isinstance(first, Number | Date) and (cells.kind == "time") == isinstance(first, Date):
            return first.from_values(cells.values)
        cells = cells.as_texts()
    if isinstance(first, Number | Date):
        values = first.parse(cells.values)
        if np.isinf(values).any():
            raise infinity_error(name)
        unread = {text for text in cells.values[np.isnan(values)] if not is_gap(text)}
        if unread := unread.difference(column.strays):
            _report_unread(column, np.array(sorted(unread), dtype=object), name)
        distinct = first.from_values(values)
    else:
        distinct = np.hstack([reading.from_texts(cells.values) for reading in column.readings])
    return to_device(distinct.astype(np.float32), array_namespace(cells.codes))[cells.codes]


def _report_unread(column: Column, texts: np.ndarray, name: str) -> None:
    first = column.readings[0]
    if isinstance(first, Date):
        # One such date shows that its neighbours, such as 01/02/2024, would be misread.
        swapped = texts[~np.isnan(parse_dates(texts, not first.day_first))]
        if len(swapped):
            raise ValueError(
                f"Column {name} is read {'day' if first.day_first else 'month'} first, but holds "
                f"{swapped[0]!r}. Write its dates as in training, or as YYYY-MM-DD."
            )
    warnings.warn(
        f"Column {name} held {column.kind}s in training, but now holds text such as "
        f"{texts[0][:40]!r}, which is read as a gap.",
        stacklevel=5,
    )
