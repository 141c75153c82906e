"""Cells that hold several things: tags such as "wool|silk", and numbers such as [0.3, 1.2]."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.numeric import LARGEST
from mc3_gpu._tables.spelling import category_key, is_missing_text
from mc3_gpu._tables.words import MAX_CODES, find_informative_items, share_a_vocabulary
from mc3_gpu._utils.serializable import serializable

SHARE_OF_ONE_FORM = 0.95
MAX_WORDS_IN_A_TAG = 3
MIN_TICK_LISTS = 3
# In a shorter list, each number is worth a tree's attention.
MIN_VECTOR_SIZE = 64
SEPARATORS = "|;,\u3001"
# These also join the parts of codes, so they make tags only of words, and in varying numbers.
JOINERS = "/+&#_-"

_BRACKETS = ("[]", "()", "{}")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,:'"()\[\]{}]+)""")
_NUMBER = re.compile(
    r"(?<![\d.])(-?(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?+)(?!\.)|\b(?:nan|none|null|inf)\b",
    re.ASCII,
)
_INTEGER_ARRAY = re.compile(r"\s*+-?\d++(?:\s++-?\d++)++\s*+", re.ASCII)
_ABRIDGED = re.compile(r"(?:\w+\()?\[[-+\d\s.,e\[\]]*\d\.?,?\s+\.\.\.[,\s\]]")
_NUMPY_SCALAR = re.compile(r"np\.\w{1,10}\(")
_LETTERS = re.compile(r"[^\W\d]+")


@serializable("tags_column")
@dataclass
class Tags:
    """The number of tags in a cell, then whether each of `tags` is among them."""

    separator: str
    tags: list[str]

    @classmethod
    def fit(cls, counts: dict[str, int], separator: str) -> Tags:
        return cls(
            separator,
            find_informative_items(counts, lambda text: _tags(text, separator))[:MAX_CODES],
        )

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,) * (1 + len(self.tags))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        features = np.full((len(texts), 1 + len(self.tags)), np.nan, dtype=np.float32)
        for row, text in enumerate(texts):
            if text is not None:
                found = set(_tags(text, self.separator))
                features[row] = [len(found), *map(found.__contains__, self.tags)]
        return features

    def describe(self) -> str:
        return f"count, {len(self.tags)} frequent tags"


@serializable("vector_column")
@dataclass
class Vector:
    """The `size` numbers in a cell that has `words` between them; any other cell is a gap.

    Where the size varies it is 0, and a cell gives its count, mean, extremes, first and last.
    """

    size: int
    words: str = ""

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,) * (self.size or 6)

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        features = np.full((len(texts), self.size or 6), np.nan, dtype=np.float32)
        for row, text in enumerate(texts):
            if text is None:
                continue
            numbers, words = _numbers(text)
            if words != self.words or self.size not in (0, len(numbers)):
                continue
            values = np.clip(np.array([n or "nan" for n in numbers], float), -LARGEST, LARGEST)
            if self.size:
                features[row] = values
            elif len(known := values[~np.isnan(values)]):
                features[row] = len(known), known.mean(), known.min(), known.max(), *known[[0, -1]]
            else:
                features[row, 0] = 0
        return features

    def other_size(self, texts: Iterable[str | None]) -> int | None:
        """The length of the first of `texts` that is a list of another length."""
        found = (_numbers(text) for text in texts if text and not is_missing_text(text))
        return next(
            (len(n) for n, w in found if w in (self.words, "") and 0 < len(n) != self.size), None
        )

    def describe(self) -> str:
        return f"{self.size} numbers" if self.size else "count, mean, extremes, first and last"


def are_lists(probe: list[str]) -> bool:
    """Whether the texts are Python's or JSON's containers, unlike "[deleted]" or "(0, 5]"."""
    brackets = Counter(text[0] + text[-1] for text in probe).most_common(1)[0][0]
    inside = [text[1:-1] for text in probe if text[0] + text[-1] == brackets in _BRACKETS]
    return len(inside) >= SHARE_OF_ONE_FORM * len(probe) and any(
        "," in text or "'" in text or _NUMBER.fullmatch(text) or _INTEGER_ARRAY.fullmatch(text)
        for text in inside
    )


def are_abridged(probe: list[str]) -> bool:
    """Whether the texts are arrays as NumPy, PyTorch or pandas print long ones: "[1 2 ... 9]"."""
    arrays = [text for text in probe if "[" in text[:10]]
    return 2 * len(arrays) > len(probe) and any(_ABRIDGED.match(text[:5000]) for text in arrays)


def list_readings(counts: dict[str, int], probe: list[str]) -> list[Vector | Tags]:
    """None, unless the cells hold several things each. `probe` is a sample of the texts."""
    bracketed = are_lists(probe)
    found = [_numbers(text) for text in probe]
    enough = SHARE_OF_ONE_FORM * len(probe)
    fractional = 2 * sum("." in "".join(filter(None, n)) for n, _ in found) > len(probe)
    (size, words), alike = Counter((len(n), words) for n, words in found).most_common(1)[0]
    readings: list[Vector | Tags] = []
    intervals = all(text[0] in "([" for text in probe) and (size, words) == (2, "")
    numeric = fractional or intervals or (size >= MIN_VECTOR_SIZE and not words)
    # The words of a single text are that row's own.
    shared = alike >= enough and not (words and sum(counts.values()) == 1)
    if shared and (size > 0 if bracketed else size > 1 and numeric):
        return [Vector(size, words)]
    if (bracketed or (fractional and size > 1)) and sum(not w for _, w in found) >= enough:
        readings.append(Vector(0))
        if fractional:
            return readings
    separator = "," if bracketed else _separator(probe)
    return [*readings, Tags.fit(counts, separator)] if separator else readings


def tick_separator(texts: list[str], strays: list[str]) -> str | None:
    """What joins the numbers of ticked options, where `strays` such as "2,5,9" show that the
    `texts` are those. Decimals would also hold the likes of "3,3" and "2,05"."""
    for separator in SEPARATORS:
        form = re.compile(rf"(0|[1-9]\d{{0,2}})( ?[{separator}] ?(0|[1-9]\d{{0,2}}))+", re.ASCII)
        if any(map(form.fullmatch, strays)):
            joined = [text for text in texts if separator in text]
            cells = [_tags(text, separator) for text in joined if form.fullmatch(text)]
            if MIN_TICK_LISTS <= len(joined) == sum(len(set(c)) == len(c) for c in cells):
                return separator
    return None


def _separator(probe: list[str]) -> str | None:
    for separator in SEPARATORS + JOINERS:
        if 4 * sum(separator in text for text in probe) < len(probe):
            continue
        cells = [_tags(text, separator) for text in probe]
        tags = [tag for cell in cells for tag in cell]
        size, alike = Counter(map(len, cells)).most_common(1)[0]
        varied = alike < SHARE_OF_ONE_FORM * len(cells)
        if separator in JOINERS:
            plausible = varied and 2 * sum(map(str.isdecimal, tags)) < len(tags)
        else:
            plausible = varied or size > 2  # a pair, such as "from, to", has an order
        short = sum(len(tag.split()) for tag in tags) <= MAX_WORDS_IN_A_TAG * len(tags)
        if plausible and short and share_a_vocabulary(cells):
            return separator
    return None


def _tags(text: str, separator: str) -> list[str]:
    if text[0] + text[-1] in _BRACKETS:
        tags = list(map("".join, _ITEM.findall(_NUMPY_SCALAR.sub("", text))))
    else:
        tags = text.split(separator)
    return [category_key(key) for tag in tags if (key := tag.strip().casefold())]


def _numbers(text: str) -> tuple[list[str | None], str]:
    """The numbers in `text`, with None for a gap, and the words between them."""
    pieces = _NUMBER.split(_NUMPY_SCALAR.sub("", text).casefold())
    return pieces[1::2], " ".join(_LETTERS.findall(" ".join(pieces[::2])))


def is_long_vector(reading: Any) -> bool:
    return isinstance(reading, Vector) and reading.size >= MIN_VECTOR_SIZE


def stack_vector_cells(table: Table, position: int) -> np.ndarray | None:
    """(n, size) float32, as `Vector` reads their text, if every cell is a gap or such a list."""
    if not isinstance(table, pd.DataFrame) or (series := table.iloc[:, position]).dtype.kind != "O":
        return None
    present = series.notna().to_numpy()
    if not present.any() or not _may_be_one(series.iloc[int(present.argmax())]):
        return None
    try:
        values = np.array(series[present].tolist())
    except ValueError:  # they differ in length
        return None
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        return None
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    result = np.full((len(series), values.shape[1]), np.nan, np.float32)
    result[present] = np.where(np.isinf(values), np.nan, np.clip(values, -LARGEST, LARGEST))
    return result


def _may_be_one(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.size >= MIN_VECTOR_SIZE
    return isinstance(cell, list | tuple) and len(cell) >= MIN_VECTOR_SIZE
