"""Parses a file's target column into classes, and keeps their spellings for the output."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cli.names import format_names
from mc3_gpu._tables.spelling import (
    AMBIGUOUS_LABELS,
    BOOLEANS,
    MISSING_LABELS,
    is_number,
    parse_number,
)
from mc3_gpu._utils.warn import warn_user

_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,14})([.,]0{1,2}|\.\d+[eE]\+?0?\d)?", re.ASCII)


def check_labels(texts: pd.Series, from_text: bool) -> None:
    """Raise for ambiguous labels: "NA" and the like, or two that differ only in case.

    `from_text` is False for a format that distinguishes a missing value from the text "NA".
    """
    labels = set(texts.unique())
    labels -= find_missing_labels(labels)
    remedy = f"add --categorical {texts.name}"
    if from_text and (ambiguous := sorted(labels & AMBIGUOUS_LABELS)):
        raise ValueError(
            f"The target {texts.name!r} holds {ambiguous[0]!r}, which may be a class or a missing "
            f"label. If it is a class, {remedy}. If not, leave those cells empty."
        )
    # "a" and "A" may well be two classes, unlike "yes" and "Yes".
    words = {text for text in labels if len(text) > 1 and not is_number(text)}
    counts = Counter(map(str.casefold, {unicodedata.normalize("NFC", text) for text in words}))
    if similar := sorted((text for text in words if counts[text.casefold()] > 1), key=str.casefold):
        raise ValueError(
            f"The labels {format_names(similar, 4)} differ only in letter case. Write each class "
            f"in one way, or {remedy} if they are separate classes."
        )


def find_missing_labels(texts: Collection[str], classes: Collection[str] | None = None) -> set[str]:
    """Return those of a target's distinct `texts` that stand for a missing label.

    "NA" and its like do so beside numbers or booleans, and where a model's `classes` lack them.
    """
    missing, ambiguous = MISSING_LABELS.intersection(texts), AMBIGUOUS_LABELS.intersection(texts)
    if classes is not None:
        return set(missing | ambiguous).difference(classes)
    others = set(texts) - missing - ambiguous
    return set(missing | ambiguous if all(map(is_number, others)) else missing)


def find_labelled_rows(texts: pd.Series) -> np.ndarray:
    """Return a mask of the rows that have a label, and warn of the others."""
    counts = texts.value_counts(sort=False).to_dict()
    report_unlabelled(counts, str(texts.name))
    return ~texts.isin(find_missing_labels(counts)).to_numpy()


def report_unlabelled(
    counts: Mapping[str, int], name: str, classes: Collection[str] | None = None
) -> None:
    """Warn of missing labels, or raise if all are. `counts` has the rows of each label text."""
    missing = sorted(find_missing_labels(counts, classes))
    if len(missing) == len(counts):
        raise ValueError(f"The target {name!r} is empty. Use a file that has labels.")
    if missing:
        warn_user(
            f"{sum(counts[text] for text in missing):,} of {sum(counts.values()):,} rows are left "
            f"out, because their {name!r} is missing: {format_names(missing)}. If it is a class, "
            "rename it."
        )


def read_labels(texts: pd.Series, order: Sequence[str] = ()) -> tuple[Any, dict[Any, str]]:
    """Return each row's class, and a dict of each class's commonest spelling.

    Integers and booleans get their types, so that they sort as such and come back as such when the
    model is loaded in Python. With an `order` of the texts, the result is an ordered categorical.
    """
    codes, distinct = pd.factorize(texts)
    spellings = distinct.tolist()
    classes = _convert_labels(spellings)
    rarest_first = np.argsort(np.bincount(codes), kind="stable")
    commonest = {classes[code]: spellings[code] for code in rarest_first}
    y = np.array(classes, dtype=object)[codes]
    levels = dict.fromkeys(classes[distinct.get_loc(text)] for text in order if text in distinct)
    return pd.Categorical(y, list(levels), ordered=True) if order else y, commonest


def _convert_labels(spellings: list[str]) -> list[Any]:
    """Convert distinct label texts to booleans or integers if all are; keep others as text."""
    if all(text.lower() in BOOLEANS for text in spellings):
        return [text.lower() == "true" for text in spellings]
    if all(map(is_number, spellings)):
        values = [parse_number(text.replace(",", ".")) for text in spellings]
        if not any(value % 1 > 0 for value in values) and all(map(_INTEGER.fullmatch, spellings)):
            return [int(value) for value in values]
    return [unicodedata.normalize("NFC", text) for text in spellings]
