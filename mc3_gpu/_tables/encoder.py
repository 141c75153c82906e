"""`TableEncoder`, which turns any table into a float32 matrix of numbers and category codes."""

from __future__ import annotations

import difflib
import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, namespace, to_device, to_host
from mc3_gpu._tables.columns import Column, format_column_name
from mc3_gpu._tables.fast_paths import RowReader, infer_matrix, transform_matrix
from mc3_gpu._tables.inference import infer_column, is_id_like_name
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
from mc3_gpu._utils.warn import ignore_warnings, warn_user

# From this many numeric columns, it is quicker to take them from a frame in one batch.
MANY_NUMBERS = 16
MAX_CHECKED_ROWS = 2000


@serializable("table_encoder")
@dataclass
class TableEncoder:
    """The fitted `Column` of each input column. One that `columns` omits was constant.

    `usual` holds the value that `impute` gives each output column, or NaN for none. `other_names`
    holds a frame's column names if they are not strings, and is [] for 0, 1, 2 and so on.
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
        """Infer the type of each column of the table `X`, and fit its parsers."""
        table = as_table(X)
        names = column_names(table)
        if is_matrix(table):
            return cls(table.shape[1], None, infer_matrix(table))
        batched = _batch_for_fit(table, names)
        columns = [
            infer_column(table, position, names[position] if names else None)
            for position in sorted(set(range(table.shape[1])).difference(batched))
        ]
        columns += infer_matrix(table, batched) if batched else []
        columns.sort(key=lambda column: column.position)
        columns = [column for column in columns if column.kind != "constant"]
        labels = (other_names(table) or []) if is_frame(table) and not names else None
        return cls(table.shape[1], names, columns, other_names=labels)

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """The number of category codes of each output column, or 0 for a numeric one."""
        return tuple(codes for column in self.columns for codes in column.categories)

    @cached_property
    def used(self) -> list[Column]:
        """The columns that are not dropped."""
        return [column for column in self.columns if column.readings]

    @property
    def _output_starts(self) -> list[int]:
        """The position of each used column's first feature, followed by the number of features."""
        return [0, *itertools.accumulate(len(column.categories) for column in self.used)]

    @property
    def unitless_parsers(self) -> list[Number]:
        """The parsers of the numeric columns that have no unit or currency."""
        firsts = (column.readings[0] for column in self.used)
        return [r for r in firsts if isinstance(r, Number) and not r.unit and not r.prefix]

    def set_decimal_mark(self, mark: str) -> None:
        """From now on, parse numbers that come as text with `mark` as their decimal mark."""
        for number in self.unitless_parsers:
            number.decimal = mark

    def transform(self, X: Any, xp: Any = np, owner: str = "TableEncoder") -> Array:
        """Encode `X` as a C-contiguous float32 array (n, d) of `xp`, with NaN for missing values.

        Each row's result depends on that row alone. `owner` names the estimator in messages.
        """
        return self.transform_table(as_table(X), xp, owner)

    def transform_table(self, table: Table, xp: Any, owner: str) -> Array:
        """Do as `transform` does, for a table that `as_table` has already validated."""
        used, positions = self.used, self.locate_columns(table, owner)
        if isinstance(table, pd.DataFrame) and len(table) == 1:
            self._row_reader = self._row_reader or RowReader(used, self._format_names(used))
            return to_device(self._row_reader.read(table, positions), xp)
        names = self._format_names(used)
        batched = _batch_for_transform(table, used, positions)
        if batched:
            numbers = list(batched.values())
            where, labels = [positions[i] for i in batched], [names[i] for i in batched]
            block = transform_matrix(table, where, numbers, labels)
            if len(batched) == len(used):
                return to_device(block, xp)
        table_xp = namespace("cuda" if on_device(table) else "cpu")
        starts = self._output_starts
        result = table_xp.empty((table.shape[0], starts[-1]), dtype=np.float32)
        if batched:
            result[:, table_xp.asarray([starts[i] for i in batched])] = block
        for i, column in enumerate(used):
            if i not in batched:
                outputs = slice(starts[i], starts[i + 1])
                result[:, outputs] = column.transform(table, positions[i], names[i])
        return to_device(result, xp)

    def check_readable(self, table: Table, encoded: Array) -> None:
        """Raise ValueError if a column of `table` is largely unreadable or recoded.

        `encoded` (rows, features) is what `transform` made of `table`. A single row always passes.
        """
        if len(encoded) < 2:
            return
        with ignore_warnings():  # `transform` has already warned
            used, positions = self.used, self.locate_columns(table, "the model")
        numbers = _find_numeric_columns(table)
        to_check = [
            i
            for i, column in enumerate(used)
            if not (numbers[positions[i]] and isinstance(column.readings[0], Number))
        ]
        if not to_check:
            return
        if len(encoded) > MAX_CHECKED_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(len(encoded), MAX_CHECKED_ROWS, False))
            table, encoded = (
                take_rows(table, rows),
                encoded[to_device(rows, array_namespace(encoded))],
            )
        sample, names, starts = to_host(encoded), self._format_names(used), self._output_starts
        for i in to_check:
            features = sample[:, starts[i] : starts[i + 1]]
            check_column(used[i], table, positions[i], names[i], features)

    def fit_imputation(self, encoded: Array) -> None:
        """Store the median of each numeric column of `encoded` (n, d) that has no missing value.

        `encoded` is the training table. No learner has seen a missing value in such a column,
        and LightGBM would read one as 0.
        """
        xp = array_namespace(encoded)
        sample = xp.sort(subsample_rows(encoded), axis=0)
        complete = ~np.isnan(to_host(encoded.max(axis=0))) & (np.array(self.categories) == 0)
        middle = len(sample) // 2
        around = np.clip([middle - 1, middle, middle + 1], 0, len(sample) - 1)
        below, median, above = to_host(sample[to_device(around, xp)])
        # The model keeps no value that a single row alone had.
        median = np.where(median == above, median, below / 2 + median / 2)
        self.usual = np.where(complete, median, np.float32(np.nan))

    def impute(self, encoded: Array) -> Array:
        """Fill NaN in the `encoded` rows with the medians that `fit_imputation` stored."""
        xp = array_namespace(encoded)
        if self.usual is None or not bool((missing_cells := xp.isnan(encoded)).any()):
            return encoded
        return xp.where(missing_cells, to_device(self.usual, xp), encoded)

    def describe(self) -> pd.DataFrame:
        """Return a frame with a row for each input column: `column`, `kind` and `detail`."""
        kinds, details = ["constant"] * self.n_features_in, ["dropped"] * self.n_features_in
        for column in self.columns:
            kinds[column.position], details[column.position] = column.kind, column.describe()
        names = self.feature_names_in or range(self.n_features_in)
        return pd.DataFrame({"column": names, "kind": kinds, "detail": details})

    def _format_names(self, used: list[Column]) -> list[str]:
        """Return the names of the `used` columns as messages quote them."""
        names = self.feature_names_in
        return [format_column_name(c.position, names[c.position] if names else None) for c in used]

    def locate_columns(self, table: Table, owner: str) -> list[int]:
        """Return the position in `table` of each used column: by name if both sides have names.

        Raises ValueError if a column is missing, and warns if `table` lacks the names of training.
        """
        names = column_names(table)
        if names and self.feature_names_in:
            found = {name: position for position, name in enumerate(names)}
            needed = [self.feature_names_in[column.position] for column in self.used]
            missing = [name for name in needed if name not in found]
            if missing:
                others = sorted(set(names) - set(self.feature_names_in))
                raise ValueError(_format_missing_columns(missing, others, owner))
            return [found[name] for name in needed]
        if table.shape[1] != self.n_features_in:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{self.n_features_in} features as input. Pass the columns that it was fitted on."
            )
        if self.other_names is not None and (given := names or other_names(table)):
            _check_column_order(given, self.other_names or [*map(str, range(len(given)))], owner)
        if self.feature_names_in:
            warn_user(
                f"X does not have valid feature names, but {owner} was fitted with feature "
                "names. Its columns are taken in the order of training."
            )
        return [column.position for column in self.used]


def _check_column_order(given: list[str], trained: list[str], owner: str) -> None:
    """Raise if column names that are not strings show that a column has moved since training."""
    if given == trained:
        return
    known = set(trained)
    if moved := next((g for g, t in zip(given, trained, strict=True) if g != t and g in known), ""):
        raise ValueError(
            f"Column {moved} is at position {given.index(moved)}, and was at "
            f"{trained.index(moved)} when {owner} was fitted. Columns whose names are not text go "
            "by position. Put them in the order of training, or pass X.to_numpy() if this is meant."
        )


def _format_missing_columns(missing: list[str], others: list[str], owner: str) -> str:
    """Return the error message for `missing` columns, suggesting a close name among `others`."""
    listed = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
    close = difflib.get_close_matches(missing[0][:100], others, n=1)
    remedy = (
        f"Is {close[0]!r} meant to be {missing[0]!r}?" if close else "Add them, as NaN if unknown."
    )
    return f"X is missing columns that {owner} was fitted on: {listed}. {remedy}"


def _find_numeric_columns(table: Table) -> list[bool]:
    """Return whether each column has a numeric or boolean dtype."""
    if not is_frame(table):
        return [is_matrix(table)] * table.shape[1]
    return [getattr(dtype, "kind", "O") in "biuf" for dtype in table.dtypes.tolist()]


def _batch_for_fit(table: Table, names: list[str] | None) -> list[int]:
    """Return the positions of a frame's plain numeric columns, or [] if too few to batch."""
    dtypes = table.dtypes.tolist() if isinstance(table, pd.DataFrame) else []
    numbers = [
        position
        for position, dtype in enumerate(dtypes)
        if dtype.kind in "iuf" and not (names and is_id_like_name(names[position]))
    ]
    return numbers if len(numbers) >= MANY_NUMBERS else []


def _batch_for_transform(
    table: Table, used: list[Column], positions: list[int]
) -> dict[int, Number]:
    """Return the numeric parsers that can be applied in one batch, by their index in `used`."""
    numbers = {i: c.readings[0] for i, c in enumerate(used) if isinstance(c.readings[0], Number)}
    if is_matrix(table):
        return numbers
    if len(numbers) < MANY_NUMBERS or not isinstance(table, pd.DataFrame):
        return {}
    dtypes = table.dtypes.tolist()
    return {i: number for i, number in numbers.items() if dtypes[positions[i]].kind in "biuf"}
