"""The plan for one column, made at `fit`, and following it."""

from __future__ import annotations

import datetime
import decimal
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._tables.cells import Numbers, Texts, read_cells
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.lists import Tags, Vector, is_long_vector, stack_vector_cells
from mc3_gpu._tables.numeric import Number, infinity_error
from mc3_gpu._tables.parts import Part
from mc3_gpu._tables.records import Record
from mc3_gpu._tables.spelling import as_text, is_missing_text
from mc3_gpu._tables.words import Category, Frequency, Rank, Words
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import warn_user

Parser: TypeAlias = (
    Number | Date | Category | Rank | Frequency | Words | Part | Tags | Vector | Record
)


@serializable("table_column")
@dataclass
class Column:
    """How the input column at `position` is read. Without readings, it is dropped.

    `strays` are the common texts among its numbers or dates that training read as missing values.
    `has_rare_strays` says that there were others, which are not kept. `literals` are declared
    categories, such as "3.10" or "NA", that would pass for another one or for a missing value.
    `coverage` is the share of training's values with a category, tag, part or key that is known.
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
        return tuple(codes for reading in self.readings for codes in reading.categories)

    def describe(self) -> str:
        notes = [reading.describe() for reading in self.readings] or ["dropped"]
        if self.strays:
            notes.append(f"text such as {self.strays[0][:20]!r} is a gap")
        return "; ".join(filter(None, notes))

    def as_texts(self, table: Table, position: int) -> Texts:
        """The column of `table` at `position`, spelled as its categories are."""
        cells = read_cells(table, position, exact=True)
        cells = cells.as_texts() if isinstance(cells, Numbers) else cells
        return Texts(cells.codes, self.spell_values(cells))

    def spell_values(self, cells: Texts) -> np.ndarray:
        """`cells.values`, with the literals in quotes so that they stay apart."""
        if not self.literals:
            return cells.values
        return np.array([*map(self.spell_value, cells.given), None], dtype=object)

    def spell_value(self, value: Any) -> str | None:
        literal = isinstance(value, str) and value.strip() in self._literals
        return f'"{value.strip()}"' if literal else as_text(value)

    @cached_property
    def _literals(self) -> set[str]:
        return set(self.literals)

    def features(self, table: Table, position: int, name: str) -> Array:
        """The output columns (n, width) for the column of `table` at `position`, on its device."""
        first = self.readings[0]
        if isinstance(first, Record):
            return first.encode(table, position, name)
        if is_long_vector(first) and self.readings == [Vector(len(first.categories))]:
            values = stack_vector_cells(table, position)
            if values is not None and values.shape[1] == len(first.categories):
                return values
        cells = read_cells(table, position, not isinstance(first, Number | Date | Tags | Vector))
        if isinstance(cells, Numbers):
            if bool(array_namespace(cells.values).isinf(cells.values).any()):
                raise infinity_error(name)
            if isinstance(first, Date) and cells.kind == "time":
                return first.from_values(first.placed(cells.values, cells.zone, name))
            misfit = cells.kind == "time" or (cells.kind == "duration" and _has_unit(first))
            if isinstance(first, Number) and not misfit:
                return first.from_values(cells.values)
            cells = cells.as_texts()
        if isinstance(first, Number | Date):
            distinct = first.from_values(self._parsed(first, cells, name))
        else:
            texts = self.spell_values(cells)
            blocks = [reading.transform_texts(texts) for reading in self.readings]
            distinct = np.concatenate(blocks, axis=1)
            if isinstance(last := self.readings[-1], Vector):
                unread = texts[np.isnan(blocks[-1]).all(axis=1)]
                if (size := last.other_size(unread)) is None:
                    self._report_unread(unread, name)
                else:
                    warn_user(
                        f"Column {name} had lists of length {last.size} in training, and holds one "
                        f"of length {size}, which is read as a gap. Make them as in training."
                    )
        return to_device(distinct.astype(np.float32), array_namespace(cells.codes))[cells.codes]

    def _parsed(self, reading: Number | Date, cells: Texts, name: str) -> np.ndarray:
        texts = cells.values
        if strays := set(self.strays):
            texts = np.array([None if text in strays else text for text in texts], dtype=object)
        values = reading.parse(texts, name)
        if isinstance(reading, Number):
            # Real numbers among the text have no decimal mark to mistake.
            for row, value in enumerate(cells.given):
                if isinstance(value, float | np.floating | decimal.Decimal):
                    values[row] = value
                elif isinstance(value, datetime.timedelta) and texts[row] and not reading.unit:
                    values[row] = value.total_seconds()
        elif not self.has_rare_strays and len(unread := np.flatnonzero(np.isnan(values))):
            values[unread] = reading.from_serials(texts[unread], name)
        if np.isinf(values).any():
            raise infinity_error(name)
        self._report_unread(texts[np.isnan(values)], name)
        return values

    def _report_unread(self, texts: np.ndarray, name: str) -> None:
        if not self.has_rare_strays and (
            unread := [text for text in texts if not is_missing_text(text)]
        ):
            warn_user(
                f"Column {name} is read as {self.kind}s, but holds text such as "
                f"{min(unread)[:40]!r}, which is read as a gap."
            )


def _has_unit(reading: Parser) -> bool:
    return isinstance(reading, Number) and bool(reading.unit)


def format_column_name(position: int, name: str | None) -> str:
    """A column as messages name it."""
    return str(position) if name is None else repr(name)
