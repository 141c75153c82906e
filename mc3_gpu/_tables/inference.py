"""Decides how to read a column, from its values and its name. The target plays no part."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._plain import plain
from mc3_gpu._tables.cells import Numbers, Texts
from mc3_gpu._tables.dates import Date, fit_date, looks_like_date, parse_dates
from mc3_gpu._tables.numeric import Extent, Number, fit_numbers, infinity_error, sample_of
from mc3_gpu._tables.parts import Part, common_shape, part_of
from mc3_gpu._tables.spelling import BOOLEANS, is_gap, parse_numbers
from mc3_gpu._tables.words import MAX_CODES, Category, Frequency, Words, keyed

Reading: TypeAlias = Number | Date | Category | Frequency | Words | Part

FEW_VALUES = 32
PROBED_VALUES = 500
# Numbers or dates may be mixed with a few words ("unknown"), or with rare typing mistakes.
STRAY_VALUES = 5
STRAY_SHARE = 0.02
MAX_REMEMBERED_STRAYS = 1000
SHARE_WITH_A_UNIT = 0.8
# Above this share of distinct values among the rows, a value says nothing about other rows.
NEARLY_UNIQUE = 0.95

_UNIT = re.compile(r"\d ?([^\d\s.,][^\d]{0,15})$")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(row)?id|index|unnamed: 0)|.*[a-z0-9](Id|ID)")


@plain("table_column")
@dataclass
class Column:
    """How the input column at `position` is read. Without readings, it is dropped.

    `strays` are the texts among its numbers or dates that training read as gaps.
    """

    position: int
    kind: str
    readings: list[Reading] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)

    @property
    def categories(self) -> tuple[int, ...]:
        return tuple(codes for reading in self.readings for codes in reading.categories)

    def describe(self) -> str:
        notes = [reading.describe() for reading in self.readings] or ["dropped"]
        if self.strays:
            notes.append(f"text such as {self.strays[0][:20]!r} is a gap")
        return "; ".join(filter(None, notes))


def infer_column(cells: Numbers | Texts, position: int, name: str | None) -> Column:
    if isinstance(cells, Numbers):
        return _numeric_column(cells, position, name)
    counts: Counter[str] = Counter()
    for text, count in cells.counts().items():
        if text is not None:
            counts[text] += count
    if not counts:
        return Column(position, "empty")
    if not cells.categorical and (column := _parsed_column(cells, counts, position, name)):
        return column
    if len(counts) == 1 and counts.total() == len(cells.codes):
        return Column(position, "constant")
    return Column(position, *_text_readings(counts))


def label(position: int, name: str | None) -> str:
    """A column as messages name it."""
    return str(position) if name is None else repr(name)


def _numeric_column(cells: Numbers, position: int, name: str | None) -> Column:
    values = cells.values[:, None]
    extent = Extent.of([values])
    if extent.infinite[0]:
        raise infinity_error(label(position, name))
    if not extent.varies[0]:
        return Column(position, "empty" if extent.empty[0] else "constant")
    if cells.kind == "time":
        return Column(position, "date", [fit_date(cells.values)])
    if _is_row_id(cells.values, name):
        return Column(position, "identifier")
    return Column(position, cells.kind, [*fit_numbers(sample_of(values), extent)])


def _is_row_id(values: Array, name: str | None) -> bool:
    """Distinct integers may be years or prices, so the name has to say that they are not."""
    if name is None or len(values) <= FEW_VALUES:
        return False
    if not _ID_NAME.fullmatch(name):  # "passengerid" counts up; "paid" does not
        return name.lower().endswith("id") and bool((values[1:] - values[:-1] == 1).all())
    xp = array_namespace(values)
    return bool((values == xp.floor(values)).all()) and len(xp.unique(values)) == len(values)


def _parsed_column(
    cells: Texts, counts: Counter[str], position: int, name: str | None
) -> Column | None:
    """The column as numbers or dates, if that is what its text spells."""
    texts = [text for text in counts if not is_gap(text)]
    probe = _probe(texts)
    spelling = _number_spelling(probe)
    dates, day_first, ambiguous = False, False, False
    if 2 * _parsed(spelling.parse(probe)) > len(probe):
        values = spelling.parse(cells.values)
    elif 2 * sum(map(looks_like_date, probe)) > len(probe):
        dates = True
        values, day_first, ambiguous = _dates_in_likelier_order(cells.values)
    else:
        return None

    strays = sorted({text for text in cells.values[np.isnan(values)] if not is_gap(text)})
    rare = sum(counts[text] for text in strays) <= STRAY_SHARE * counts.total()
    if not rare and (len(texts) <= FEW_VALUES or len(strays) > STRAY_VALUES):
        return None
    if ambiguous:
        warnings.warn(
            f"The dates in column {label(position, name)}, such as {probe[0]!r}, can be read day "
            f"first or month first, and were read {'day' if day_first else 'month'} first. "
            "To settle it, write them as YYYY-MM-DD.",
            stacklevel=2,
        )
    numbers = Numbers(to_device(values, array_namespace(cells.codes))[cells.codes])
    if dates:
        numbers.kind = "time"
    elif all(text.lower() in BOOLEANS for text in texts):
        numbers.kind = "boolean"
    column = _numeric_column(numbers, position, name)
    for reading in column.readings:
        if isinstance(reading, Number):
            reading.decimal, reading.unit = spelling.decimal, spelling.unit
        elif isinstance(reading, Date):
            reading.day_first = day_first
    column.strays = strays[:MAX_REMEMBERED_STRAYS]
    return column


def _number_spelling(texts: list[str]) -> Number:
    """The decimal mark and the unit, as in "12,5 kg", under which most texts are numbers."""
    units = Counter(match[1] for text in texts if (match := _UNIT.search(text)))
    common = [unit for unit, count in units.items() if count > SHARE_WITH_A_UNIT * len(texts)]
    spellings = [Number(decimal=mark, unit=unit) for unit in ["", *common] for mark in ".,"]
    return max(spellings, key=lambda spelling: _parsed(spelling.parse(texts)))


def _dates_in_likelier_order(texts: np.ndarray) -> tuple[np.ndarray, bool, bool]:
    """The times, whether the day comes first, and whether that is only a guess."""
    by_month, by_day = parse_dates(texts, False), parse_dates(texts, True)
    if _parsed(by_month) != _parsed(by_day) or np.array_equal(by_month, by_day, equal_nan=True):
        day_first, ambiguous = _parsed(by_day) > _parsed(by_month), False
    else:
        day_first, ambiguous = any("." in text[:3] for text in texts if text), True
    return by_day if day_first else by_month, day_first, ambiguous


def _parsed(values: np.ndarray) -> int:
    return int((~np.isnan(values)).sum())


def _probe(texts: list[str]) -> list[str]:
    return sorted(texts)[:: max(1, len(texts) // PROBED_VALUES)]


def _text_readings(counts: Counter[str]) -> tuple[str, list[Reading]]:
    unique = len(counts) > NEARLY_UNIQUE * counts.total()
    whole: list[Reading] = [*_category_readings(counts)]
    if len(counts) <= FEW_VALUES and whole:
        return "category", whole
    probe = _probe(list(counts))
    spaces = np.mean([text.count(" ") for text in probe])
    coded = 2 * sum(bool(re.search(r"\d", text)) for text in probe) > len(probe)
    shape = common_shape(probe) if coded or spaces < 0.5 else None
    if shape is not None and spaces < 2:
        parts = _part_readings(counts, *shape, unique)
        if parts:
            return "code", whole + parts
    elif spaces >= 0.5 and (len(counts) >= MAX_CODES or 2 * len(counts) > counts.total()):
        return "text", [*whole, Words.fit(counts)]
    return ("category", whole) if whole else ("identifier", [])


def _category_readings(counts: Counter[str]) -> list[Category | Frequency]:
    counts = keyed(counts)
    if len(counts) > max(1, NEARLY_UNIQUE * counts.total()):
        return []
    category = Category.fit(counts)
    readings: list[Category | Frequency] = [category] if category.values else []
    if len(counts) > FEW_VALUES and len(set(counts.values())) > 1:
        readings.append(Frequency.fit(counts))
    return readings


def _part_readings(counts: Counter[str], split: str, size: int, unique: bool) -> list[Reading]:
    readings: list[Reading] = []
    for index in range(size):
        parts: Counter[str] = Counter()
        for text, count in counts.items():
            if (part := part_of(text, split, index)) is not None:
                parts[part] += count
        # Of an identifier, only a part that many rows share can mean anything.
        if len(parts) < 2 or (unique and len(parts) > min(MAX_CODES, counts.total() / 10)):
            continue
        digits = [part for part in parts if part.isdecimal() and len(part) < 16]
        if sum(parts[part] for part in digits) >= (1 - STRAY_SHARE) * parts.total():
            values = parse_numbers(digits)[:, None]
            readings.append(Part(split, index, fit_numbers(values, Extent.of([values]))[0]))
        else:
            readings += [Part(split, index, reading) for reading in _category_readings(parts)]
    return readings
