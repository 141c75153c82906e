"""Extracts one column from any kind of table, as `NumberCells` or as `Texts`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, bin_sums, is_device_array, to_host
from mc3_gpu._tables.inputs import COMPLEX_ERROR, Table, is_frame, on_device
from mc3_gpu._tables.spelling import as_text

NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass
class Texts:
    """A text column, dictionary-encoded: row i holds `values[codes[i]]`.

    `values` is a host array of normalised strings, ending with None for missing values. `codes`
    (n,) stays on the table's device. `originals` has the distinct values before normalisation.
    `categorical` is set for a categorical dtype, and `order` lists its categories if it is ordered.
    """

    codes: Array
    values: np.ndarray
    originals: Sequence[Any] = ()
    categorical: bool = False
    order: Sequence[Any] = ()

    def counts(self) -> pd.Series:
        """Return the number of rows for each value, with missing values under None."""
        counts = to_host(bin_sums(self.codes, len(self.values)))
        return pd.Series(counts, index=pd.Index(self.values, dtype=object))


@dataclass
class NumberCells:
    """A numeric column as float64 `values` (n,) on the table's device, with NaN for missing.

    Durations are seconds, and times are seconds since 1970: in UTC if they have a `zone`.
    """

    values: Array
    kind: Literal["number", "boolean", "time", "duration"] = "number"
    zone: str = ""

    def as_texts(self) -> Texts:
        """Return the column as dictionary-encoded text, so that it can be read as categories."""
        xp = array_namespace(self.values)
        missing = xp.isnan(self.values)
        distinct = xp.unique(self.values[~missing])
        codes = xp.where(missing, len(distinct), xp.searchsorted(distinct, self.values))
        values: Any = to_host(distinct)
        if self.kind in ("time", "duration"):
            ticks = np.round(values * 1e6).astype("M8[us]" if self.kind == "time" else "m8[us]")
            values = pd.Index(ticks)
        return _build_texts(codes, values.astype(bool) if self.kind == "boolean" else values)


def read_cells(table: Table, position: int, exact: bool = False) -> NumberCells | Texts:
    """Return the column of `table` at `position`, as `NumberCells` if it is numeric or temporal.

    `exact` is for categories: host integers come as text, since float64 would merge long ones, and
    arrays as NumPy prints them.
    """
    if isinstance(table, pd.DataFrame) and len(table) == 1:
        # Taking a column costs pandas ten times as much as taking a cell.
        cell = table.iat[0, position]
        if isinstance(cell, bool | np.bool_):
            return NumberCells(np.array([cell], np.float64), "boolean")
        integer = pd.api.types.is_integer(cell) and abs(int(cell)) < 2**64
        if isinstance(cell, str) or (exact and integer):
            return Texts(np.zeros(1, np.intp), np.array([as_text(cell), None], object), [cell])
        if integer or isinstance(cell, float | np.floating):
            return NumberCells(np.array([cell], np.float64))
    if is_frame(table):
        series = table.iloc[:, position]
        return _read_cudf_series(series) if on_device(table) else _read_pandas_series(series, exact)
    if sparse.issparse(table):
        return NumberCells(table[:, [position]].toarray().ravel().astype(np.float64))
    column = table[:, position]
    if is_device_array(table):
        return NumberCells(column.astype(np.float64))
    dtype = object if column.dtype.kind in "OSUT" else None
    return _read_pandas_series(pd.Series(column, dtype=dtype, name=position), exact)


def _read_pandas_series(series: pd.Series, exact: bool) -> NumberCells | Texts:
    """Read a column as numbers or times if its dtype allows, and otherwise as text.

    With `exact`, integers are read as text, so that long ones keep every digit. Complex numbers
    raise ValueError.
    """
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    kind = series.dtype.kind
    if kind == "M":
        times = pd.DatetimeIndex(series)
        return NumberCells(epoch_seconds(times), "time", _zone_name(times.tz))
    if kind == "m":
        return NumberCells(pd.TimedeltaIndex(series).total_seconds().to_numpy(), "duration")
    content = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if content == "complex":
        raise ValueError(COMPLEX_ERROR)
    integers = kind in "iu" or content == "integer"
    if (kind in "biuf" or content in NUMERIC_OBJECTS) and not (exact and integers):
        boolean = kind == "b" or content == "boolean"
        try:
            values = series.to_numpy(np.float64, na_value=np.nan)
        except OverflowError:  # a Python integer beyond float64, which is refused as infinite
            values = np.full(len(series), np.inf)
        return NumberCells(values, "boolean" if boolean else "number")
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):  # lists and dicts cannot be hashed
        codes, distinct = pd.factorize(_stringify_cells(series, exact))
    return _build_texts(codes, distinct.tolist(), series.dtype)


def _stringify_cells(series: pd.Series, exact: bool) -> pd.Series:
    """Convert each cell to text, so that unhashable cells such as lists can be factorized."""

    def spell(cell: Any) -> str:
        return str(cell.tolist() if isinstance(cell, np.ndarray) and not exact else cell)

    try:
        return series.astype(object).map(spell, na_action="ignore")
    except RecursionError:
        raise ValueError(
            f"Column {series.name!r} holds a cell that is nested too deeply for Python. Flatten it."
        ) from None


def _read_cudf_series(series: Any) -> NumberCells | Texts:
    """Read a cuDF column as numbers, times or text, leaving its values or codes on the GPU."""
    kind = getattr(series.dtype, "kind", "O")
    if kind in "biuf" or series.dtype.name.startswith("decimal"):
        values = series.astype("float64").to_cupy(na_value=np.nan)
        return NumberCells(values, "boolean" if kind == "b" else "number")
    if kind in "Mm":
        if zone := _zone_name(getattr(series.dtype, "tz", None)):
            series = series.dt.tz_convert(None)
        ticks = series.astype("datetime64[us]" if kind == "M" else "timedelta64[us]")
        values = ticks.astype("int64").astype("float64").to_cupy(na_value=np.nan) / 1e6
        return NumberCells(values, "time" if kind == "M" else "duration", zone)
    codes, distinct = series.factorize()
    codes = codes.astype(np.int32)  # cuDF's smallest type may have no room for the missing code
    return _build_texts(codes, distinct.to_pandas().tolist(), series.dtype)


def _build_texts(codes: Array, distinct: Any, dtype: Any = None) -> Texts:
    """Build `Texts` from the output of `factorize`, whose code for a missing value is -1."""
    codes = array_namespace(codes).where(codes < 0, len(distinct), codes)
    texts = Texts(codes, np.array([*map(as_text, distinct), None], dtype=object), distinct)
    if dtype is not None and dtype.name == "category":
        texts.categorical = True
        if dtype.ordered:
            order = dtype.categories
            texts.order = (order.to_pandas() if on_device(order) else order).tolist()
    return texts


def _zone_name(zone: Any) -> str:
    """Return a name for a time zone that pandas knows on any machine, or else its UTC offset."""
    if zone is None:
        return ""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    return pd.Timestamp("2020-01-01", tz=zone).isoformat()[19:25]


def epoch_seconds(times: pd.DatetimeIndex) -> np.ndarray:
    """Convert `times` to float64 seconds since 1970, with NaN for missing values."""
    ticks = (times.tz_convert(None) if times.tz else times).to_numpy("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6)
