"""Regular expressions, in the RE2 syntax of ONNX, for the ways in which a category is written.

A graph cannot trim or split text or change its case. It can only test text against patterns.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._tables.spelling import BOOLEANS

SPACE = r"[\s\x0b\x1c-\x1f\x85\p{Z}]"
# RE2 limits the size of one expression.
MAX_CHARACTERS = 40_000

_NUMBER = re.compile(r"(-?)(0|[1-9]\d*)(\.\d+)?", re.ASCII)


def escape(text: str) -> str:
    """Return the pattern of `text`, whose accents may also be written as separate marks."""

    def escape_one(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        forms = dict.fromkeys([character, unicodedata.normalize("NFD", character)])
        coded = ["".join(rf"\x{{{ord(each):x}}}" for each in form) for form in forms]
        return r"\p{Zs}" if character == " " else f"(?:{'|'.join(coded)})"

    return "".join(map(escape_one, text))


def write_exact_pattern(key: str) -> str:
    """Return the pattern of the trimmed texts whose `category_key` is `key`."""
    if number := _NUMBER.fullmatch(key):
        sign, whole, fraction = number.groups()
        sign = "[+-]?" if key == "0" else sign or r"\+?"
        return f"{sign}0*{whole}" + (rf"\{fraction}0*" if fraction else r"(?:\.0*)?")
    return f"(?i:{key})" if key in BOOLEANS else escape(key)


def write_caseless_pattern(key: str) -> str:
    """Return the pattern of the texts that equal `key` once their case and spacing are folded."""
    words = (r"(?:ss|\x{df})".join(map(escape, word.split("ss"))) for word in key.split(" "))
    return f"(?i:{(SPACE + '+').join(words)})"


def write_loose_pattern(key: str) -> str:
    """Return the pattern of the trimmed texts that `Category` takes for its loose `key`."""
    stop = r"\." if key.endswith(".") else r"\.?"
    pattern = f"{write_caseless_pattern(key)}(?:{SPACE}+00:00:00)?{stop}"
    return f"{pattern}|{write_exact_pattern(key)}" if _NUMBER.fullmatch(key) else pattern


def surround_with_spaces(patterns: list[str]) -> str:
    """Return one pattern for any of `patterns`, with any white space before and after."""
    return f"{SPACE}*(?:{'|'.join(patterns)}){SPACE}*"


def match_choices(
    graph: Graph,
    texts: str,
    choices: Sequence[tuple[str, int]],
    otherwise: str | np.ndarray,
    combine: Callable[[list[str]], str] = surround_with_spaces,
) -> str | np.ndarray:
    """Add nodes that give each text the number beside the pattern it matches, or `otherwise`.

    No text may match two of the `choices`. `combine` makes one expression of several patterns.
    Each expression finds one bit of the match's position, so n patterns need log2(n) of them.
    """
    ends = np.cumsum([len(pattern) for pattern, _ in choices]) // MAX_CHARACTERS
    for chunk in np.unique(ends):
        part = [choices[i] for i in np.flatnonzero(ends == chunk).tolist()]
        n_bits, position = len(part).bit_length(), ""
        for bit in (1 << shift for shift in range(n_bits)):
            patterns = [pattern for i, (pattern, _) in enumerate(part, 1) if i & bit]
            matches = graph("RegexFullMatch", texts, pattern=combine(patterns))
            value = graph("Where", matches, np.int64(bit), np.int64(0))
            position = graph("Add", position, value) if position else value
        numbers = np.zeros(1 << n_bits, np.int64)
        numbers[1 : len(part) + 1] = [number for _, number in part]
        is_other = graph("Equal", position, np.int64(0))
        otherwise = graph("Where", is_other, otherwise, graph("Gather", numbers, position))
    return otherwise
