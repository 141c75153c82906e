"""One column of any table, as numbers, as times or as text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, bin_sums, is_device_array, to_host
from mc3_gpu._tables.inputs import COMPLEX, Table, is_frame, on_device
from mc3_gpu._tables.spelling import as_text

NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass
class Texts:
    """Text as its distinct values and an index into them for each row.

    `values` is a host array of objects that ends with None, at which the gaps point. `codes` stays
    on the table's device. `categorical` says that the user declared the values to be categories.
    """

    codes: Array
    values: np.ndarray
    categorical: bool = False

    def counts(self) -> pd.Series:
        """The number of rows for each value, with gaps under None."""
        counts = to_host(bin_sums(self.codes, len(self.values)))
        return pd.Series(counts, index=pd.Index(self.values, dtype=object))


@dataclass
class Numbers:
    """float64 values on the table's device, NaN for gaps. Times are UTC seconds since 1970."""

    values: Array
    kind: Literal["number", "boolean", "time"] = "number"

    def as_texts(self) -> Texts:
        xp = array_namespace(self.values)
        gaps = xp.isnan(self.values)
        distinct = xp.unique(self.values[~gaps])
        codes = xp.where(gaps, len(distinct), xp.searchsorted(distinct, self.values))
        values: Any = to_host(distinct)
        if self.kind == "time":
            values = pd.to_datetime(values, unit="s")
        return _texts(codes, values.astype(bool) if self.kind == "boolean" else values)


def cells_of(table: Table, position: int, exact: bool = False) -> Numbers | Texts:
    """With `exact`, host integers come as text, since float64 would merge the long ones."""
    if is_frame(table):
        series = table.iloc[:, position]
        return _from_cudf(series) if on_device(table) else _from_pandas(series, exact)
    if sparse.issparse(table):
        return Numbers(table[:, [position]].toarray().ravel().astype(np.float64))
    column = table[:, position]
    if is_device_array(table):
        return Numbers(column.astype(np.float64))
    dtype = object if column.dtype.kind in "OSUT" else None
    return _from_pandas(pd.Series(column, dtype=dtype), exact)


def _from_pandas(series: pd.Series, exact: bool) -> Numbers | Texts:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    kind = series.dtype.kind
    if kind == "M":
        return Numbers(epoch_seconds(pd.to_datetime(series, utc=True)), "time")
    if kind == "m":
        return Numbers(series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))
    content = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if content == "complex":
        raise ValueError(COMPLEX)
    integers = kind in "iu" or content == "integer"
    if (kind in "biuf" or content in NUMERIC_OBJECTS) and not (exact and integers):
        boolean = kind == "b" or content == "boolean"
        values = series.to_numpy(np.float64, na_value=np.nan)
        return Numbers(values, "boolean" if boolean else "number")
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):  # lists and dicts cannot be hashed
        codes, distinct = pd.factorize(series.astype(object).map(str, na_action="ignore"))
    return _texts(codes, distinct.tolist(), series.dtype.name == "category")


def _from_cudf(series: Any) -> Numbers | Texts:
    kind = getattr(series.dtype, "kind", "O")
    if kind in "biuf" or series.dtype.name.startswith("decimal"):
        values = series.astype("float64").to_cupy(na_value=np.nan)
        return Numbers(values, "boolean" if kind == "b" else "number")
    if kind in "Mm":
        if getattr(series.dtype, "tz", None) is not None:
            series = series.dt.tz_convert(None)
        ticks = series.astype("datetime64[us]" if kind == "M" else "timedelta64[us]")
        values = ticks.astype("int64").astype("float64").to_cupy(na_value=np.nan) / 1e6
        return Numbers(values, "time" if kind == "M" else "number")
    codes, distinct = series.factorize()
    codes = codes.astype(np.int32)  # cuDF's smallest type may have no room for the gaps' code
    return _texts(codes, distinct.to_pandas().tolist(), series.dtype.name == "category")


def _texts(codes: Array, distinct: Any, categorical: bool = False) -> Texts:
    values = np.array([*map(as_text, distinct), None], dtype=object)
    return Texts(array_namespace(codes).where(codes < 0, len(distinct), codes), values, categorical)


def epoch_seconds(times: pd.Series) -> np.ndarray:
    """Times with a zone as float64 seconds since 1970, NaN for gaps."""
    ticks = times.dt.tz_convert(None).to_numpy("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6)
