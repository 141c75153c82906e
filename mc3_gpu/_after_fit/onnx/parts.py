"""The parts of a code such as "B/12/P", in ONNX. It follows `_tables.parts`."""

from __future__ import annotations

import numpy as np

from mc3_gpu._after_fit.distill.augmentation import NEW_NAME
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._after_fit.onnx.patterns import choose, escape, write_caseless_pattern
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.parts import Part

SPLITS = ("runs", "fields")
MAX_DIGITS = 18

# RE2 is slow to compile its own class of all letters.
_LETTERS = r"A-Za-z\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1fff}\x{3041}-\x{d7ff}"
_SEPARATOR = f"[^0-9{_LETTERS}]"


def encode_part(graph: Graph, texts: str, part: Part) -> str:
    """Add nodes that give the float32 feature (rows,) of one part of each of the `texts`."""
    if isinstance(part.reading, Number):
        return _encode_number(graph, texts, part, part.reading)
    values = part.reading.values
    folded = sorted({value.casefold() for value in values if not value.isdecimal()})
    # A final stop keeps a folded spelling from being taken for an exact one.
    examples = [None, NEW_NAME, *(f"{key}." for key in folded), *values]

    def combine(patterns: list[str]) -> str:
        return _locate(part, patterns)

    any_token = [r"0*\d+", f"[{_LETTERS}]+" if part.split == "runs" else f"[0-9{_LETTERS}]+"]
    rows = graph.cast(graph("RegexFullMatch", texts, pattern=combine(any_token)), np.int64)
    loose = [(write_caseless_pattern(key), row) for row, key in enumerate(folded, 2)]
    exact = [
        (f"0*{value}" if value.isdecimal() else escape(value), row)
        for row, value in enumerate(values, 2 + len(folded))
    ]
    found = choose(graph, texts, exact, choose(graph, texts, loose, rows, combine), combine)
    features = part.reading.transform_texts(np.array(examples, object))
    return graph("Gather", features.ravel().astype(np.float32), found)


def _encode_number(graph: Graph, texts: str, part: Part, number: Number) -> str:
    is_number = graph("RegexFullMatch", texts, pattern=_locate(part, [r"0*\d+"]))
    total = graph("Where", is_number, np.float64(0), np.float64(np.nan))
    for power in range(MAX_DIGITS):
        for bit in (1, 2, 4, 8):
            digits = "".join(str(digit) for digit in range(10) if digit & bit)
            pattern = _locate(part, [rf"0*\d*[{digits}]\d{{{power}}}"])
            matches = graph("RegexFullMatch", texts, pattern=pattern)
            value = graph("Where", matches, np.float64(bit * 10**power), np.float64(0))
            total = graph("Add", total, value)
    return graph.rescale(total, number.shift, number.scale)


def _locate(part: Part, patterns: list[str]) -> str:
    """Return the pattern of the codes whose `part` matches one of `patterns`.

    Those of the `patterns` that stand for digits start with "0*".
    """
    if part.split == "fields":
        before = f"{_SEPARATOR}*(?:[0-9{_LETTERS}]+{_SEPARATOR}+){{{part.index}}}"
        return f"(?s){before}(?:{'|'.join(patterns)})(?:{_SEPARATOR}.*)?"
    options = []
    for are_digits, characters in ((True, "0-9"), (False, _LETTERS)):
        if own := "|".join(p for p in patterns if p.startswith("0*") == are_digits):
            options.append(f"{_skip_runs(part.index, are_digits)}(?:{own})(?:[^{characters}].*)?")
    return f"(?s){'|'.join(options)}"


def _skip_runs(count: int, digits_follow: bool) -> str:
    """Return the pattern of `count` runs. Two runs of one kind need a separator between them."""
    if count == 0:
        return f"{_SEPARATOR}*"
    options = [
        f"{_skip_runs(count - 1, are_digits)}[{characters}]+{_SEPARATOR}"
        + ("+" if are_digits == digits_follow else "*")
        for are_digits, characters in ((True, "0-9"), (False, _LETTERS))
    ]
    return f"(?:{'|'.join(options)})"
