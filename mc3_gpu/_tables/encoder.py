"""Turns any table into a float32 matrix of numbers and category codes."""

from __future__ import annotations

import difflib
import itertools
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, namespace, to_device, to_host
from mc3_gpu._tables.columns import Column, format_column_name
from mc3_gpu._tables.fast_paths import RowReader, infer_matrix, transform_matrix
from mc3_gpu._tables.inference import column_at, may_be_an_id
from mc3_gpu._tables.inputs import (
    Table,
    as_table,
    column_names,
    is_frame,
    is_matrix,
    on_device,
    other_names,
    take_rows,
)
from mc3_gpu._tables.numeric import Number, subsample_rows
from mc3_gpu._tables.readable import check_column
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import ignore_warnings

# From this many columns of numbers, taking them from a frame together is the quicker way.
MANY_NUMBERS = 16
MAX_CHECKED_ROWS = 2000


@serializable("table_encoder")
@dataclass
class TableEncoder:
    """How each column is read. An input column that `columns` does not list was constant.

    `usual` has what `filled` puts into each output column's gaps, or NaN to leave them.
    `other_names` are a frame's names where they are not text: [] for 0, 1, 2 and so on.
    """

    n_features_in: int
    feature_names_in: list[str] | None
    columns: list[Column]
    usual: np.ndarray | None = None
    other_names: list[str] | None = None
    _row_reader: RowReader | None = field(default=None, init=False, repr=False, compare=False)

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(cls, X: Any) -> TableEncoder:
        table = as_table(X)
        names = column_names(table)
        if is_matrix(table):
            return cls(table.shape[1], None, infer_matrix(table))
        together = _numbers_to_infer(table, names)
        columns = [
            column_at(table, position, names[position] if names else None)
            for position in sorted(set(range(table.shape[1])).difference(together))
        ]
        columns += infer_matrix(table, together) if together else []
        columns.sort(key=lambda column: column.position)
        columns = [column for column in columns if column.kind != "constant"]
        labels = (other_names(table) or []) if is_frame(table) and not names else None
        return cls(table.shape[1], names, columns, other_names=labels)

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """For each output column its number of codes, or 0 if it is numeric."""
        return tuple(codes for column in self.columns for codes in column.categories)

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.readings]

    @property
    def unitless_parsers(self) -> list[Number]:
        """The readings of the columns of numbers that have no unit."""
        firsts = (column.readings[0] for column in self.used)
        return [r for r in firsts if isinstance(r, Number) and not r.unit and not r.prefix]

    def set_decimal_mark(self, mark: str) -> None:
        """Read numbers that come as text with `mark`, which a whole file has shown to have."""
        for number in self.unitless_parsers:
            number.decimal = mark

    def transform(self, X: Any, xp: Any = np, owner: str = "TableEncoder") -> Array:
        """`X` as a C-contiguous float32 array (n, d) in the namespace `xp`, with NaN for gaps.

        Each row's result depends on that row alone. `owner` names the estimator in messages.
        """
        return self.transform_table(as_table(X), xp, owner)

    def transform_table(self, table: Table, xp: Any, owner: str) -> Array:
        """The same, for what `as_table` gave."""
        used, positions = self.used, self._positions_in(table, owner)
        if isinstance(table, pd.DataFrame) and len(table) == 1:
            self._row_reader = self._row_reader or RowReader(used, self._labels(used))
            return to_device(self._row_reader.read(table, positions), xp)
        names = self._labels(used)
        together = _plain_numbers(table, used, positions)
        if together:
            numbers = list(together.values())
            where, called = [positions[i] for i in together], [names[i] for i in together]
            block = transform_matrix(table, where, numbers, called)
            if len(together) == len(used):
                return to_device(block, xp)
        home = namespace("cuda" if on_device(table) else "cpu")
        starts = [0, *itertools.accumulate(len(column.categories) for column in used)]
        result = home.empty((table.shape[0], starts[-1]), dtype=np.float32)
        if together:
            result[:, home.asarray([starts[i] for i in together])] = block
        for i, column in enumerate(used):
            if i not in together:
                result[:, starts[i] : starts[i + 1]] = column.features(
                    table, positions[i], names[i]
                )
        return to_device(result, xp)

    def check_readable(self, table: Table, raw: Array) -> None:
        """Raise ValueError if a column of `table` is largely unreadable or recoded.

        `raw` (rows, features) is the encoded `table`. A single row always passes.
        """
        if len(raw) < 2:
            return
        with ignore_warnings():  # encoding has given them
            used, positions = self.used, self._positions_in(table, "the model")
        numbers = _find_numeric_columns(table)
        suspects = [
            i
            for i, column in enumerate(used)
            if not (numbers[positions[i]] and isinstance(column.readings[0], Number))
        ]
        if not suspects:
            return
        if len(raw) > MAX_CHECKED_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(len(raw), MAX_CHECKED_ROWS, False))
            table, raw = take_rows(table, rows), raw[to_device(rows, array_namespace(raw))]
        sample, names = to_host(raw), self._labels(used)
        starts = [0, *itertools.accumulate(len(column.categories) for column in used)]
        for i in suspects:
            features = sample[:, starts[i] : starts[i + 1]]
            check_column(used[i], table, positions[i], names[i], features)

    def fit_imputation(self, raw: Array) -> None:
        """Remember the medians of the numbers that have no gap in `raw`, the encoded training rows.

        No learner has seen a gap there, and LightGBM would read one as 0.
        """
        xp = array_namespace(raw)
        sample = xp.sort(subsample_rows(raw), axis=0)
        whole = ~np.isnan(to_host(raw.max(axis=0))) & (np.array(self.categories) == 0)
        middle = len(sample) // 2
        around = np.clip([middle - 1, middle, middle + 1], 0, len(sample) - 1)
        below, median, above = to_host(sample[to_device(around, xp)])
        # The model keeps no value that a single row alone had.
        median = np.where(median == above, median, below / 2 + median / 2)
        self.usual = np.where(whole, median, np.float32(np.nan))

    def impute(self, raw: Array) -> Array:
        """What `transform` gave, with the usual value for each gap that training did not have."""
        xp = array_namespace(raw)
        if self.usual is None or not bool((gaps := xp.isnan(raw)).any()):
            return raw
        return xp.where(gaps, to_device(self.usual, xp), raw)

    def describe(self) -> pd.DataFrame:
        """A row for each input column: `column`, `kind` and `detail`."""
        kinds, details = ["constant"] * self.n_features_in, ["dropped"] * self.n_features_in
        for column in self.columns:
            kinds[column.position], details[column.position] = column.kind, column.describe()
        names = self.feature_names_in or range(self.n_features_in)
        return pd.DataFrame({"column": names, "kind": kinds, "detail": details})

    def _labels(self, used: list[Column]) -> list[str]:
        return [format_column_name(column.position, self._name(column.position)) for column in used]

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
        if self.other_names is not None and (given := names or other_names(table)):
            _check_order(given, self.other_names or [*map(str, range(len(given)))], owner)
        if self.feature_names_in:
            warnings.warn(
                f"X does not have valid feature names, but {owner} was fitted with feature "
                "names. Its columns are taken in the order of training.",
                stacklevel=5,
            )
        return [column.position for column in self.used]


def _check_order(given: list[str], trained: list[str], owner: str) -> None:
    """Names that are not text do not find columns, but they can show that some have moved."""
    if given == trained:
        return
    known = set(trained)
    if moved := next((g for g, t in zip(given, trained, strict=True) if g != t and g in known), ""):
        raise ValueError(
            f"Column {moved} is at position {given.index(moved)}, and was at "
            f"{trained.index(moved)} when {owner} was fitted. Columns whose names are not text go "
            "by position. Put them in the order of training, or pass X.to_numpy() if this is meant."
        )


def _missing_columns(missing: list[str], others: list[str], owner: str) -> str:
    listed = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
    close = difflib.get_close_matches(missing[0][:100], others, n=1)
    remedy = (
        f"Is {close[0]!r} meant to be {missing[0]!r}?" if close else "Add them, as NaN if unknown."
    )
    return f"X is missing columns that {owner} was fitted on: {listed}. {remedy}"


def _find_numeric_columns(table: Table) -> list[bool]:
    if not is_frame(table):
        return [is_matrix(table)] * table.shape[1]
    return [getattr(dtype, "kind", "O") in "biuf" for dtype in table.dtypes.tolist()]


def _numbers_to_infer(table: Table, names: list[str] | None) -> list[int]:
    """The positions of a frame's columns that are sure to be read as plain numbers, if many."""
    dtypes = table.dtypes.tolist() if isinstance(table, pd.DataFrame) else []
    numbers = [
        position
        for position, dtype in enumerate(dtypes)
        if dtype.kind in "iuf" and not (names and may_be_an_id(names[position]))
    ]
    return numbers if len(numbers) >= MANY_NUMBERS else []


def _plain_numbers(table: Table, used: list[Column], positions: list[int]) -> dict[int, Number]:
    """The readings, by their place in `used`, that can be applied to `table` all at once."""
    numbers = {i: c.readings[0] for i, c in enumerate(used) if isinstance(c.readings[0], Number)}
    if is_matrix(table):
        return numbers
    if len(numbers) < MANY_NUMBERS or not isinstance(table, pd.DataFrame):
        return {}
    dtypes = table.dtypes.tolist()
    return {i: number for i, number in numbers.items() if dtypes[positions[i]].kind in "biuf"}
