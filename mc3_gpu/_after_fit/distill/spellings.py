"""Cells in one spelling, so that how a table is written does not shape what is made up from it."""

from __future__ import annotations

import unicodedata
from collections import Counter

import pandas as pd

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import Numbers, read_cells
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import Rank


def canonicalize(cells: pd.DataFrame, encoder: TableEncoder) -> pd.DataFrame:
    """Numbers as floats, and texts in one Unicode form. Columns are labelled by position."""
    changed = {}
    for column in encoder.used:
        given, first = cells[column.position], column.readings[0]
        if isinstance(first, Number) and given.dtype.kind not in "biuf":
            read = read_cells(given.to_frame(), 0)
            numbers = (
                read.values if isinstance(read, Numbers) else first.parse(read.values)[read.codes]
            )
            changed[column.position] = pd.Series(numbers, cells.index)
        elif column.kind == "text":
            texts = column.as_texts(given.to_frame(), 0)
            changed[column.position] = pd.Series(texts.values[texts.codes], cells.index, object)
    return pd.DataFrame({p: changed.get(p, cells[p]) for p in cells}) if changed else cells


def share_seen_once(cells: pd.Series, column: Column) -> float:
    """The share of the rows whose name, however it is spelled, no other row has."""
    counts = column.as_texts(cells.to_frame(), 0).counts()
    counts = counts[counts.index.notna()]
    return float((counts.groupby(counts.index.map(category_key)).sum() == 1).sum() / len(cells))


def known_names(column: Column, reader: TypedReader | None) -> list[str]:
    """Every name that the model tells from a new one. A literal comes without its quotes."""
    readings = (r.order if isinstance(r, Rank) else r for r in column.readings)
    names = [name for reading in readings for name in getattr(reading, "values", [])]
    if reader is not None and column.position in reader.named:
        names += reader.names[reader.named.index(column.position)]
    return list(dict.fromkeys(filter(None, names + column.literals)))


def find_other_spellings(
    cells: pd.DataFrame, encoder: TableEncoder, reader: TypedReader | None
) -> dict[int, list[str]]:
    """By position, the known categories that several rows write with characters such as "²"."""
    found: dict[int, list[str]] = {}
    for column in encoder.used:
        if column.kind != "text" and (names := set(known_names(column, reader))):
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
