"""Refits the codes and frequencies of many-valued columns, where rows have groups or times.

The number of rows with a customer's id tells how long that customer stayed, which no new row can
know. So would codes that are ordered by that number.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column, Parser
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.parts import Part, extract_part
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import MAX_CODES, Category, Frequency


def recount_categories(
    encoder: TableEncoder, table: Any, groups: np.ndarray | None, timeline: Timeline | None
) -> TableEncoder:
    """Return an encoder in which a group counts once, and later rows do not count.

    In time order, values are coded in the order in which they first recur. They get no frequency
    here: count encodings give them one from earlier rows.
    """
    if groups is None and timeline is None:
        return encoder
    rows = np.arange(table.shape[0])
    rows = rows if timeline is None else np.argsort(timeline.times, kind="stable")
    units = rows if groups is None else groups[rows]

    def recount(column: Column) -> Column:
        if not any(map(_has_many_values, column.readings)):
            return column
        cells = column.as_texts(table, column.position)
        codes = to_host(cells.codes)[rows]

        def refit(reading: Parser, texts: Any) -> Any:
            if isinstance(reading, Part) and isinstance(reading.reading, Category | Frequency):
                parts = [extract_part(text, reading.split, reading.index) for text in texts]
                inner = refit(reading.reading, parts)
                return inner and replace(reading, reading=inner)
            if not isinstance(reading, Category | Frequency):
                return reading
            keys = np.array([text and category_key(text) for text in texts], object)
            pairs = pd.DataFrame({"key": keys[codes], "unit": units}).dropna().drop_duplicates()
            return _fit_reading(reading, pairs["key"], in_time_order=timeline is not None)

        readings = [new for old in column.readings if (new := refit(old, cells.values))]
        return replace(column, kind=column.kind if readings else "identifier", readings=readings)

    return replace(encoder, columns=[recount(column) for column in encoder.columns])


def _has_many_values(reading: Parser) -> bool:
    reading = reading.reading if isinstance(reading, Part) else reading
    many = isinstance(reading, Category) and len(reading.values) > MAX_INDICATORS
    return many or isinstance(reading, Frequency)


def _fit_reading(
    reading: Category | Frequency, keys: pd.Series, in_time_order: bool
) -> Category | Frequency | None:
    """Fit a reading of the same type on `keys`, or return None if it would tell nothing."""
    fitted: Category | Frequency
    if not in_time_order:
        fitted = type(reading).fit(Counter(keys))
    elif isinstance(reading, Category):
        fitted = Category(keys[keys.duplicated()].unique().tolist()[: MAX_CODES - 1])
    else:
        return None
    return fitted if fitted.values else None
