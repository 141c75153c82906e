"""`Column`, the fitted transformer of one input column, and `Record`, which nests columns."""

from __future__ import annotations

import datetime
import decimal
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mc3_gpu._device import Array, array_namespace, namespace, to_device
from mc3_gpu._tables.cells import NumberCells, Texts, read_cells
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.inputs import Table, on_device
from mc3_gpu._tables.lists import Tags, Vector, is_long_vector, stack_vector_cells
from mc3_gpu._tables.numeric import Number, make_infinity_error
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.records import format_field_name, parse_records, tabulate_records
from mc3_gpu._tables.spelling import as_text, is_missing_text
from mc3_gpu._tables.words import Category, Frequency, Rank, Words, list_first
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import warn_user


@serializable("record_column")
@dataclass
class Record:
    """Parser for dicts. The value under each of `keys` goes to the matching one of `columns`."""

    keys: list[str]
    columns: list[Column]

    @property
    def categories(self) -> tuple[int, ...]:
        """The number of categories in each feature of each key; 0 for a number."""
        return tuple(codes for column in self.columns for codes in column.categories)

    def transform(self, table: Table, position: int, name: str) -> Array:
        """Transform the column of `table` at `position` to (n, outputs), on the table's device."""
        fields = tabulate_records(parse_records(table, position), self.keys)
        blocks = [
            column.transform(fields, place, format_field_name(name, key))
            for place, (key, column) in enumerate(zip(self.keys, self.columns, strict=True))
        ]
        return to_device(np.hstack(blocks), namespace("cuda" if on_device(table) else "cpu"))

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Return the features of all keys for each dict, which is given as text."""
        return self.transform(texts[:, None], 0, "")

    def describe(self) -> str:
        """Return a note for `columns()` that names the first keys."""
        return "by key: " + list_first(self.keys)


Parser: TypeAlias = (
    Number | Date | Category | Rank | Frequency | Words | Part | Tags | Vector | Record
)


@serializable("table_column")
@dataclass
class Column:
    """Transforms the input column at `position` into one or more output columns.

    `kind` is its type as shown to the user, such as "date". `readings` holds its parsers, whose
    outputs are concatenated; without any, the column is dropped. `strays` holds the common texts
    among numbers or dates that training could not parse, and `has_rare_strays` says that there were
    others. `literals` are declared categories, such as "3.10" or "NA", that normalisation would
    merge with another or make missing. `coverage` is the fraction of training values with a known
    category, tag, part or key, or None if it was not measured.
    """

    position: int
    kind: str
    readings: list[Parser] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    literals: list[str] = field(default_factory=list)
    has_rare_strays: bool = False
    coverage: float | None = None

    @property
    def categories(self) -> tuple[int, ...]:
        """The number of category codes of each output column, or 0 for a numeric one."""
        return tuple(codes for parser in self.readings for codes in parser.categories)

    def describe(self) -> str:
        """Return the note for `columns()` on how this column is read, or that it is dropped."""
        notes = [parser.describe() for parser in self.readings] or ["dropped"]
        if self.strays:
            notes.append(f"text such as {self.strays[0][:20]!r} is missing")
        return "; ".join(filter(None, notes))

    def as_texts(self, table: Table, position: int) -> Texts:
        """Return the column of `table` at `position`, spelled as this column's categories are."""
        cells = read_cells(table, position, exact=True)
        cells = cells.as_texts() if isinstance(cells, NumberCells) else cells
        return Texts(cells.codes, self.spell_values(cells))

    def spell_values(self, cells: Texts) -> np.ndarray:
        """Return `cells.values`, with any `literals` in quotes so that they stay distinct."""
        if not self.literals:
            return cells.values
        return np.array([*map(self.spell_value, cells.originals), None], dtype=object)

    def spell_value(self, value: Any) -> str | None:
        """Return one cell as normalised text, or quoted if it is a literal; None if missing."""
        literal = isinstance(value, str) and value.strip() in self._literals
        return f'"{value.strip()}"' if literal else as_text(value)

    @cached_property
    def _literals(self) -> set[str]:
        return set(self.literals)

    def transform(self, table: Table, position: int, name: str) -> Array:
        """Transform the column of `table` at `position` to (n, outputs), on the table's device.

        `name` is the column's name in warnings and errors.
        """
        first = self.readings[0]
        if isinstance(first, Record):
            return first.transform(table, position, name)
        if is_long_vector(first) and self.readings == [Vector(len(first.categories))]:
            values = stack_vector_cells(table, position)
            if values is not None and values.shape[1] == len(first.categories):
                return values
        cells = read_cells(table, position, not isinstance(first, Number | Date | Tags | Vector))
        if isinstance(cells, NumberCells):
            if bool(array_namespace(cells.values).isinf(cells.values).any()):
                raise make_infinity_error(name)
            if isinstance(first, Date) and cells.kind == "time":
                return first.transform_values(first.to_utc(cells.values, cells.zone, name))
            mismatched = cells.kind == "time" or (cells.kind == "duration" and _has_unit(first))
            if isinstance(first, Number) and not mismatched:
                return first.transform_values(cells.values)
            cells = cells.as_texts()
        if isinstance(first, Number | Date):
            distinct = first.transform_values(self._parse_texts(first, cells, name))
        else:
            texts = self.spell_values(cells)
            blocks = [parser.transform_texts(texts) for parser in self.readings]
            distinct = np.concatenate(blocks, axis=1)
            if isinstance(last := self.readings[-1], Vector):
                unparsed = texts[np.isnan(blocks[-1]).all(axis=1)]
                if (size := last.find_other_size(unparsed)) is None:
                    self._warn_of_unparsed(unparsed, name)
                else:
                    warn_user(
                        f"Column {name} had lists of length {last.size} in training, and holds one "
                        f"of length {size}, which is read as missing. Use the length of training."
                    )
        return to_device(distinct.astype(np.float32), array_namespace(cells.codes))[cells.codes]

    def _parse_texts(self, parser: Number | Date, cells: Texts, name: str) -> np.ndarray:
        """Parse each distinct value of `cells` to a number or to epoch seconds, or else NaN.

        Warns of text that does not parse, and raises ValueError for infinity.
        """
        texts = cells.values
        if ignored := set(self.strays):
            texts = np.array([None if text in ignored else text for text in texts], dtype=object)
        values = parser.parse(texts, name)
        if isinstance(parser, Number):
            # Real numbers among the text have no decimal mark to mistake.
            for row, value in enumerate(cells.originals):
                if isinstance(value, float | np.floating | decimal.Decimal):
                    values[row] = value
                elif isinstance(value, datetime.timedelta) and texts[row] and not parser.unit:
                    values[row] = value.total_seconds()
        elif not self.has_rare_strays and len(unparsed := np.flatnonzero(np.isnan(values))):
            values[unparsed] = parser.parse_serial_numbers(texts[unparsed], name)
        if np.isinf(values).any():
            raise make_infinity_error(name)
        self._warn_of_unparsed(texts[np.isnan(values)], name)
        return values

    def _warn_of_unparsed(self, texts: np.ndarray, name: str) -> None:
        """Warn that `texts` are read as missing, unless training had such stray text too."""
        if not self.has_rare_strays and (
            unparsed := [text for text in texts if not is_missing_text(text)]
        ):
            warn_user(
                f"Column {name} is read as {self.kind}s, but holds text such as "
                f"{min(unparsed)[:40]!r}, which is read as missing."
            )


def _has_unit(parser: Parser) -> bool:
    return isinstance(parser, Number) and bool(parser.unit)


def format_column_name(position: int, name: str | None) -> str:
    """Return a column's quoted name for a message, or its position if it has none."""
    return str(position) if name is None else repr(name)
