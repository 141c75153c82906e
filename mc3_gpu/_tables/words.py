"""Parsers for text: as categories, ranks or frequencies, and as free text.

As with every parser, `transform_texts` maps n texts, with None for a missing value, to an array (n,
outputs), and `categories` gives each output's number of codes, or 0 if it is numeric.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import filterfalse
from typing import ClassVar

import numpy as np

from mc3_gpu._tables.spelling import category_key, combining_marks
from mc3_gpu._utils.serializable import serializable

MAX_CODES = 255
# If values outnumber the codes, a value needs this many rows to get a code; otherwise two.
MIN_ROWS_IF_MANY_VALUES = 10
MAX_COUNTED_VALUES = 100_000
MAX_WORDS = 32
MIN_ROWS_PER_WORD = 10
MIN_WORD_FRACTION = 0.005
TEXTS_SEARCHED_FOR_WORDS = 50_000
MIN_SHARED_FIRST_WORDS = 0.3

_WORD = re.compile(r"[^\W\d_]{2,}")
# Thai, Lao, Tibetan, Burmese, Khmer, emoji, kana and Han put no spaces between their words.
UNSPACED_SCRIPTS = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff"
    "\U0001f300-\U0001faff\U00020000-\U000323af]+"
)
# Faces such as ":-(", signs such as those of "HER2+" and "<3", and dashes that join no words.
SIGN = (
    r"(?=[-:;=(+<>#*^~\u2013])"  # only for speed
    r"(?:[:;=][-^']?(?:[()\[\]|*]|/(?!/)|[dpo](?!\w))|\(-?[:;]|[+<>=#*^~]"
    r"|(?<!\w)[-\u2013](?=\w)|(?<=\w)[-\u2013](?!\w))"
)
_SIGNED = re.compile(rf"(?<!\w)\w++(?:[+#]+|[-\u2013])(?!\w)|{SIGN}")
_ALIASES = {"1": "true", "0": "false", "true": "1", "false": "0"}


def sort_by_count(counts: dict[str, int]) -> list[str]:
    """Return the keys, most frequent first. Ties are sorted, so that row order does not matter."""
    return sorted(counts, key=lambda value: (-counts[value], value))


def merge_spellings(counts: dict[str, int]) -> Counter[str]:
    """Sum the `counts` of the texts that have the same `category_key`."""
    merged: Counter[str] = Counter()
    for text, count in counts.items():
        merged[category_key(text)] += count
    return merged


def _loosen(key: str) -> str:
    """Return `key` without letter case, extra spaces, a final full stop or a time of midnight."""
    return " ".join(key.casefold().split()).removesuffix(".").removesuffix(" 00:00:00")


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`. A script without spaces gives character bigrams."""
    text = text.casefold().replace("_", " ")
    runs = UNSPACED_SCRIPTS.findall(text)
    pairs = [run[at : at + 2] for run in runs for at in range(max(1, len(run) - 1))]
    return _compile_word_pattern(text.isascii()).findall(UNSPACED_SCRIPTS.sub(" ", text)) + pairs


def split_words_and_signs(text: str) -> list[str]:
    """Return the words of `text`, then its emoticons and signed terms such as "her2+"."""
    marked = " ".join(filterfalse(str.isalnum, text.casefold().split()))
    return split_words(text) + _SIGNED.findall(marked)


@cache
def _compile_word_pattern(only_ascii: bool) -> re.Pattern[str]:
    return re.compile(rf"[^\W\d][\w{'' if only_ascii else combining_marks()}]+")


def count_unspaced_characters(text: str) -> int:
    """Count the characters of scripts that put no spaces between words, such as Chinese."""
    return sum(map(len, UNSPACED_SCRIPTS.findall(text)))


def have_shared_vocabulary(cells: list[list[str]]) -> bool:
    """Return whether a cell's first token often comes later in another: prose, unlike names."""
    later = Counter(item for cell in cells for item in set(cell[1:]))
    shared = sum(later[cell[0]] > (cell[0] in cell[1:]) for cell in cells if cell)
    return shared > MIN_SHARED_FIRST_WORDS * len(cells)


def find_informative_items(counts: dict[str, int], split: Callable[[str], list[str]]) -> list[str]:
    """Return the tokens that `split` finds in enough rows, those nearest to half of them first."""
    texts = sorted(counts)[:: -(-len(counts) // TEXTS_SEARCHED_FOR_WORDS)]
    rows: Counter[str] = Counter()
    for text in texts:
        rows.update(dict.fromkeys(split(text), counts[text]))
    total = sum(counts[text] for text in texts)
    # An item in nearly every row says as little as one in nearly none.
    balance = {item: min(n, total - n) for item, n in rows.items()}
    least = max(MIN_ROWS_PER_WORD, MIN_WORD_FRACTION * total)
    return sort_by_count({item: n for item, n in balance.items() if n >= least})


@serializable("category_column")
@dataclass
class Category:
    """Parser for categories. It outputs the index in `values`, or one extra code for the rest.

    A text that differs from one of `values` only in case or spacing gets that value's code.
    """

    values: list[str]

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Category:
        """Keep the commonest repeated values of `counts`, which has the rows of each value."""
        least = 2 if len(counts) < MAX_CODES else MIN_ROWS_IF_MANY_VALUES
        return cls(sort_by_count({v: n for v, n in counts.items() if n >= least})[: MAX_CODES - 1])

    @property
    def categories(self) -> tuple[int, ...]:
        """The number of codes: one for each known value, and one for all others."""
        return (len(self.values) + 1,)

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """The code of each value, by its exact spelling and by its loose one."""
        exact = {value: code for code, value in enumerate(self.values)}
        loose = {_ALIASES.get(value, _loosen(value)): exact[value] for value in self.values[::-1]}
        return exact, loose

    @property
    def loose_codes(self) -> dict[str, int]:
        """The code of each value under its spelling without case, spacing and a final stop."""
        return self._codes[1]

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return the code (n, 1) of each text, or NaN for None."""
        exact, loose = self._codes

        def code(text: str) -> int:
            key = category_key(text)
            return exact[key] if key in exact else loose.get(_loosen(key), len(self.values))

        return np.array([[np.nan if text is None else code(text)] for text in texts], dtype=float)

    def describe(self) -> str:
        return list_first(self.values)


@serializable("rank_column")
@dataclass
class Rank:
    """Parser for ordered categories. It outputs the index in `order`, or NaN for other values."""

    order: Category

    categories: ClassVar[tuple[int, ...]] = (0,)

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return each text's position in the order, or NaN if it is missing or unknown."""
        ranks = self.order.transform_texts(texts)
        return np.where(ranks < len(self.order.values), ranks, np.nan)

    def describe(self) -> str:
        return "rank"


@serializable("frequency_column")
@dataclass
class Frequency:
    """Parser that outputs the log of a value's count in training. Unlisted values count as 1."""

    values: list[str]
    counts: np.ndarray

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Frequency:
        """Keep the counts of the most frequent values that occur more than once."""
        values = sort_by_count({v: n for v, n in counts.items() if n > 1})[:MAX_COUNTED_VALUES]
        return cls(values, np.array([counts[value] for value in values], dtype=np.int64))

    categories: ClassVar[tuple[int, ...]] = (0,)

    @cached_property
    def _counts(self) -> dict[str, int]:
        return dict(zip(self.values, self.counts.tolist(), strict=True))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return the logarithm of each text's count in training, taking 1 if it was not kept."""
        counts = self._counts
        return np.log([[np.nan if t is None else counts.get(category_key(t), 1)] for t in texts])

    def describe(self) -> str:
        return "frequency"


@serializable("text_column")
@dataclass
class Words:
    """Parser for free text. It outputs log length, log word count and an indicator per word.

    Without `any_script`, a word is a run of letters. With `signs`, ":)" and "her2+" are words too.
    """

    words: list[str]
    any_script: bool = False
    signs: bool = False

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Words:
        """Choose the words that get indicators, from the row `counts` of each distinct text."""
        return cls(
            find_informative_items(counts, split_words_and_signs)[:MAX_WORDS],
            any_script=True,
            signs=True,
        )

    @property
    def categories(self) -> tuple[int, ...]:
        """A 0 for each feature, as the lengths and the indicators are all numeric."""
        return (0,) * (2 + len(self.words))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return each text's log lengths in characters and words, then the word indicators."""
        features = np.full((len(texts), len(self.categories)), np.nan, dtype=np.float32)
        split = split_words_and_signs if self.signs else split_words
        for row, text in enumerate(texts):
            if text is not None:
                found = set(split(text) if self.any_script else _WORD.findall(text.casefold()))
                features[row] = [len(text), len(text.split()), *(w in found for w in self.words)]
        features[:, :2] = np.log(features[:, :2])
        return features

    def describe(self) -> str:
        return "length" + (f", {len(self.words)} frequent words" if self.words else "")


def list_first(texts: Sequence[str]) -> str:
    """Name the first three `texts`, with an ellipsis where one is cut, and count the others."""
    shown = ", ".join(text if len(text) <= 20 else text[:19] + "…" for text in texts[:3])
    return shown + (f" and {len(texts) - 3} more" if len(texts) > 3 else "")
