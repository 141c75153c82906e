"""Converts each accepted input to one of five types: NumPy, CuPy, CSR, a pandas or cuDF frame."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import array_namespace, is_device_array, to_device

Table: TypeAlias = Any
"""What `as_table` returns."""

COMPLEX_ERROR = "Complex data not supported. Pass the real and imaginary parts as separate columns."

_UNSUPPORTED_BY_PANDAS = re.compile(r"(string|binary|list)_view|run_end_encoded<|map<")


def comes_from(value: object, package: str) -> bool:
    """Return whether `package` defines the type of `value`, without importing the package."""
    return any(f"{cls.__module__}.".startswith(f"{package}.") for cls in type(value).__mro__)


def on_device(X: object) -> bool:
    """Return whether `X` is stored on a GPU. The proxies of `cudf.pandas` count as pandas."""
    return is_device_array(X) or comes_from(X, "cudf.core")


def is_frame(table: Table) -> bool:
    """Return whether `table` is a pandas or cuDF object with `iloc`, rather than an array."""
    return hasattr(table, "iloc")


def is_matrix(table: Table) -> bool:
    """Return whether `table` is a dense or sparse array of numbers."""
    return not is_frame(table) and table.dtype.kind in "biuf"


def as_table(X: Any) -> Table:
    """Validate `X` as a two-dimensional table, copying it only where its type requires."""
    table = _convert_input(X)
    shape = tuple(table.shape)
    if isinstance(X, pd.Series) and len(shape) == 1:
        raise ValueError(
            "Expected a 2D table, got a Series. Reshape your data with X.to_frame() if it is one "
            "column, or X.to_frame().T if it is one row."
        )
    if len(shape) == 1:
        raise ValueError(
            f"Expected a 2D table, got 1D input of shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if len(shape) != 2:
        found = f"{len(shape)} dimensions" if shape else f"a value of type {type(X).__name__}"
        raise ValueError(f"Expected a 2D table, got {found}. Pass a DataFrame or a 2D array.")
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"Found a table with 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )
    dtypes = table.dtypes.tolist() if is_frame(table) else [table.dtype]
    if any(getattr(dtype, "kind", "O") == "c" for dtype in dtypes):
        raise ValueError(COMPLEX_ERROR)
    if isinstance(table, pd.DataFrame):
        table = convert_arrow_columns(table, dtypes)
        return table if table.columns.is_unique else _drop_duplicate_columns(table)
    return table.tocsr() if sparse.issparse(table) else table


def _drop_duplicate_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop each column that has the name and values of an earlier one, as a join leaves them."""
    firsts: dict[Any, int] = {}
    kept = [
        position
        for position, name in enumerate(frame.columns)
        if (first := firsts.setdefault(name, position)) == position
        or not (isinstance(name, str) and frame.iloc[:, first].equals(frame.iloc[:, position]))
    ]
    return frame.iloc[:, kept]


def _convert_input(X: Any) -> Table:
    """Convert `X` to one of the five table types, without checking its shape."""
    if on_device(X) or sparse.issparse(X) or isinstance(X, pd.DataFrame):
        return X
    if comes_from(X, "cupyx"):
        raise TypeError("Sparse CuPy input is not supported. Pass X.toarray() or X.get().")
    if comes_from(X, "polars") and hasattr(X, "collect"):
        raise TypeError("X is a Polars LazyFrame. Pass X.collect().")
    if comes_from(X, "polars") or comes_from(X, "pyarrow"):
        return to_pandas(X)
    if isinstance(X, pd.Series) and _is_row(X):
        return _build_one_row_frame(X.index, X.tolist())
    if isinstance(X, Mapping):
        return pd.DataFrame(X) if _holds_columns(X) else _build_one_row_frame(X, list(X.values()))
    if isinstance(X, list | tuple):
        return _convert_list_of_rows(X)
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    array = np.asarray(X)
    return pd.DataFrame(array) if array.dtype.names else array


def to_pandas(values: Any) -> Any:
    """Convert a table or column of Polars, Arrow or cuDF to pandas. Other input is returned."""
    if comes_from(values, "polars"):
        is_table = hasattr(values, "columns")
        return convert_polars(values) if is_table else convert_polars(values.to_frame()).iloc[:, 0]
    if comes_from(values, "pyarrow") and hasattr(values, "schema"):
        return convert_arrow(values)
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.ArrowDtype):
        return convert_arrow_columns(values.to_frame(), [values.dtype]).iloc[:, 0]
    return values.to_pandas() if hasattr(values, "to_pandas") else values


def _holds_columns(mapping: Mapping[Any, Any]) -> bool:
    """Return whether a dict is a table of equally long columns, rather than a single row."""
    values = list(mapping.values())
    if not values or any(isinstance(value, pd.Series) for value in values):
        return True
    shapes = {
        (len(value), isinstance(value, Mapping))
        if pd.api.types.is_list_like(value, False)
        else None
        for value in values
    }
    return len(shapes) == 1 and None not in shapes


def _is_row(series: pd.Series) -> bool:
    """Return whether `series` is a row: indexed by strings, and unnamed or of mixed types."""
    return series.index.inferred_type == "string" and (
        not isinstance(series.name, str) or pd.api.types.infer_dtype(series).startswith("mixed")
    )


def _build_one_row_frame(names: Iterable[Any], cells: list[Any]) -> pd.DataFrame:
    row = np.fromiter(cells, object, len(cells))[None]
    return pd.DataFrame(row, columns=pd.Index(list(names), dtype=object), dtype=object)


def _convert_list_of_rows(rows: list | tuple) -> Table:
    """Convert dicts to a DataFrame, and other rows to an array. Raise if they are ragged."""
    if rows and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(list(rows))
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise ValueError("The rows of X differ in length. Pad them with None.") from error
    # NumPy turns the numbers of a mixed list into text.
    return np.asarray(rows, dtype=object) if array.dtype.kind in "US" else array


def column_names(table: Table) -> list[str] | None:
    """Return the column names if they are strings, as scikit-learn does, and otherwise None.

    Raises if the names repeat, or if only some are strings.
    """
    if not is_frame(table):
        return None
    columns = table.columns.tolist()
    named = [isinstance(name, str) for name in columns]
    if not any(named):
        return None
    if not all(named):
        raise TypeError(
            "Some column names are strings and some are not. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    names = [str(name) for name in columns]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"Several columns are named {repeated[0]!r}. Rename or drop them.")
    return names


def other_names(table: Table) -> list[str] | None:
    """Return a frame's non-string column names, such as years, as text; None for 0, 1, 2..."""
    if not is_frame(table):
        return None
    columns = table.columns
    if isinstance(columns[0], str) or columns.equals(pd.RangeIndex(len(columns))):
        return None
    return [str(name) for name in columns]


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Return the `rows` of `table`, in its own type. They must be distinct and ascending."""
    if len(rows) == table.shape[0]:
        return table
    if hasattr(table, "take") and not hasattr(table, "dtype"):
        return table.take(rows)
    return table[to_device(rows, array_namespace(table))]


def convert_arrow(table: Any, **options: Any) -> pd.DataFrame:
    """Convert an Arrow table to a DataFrame. Maps become dicts, and views become plain columns."""
    import pyarrow as pa

    for position, field in enumerate(table.schema):
        if re.search("(string|binary|list)_view", str(field.type)):
            table = table.set_column(position, field.name, pa.array(table[position].to_pylist()))
    return table.to_pandas(maps_as_pydicts="lossy", **options)


def convert_polars(frame: Any) -> pd.DataFrame:
    """Convert a Polars frame to a DataFrame. 128-bit integers, which Arrow lacks, stay exact."""
    wide = [name for name, dtype in frame.schema.items() if "Int128" in str(dtype)]
    exact = {name: pd.Series(frame[name].to_list(), dtype=object) for name in wide}
    if not exact:
        return frame.to_pandas()
    return frame.drop(wide).to_pandas().assign(**exact)[frame.columns]


def convert_arrow_columns(frame: pd.DataFrame, dtypes: list[Any]) -> pd.DataFrame:
    """Return `frame`, whose `dtypes` are given, without the Arrow types that pandas only stores."""
    positions = [
        position
        for position, dtype in enumerate(dtypes)
        if isinstance(dtype, pd.ArrowDtype) and _UNSUPPORTED_BY_PANDAS.search(dtype.name)
    ]
    frame = frame.copy(deep=False) if positions else frame
    for position in positions:
        import pyarrow as pa

        column = convert_arrow(pa.table({"column": pa.array(frame.iloc[:, position].array)}))
        frame.isetitem(position, column["column"].array)
    return frame
