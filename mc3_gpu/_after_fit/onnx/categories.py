"""Columns of categories, and of codes such as "B/12/P", in ONNX.

Each cell is matched to an example text, whose features the model's own parsers compute at export.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np

from mc3_gpu._after_fit.distill.augmentation import UNSEEN_CATEGORY
from mc3_gpu._after_fit.distill.spellings import list_known_categories
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._after_fit.onnx.patterns import (
    escape,
    match_choices,
    write_caseless_pattern,
    write_exact_pattern,
    write_loose_pattern,
)
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.spelling import MISSING_TEXTS, category_key
from mc3_gpu._tables.words import Category, Rank

# Only loose matching ignores this ending, so it makes an example that matches no name exactly.
LOOSE_ENDING = " 00:00:00."
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}

SPLITS = ("runs", "fields")
MAX_DIGITS = 18

# RE2 is slow to compile its own class of all letters.
_LETTERS = r"A-Za-z\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1fff}\x{3041}-\x{d7ff}"
_SEPARATOR = f"[^0-9{_LETTERS}]"


def encode_categories(
    graph: Graph, cells: str, column: Column, reader: TypedReader | None, spellings: Sequence[str]
) -> tuple[str, str | None]:
    """Add nodes for the string input `cells` (rows, 1), and return the column's features.

    The second result is its codes (rows, 1) if it is a high-cardinality column of `reader`.
    `spellings` have compatibility characters, such as "m²", which the patterns do not cover.
    """
    names = list_known_categories(column, reader)
    inner = (r.order if isinstance(r, Rank) else r for r in column.readings)
    categories = [parser for parser in inner if isinstance(parser, Category)]
    loose = sorted({key for category in categories for key in category.loose_codes})
    wide = [name.translate(FULL_WIDTH) for category in categories for name in category.values]
    # These come before the other patterns, which they may match too.
    composed = (unicodedata.normalize("NFC", spelling) for spelling in spellings)
    special = sorted({*MISSING_TEXTS, *column.literals, *composed})
    listed = list(dict.fromkeys([*names, *special, *wide]))
    examples = [*listed, *(key + LOOSE_ENDING for key in loose), UNSEEN_CATEGORY]
    row_of = {text: row for row, text in enumerate(listed)}

    table = _encode_examples(examples, column, reader)
    rows = graph.map_values(cells, listed, np.r_[np.arange(len(listed)), -1])
    constant = graph("Identity", table)

    def look_up(rows: str) -> str:
        return graph("GatherND", constant, rows)

    def match_patterns() -> str:
        unlisted = graph("Transpose", graph("NonZero", graph("Less", rows, np.int64(0))))
        texts = graph("GatherND", cells, unlisted)
        found: str | np.ndarray = np.array(len(examples) - 1, np.int64)
        for choices in (
            [(write_loose_pattern(key), row) for row, key in enumerate(loose, len(listed))],
            [(write_exact_pattern(n), row_of[n]) for n in _find_exact_names(names, column, reader)],
            [(escape(text), row_of[text]) for text in special],
        ):
            found = match_choices(graph, texts, choices, found)
        features = look_up(graph("ScatterND", rows, unlisted, found))
        for j, parser in enumerate(column.readings):
            if isinstance(parser, Part):
                means_missing = np.array([not column.spell_value(e) for e in examples])
                is_missing = graph("Gather", means_missing, found)
                part = _encode_part(graph, texts, parser)
                part = graph("Where", is_missing, np.float32(np.nan), part)
                targets = graph("Add", unlisted, np.array([0, j], np.int64))
                features = graph("ScatterND", features, targets, part)
        return features

    # Patterns are slow, so they run only on the cells that are not listed, if there are any.
    any_unlisted = graph("Less", graph("ReduceMin", rows, keepdims=0), np.int64(0))
    features = graph.branch(any_unlisted, match_patterns, lambda: look_up(rows))
    width = len(column.readings)  # each gives one feature
    if table.shape[1] == width:
        return features, None
    return graph.take_columns(features, range(width)), graph.take_columns(features, [width])


def _encode_examples(examples: list[str], column: Column, reader: TypedReader | None) -> np.ndarray:
    """Return the float32 features of `examples`, followed by their code if `reader` has one."""
    texts = np.array(list(map(column.spell_value, examples)), object)
    blocks = [parser.transform_texts(texts) for parser in column.readings]
    if reader is not None and column.position in reader.named:
        names = reader.names[reader.named.index(column.position)]
        known = {name: code for code, name in enumerate(names)}
        # After the names come a code for missing values, and one for unseen categories.
        codes = [known.get(category_key(t), len(names) + 1) if t else len(names) for t in texts]
        blocks.append(np.array(codes)[:, None])
    return np.hstack(blocks).astype(np.float32)


def _find_exact_names(names: list[str], column: Column, reader: TypedReader | None) -> list[str]:
    """Return the categories that encode differently from their loose spellings."""
    names = [name for name in names if name not in column.literals]
    if not names:
        return []
    exact = _encode_examples(names, column, reader)
    loose = _encode_examples([name + LOOSE_ENDING for name in names], column, reader)
    same = ((exact == loose) | (np.isnan(exact) & np.isnan(loose))).all(axis=1)
    return [name for name, is_same in zip(names, same, strict=True) if not is_same]


def _encode_part(graph: Graph, texts: str, part: Part) -> str:
    """Add nodes that give the float32 feature (rows,) of one part of each of the `texts`."""
    if isinstance(part.reading, Number):
        return _encode_number(graph, texts, part, part.reading)
    values = part.reading.values
    folded = sorted({value.casefold() for value in values if not value.isdecimal()})
    # A final stop keeps a folded spelling from being taken for an exact one.
    examples = [None, UNSEEN_CATEGORY, *(f"{key}." for key in folded), *values]

    def combine(patterns: list[str]) -> str:
        return _write_part_pattern(part, patterns)

    any_token = [r"0*\d+", f"[{_LETTERS}]+" if part.split == "runs" else f"[0-9{_LETTERS}]+"]
    rows = graph.cast(graph("RegexFullMatch", texts, pattern=combine(any_token)), np.int64)
    loose = [(write_caseless_pattern(key), row) for row, key in enumerate(folded, 2)]
    patterns = [f"0*{value}" if value.isdecimal() else escape(value) for value in values]
    exact = [(pattern, row) for row, pattern in enumerate(patterns, 2 + len(folded))]
    found = match_choices(graph, texts, loose, rows, combine)
    found = match_choices(graph, texts, exact, found, combine)
    features = part.reading.transform_texts(np.array(examples, object))
    return graph("Gather", features.ravel().astype(np.float32), found)


def _encode_number(graph: Graph, texts: str, part: Part, number: Number) -> str:
    """Add nodes that read a numeric `part` of the `texts`, by one pattern per bit of a digit."""
    is_number = graph("RegexFullMatch", texts, pattern=_write_part_pattern(part, [r"0*\d+"]))
    total = graph("Where", is_number, np.float64(0), np.float64(np.nan))
    for power in range(MAX_DIGITS):
        for bit in (1, 2, 4, 8):
            digits = "".join(str(digit) for digit in range(10) if digit & bit)
            pattern = _write_part_pattern(part, [rf"0*\d*[{digits}]\d{{{power}}}"])
            matches = graph("RegexFullMatch", texts, pattern=pattern)
            value = graph("Where", matches, np.float64(bit * 10**power), np.float64(0))
            total = graph("Add", total, value)
    return graph.rescale(total, number.shift, number.scale)


def _write_part_pattern(part: Part, patterns: list[str]) -> str:
    """Return the pattern of the codes whose `part` matches one of `patterns`.

    Those of the `patterns` that stand for digits start with "0*".
    """
    if part.split == "fields":
        before = f"{_SEPARATOR}*(?:[0-9{_LETTERS}]+{_SEPARATOR}+){{{part.index}}}"
        return f"(?s){before}(?:{'|'.join(patterns)})(?:{_SEPARATOR}.*)?"
    options = []
    for are_digits, characters in ((True, "0-9"), (False, _LETTERS)):
        if own := "|".join(p for p in patterns if p.startswith("0*") == are_digits):
            before = _write_runs_pattern(part.index, are_digits)
            options.append(f"{before}(?:{own})(?:[^{characters}].*)?")
    return f"(?s){'|'.join(options)}"


def _write_runs_pattern(count: int, digits_follow: bool) -> str:
    """Return the pattern of `count` runs of digits or letters; like runs need a separator."""
    if count == 0:
        return f"{_SEPARATOR}*"
    options = [
        f"{_write_runs_pattern(count - 1, are_digits)}[{characters}]+{_SEPARATOR}"
        + ("+" if are_digits == digits_follow else "*")
        for are_digits, characters in ((True, "0-9"), (False, _LETTERS))
    ]
    return f"(?:{'|'.join(options)})"
