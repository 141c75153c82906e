"""Structured codes such as "B/0/P" or "C85", read part by part."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from mc3_gpu._plain import plain
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.words import Category, Frequency

MAX_PARTS = 6
SHARE_WITH_ONE_SHAPE = 0.8

_SPLITTERS = {"runs": re.compile(r"\d+|[^\W\d_]+"), "fields": re.compile(r"[^\W_]+")}


@plain("part_column")
@dataclass
class Part:
    """`reading` applied to the part at `index`.

    `split` is "runs" (of letters or of digits) or "fields" (whatever lies between punctuation).
    """

    split: str
    index: int
    reading: Number | Category | Frequency

    @property
    def categories(self) -> tuple[int, ...]:
        return self.reading.categories

    def from_texts(self, texts: np.ndarray) -> np.ndarray:
        parts = [part_of(text, self.split, self.index) for text in texts]
        return self.reading.from_texts(np.array(parts, dtype=object))

    def describe(self) -> str:
        return f"part {self.index + 1} as {type(self.reading).__name__.lower()}"


def part_of(text: str | None, split: str, index: int) -> str | None:
    parts = _SPLITTERS[split].findall(text or "")
    return parts[index] if index < len(parts) else None


def common_shape(texts: list[str]) -> tuple[str, int] | None:
    """The way of splitting under which most texts have the same few parts, and their number."""
    for split, splitter in _SPLITTERS.items():
        size, count = Counter(len(splitter.findall(text)) for text in texts).most_common(1)[0]
        if 2 <= size <= MAX_PARTS and count >= SHARE_WITH_ONE_SHAPE * len(texts):
            return split, size
    return None
