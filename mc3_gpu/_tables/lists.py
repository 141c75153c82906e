"""Parsers for cells with several items: tags such as "wool|silk", or numbers: [0.3, 1.2]."""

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
from mc3_gpu._tables.words import MAX_CODES, find_informative_items, have_shared_vocabulary
from mc3_gpu._utils.serializable import serializable

MIN_UNIFORM_FRACTION = 0.95
MAX_WORDS_IN_A_TAG = 3
MIN_MULTISELECT_VALUES = 3
# A list this long is treated as an embedding. Of a shorter one, trees see every number.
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
_TRUNCATED = re.compile(r"(?:\w+\()?\[[-+\d\s.,e\[\]]*\d\.?,?\s+\.\.\.[,\s\]]")
_NUMPY_SCALAR = re.compile(r"np\.\w{1,10}\(")
_LETTERS = re.compile(r"[^\W\d]+")


@serializable("tags_column")
@dataclass
class Tags:
    """Parser for tags. It outputs their count, then an indicator for each of `tags`."""

    separator: str
    tags: list[str]

    @classmethod
    def fit(cls, counts: dict[str, int], separator: str) -> Tags:
        """Choose the most informative tags from `counts`, which has the rows of each text."""
        return cls(
            separator,
            find_informative_items(counts, lambda text: _split_tags(text, separator))[:MAX_CODES],
        )

    @property
    def categories(self) -> tuple[int, ...]:
        """A 0 for each feature, as the count and the indicators are all numeric."""
        return (0,) * (1 + len(self.tags))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return each text's number of distinct tags, and an indicator for each of `tags`."""
        features = np.full((len(texts), 1 + len(self.tags)), np.nan, dtype=np.float32)
        for row, text in enumerate(texts):
            if text is not None:
                found = set(_split_tags(text, self.separator))
                features[row] = [len(found), *map(found.__contains__, self.tags)]
        return features

    def describe(self) -> str:
        return f"count, {len(self.tags)} frequent tags"


@serializable("vector_column")
@dataclass
class Vector:
    """Parser for lists of `size` numbers with `words` between them; other cells are missing.

    If the length varies, `size` is 0, and the outputs are count, mean, min, max, first and last.
    """

    size: int
    words: str = ""

    @property
    def categories(self) -> tuple[int, ...]:
        """A 0 for each feature, as all are numeric."""
        return (0,) * (self.size or 6)

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return each list's numbers or, without a fixed `size`, six statistics of them."""
        features = np.full((len(texts), self.size or 6), np.nan, dtype=np.float32)
        for row, text in enumerate(texts):
            if text is None:
                continue
            numbers, words = _split_numbers(text)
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

    def find_other_size(self, texts: Iterable[str | None]) -> int | None:
        """Return the length of the first of `texts` that is a list of another length, or None."""
        found = (_split_numbers(text) for text in texts if text and not is_missing_text(text))
        return next(
            (len(n) for n, w in found if w in (self.words, "") and 0 < len(n) != self.size), None
        )

    def describe(self) -> str:
        return f"{self.size} numbers" if self.size else "count, mean, extremes, first and last"


def are_lists(sample: list[str]) -> bool:
    """Return whether the texts are Python or JSON containers, unlike "[deleted]" or "(0, 5]"."""
    brackets = Counter(text[0] + text[-1] for text in sample).most_common(1)[0][0]
    inside = [text[1:-1] for text in sample if text[0] + text[-1] == brackets in _BRACKETS]
    return len(inside) >= MIN_UNIFORM_FRACTION * len(sample) and any(
        "," in text or "'" in text or _NUMBER.fullmatch(text) or _INTEGER_ARRAY.fullmatch(text)
        for text in inside
    )


def are_truncated_arrays(sample: list[str]) -> bool:
    """Return whether the texts are long arrays as NumPy or pandas print them: "[1 2 ... 9]"."""
    arrays = [text for text in sample if "[" in text[:10]]
    return 2 * len(arrays) > len(sample) and any(_TRUNCATED.match(text[:5000]) for text in arrays)


def infer_list_parsers(counts: dict[str, int], sample: list[str]) -> list[Vector | Tags]:
    """Fit parsers if `sample`, some of the texts in `counts`, are lists of numbers or tags."""
    bracketed = are_lists(sample)
    found = [_split_numbers(text) for text in sample]
    enough = MIN_UNIFORM_FRACTION * len(sample)
    fractional = 2 * sum("." in "".join(filter(None, n)) for n, _ in found) > len(sample)
    (size, words), n_alike = Counter((len(n), words) for n, words in found).most_common(1)[0]
    parsers: list[Vector | Tags] = []
    intervals = all(text[0] in "([" for text in sample) and (size, words) == (2, "")
    numeric = fractional or intervals or (size >= MIN_VECTOR_SIZE and not words)
    # The model must not store the words of a single row.
    shared = n_alike >= enough and not (words and sum(counts.values()) == 1)
    if shared and (size > 0 if bracketed else size > 1 and numeric):
        return [Vector(size, words)]
    if (bracketed or (fractional and size > 1)) and sum(not w for _, w in found) >= enough:
        parsers.append(Vector(0))
        if fractional:
            return parsers
    separator = "," if bracketed else _find_tag_separator(sample)
    return [*parsers, Tags.fit(counts, separator)] if separator else parsers


def find_multiselect_separator(texts: list[str], unparsed: list[str]) -> str | None:
    """Return the separator if `texts` are multi-select answers such as "2,5,9", or else None.

    `unparsed` are the texts that are not numbers. Decimals would also include "3,3" or "2,05".
    """
    for separator in SEPARATORS:
        form = re.compile(rf"(0|[1-9]\d{{0,2}})( ?[{separator}] ?(0|[1-9]\d{{0,2}}))+", re.ASCII)
        if any(map(form.fullmatch, unparsed)):
            joined = [text for text in texts if separator in text]
            cells = [_split_tags(text, separator) for text in joined if form.fullmatch(text)]
            if MIN_MULTISELECT_VALUES <= len(joined) == sum(len(set(c)) == len(c) for c in cells):
                return separator
    return None


def _find_tag_separator(sample: list[str]) -> str | None:
    """Return the first separator that splits the texts into short, recurring tags, or None."""
    for separator in SEPARATORS + JOINERS:
        if 4 * sum(separator in text for text in sample) < len(sample):
            continue
        cells = [_split_tags(text, separator) for text in sample]
        tags = [tag for cell in cells for tag in cell]
        size, n_alike = Counter(map(len, cells)).most_common(1)[0]
        varied = n_alike < MIN_UNIFORM_FRACTION * len(cells)
        if separator in JOINERS:
            plausible = varied and 2 * sum(map(str.isdecimal, tags)) < len(tags)
        else:
            plausible = varied or size > 2  # a pair, such as "from, to", has an order
        short = sum(len(tag.split()) for tag in tags) <= MAX_WORDS_IN_A_TAG * len(tags)
        if plausible and short and have_shared_vocabulary(cells):
            return separator
    return None


def _split_tags(text: str, separator: str) -> list[str]:
    """Split a bracketed or delimited list into its normalized, non-empty tags."""
    if text[0] + text[-1] in _BRACKETS:
        tags = list(map("".join, _ITEM.findall(_NUMPY_SCALAR.sub("", text))))
    else:
        tags = text.split(separator)
    return [category_key(key) for tag in tags if (key := tag.strip().casefold())]


def _split_numbers(text: str) -> tuple[list[str | None], str]:
    """Return the numbers in `text`, with None for a missing one, and the words between them."""
    pieces = _NUMBER.split(_NUMPY_SCALAR.sub("", text).casefold())
    return pieces[1::2], " ".join(_LETTERS.findall(" ".join(pieces[::2])))


def is_long_vector(parser: Any) -> bool:
    """Return whether `parser` reads lists of at least `MIN_VECTOR_SIZE` numbers."""
    return isinstance(parser, Vector) and parser.size >= MIN_VECTOR_SIZE


def stack_vector_cells(table: Table, position: int) -> np.ndarray | None:
    """Stack a frame's column of long, equal lists as float32 (n, size); None for any other.

    The result equals `Vector`'s, without the slow detour through text.
    """
    if not isinstance(table, pd.DataFrame) or (series := table.iloc[:, position]).dtype.kind != "O":
        return None
    present = series.notna().to_numpy()
    if not present.any() or not _is_long_sequence(series.iloc[int(present.argmax())]):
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


def _is_long_sequence(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.size >= MIN_VECTOR_SIZE
    return isinstance(cell, list | tuple) and len(cell) >= MIN_VECTOR_SIZE
