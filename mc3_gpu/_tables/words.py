"""Readings of text: as categories, ranks or frequencies, and as free text.

Each takes distinct values (None for a gap) and gives a row of features for each.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import filterfalse

import numpy as np

from mc3_gpu._tables.spelling import category_key, combining_marks
from mc3_gpu._utils.serializable import serializable

MAX_CODES = 255
# Where values outnumber the codes, one needs this many rows to earn a code; otherwise two.
ROWS_FOR_A_SCARCE_CODE = 10
MAX_COUNTED_VALUES = 100_000
MAX_WORDS = 32
ROWS_FOR_A_WORD = 10
SHARE_FOR_A_WORD = 0.005
TEXTS_SEARCHED_FOR_WORDS = 50_000
SHARE_WITH_A_COMMON_START = 0.3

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
    """Most frequent first. Ties are sorted, so that the order of the rows does not matter."""
    return sorted(counts, key=lambda value: (-counts[value], value))


def merge_spellings(counts: dict[str, int]) -> Counter[str]:
    merged: Counter[str] = Counter()
    for text, count in counts.items():
        merged[category_key(text)] += count
    return merged


def _loosely(key: str) -> str:
    return " ".join(key.casefold().split()).removesuffix(".").removesuffix(" 00:00:00")


def split_words(text: str) -> list[str]:
    """The words of any script. In one without spaces, every pair of characters stands for one."""
    text = text.casefold().replace("_", " ")
    runs = UNSPACED_SCRIPTS.findall(text)
    pairs = [run[at : at + 2] for run in runs for at in range(max(1, len(run) - 1))]
    return _spaced_word(text.isascii()).findall(UNSPACED_SCRIPTS.sub(" ", text)) + pairs


def split_words_and_signs(text: str) -> list[str]:
    marked = " ".join(filterfalse(str.isalnum, text.casefold().split()))
    return split_words(text) + _SIGNED.findall(marked)


@cache
def _spaced_word(only_ascii: bool) -> re.Pattern[str]:
    return re.compile(rf"[^\W\d][\w{'' if only_ascii else combining_marks()}]+")


def unspaced_length(text: str) -> int:
    return sum(map(len, UNSPACED_SCRIPTS.findall(text)))


def share_a_vocabulary(cells: list[list[str]]) -> bool:
    """Whether what starts one cell often comes later in another: so with words, not with names."""
    later = Counter(item for cell in cells for item in set(cell[1:]))
    shared = sum(later[cell[0]] > (cell[0] in cell[1:]) for cell in cells if cell)
    return shared > SHARE_WITH_A_COMMON_START * len(cells)


def find_informative_items(counts: dict[str, int], split: Callable[[str], list[str]]) -> list[str]:
    """The items that `split` finds in enough rows, starting with those nearest to half of them."""
    texts = sorted(counts)[:: -(-len(counts) // TEXTS_SEARCHED_FOR_WORDS)]
    rows: Counter[str] = Counter()
    for text in texts:
        rows.update(dict.fromkeys(split(text), counts[text]))
    total = sum(counts[text] for text in texts)
    # An item in nearly every row says as little as one in nearly none.
    balance = {item: min(n, total - n) for item, n in rows.items()}
    least = max(ROWS_FOR_A_WORD, SHARE_FOR_A_WORD * total)
    return sort_by_count({item: n for item, n in balance.items() if n >= least})


@serializable("category_column")
@dataclass
class Category:
    """A value's position in `values`, or that of the value it misspells, or else the next code."""

    values: list[str]

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Category:
        least = 2 if len(counts) < MAX_CODES else ROWS_FOR_A_SCARCE_CODE
        return cls(sort_by_count({v: n for v, n in counts.items() if n >= least})[: MAX_CODES - 1])

    @property
    def categories(self) -> tuple[int, ...]:
        return (len(self.values) + 1,)

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {value: code for code, value in enumerate(self.values)}
        loose = {_ALIASES.get(value, _loosely(value)): exact[value] for value in self.values[::-1]}
        return exact, loose

    @property
    def loose_codes(self) -> dict[str, int]:
        """The code of each value under its spelling without case, spacing and a final stop."""
        return self._codes[1]

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        exact, loose = self._codes

        def code(text: str) -> int:
            key = category_key(text)
            return exact[key] if key in exact else loose.get(_loosely(key), len(self.values))

        return np.array([[np.nan if text is None else code(text)] for text in texts], dtype=float)

    def describe(self) -> str:
        shown = ", ".join(value[:20] for value in self.values[:3])
        return shown + (f" and {len(self.values) - 3} more" if len(self.values) > 3 else "")


@serializable("rank_column")
@dataclass
class Rank:
    """A value's position in a declared `order`. Any other value is a gap."""

    order: Category

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,)

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        ranks = self.order.transform_texts(texts)
        return np.where(ranks < len(self.order.values), ranks, np.nan)

    def describe(self) -> str:
        return "rank"


@serializable("frequency_column")
@dataclass
class Frequency:
    """The logarithm of the number of training rows with a value. Unlisted values count once."""

    values: list[str]
    counts: np.ndarray

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Frequency:
        values = sort_by_count({v: n for v, n in counts.items() if n > 1})[:MAX_COUNTED_VALUES]
        return cls(values, np.array([counts[value] for value in values], dtype=np.int64))

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,)

    @cached_property
    def _counts(self) -> dict[str, int]:
        return dict(zip(self.values, self.counts.tolist(), strict=True))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        counts = self._counts
        return np.log([[np.nan if t is None else counts.get(category_key(t), 1)] for t in texts])

    def describe(self) -> str:
        return "frequency"


@serializable("text_column")
@dataclass
class Words:
    """The logarithms of the length and of the word count, then whether each of `words` occurs.

    Without `any_script`, a word is a run of letters. With `signs`, ":)" and "her2+" are words too.
    """

    words: list[str]
    any_script: bool = False
    signs: bool = False

    @classmethod
    def fit(cls, counts: dict[str, int]) -> Words:
        return cls(
            find_informative_items(counts, split_words_and_signs)[:MAX_WORDS],
            any_script=True,
            signs=True,
        )

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,) * (2 + len(self.words))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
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
