"""Columns of categories and codes, in ONNX.

Each cell is matched to an example text, and the model's own reader says what each example means.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np

from mc3_gpu._after_fit.distill.augmentation import NEW_NAME
from mc3_gpu._after_fit.distill.spellings import known_names
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._after_fit.onnx.parts import encode_part
from mc3_gpu._after_fit.onnx.patterns import (
    choose,
    escape,
    write_exact_pattern,
    write_loose_pattern,
)
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.spelling import MISSING_TEXTS, category_key
from mc3_gpu._tables.words import Category, Rank

# Only loose matching ignores this ending, so it makes an example that matches no name exactly.
LOOSE_ENDING = " 00:00:00."
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def encode_categories(
    graph: Graph, cells: str, column: Column, reader: TypedReader | None, seen: Sequence[str]
) -> tuple[str, str | None]:
    """Add nodes for the string input `cells` (rows, 1), and return the column's features.

    The second result is its codes (rows, 1) if `reader` has names for it. `seen` are spellings
    with compatibility characters, such as "m²", which the patterns do not cover.
    """
    names = known_names(column, reader)
    inner = (r.order if isinstance(r, Rank) else r for r in column.readings)
    categories = [reading for reading in inner if isinstance(reading, Category)]
    loose = sorted({key for category in categories for key in category.loose_codes})
    wide = [name.translate(FULL_WIDTH) for category in categories for name in category.values]
    # These come before the other patterns, which they may match too.
    special = sorted(
        {*MISSING_TEXTS, *column.literals, *(unicodedata.normalize("NFC", s) for s in seen)}
    )
    listed = list(dict.fromkeys([*names, *special, *wide]))
    examples = [*listed, *(key + LOOSE_ENDING for key in loose), NEW_NAME]
    row_of = {text: row for row, text in enumerate(listed)}

    table = _read(examples, column, reader)
    rows = graph.looked_up(cells, listed, np.r_[np.arange(len(listed)), -1])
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
            found = choose(graph, texts, choices, found)
        features = look_up(graph("ScatterND", rows, unlisted, found))
        for place, reading in enumerate(column.readings):
            if isinstance(reading, Part):
                is_missing = graph(
                    "Gather", np.array([not column.spell_value(e) for e in examples]), found
                )
                part = graph(
                    "Where", is_missing, np.float32(np.nan), encode_part(graph, texts, reading)
                )
                targets = graph("Add", unlisted, np.array([0, place], np.int64))
                features = graph("ScatterND", features, targets, part)
        return features

    # Patterns are slow, so they run only on the cells that are not listed, if there are any.
    any_unlisted = graph("Less", graph("ReduceMin", rows, keepdims=0), np.int64(0))
    features = graph.branch(any_unlisted, match_patterns, lambda: look_up(rows))
    width = len(column.readings)  # each gives one feature
    if table.shape[1] == width:
        return features, None
    return graph.columns(features, range(width)), graph.columns(features, [width])


def _read(examples: list[str], column: Column, reader: TypedReader | None) -> np.ndarray:
    """Return the float32 features of `examples`, followed by their code if `reader` has one."""
    texts = np.array(list(map(column.spell_value, examples)), object)
    blocks = [reading.transform_texts(texts) for reading in column.readings]
    if reader is not None and column.position in reader.named:
        names = reader.names[reader.named.index(column.position)]
        known = {name: code for code, name in enumerate(names)}
        # After the names come a code for missing values, and one for new names.
        codes = [known.get(category_key(t), len(names) + 1) if t else len(names) for t in texts]
        blocks.append(np.array(codes)[:, None])
    return np.hstack(blocks).astype(np.float32)


def _find_exact_names(names: list[str], column: Column, reader: TypedReader | None) -> list[str]:
    """Return the `names` that mean more than their loose spellings do, and so need a pattern."""
    names = [name for name in names if name not in column.literals]
    if not names:
        return []
    exact = _read(names, column, reader)
    loose = _read([name + LOOSE_ENDING for name in names], column, reader)
    same = ((exact == loose) | (np.isnan(exact) & np.isnan(loose))).all(axis=1)
    return [name for name, is_same in zip(names, same, strict=True) if not is_same]
