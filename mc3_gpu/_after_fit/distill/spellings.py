"""Normalized spellings, so that the way a table is written does not change the student."""

from __future__ import annotations

import unicodedata
from collections import Counter

import pandas as pd

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import NumberCells, read_cells
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import Rank


def canonicalize(cells: pd.DataFrame, encoder: TableEncoder) -> pd.DataFrame:
    """Return `cells`, labelled by position, with numbers as floats and texts normalized."""
    changed = {}
    for column in encoder.used:
        given, parser = cells[column.position], column.readings[0]
        if isinstance(parser, Number) and given.dtype.kind not in "biuf":
            read = read_cells(given.to_frame(), 0)
            numbers = (
                read.values
                if isinstance(read, NumberCells)
                else parser.parse(read.values)[read.codes]
            )
            changed[column.position] = pd.Series(numbers, cells.index)
        elif column.kind == "text":
            texts = column.as_texts(given.to_frame(), 0)
            changed[column.position] = pd.Series(texts.values[texts.codes], cells.index, object)
    return pd.DataFrame({p: changed.get(p, cells[p]) for p in cells}) if changed else cells


def estimate_unseen_rate(cells: pd.Series, column: Column) -> float:
    """Return the fraction of rows whose category, in any spelling, no other row has."""
    counts = column.as_texts(cells.to_frame(), 0).counts()
    counts = counts[counts.index.notna()]
    return float((counts.groupby(counts.index.map(category_key)).sum() == 1).sum() / len(cells))


def list_known_categories(column: Column, reader: TypedReader | None) -> list[str]:
    """Return all categories of `column` that the model tells from an unseen one, unquoted."""
    parsers = (r.order if isinstance(r, Rank) else r for r in column.readings)
    names = [name for parser in parsers for name in getattr(parser, "values", [])]
    if reader is not None and column.position in reader.named:
        names += reader.names[reader.named.index(column.position)]
    return list(dict.fromkeys(filter(None, names + column.literals)))


def find_other_spellings(
    cells: pd.DataFrame, encoder: TableEncoder, reader: TypedReader | None
) -> dict[int, list[str]]:
    """Return, by column position, repeated spellings of known categories that NFKC changes.

    An ONNX graph cannot normalize a character such as "²", so it lists these spellings.
    """
    found: dict[int, list[str]] = {}
    for column in encoder.used:
        if column.kind != "text" and (names := set(list_known_categories(column, reader))):
            counts = Counter(str(cell).strip() for cell in cells[column.position].dropna())
            other = [
                text
                for text, count in counts.items()
                if count > 1
                and not unicodedata.is_normalized("NFKC", text)
                and category_key(column.spell_value(text) or "") in names
            ]
            found |= {column.position: sorted(other)} if other else {}
    return found
