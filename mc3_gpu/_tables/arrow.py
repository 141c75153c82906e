"""Converts Arrow and Polars data to pandas, including the types that pandas cannot work with."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

_UNSUPPORTED_BY_PANDAS = re.compile(r"(string|binary|list)_view|run_end_encoded<|map<")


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
