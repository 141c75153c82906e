"""Folds from a column of the file: its ids, its groups, its times or its fold numbers."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from mc3_gpu._estimators.time_order import read_timeline
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.spelling import MISSING_TEXTS, as_text, parse_numbers


def group_codes(texts: pd.Series) -> np.ndarray:
    """Number the groups. A row without a group is a group of its own."""
    codes, distinct = pd.factorize(texts)
    missing = texts.isin(MISSING_TEXTS).to_numpy()
    codes[missing] = len(distinct) + np.arange(missing.sum())
    return codes


def groups_from_ids(texts: pd.Series) -> np.ndarray | None:
    """Number the ids if some recur, and there are enough to make folds of."""
    codes = group_codes(texts)
    return codes if 1 < len(np.unique(codes)) < len(codes) else None


def forward_folds(
    texts: pd.Series, decimal: str | None, horizon: str, count: int, groups: np.ndarray | None
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Make the folds of `time` from a column that is no feature.

    Returns the order that sorts the rows by time, and (train, test) positions in that order.
    """
    numbers = parse_numbers(map(as_text, texts), decimal or ".")
    table = (texts if np.isnan(numbers).any() else pd.Series(numbers, name=texts.name)).to_frame()
    timeline = read_timeline(table, TableEncoder.fit(table), texts.name, horizon)
    order = np.argsort(timeline.times, kind="stable")
    groups = None if groups is None else groups[order]
    return order, timeline.take(order).forward_splits(count, groups, seed=0)


def given_folds(texts: pd.Series, decimal: str | None) -> PredefinedSplit:
    """Rows of one value are held out together. A gap or -1 is never held out."""
    codes, distinct = pd.factorize(texts, sort=True)
    never = distinct.isin(MISSING_TEXTS)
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
