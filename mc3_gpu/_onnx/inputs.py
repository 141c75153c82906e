"""From one input for each column to the encoded table.

A category is looked up among its spellings, and the model's own reader says what each one means.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mc3_gpu._distill.canonical import known_names
from mc3_gpu._distill.lacking import NEW_NAME
from mc3_gpu._insight.probe import Probe
from mc3_gpu._insight.profile import first_features
from mc3_gpu._onnx.graph import Graph
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.numeric import LARGEST, Number
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.spelling import GAPS
from mc3_gpu._tables.words import Category, Frequency, Rank
from mc3_gpu._views.typed import TypedReader
from mc3_gpu._warn import warn_user

OUTPUTS = ("label", "probabilities")
# Of a column with more names, only the spellings that were seen are listed.
MAX_RESPELLED = 1000
MAX_LISTED = 10


def input_names(encoder: TableEncoder) -> list[str]:
    """One for each column in use, or the error that keeps the table out of a graph."""
    given = encoder.feature_names_in or [f"x{j}" for j in range(encoder.n_features_in)]
    names = [given[column.position] for column in encoder.used]
    pairs = list(zip(names, encoder.used, strict=True))
    if not names:
        raise ValueError("The model reads no column, so a graph would have no input.")
    if unread := [f"{name!r} ({c.kind})" for name, c in pairs if not (_number(c) or _named(c))]:
        listed = ", ".join(unread[:MAX_LISTED]) + ", ..." * (len(unread) > MAX_LISTED)
        raise ValueError(
            f"An ONNX graph reads numbers and categories, and cannot read {listed}. Refit without "
            "these columns or with numbers or categories made from them, or serve the distilled "
            "model in Python."
        )
    if clashes := [name for name in names if name in ("", *OUTPUTS)]:
        raise ValueError(
            f"Column {clashes[0]!r} cannot name an input of the graph, whose outputs are "
            f"{OUTPUTS}. Rename it, and refit."
        )
    for name, column in pairs:
        if (number := _number(column)) and number.shift:
            warn_user(
                f"Column {name!r} varies little for its size, so the graph's float32 input may "
                f"lose what the model goes by. Subtract {number.shift:.6g} from it, and refit."
            )
        if any(isinstance(reading, Part) for reading in column.readings):
            warn_user(
                f"Column {name!r} holds codes, whose parts the model reads too. The graph cannot "
                "split text, so its answer differs for a code that training had at most once. "
                "Where those matter, split the column into its parts, and refit."
            )
    return names


def encoded(
    graph: Graph,
    names: list[str],
    probe: Probe,
    reader: TypedReader | None,
    seen: dict[int, list[str]],
) -> tuple[str, list[str]]:
    """The table as `encoder.filled` gives it, and the codes of each column that `reader` names.

    `seen` has further spellings, by the column's position.
    """
    encoder = probe.encoder
    spellings = {
        c.position: _spellings(known_names(c, reader), seen.get(c.position, []))
        for c in encoder.used
        if not _number(c)
    }
    raw, codes = _meanings(probe, reader, spellings)
    blocks, named = [], {}
    starts = first_features(encoder).tolist()
    for name, column, start in zip(names, encoder.used, starts, strict=True):
        if number := _number(column):
            blocks.append(_rescaled(graph, graph.input(name, np.float32), number))
            continue
        cells, keys = graph.input(name, object), spellings[column.position]
        for feature in range(start, start + len(column.categories)):
            blocks.append(graph.looked_up(cells, keys, raw[: len(keys) + 1, feature]))
        if column.position in codes:
            own = codes[column.position][: len(keys) + 1]
            named[column.position] = graph.looked_up(cells, keys, own)
    table = graph.joined(blocks)
    bounded = graph("Clip", table, np.float32(-LARGEST), np.float32(LARGEST))
    usual = np.float32(np.nan) if encoder.usual is None else encoder.usual.astype(np.float32)
    return graph("Where", graph("IsNaN", table), usual, bounded), [named[p] for p in codes]


def _meanings(
    probe: Probe, reader: TypedReader | None, spellings: dict[int, list[str]]
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The encoded rows and the codes, for each column's spellings and then a new name."""
    count = 1 + max(map(len, spellings.values()), default=1)
    cells = {position: np.zeros(count) for position in probe.positions}
    for position, keys in spellings.items():
        cells[position] = np.array(keys + [NEW_NAME] * (count - len(keys)), object)
    table = probe.table(pd.DataFrame(cells))
    raw = probe.encoder.transform(table)
    if reader is None or not reader.named:
        return raw, {}
    names = reader.reading(table, probe.encoder)(slice(None)).names
    assert names is not None
    return raw, dict(zip(reader.named, names.T, strict=True))


def _spellings(names: Sequence[str], seen: list[str]) -> list[str]:
    spellings = [*names, *seen, *sorted(GAPS), " "]
    for name in names if len(names) <= MAX_RESPELLED else []:
        spellings += [name.lower(), name.upper(), name.title(), name.capitalize()]
        spellings += [f" {name}", f"{name} ", unicodedata.normalize("NFD", name)]
        spellings += [f"{name}.0"] * name.removeprefix("-").isdecimal()
        spellings += ["0", "1", "false", "true", "False", "True"] * (name in ("1", "true"))
    return list(dict.fromkeys(spellings))


def _rescaled(graph: Graph, value: str, number: Number) -> str:
    if number.shift == 0 and number.scale == 1:
        return value
    moved = graph("Sub", graph.cast(value, np.float64), np.float64(number.shift))
    return graph.cast(graph("Div", moved, np.float64(number.scale)), np.float32)


def _number(column: Column) -> Number | None:
    first = column.readings[0]
    return first if isinstance(first, Number) else None


def _named(column: Column) -> bool:
    """Codes that recur are names too, whose parts come with the lookup."""
    first, readings = column.readings[0], Category | Rank | Frequency | Part
    recurring = isinstance(first, Category | Rank) or column.kind == "category"
    return recurring and all(isinstance(reading, readings) for reading in column.readings)
