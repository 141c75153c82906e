"""Folds from a column of the file: its times, or its fold numbers."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.spelling import GAPS, as_text, parse_numbers


def times_of(texts: pd.Series, decimal: str | None) -> np.ndarray:
    """Numbers as they are, and dates as seconds."""
    codes, distinct = pd.factorize(texts)
    cells = [as_text(text) for text in distinct]
    times = parse_numbers(cells, decimal or ".")
    if np.isnan(times).any():
        for column in TableEncoder.fit(texts.to_frame()).used:
            if isinstance(reading := column.readings[0], Date):
                times = reading.parse(cells, repr(texts.name))
    if (bad := ~np.isfinite(times[codes])).any():
        raise ValueError(
            f"The time {texts.name!r} is {texts[bad].iloc[0][:40]!r} in row "
            f"{texts.index[bad][0] + 1}. Give every row a number, or a date such as 2024-12-31."
        )
    return times[codes]


def forward_splits(times: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Up to `count` folds of the rising `times`, each of which learns from earlier ones alone."""
    if count < 2:
        raise ValueError(f"--cv {count} is too few folds. Use 2 or more.")
    starts = np.flatnonzero(np.diff(times)) + 1
    if len(starts) == 0:
        raise ValueError("All rows have the same --time. Name a column that tells their order.")
    wanted = np.arange(1, count + 1) * len(times) / (count + 1)
    edges = [*np.unique([starts[np.abs(starts - at).argmin()] for at in wanted]), len(times)]
    return [(np.arange(a), np.arange(a, b)) for a, b in pairwise(edges)]


def given_folds(texts: pd.Series, decimal: str | None) -> PredefinedSplit:
    """Rows of one value are held out together. A gap or -1 is never held out."""
    codes, distinct = pd.factorize(texts, sort=True)
    never = distinct.isin(GAPS)
    numbers = parse_numbers(map(as_text, distinct), decimal or ".")
    if not np.isnan(numbers[~never]).any():  # "1" and "1.0" are one fold, and 10 comes after 9
        never, distinct = never | (numbers == -1), numbers
    folds = np.full(len(distinct), -1)
    folds[~never] = pd.factorize(distinct[~never], sort=True)[0]
    count = folds.max() + 1
    if count == 0 or count + never.any() < 2 or count > max(2, len(texts) // 2):
        raise ValueError(
            f"--folds {texts.name!r} has {count:,} different values for {len(texts):,} rows. Name "
            "a column of a few fold numbers; for rows that belong together, use --groups."
        )
    return PredefinedSplit(folds[codes])
