"""Shortening of users' names to the room that a chart or a table has for them."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from os.path import commonprefix
from typing import Any

ELLIPSIS = "…"


def measure_width(text: str) -> int:
    """Return the width of `text` in Latin characters. A Chinese one is as wide as two."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def shorten(name: Any, width: int) -> str:
    """Cut `name` to `width` in the middle, since long names often differ at the end."""
    text = " ".join(str(name).split())
    if measure_width(text) <= width:
        return text
    tail = _take(text[::-1], width // 3)[::-1]
    return _take(text, width - width // 3 - 1) + ELLIPSIS + tail


def shorten_all(names: Iterable[Any], width: int) -> list[str]:
    """Shorten `names` so that no two are alike. Those that would be show where they differ.

    Where even that is too long, a number follows the name.
    """
    texts = [" ".join(str(name).split()) for name in names]
    labels, alike = [shorten(text, width) for text in texts], dict[str, list[int]]()
    for i, label in enumerate(labels):
        alike.setdefault(label, []).append(i)
    for label, group in alike.items():
        if len({texts[i] for i in group}) > 1:
            shared = commonprefix([texts[i] for i in group])  # noqa: RUF071 (these are no paths)
            lead = _take(shared[::-1], width // 4)  # the start of the word that differs
            start = len(shared) - min(len(lead), len(f"{lead} ".replace("_", " ").split(" ")[0]))
            head = _take(label, width // 3).rstrip(ELLIPSIS) + ELLIPSIS
            for i in group:
                part = _take(rest := texts[i][start:], width - measure_width(head) - 1)
                labels[i] = head + part + ELLIPSIS * (part != rest)
    counts, seen = Counter(labels), Counter[str]()
    for i, label in enumerate(labels):
        if counts[label] > 1:
            seen[label] += 1
            labels[i] = f"{shorten(label, width - 4)} ({seen[label]})"
    return labels


def _take(text: str, width: int) -> str:
    """Return the longest beginning of `text` that is at most `width` wide."""
    return text[: sum(end <= width for end in accumulate(map(measure_width, text[:width])))]
