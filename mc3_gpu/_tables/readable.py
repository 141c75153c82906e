"""Refuses rows to predict in which a column no longer holds what it held in training.

A few odd cells are read as missing values or as rare categories. When they are the rule, the
model would answer without the column, and that is an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import to_host
from mc3_gpu._tables.cells import Texts
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.lists import Tags, Vector
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.records import Record, name_field, parse_records, tabulate_records
from mc3_gpu._tables.spelling import is_missing_text
from mc3_gpu._tables.words import Category

# Fewer odd rows than this are answered, unless they are the whole table.
MIN_ODD_ROWS = 5
# A word such as "unknown" may stand for a missing value. Text with digits is a value that is lost,
# so a smaller share of it is an error.
MAX_SHARE_OF_WORDS = 0.5
MAX_SHARE_WITH_DIGITS = 0.1
# New categories are only suspect in a column whose training rows nearly all had a common one.
MIN_COVERAGE = 0.9


def check_column(
    column: Column, table: Table, position: int, name: str, features: np.ndarray
) -> None:
    """Raise ValueError if much of a column is unreadable or recoded.

    `features` (rows, width) is what `column` made of the column of `table` at `position`.
    """
    first, last = column.readings[0], column.readings[-1]
    if isinstance(first, Record):
        _check_record(first, column, table, position, name, features)
    elif isinstance(first, Number | Date) or isinstance(last, Vector):
        unread = np.isnan(features[:, -len(last.categories) :]).all(axis=1)
        if _is_many(unread.sum(), len(unread)):
            _check_values(column, column.as_texts(table, position), unread, name)
    elif _has_common_values(column):
        unknown = find_unknown(column, features)
        if _is_many(unknown.sum(), len(unknown)):
            _check_categories(column, column.as_texts(table, position), unknown, name)


def find_unknown(column: Column, features: np.ndarray) -> np.ndarray:
    """Return which rows of a column of categories, tags or codes hold nothing that it knows.

    `features` (rows, width) are the column's own. Missing values count as unknown.
    """
    known, start = np.zeros(len(features), bool), 0
    for reading in column.readings:
        own = features[:, start : start + len(reading.categories)]
        inner = getattr(reading, "reading", reading)  # of a part of a code
        if isinstance(inner, Tags):
            known |= (own[:, 0] == 0) | (own[:, 1:] == 1).any(axis=1)
        elif isinstance(inner, Category):
            known |= own[:, 0] < len(inner.values)
        elif isinstance(inner, Number):
            known |= ~np.isnan(own[:, 0])
        start += own.shape[1]
    return ~known


def _has_common_values(column: Column) -> bool:
    return column.coverage is not None and column.coverage >= MIN_COVERAGE


def _is_many(n_odd: Any, n_rows: int) -> bool:
    return bool(n_odd >= min(MIN_ODD_ROWS, n_rows))


def _check_values(column: Column, cells: Texts, unread: np.ndarray, name: str) -> None:
    codes, strays = to_host(cells.codes), set(column.strays)
    filled = np.array([not (is_missing_text(text) or text in strays) for text in cells.values])[
        codes
    ]
    lost = pd.Series(cells.values[codes[filled & unread]], dtype=object)
    with_digits = lost[lost.str.contains(r"\d")]
    for texts, share in ((with_digits, MAX_SHARE_WITH_DIGITS), (lost, MAX_SHARE_OF_WORDS)):
        if _is_many(len(texts), len(codes)) and len(texts) > share * filled.sum():
            raise ValueError(
                f"Column {name} held {_describe_values(column)} in training, but {len(lost):,} of "
                f"{filled.sum():,} values cannot be read as such, for example "
                f"{texts.iloc[0][:40]!r}. Write them as in training, or leave them empty if they "
                "are missing."
            )


def _describe_values(column: Column) -> str:
    last = column.readings[-1]
    if isinstance(last, Vector):
        return f"lists of {last.size} numbers" if last.size else "lists of numbers"
    if isinstance(last, Number) and (unit := last.unit or last.prefix):
        return f"numbers in {unit}"
    return "true and false" if column.kind == "boolean" else f"{column.kind}s"


def _check_categories(column: Column, cells: Texts, unknown: np.ndarray, name: str) -> None:
    codes = to_host(cells.codes)
    filled = pd.notna(cells.values)[codes]
    new = pd.Series(cells.values[codes[filled & unknown]], dtype=object)
    if not _is_many(len(new), len(codes)) or 2 * len(new) <= filled.sum():
        return
    first, commonest = column.readings[0], new.value_counts().index
    # Rows of one new shop or month bring few new categories. A recoding replaces most of them.
    n_known = len(first.values) if isinstance(first, Category) else 0
    if column.kind == "category" and len(commonest) <= max(1, n_known / 2):
        return
    raise ValueError(
        f"Column {name} seems to be recoded: {len(new):,} of {filled.sum():,} values are unknown "
        f"to the model, for example {', '.join(repr(text[:40]) for text in commonest[:3])}. "
        f"Training had: {column.describe()}. Write them as in training. If they really are new, "
        "leave them empty, or refit without the column."
    )


def _check_record(
    record: Record, column: Column, table: Table, position: int, name: str, features: np.ndarray
) -> None:
    records, keys = parse_records(table, position), set(record.keys)
    cells = column.as_texts(table, position)
    filled = np.array([not is_missing_text(text) and text != "{}" for text in cells.values])
    filled = filled[to_host(cells.codes)]
    n_lost = (filled & np.array([keys.isdisjoint(each) for each in records])).sum()
    if _has_common_values(column) and _is_many(n_lost, len(records)) and 2 * n_lost > filled.sum():
        raise ValueError(
            f"Column {name} held dicts in training, read {record.describe()}. In {n_lost:,} of "
            f"{filled.sum():,} values, none of those keys is found. Write them as in training."
        )
    fields, start = tabulate_records(records, record.keys), 0
    for place, (key, field) in enumerate(zip(record.keys, record.columns, strict=True)):
        end = start + len(field.categories)
        check_column(field, fields, place, name_field(name, key), features[:, start:end])
        start = end
