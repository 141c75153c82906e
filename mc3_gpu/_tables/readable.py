"""Refuses a table at prediction if a column no longer holds what it held in training.

A few unparsed or unknown cells are read as missing values or as rare categories. If there are many,
the model would silently predict without the column, so that is an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import to_host
from mc3_gpu._tables.cells import Texts
from mc3_gpu._tables.columns import Column, Record
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.lists import Tags, Vector
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.records import format_field_name, parse_records, tabulate_records
from mc3_gpu._tables.spelling import is_missing_text
from mc3_gpu._tables.words import Category

# Fewer bad rows than this are accepted, unless they are the whole table.
MIN_BAD_ROWS = 5
# The fractions of a column that may fail to parse. A word such as "unknown" may stand for a missing
# value, but text with digits is a lost value, so less of it is accepted.
MAX_UNPARSED_WORDS = 0.5
MAX_UNPARSED_DIGITS = 0.1
# New categories are only suspect in a column whose training rows nearly all had a common one.
MIN_COVERAGE = 0.9


def check_column(
    column: Column, table: Table, position: int, name: str, features: np.ndarray
) -> None:
    """Raise ValueError if much of the column of `table` at `position` is unparsed or recoded.

    `features` (n, outputs) is the result of `column.transform` for it.
    """
    first, last = column.readings[0], column.readings[-1]
    if isinstance(first, Record):
        _check_record(first, column, table, position, name, features)
    elif isinstance(first, Number | Date) or isinstance(last, Vector):
        unparsed = np.isnan(features[:, -len(last.categories) :]).all(axis=1)
        if _is_many(unparsed.sum(), len(unparsed)):
            _check_values(column, column.as_texts(table, position), unparsed, name)
    elif _has_high_coverage(column):
        unknown = find_unknown(column, features)
        if _is_many(unknown.sum(), len(unknown)):
            _check_categories(column, column.as_texts(table, position), unknown, name)


def find_unknown(column: Column, features: np.ndarray) -> np.ndarray:
    """Return a mask of the rows with no known category, tag or part, or with a missing value.

    `features` (n, outputs) is the result of `column.transform`.
    """
    known, start = np.zeros(len(features), bool), 0
    for parser in column.readings:
        own = features[:, start : start + len(parser.categories)]
        inner = getattr(parser, "reading", parser)  # of a part of a code
        if isinstance(inner, Tags):
            known |= (own[:, 0] == 0) | (own[:, 1:] == 1).any(axis=1)
        elif isinstance(inner, Category):
            known |= own[:, 0] < len(inner.values)
        elif isinstance(inner, Number):
            known |= ~np.isnan(own[:, 0])
        start += own.shape[1]
    return ~known


def _has_high_coverage(column: Column) -> bool:
    """Return whether the column's recorded `coverage` reaches `MIN_COVERAGE`."""
    return column.coverage is not None and column.coverage >= MIN_COVERAGE


def _is_many(n_bad: Any, n_rows: int) -> bool:
    """Return whether `n_bad` rows reach `MIN_BAD_ROWS`, or are all `n_rows`."""
    return bool(n_bad >= min(MIN_BAD_ROWS, n_rows))


def _check_values(column: Column, cells: Texts, unparsed: np.ndarray, name: str) -> None:
    """Raise if too many non-missing `cells` are `unparsed`, which is a mask of the rows."""
    codes, expected = to_host(cells.codes), set(column.strays)
    present = np.array([not (is_missing_text(t) or t in expected) for t in cells.values])[codes]
    lost = pd.Series(cells.values[codes[present & unparsed]], dtype=object)
    with_digits = lost[lost.str.contains(r"\d")]
    for texts, limit in ((with_digits, MAX_UNPARSED_DIGITS), (lost, MAX_UNPARSED_WORDS)):
        if _is_many(len(texts), len(codes)) and len(texts) > limit * present.sum():
            raise ValueError(
                f"Column {name} held {_describe_values(column)} in training, but {len(lost):,} of "
                f"{present.sum():,} values cannot be read as such, for example "
                f"{texts.iloc[0][:40]!r}. Write them as in training, or leave them empty if they "
                "are missing."
            )


def _describe_values(column: Column) -> str:
    """Name what the column held in training, such as "numbers in kg", for a message."""
    last = column.readings[-1]
    if isinstance(last, Vector):
        return f"lists of {last.size} numbers" if last.size else "lists of numbers"
    if isinstance(last, Number) and (unit := last.unit or last.prefix):
        return f"numbers in {unit}"
    return "true and false" if column.kind == "boolean" else f"{column.kind}s"


def _check_categories(column: Column, cells: Texts, unknown: np.ndarray, name: str) -> None:
    """Raise if most non-missing `cells` are `unknown`, in a way that suggests a recoding."""
    codes = to_host(cells.codes)
    present = pd.notna(cells.values)[codes]
    new = pd.Series(cells.values[codes[present & unknown]], dtype=object)
    if not _is_many(len(new), len(codes)) or 2 * len(new) <= present.sum():
        return
    first, commonest = column.readings[0], new.value_counts().index
    # Rows of one new shop or month bring few new categories. A recoding replaces most of them.
    n_known = len(first.values) if isinstance(first, Category) else 0
    if column.kind == "category" and len(commonest) <= max(1, n_known / 2):
        return
    raise ValueError(
        f"Column {name} seems to be recoded: {len(new):,} of {present.sum():,} values are unknown "
        f"to the model, for example {', '.join(repr(text[:40]) for text in commonest[:3])}. "
        f"Training had: {column.describe()}. Write them as in training. If they really are new, "
        "leave them empty, or refit without the column."
    )


def _check_record(
    record: Record, column: Column, table: Table, position: int, name: str, features: np.ndarray
) -> None:
    """Raise if most dicts have none of `record`'s keys; then check each key's own column."""
    records, keys = parse_records(table, position), set(record.keys)
    cells = column.as_texts(table, position)
    present = np.array([not is_missing_text(text) and text != "{}" for text in cells.values])
    present = present[to_host(cells.codes)]
    n_lost = (present & np.array([keys.isdisjoint(each) for each in records])).sum()
    if _has_high_coverage(column) and _is_many(n_lost, len(records)) and 2 * n_lost > present.sum():
        raise ValueError(
            f"Column {name} held dicts in training, read {record.describe()}. In {n_lost:,} of "
            f"{present.sum():,} values, none of those keys is found. Write them as in training."
        )
    fields, start = tabulate_records(records, record.keys), 0
    for place, (key, field) in enumerate(zip(record.keys, record.columns, strict=True)):
        end = start + len(field.categories)
        check_column(field, fields, place, format_field_name(name, key), features[:, start:end])
        start = end
