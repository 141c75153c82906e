"""The target column of a file: classes for the classifier, and their spelling for the output."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cli.names import listed
from mc3_gpu._tables.spelling import BOOLEANS, GAPS, is_number, parse_number

# More distinct fractions than this are measurements, not grades such as 0.5 and 1.5.
MAX_FRACTIONAL_CLASSES = 20

_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,14})([.,]0{1,2}|\.\d+[eE]\+?0?\d)?", re.ASCII)


def labelled_rows(texts: pd.Series) -> np.ndarray:
    """Which rows have a label."""
    report_unlabelled(texts.value_counts(sort=False).to_dict(), str(texts.name))
    return ~texts.isin(GAPS).to_numpy()


def report_unlabelled(counts: Mapping[str, int], name: str) -> None:
    """`counts` has the number of rows for each text in the target column."""
    gaps = [text for text in counts if text in GAPS]
    if len(gaps) == len(counts):
        raise ValueError(f"The target {name!r} is empty. Use a file that has labels.")
    if gaps:
        warnings.warn(
            f"{sum(counts[text] for text in gaps):,} of {sum(counts.values()):,} rows are left "
            f"out, because their {name!r} is a gap: {listed(gaps)}. If that is a class, rename it.",
            stacklevel=2,
        )


def read_labels(texts: pd.Series) -> tuple[np.ndarray, dict[Any, str]]:
    """Each row's class, and the commonest spelling of each class.

    Integers and booleans get their types, so that they sort as such and come back as such when
    the model is loaded in Python.
    """
    codes, distinct = pd.factorize(texts)
    spellings = distinct.tolist()
    classes = _typed(spellings, str(texts.name))
    rarest_first = np.argsort(np.bincount(codes), kind="stable")
    spelled = {classes[code]: spellings[code] for code in rarest_first}
    folded = Counter(str(value).casefold() for value in spelled)
    if alike := [text for text in spelled.values() if folded[text.casefold()] > 1]:
        warnings.warn(
            f"The labels {listed(sorted(alike, key=str.casefold), 4)} differ only in letter case, "
            "and are separate classes.",
            stacklevel=2,
        )
    return np.array(classes, dtype=object)[codes], spelled


def _typed(spellings: list[str], name: str) -> list[Any]:
    if all(text.lower() in BOOLEANS for text in spellings):
        return [text.lower() == "true" for text in spellings]
    if all(map(is_number, spellings)):
        values = [parse_number(text.replace(",", ".")) for text in spellings]
        fractions = [t for t, value in zip(spellings, values, strict=True) if value % 1 > 0]
        if not fractions and all(map(_INTEGER.fullmatch, spellings)):
            return [int(value) for value in values]
        if len(fractions) > MAX_FRACTIONAL_CLASSES:
            raise ValueError(
                f"The target {name!r} is continuous, with values such as {fractions[0]}. "
                "Name a column of classes, or bin this one."
            )
    return [unicodedata.normalize("NFC", text) for text in spellings]
