"""From one input for each column to the encoded table."""

from __future__ import annotations

import unicodedata

import numpy as np

from mc3_gpu._after_fit.onnx.categories import encode_categories
from mc3_gpu._after_fit.onnx.dates import encode_date
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._after_fit.onnx.parts import SPLITS
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.numeric import LARGEST, Number
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.words import Category, Frequency, Rank

OUTPUTS = ("label", "probabilities")
MAX_LISTED = 10


def input_names(encoder: TableEncoder) -> list[str]:
    """One for each column in use, or the error that keeps the table out of a graph."""
    given = encoder.feature_names_in or [f"x{j}" for j in range(encoder.n_features_in)]
    names = [given[column.position] for column in encoder.used]
    pairs = list(zip(names, encoder.used, strict=True))
    if not names:
        raise ValueError("The model reads no column, so a graph would have no input.")
    if unread := [f"{name!r} ({c.kind})" for name, c in pairs if not _is_supported(c)]:
        listed = ", ".join(unread[:MAX_LISTED]) + ", ..." * (len(unread) > MAX_LISTED)
        raise ValueError(
            f"An ONNX graph reads numbers, dates, categories and codes without units or signs, and "
            f"cannot read {listed}. Refit without these columns or with numbers or categories "
            "made from them, or serve the distilled model in Python."
        )
    if clashes := [name for name in names if name in ("", *OUTPUTS)]:
        raise ValueError(
            f"Column {clashes[0]!r} cannot name an input of the graph, whose outputs are "
            f"{OUTPUTS}. Rename it, and refit."
        )
    return names


def encoded(
    graph: Graph,
    names: list[str],
    encoder: TableEncoder,
    reader: TypedReader | None,
    seen: dict[int, list[str]],
) -> tuple[str, list[str]]:
    """The table as `encoder.impute` gives it, and the codes of each column that `reader` names.

    `seen` has further spellings, by the column's position.
    """
    blocks, codes = [], {}
    for name, column in zip(names, encoder.used, strict=True):
        first = column.readings[0]
        if isinstance(first, Date):
            blocks.append(encode_date(graph, graph.input(name, np.float64), first))
        elif isinstance(first, Number) and (first.shift, first.scale) == (0, 1):
            blocks.append(graph.input(name, np.float32))
        elif isinstance(first, Number):  # float32 would lose these values
            blocks.append(graph.rescale(graph.input(name, np.float64), first.shift, first.scale))
        else:
            spellings = [text.strip() for text in seen.get(column.position, [])]
            spellings = [s for s in spellings if not unicodedata.is_normalized("NFKC", s)]
            cells = graph.input(name, object)
            block, codes[column.position] = encode_categories(
                graph, cells, column, reader, spellings
            )
            blocks.append(block)
    table = graph.joined(blocks)
    bounded = graph("Clip", table, np.float32(-LARGEST), np.float32(LARGEST))
    usual = np.float32(np.nan) if encoder.usual is None else encoder.usual.astype(np.float32)
    named = [str(codes[position]) for position in (reader.named if reader else [])]
    return graph("Where", graph("IsNaN", table), usual, bounded), named


def _is_supported(column: Column) -> bool:
    return all(
        isinstance(reading, Number | Date | Category | Rank | Frequency)
        or (isinstance(reading, Part) and reading.split in SPLITS)
        for reading in column.readings
    )
