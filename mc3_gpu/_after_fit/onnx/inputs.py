"""The ONNX graph's inputs, one for each used column, and their encoding as a table."""

from __future__ import annotations

import unicodedata

import numpy as np

from mc3_gpu._after_fit.onnx.categories import SPLITS, encode_categories
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import DAY, Date
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.numeric import LARGEST, Number
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.words import Category, Frequency, Rank

MAX_LISTED = 10
# The year 5138. Milliseconds and finer units lie beyond it.
MAX_SECONDS = 1e11


def input_names(encoder: TableEncoder, outputs: tuple[str, ...]) -> list[str]:
    """Return the input name of each used column, or raise if a graph cannot read the table."""
    given = encoder.feature_names_in or [f"x{j}" for j in range(encoder.n_features_in)]
    names = [given[column.position] for column in encoder.used]
    pairs = list(zip(names, encoder.used, strict=True))
    if not names:
        raise ValueError("The model reads no column, so a graph would have no input.")
    if unsupported := [f"{name!r} ({c.kind})" for name, c in pairs if not _is_supported(c)]:
        listed = ", ".join(unsupported[:MAX_LISTED]) + ", ..." * (len(unsupported) > MAX_LISTED)
        raise ValueError(
            f"An ONNX graph reads numbers, dates, categories and codes without units or signs, and "
            f"cannot read {listed}. Refit without these columns or with numbers or categories "
            "made from them, or serve the distilled model in Python."
        )
    if clashes := [name for name in names if name in ("", *outputs)]:
        raise ValueError(
            f"Column {clashes[0]!r} cannot name an input of the graph, whose outputs are "
            f"{outputs}. Rename it, and refit."
        )
    return names


def encode_inputs(
    graph: Graph,
    names: list[str],
    encoder: TableEncoder,
    reader: TypedReader | None,
    other_spellings: dict[int, list[str]],
) -> tuple[str, list[str]]:
    """Add the inputs `names`, and nodes that encode and impute them as `encoder` does.

    Return the tensor of the encoded table, and those of the codes of `reader`'s high-cardinality
    columns. `other_spellings` is the result of `find_other_spellings`.
    """
    blocks, codes = [], {}
    for name, column in zip(names, encoder.used, strict=True):
        parser = column.readings[0]
        if isinstance(parser, Date):
            blocks.append(_encode_date(graph, graph.add_input(name, np.float64), parser))
        elif isinstance(parser, Number) and (parser.shift, parser.scale) == (0, 1):
            blocks.append(graph.add_input(name, np.float32))
        elif isinstance(parser, Number):  # float32 would lose these values
            numbers = graph.add_input(name, np.float64)
            blocks.append(graph.rescale(numbers, parser.shift, parser.scale))
        else:
            spellings = [text.strip() for text in other_spellings.get(column.position, [])]
            spellings = [s for s in spellings if not unicodedata.is_normalized("NFKC", s)]
            cells = graph.add_input(name, object)
            block, codes[column.position] = encode_categories(
                graph, cells, column, reader, spellings
            )
            blocks.append(block)
    table = graph.concat(blocks)
    bounded = graph("Clip", table, np.float32(-LARGEST), np.float32(LARGEST))
    usual = np.float32(np.nan) if encoder.usual is None else encoder.usual.astype(np.float32)
    named = [str(codes[position]) for position in (reader.named if reader else [])]
    return graph("Where", graph("IsNaN", table), usual, bounded), named


def _is_supported(column: Column) -> bool:
    """Return whether ONNX operators can do the work of all of the column's parsers."""
    return all(
        isinstance(parser, Number | Date | Category | Rank | Frequency)
        or (isinstance(parser, Part) and parser.split in SPLITS)
        for parser in column.readings
    )


def _encode_date(graph: Graph, seconds: str, date: Date) -> str:
    """Add nodes from float64 `seconds` (rows, 1) to the date's trend and calendar parts."""

    def apply(operator: str, value: str, number: int) -> str:
        return graph(operator, value, np.int64(number))

    # An index out of range is the only way for a graph to fail. The error quotes the node's name.
    too_large = graph("Greater", graph("Abs", seconds), np.float64(MAX_SECONDS))
    too_large = graph.cast(too_large, np.int64)
    zeros = graph("Gather", np.zeros(1), too_large, name=f"{seconds} must be seconds since 1970")
    seconds = graph("Add", seconds, zeros)

    filled = graph.fill_missing(seconds, np.float64(0))
    whole_days = graph("Floor", graph("Div", filled, np.float64(DAY)))
    days = graph.cast(whole_days, np.int64)
    of_era = apply("Mod", apply("Add", days, 719_468), 146_097)
    ordinary = graph("Sub", of_era, apply("Div", of_era, 1460))
    ordinary = graph("Add", ordinary, apply("Div", of_era, 36_524))
    year = apply("Div", graph("Sub", ordinary, apply("Div", of_era, 146_096)), 365)
    leap_days = graph("Sub", apply("Div", year, 4), apply("Div", year, 100))
    of_year = graph("Sub", of_era, graph("Add", apply("Mul", year, 365), leap_days))
    # 2000 is a leap year, so the 366 days from the March before it cover any year.
    dates = np.datetime64("1999-03-01") + np.arange(366)
    months = dates.astype("datetime64[M]")
    of_day = graph("Sub", seconds, graph("Mul", whole_days, np.float64(DAY)))

    def encode(part: str) -> str:
        if part == "trend":
            return graph.rescale(seconds, date.origin, DAY)
        if part == "hour":
            return graph.rescale(of_day, 0, 3600)
        if part == "weekday":
            return graph.cast(apply("Mod", apply("Add", days, 3), 7), np.float32)
        table = months.astype(int) % 12 if part == "month" else (dates - months).astype(int)
        return graph("Gather", (table + 1).astype(np.float32), of_year)

    features = graph.concat([encode(part) for part in date.parts])
    return graph("Where", graph("IsNaN", seconds), np.float32(np.nan), features)
