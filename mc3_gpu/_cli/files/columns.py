"""Converts a file's Arrow columns to the numbers, text and frames that estimators take."""

from __future__ import annotations

import datetime
import json
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mc3_gpu._tables.inputs import convert_arrow
from mc3_gpu._tables.spelling import BOOLEANS, MISSING_TEXTS, parse_number

LIST_OF_INTEGERS = r"\d,\d{1,2},\d|\d,\d+,(\d{1,2}|\d{4,})\b"

Columns: TypeAlias = dict[str, Any]
"""Arrow arrays by name."""

_MISSING = pa.array(sorted(MISSING_TEXTS), pa.large_string())


def as_frame(columns: Columns) -> pd.DataFrame:
    """Convert Arrow columns to a DataFrame, in which integers with missing values stay exact."""
    # As floats, long integers would change, but only in batches with a missing value.
    return convert_arrow(pa.table(columns), integer_object_nulls=True)


def as_strings(column: Any) -> np.ndarray:
    """Return an Arrow column as an array of strings, with "" for a missing value."""
    return np.array(["" if value is None else str(value) for value in column.to_pylist()], object)


def format_cell(value: Any, decimal: str | None) -> str:
    """Return an Excel or JSON cell as a CSV file with that `decimal` mark would have it."""
    if isinstance(value, float):
        return repr(value).replace(".", decimal or ".")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(getattr(value, "text", value)).strip()  # array formulas


def try_cast_to_float(column: Any, decimal: str) -> Any:
    """Cast text to float64 if it holds only plain numbers and missing values; else keep it."""
    if column.type != pa.large_string():
        return column
    if decimal == "," and pc.any(pc.match_substring(column, ".")).as_py():
        return column
    plain = pc.replace_substring(column, ",", ".") if decimal == "," else column
    try:
        return pc.if_else(pc.is_in(plain, _MISSING), None, plain).cast(pa.float64())
    except pa.ArrowInvalid:
        return column


def convert_decimal_commas(column: Any) -> Any:
    """Rewrite the numbers in an Arrow text column from "1.234,5" to "1234.5"."""

    def convert(text: str) -> str:
        if text.replace(",", "", 1).removeprefix("-").isdecimal() or text.lower() in BOOLEANS:
            return text.replace(",", ".")
        value = parse_number(text, ",")
        return text if np.isnan(value) else repr(value)

    distinct = column.unique()
    texts = pa.array(map(convert, distinct.to_pylist()), column.type)
    return texts.take(pc.index_in(column, distinct))


def parse_text_column(column: Any, decimal: str | None, categorical: bool) -> Any:
    """Parse a text column for training, reading its numbers with the file's `decimal` mark."""
    if not categorical:
        column = try_cast_to_float(column, decimal or ".")
    has_commas = decimal == "," and column.type != pa.float64()
    if not has_commas or pc.any(pc.match_substring_regex(column, f"^({LIST_OF_INTEGERS})")).as_py():
        return column
    column = convert_decimal_commas(column)
    return column if categorical else try_cast_to_float(column, ".")
