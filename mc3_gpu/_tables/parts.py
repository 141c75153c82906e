"""The parser for one part of a code such as "B/0/P" or "C85", or of an amount with its unit."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import is_number
from mc3_gpu._tables.words import Category, Frequency
from mc3_gpu._utils.serializable import serializable

MAX_PARTS = 6
MIN_UNIFORM_FRACTION = 0.8
BOUNDS = frozenset({"<", ">", "<=", ">=", "\u2264", "\u2265", "~"})

_SPLITTERS = {"runs": re.compile(r"\d+|[^\W\d_]+"), "fields": re.compile(r"[^\W_]+")}
_AMOUNT = re.compile(
    r"(\D{0,12}?) ?([-\u2212]?\d(?:[\d., ']{0,30}\d)?) ?([^\d.,]\D{0,15}(?:(?<=m|t)[23])?|)"
)
_CURRENCY = re.compile(
    r"[A-Z]{0,3}[$\u00a2-\u00a5\u0e3f\u20a0-\u20c0]|(?i:kr|rs|rp|fr|rm|z\u0142)\.?"
    "|AED|ARS|AUD|BDT|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW"
    "|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)


@serializable("part_column")
@dataclass
class Part:
    """Applies the parser `reading` to the part at `index` of each text.

    `split` is "runs" (of letters or of digits), "fields" (whatever lies between punctuation),
    "amount" (a number, then its unit) or "signs" (the + and - that the others drop from "B12+").
    """

    split: str
    index: int
    reading: Number | Category | Frequency

    @property
    def categories(self) -> tuple[int, ...]:
        return self.reading.categories

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Cut this part out of each text, and return the features of its own parser."""
        parts = [extract_part(text, self.split, self.index) for text in texts]
        return self.reading.transform_texts(np.array(parts, dtype=object))

    def describe(self) -> str:
        return f"part {self.index + 1} as {type(self.reading).__name__.lower()}"


def extract_part(text: str | None, split: str, index: int) -> str | None:
    """Return the part of `text` at `index` under one of `Part`'s ways to `split`, or None."""
    if split == "amount":
        match = _AMOUNT.fullmatch(text or "")
        return match and (match[1] + match[3] if index else match[2])
    if split == "signs":
        return text and ("".join(re.findall(r"(?<!\w)-(?=\d)|[+-](?!\w)", text)) or "no sign")
    parts = _SPLITTERS[split].findall(text or "")
    return parts[index] if index < len(parts) else None


def count_units(texts: list[str]) -> Counter[tuple[str, str]]:
    """Count the (prefix, suffix) pairs around the number, in those `texts` that are amounts.

    Before an integer, anything but a currency or a bound marks a category, such as "Shop 12".
    """
    amounts = [match.groups() for text in texts if (match := _AMOUNT.fullmatch(text))]
    fractions = sum(not number.lstrip("-").isdecimal() for _, number, _ in amounts)

    def is_unit_prefix(before: str) -> bool:
        known = not before or before in BOUNDS or _CURRENCY.fullmatch(before)
        return bool(known) or (2 * fractions > len(texts) and len(before) > 1)

    return Counter(
        (before, after)
        for before, number, after in amounts
        if is_number(number) and is_unit_prefix(before)
    )


def find_common_split(texts: list[str]) -> tuple[str, int] | None:
    """Return the (split, number of parts) under which most `texts` have the same few parts."""
    for split, splitter in _SPLITTERS.items():
        size, count = Counter(len(splitter.findall(text)) for text in texts).most_common(1)[0]
        if 2 <= size <= MAX_PARTS and count >= MIN_UNIFORM_FRACTION * len(texts):
            return split, size
    return None
