"""A file's Arrow columns, as the estimators take them."""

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

_GAPS = pa.array(sorted(MISSING_TEXTS), pa.large_string())


def as_frame(columns: Columns) -> pd.DataFrame:
    # As floats, long integers would change in just those batches that have a gap.
    return convert_arrow(pa.table(columns), integer_object_nulls=True)


def verbatim(column: Any) -> np.ndarray:
    """As text, with "" for a gap."""
    return np.array(["" if value is None else str(value) for value in column.to_pylist()], object)


def spelled(value: Any, decimal: str | None) -> str:
    """A cell of a workbook or of JSON, as a CSV file with that `decimal` mark would have it."""
    if isinstance(value, float):
        return repr(value).replace(".", decimal or ".")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(getattr(value, "text", value)).strip()  # array formulas


def as_numbers(column: Any, decimal: str) -> Any:
    """As float64 if `column` is text of nothing but plain numbers and gaps; else as it is."""
    if column.type != pa.large_string():
        return column
    if decimal == "," and pc.any(pc.match_substring(column, ".")).as_py():
        return column
    plain = pc.replace_substring(column, ",", ".") if decimal == "," else column
    try:
        return pc.if_else(pc.is_in(plain, _GAPS), None, plain).cast(pa.float64())
    except pa.ArrowInvalid:
        return column


def with_points(column: Any) -> Any:
    """Text with each number that has a decimal comma written the plain way."""

    def plain(text: str) -> str:
        if text.replace(",", "", 1).removeprefix("-").isdecimal() or text.lower() in BOOLEANS:
            return text.replace(",", ".")
        value = parse_number(text, ",")
        return text if np.isnan(value) else repr(value)

    distinct = column.unique()
    texts = pa.array(map(plain, distinct.to_pylist()), column.type)
    return texts.take(pc.index_in(column, distinct))


def for_training(column: Any, decimal: str | None, categorical: bool) -> Any:
    """A column of a text file, with its numbers read by the file's `decimal` mark."""
    if not categorical:
        column = as_numbers(column, decimal or ".")
    has_commas = decimal == "," and column.type != pa.float64()
    if not has_commas or pc.any(pc.match_substring_regex(column, f"^({LIST_OF_INTEGERS})")).as_py():
        return column
    return with_points(column) if categorical else as_numbers(with_points(column), ".")
