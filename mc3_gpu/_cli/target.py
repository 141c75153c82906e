"""The target column of a file: classes for the classifier, and their spelling for the output."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cli.names import listed
from mc3_gpu._tables.spelling import (
    AMBIGUOUS_LABELS,
    BOOLEANS,
    MISSING_LABELS,
    is_number,
    parse_number,
)

# More distinct fractions than this are measurements, not grades such as 0.5 and 1.5.
MAX_FRACTIONAL_CLASSES = 20

_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,14})([.,]0{1,2}|\.\d+[eE]\+?0?\d)?", re.ASCII)


def check_labels(texts: pd.Series, from_text: bool) -> None:
    """Refuse labels that may or may not be classes of their own. --categorical says that they are.

    `from_text` is False for a format that tells a missing value from the text "NA".
    """
    labels = set(texts.unique())
    labels -= find_missing_labels(labels)
    remedy = f"add --categorical {texts.name}"
    if from_text and (doubtful := sorted(labels & AMBIGUOUS_LABELS)):
        raise ValueError(
            f"The target {texts.name!r} holds {doubtful[0]!r}, which may be a class or a missing "
            f"label. If it is a class, {remedy}. If not, leave those cells empty."
        )
    # "a" and "A" may well be two classes, unlike "yes" and "Yes".
    words = {text for text in labels if len(text) > 1 and not is_number(text)}
    counts = Counter(map(str.casefold, {unicodedata.normalize("NFC", text) for text in words}))
    if alike := sorted((text for text in words if counts[text.casefold()] > 1), key=str.casefold):
        raise ValueError(
            f"The labels {listed(alike, 4)} differ only in letter case. Write each class in one "
            f"way, or {remedy} if they are separate classes."
        )


def find_missing_labels(texts: Collection[str], classes: Collection[str] | None = None) -> set[str]:
    """Return those of a target's distinct `texts` that stand for a missing label.

    "NA" and its like do so beside numbers or booleans, and where a model's `classes` lack them.
    """
    missing, doubtful = MISSING_LABELS.intersection(texts), AMBIGUOUS_LABELS.intersection(texts)
    if classes is not None:
        return set(missing | doubtful).difference(classes)
    others = set(texts) - missing - doubtful
    return set(missing | doubtful if all(map(is_number, others)) else missing)


def labelled_rows(texts: pd.Series) -> np.ndarray:
    """Which rows have a label."""
    counts = texts.value_counts(sort=False).to_dict()
    report_unlabelled(counts, str(texts.name))
    return ~texts.isin(find_missing_labels(counts)).to_numpy()


def report_unlabelled(
    counts: Mapping[str, int], name: str, classes: Collection[str] | None = None
) -> None:
    """`counts` has the number of rows for each text in the target column."""
    gaps = sorted(find_missing_labels(counts, classes))
    if len(gaps) == len(counts):
        raise ValueError(f"The target {name!r} is empty. Use a file that has labels.")
    if gaps:
        warnings.warn(
            f"{sum(counts[text] for text in gaps):,} of {sum(counts.values()):,} rows are left "
            f"out, because their {name!r} is missing: {listed(gaps)}. If it is a class, rename it.",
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
