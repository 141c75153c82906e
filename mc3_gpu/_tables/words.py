"""Readings of text: as categories, as frequencies, and as free text.

Each takes distinct values (None for a gap) and gives a row of features for each.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from mc3_gpu._plain import plain
from mc3_gpu._tables.spelling import category_key

MAX_CODES = 255
# Where values outnumber the codes, one needs this many rows to earn a code; otherwise two.
ROWS_FOR_A_SCARCE_CODE = 10
MAX_COUNTED_VALUES = 100_000
MAX_WORDS = 32
ROWS_FOR_A_WORD = 10
SHARE_FOR_A_WORD = 0.005
TEXTS_SEARCHED_FOR_WORDS = 50_000

_WORD = re.compile(r"[^\W\d_]{2,}")
_ALIASES = {"1": "true", "0": "false", "true": "1", "false": "0"}


def by_count(counts: dict[str, int]) -> list[str]:
    """Most frequent first. Ties are sorted, so that the order of the rows does not matter."""
    return sorted(counts, key=lambda value: (-counts[value], value))


def keyed(counts: dict[str, int]) -> Counter[str]:
    merged: Counter[str] = Counter()
    for text, count in counts.items():
        merged[category_key(text)] += count
    return merged


def _loosely(key: str) -> str:
    return " ".join(key.casefold().split()).removesuffix(".")


@plain("category_column")
@dataclass
class Category:
    """A value's position in `values`, or that of the value it misspells, or else the next code."""

    values: list[str]

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Category:
        least = 2 if len(counts) < MAX_CODES else ROWS_FOR_A_SCARCE_CODE
        return cls(by_count({v: n for v, n in counts.items() if n >= least})[: MAX_CODES - 1])

    @property
    def categories(self) -> tuple[int, ...]:
        return (len(self.values) + 1,)

    def from_texts(self, texts: np.ndarray) -> np.ndarray:
        exact = {value: code for code, value in enumerate(self.values)}
        loose = {_ALIASES.get(value, _loosely(value)): exact[value] for value in self.values[::-1]}

        def code(text: str) -> int:
            key = category_key(text)
            return exact[key] if key in exact else loose.get(_loosely(key), len(self.values))

        return np.array([[np.nan if text is None else code(text)] for text in texts], dtype=float)

    def describe(self) -> str:
        shown = ", ".join(value[:20] for value in self.values[:3])
        return shown + (f" and {len(self.values) - 3} more" if len(self.values) > 3 else "")


@plain("frequency_column")
@dataclass
class Frequency:
    """The logarithm of the number of training rows with a value. Unlisted values count once."""

    values: list[str]
    counts: np.ndarray

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Frequency:
        values = by_count({v: n for v, n in counts.items() if n > 1})[:MAX_COUNTED_VALUES]
        return cls(values, np.array([counts[value] for value in values], dtype=np.int64))

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,)

    def from_texts(self, texts: np.ndarray) -> np.ndarray:
        counts = dict(zip(self.values, self.counts.tolist(), strict=True))
        return np.log([[np.nan if t is None else counts.get(category_key(t), 1)] for t in texts])

    def describe(self) -> str:
        return "frequency"


@plain("text_column")
@dataclass
class Words:
    """The logarithms of the length and of the word count, then whether each of `words` occurs."""

    words: list[str]

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Words:
        texts = sorted(counts)[:: -(-len(counts) // TEXTS_SEARCHED_FOR_WORDS)]
        rows: Counter[str] = Counter()
        for text in texts:
            rows.update(dict.fromkeys(_WORD.findall(text.casefold()), counts[text]))
        total = sum(counts[text] for text in texts)
        # A word in nearly every row says as little as a word in nearly none.
        balance = {word: min(n, total - n) for word, n in rows.items()}
        least = max(ROWS_FOR_A_WORD, SHARE_FOR_A_WORD * total)
        return cls(by_count({w: n for w, n in balance.items() if n >= least})[:MAX_WORDS])

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,) * (2 + len(self.words))

    def from_texts(self, texts: np.ndarray) -> np.ndarray:
        features = np.full((len(texts), len(self.categories)), np.nan, dtype=np.float32)
        for row, text in enumerate(texts):
            if text is not None:
                found = set(_WORD.findall(text.casefold()))
                features[row] = [len(text), len(text.split()), *(w in found for w in self.words)]
        features[:, :2] = np.log(features[:, :2])
        return features

    def describe(self) -> str:
        return "length" + (f", {len(self.words)} frequent words" if self.words else "")
