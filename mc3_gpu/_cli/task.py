"""Decides whether a file's target column holds classes or numbers, and parses the numbers."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from mc3_gpu._cli.files import TableFile
from mc3_gpu._tables.inference import infer_number_format, sample_texts
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import as_text, is_missing_text
from mc3_gpu._utils.warn import warn_user

# A value is rare with fewer rows than this, or with a smaller fraction of them. A target with more
# than `MAX_RARE_VALUES` such values may well be a count, an age or a price.
RARE_ROWS, RARE_FRACTION, MAX_RARE_VALUES = 5, 0.02, 10

_PADDED_CODE = re.compile(r"0\d+")


def infer_task(texts: pd.Series, file: TableFile) -> str:
    """Return "classification" or "regression" for a target, or raise if it may be either.

    Fractions are numbers and text is classes. Many rare values with a unit ("12.5 kg"), or beside
    a few words, count as numbers too, so that a typing mistake does not turn prices into classes.
    """
    counts = texts.value_counts().groupby(as_text).sum()
    counts = counts[np.array([not is_missing_text(text) for text in counts.index], bool)]
    parser = _choose_parser(list(counts.index), file)
    values = parser.parse(counts.index)
    is_number = ~np.isnan(values)
    rows = counts[is_number].groupby(values[is_number]).sum()
    n_rare = int((rows < max(RARE_ROWS, RARE_FRACTION * rows.sum())).sum())
    is_plain = is_number.all() and not (parser.unit or parser.prefix)
    has_many = n_rare > MAX_RARE_VALUES and 2 * rows.sum() > counts.sum()
    if (values[np.isfinite(values)] % 1).any() and (is_plain or has_many):
        return "regression"
    if not has_many or parser.prefix or any(map(_PADDED_CODE.fullmatch, counts.index)):
        return "classification"
    raise ValueError(
        f"The target {texts.name!r} has {len(rows):,} different whole numbers, many of them rare. "
        "Add --task regression to predict a number, or --task classification if they are classes."
    )


def parse_target_numbers(texts: pd.Series, file: TableFile) -> np.ndarray:
    """Parse a numeric target as a feature would be parsed, with NaN for a missing value.

    Any other text is an error, as is infinity. The index of `texts` counts the rows from 0.
    """
    codes, distinct = pd.factorize(texts)
    cells = [None if is_missing_text(text) else text for text in map(as_text, distinct)]
    parser = _choose_parser(list(filter(None, cells)), file)
    values = parser.parse(cells, repr(texts.name))
    if (bad := (~np.isfinite(values) & pd.notna(cells))[codes]).any():
        raise ValueError(
            f"The target {texts.name!r} is {texts[bad].iloc[0][:40]!r} in row "
            f"{texts.index[bad][0] + 1}, which is not a finite number. Correct or empty such "
            "cells. If they are classes, fit with --task classification."
        )
    return values[codes]


def report_missing_numbers(n_missing: int, n_rows: int, name: str) -> None:
    """Warn of the rows whose numeric target is missing, or raise if all are."""
    if n_missing == n_rows:
        raise ValueError(f"The target {name!r} is empty. Use a file that has its values.")
    if n_missing:
        warn_user(
            f"{n_missing:,} of {n_rows:,} rows are left out, because their {name!r} is missing."
        )


def _choose_parser(texts: list[str], file: TableFile) -> Number:
    """Return a parser with the unit of the distinct `texts`, and the file's decimal mark."""
    parser = infer_number_format(sample_texts(texts))
    parser.decimal = file.decimal or parser.decimal
    return parser
