"""Decides how to read a column, from its values and its name. The target plays no part."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._tables.cells import Numbers, Texts, read_cells
from mc3_gpu._tables.columns import Column, Parser, format_column_name
from mc3_gpu._tables.dates import AS_ISO, Date, date_spelling, fit_date, other_spelling
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.lists import (
    Tags,
    Vector,
    are_abridged,
    are_lists,
    is_long_vector,
    list_readings,
    stack_vector_cells,
    tick_separator,
)
from mc3_gpu._tables.numeric import Extent, Number, fit_numbers, infinity_error, subsample_rows
from mc3_gpu._tables.parts import BOUNDS, Part, common_shape, extract_part, units_of
from mc3_gpu._tables.readable import find_unknown
from mc3_gpu._tables.records import Record, find_keys, parse_record, parse_records, tabulate_records
from mc3_gpu._tables.spelling import BOOLEANS, category_key, count_decimal_marks, is_missing_text
from mc3_gpu._tables.words import (
    MAX_CODES,
    Category,
    Frequency,
    Rank,
    Words,
    merge_spellings,
    share_a_vocabulary,
    split_words,
    unspaced_length,
)
from mc3_gpu._utils.warn import warn_user

FEW_VALUES = 32
PROBED_VALUES = 500
# Numbers or dates may be mixed with a few words ("unknown"), or with rare typing mistakes.
STRAY_VALUES = 5
STRAY_SHARE = 0.02
# Such text is kept in the model only if more than this share of the rows has it.
COMMON_STRAY_SHARE = 0.01
SHARE_WITH_A_UNIT = 0.8
# Above this share of distinct values among the rows, a value says nothing about other rows.
NEARLY_UNIQUE = 0.95
# Values with this many rows each, and fewer words than this, are names.
ROWS_FOR_A_NAME = 2
WORDS_IN_A_SENTENCE = 5

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(row|uu|gu)?id|index|idx|row[ ._]?(names?|no|num|number)|unnamed: 0(\.\d)?"
    r"|\.\.\.1)|.*[a-z0-9](Id|ID)"
)
_RECORD_WITH_A_NUMBER = re.compile(r"""\[?\{.*['"]: ?(-?\d|np\.)""", re.DOTALL)
_TIMESTAMP = re.compile(r"(?=.{,40}$)(?=.*(19|20)\d\d).*\d:\d\d")
_COUNTER_NAME = re.compile(r"(?i).*id|#|row|serial|(s[lr]?[ ._]{0,2})?n[or]\.?|level_0")


def column_at(table: Table, position: int, name: str | None) -> Column:
    vectors = stack_vector_cells(table, position)
    if vectors is not None and (np.fmax.reduce(vectors) > np.fmin.reduce(vectors)).any():
        return Column(position, "vector", [Vector(vectors.shape[1])])
    cells = read_cells(table, position)
    if isinstance(cells, Texts) and not cells.categorical and _are_records(table, position, cells):
        return _record_column(parse_records(table, position), position, name)
    return infer_column(cells, position, name)


def _are_records(table: Table, position: int, cells: Texts) -> bool:
    """Whether most of the column's values are dicts, or the text of dicts."""
    probe = _probe([text for text in cells.values if text])
    if 2 * sum(text[0] == "{" for text in probe) <= len(probe):
        return False
    return 2 * sum(bool(parse_record(text)) for text in probe) > len(probe) or any(
        parse_records(table, position)  # Python prints some values, such as dates, as calls
    )


def _record_column(records: list[dict[str, Any]], position: int, name: str | None) -> Column:
    keys = find_keys(records)
    fields = tabulate_records(records, keys)
    columns = {
        key: column_at(fields, place, f"{name or position}.{key}") for place, key in enumerate(keys)
    }
    kinds = {column.kind for column in columns.values()}
    columns = {key: column for key, column in columns.items() if column.readings}
    if not columns:
        return Column(position, "constant" if kinds == {"constant"} else "identifier")
    # A wrapper, as in {"$date": ...}, is reported as what it holds.
    is_date = [column.kind for column in columns.values()] == ["date"]
    known = [not columns.keys().isdisjoint(record) for record in records if record]
    reading = Record(list(columns), list(columns.values()))
    return Column(
        position, "date" if is_date else "record", [reading], coverage=float(np.mean(known))
    )


def infer_column(cells: Numbers | Texts, position: int, name: str | None) -> Column:
    if isinstance(cells, Numbers):
        spelling = Number(duration=cells.kind == "duration")
        date = Date(0, [], marks="", zone=cells.zone)
        return _numeric_column(cells, date if cells.kind == "time" else spelling, position, name)
    column = Column(position, "empty", literals=_literals(cells) if cells.categorical else [])
    counts: Counter[str] = Counter()
    for text, count in zip(column.spell_values(cells), cells.counts(), strict=True):
        if text is not None:
            counts[text] += count
    if not counts:
        return column
    if not cells.categorical and (parsed := _parsed_column(cells, counts, position, name)):
        return parsed
    if len(counts) == 1 and counts.total() == len(cells.codes):
        return Column(position, "constant")
    if are_abridged(_probe(list(counts))):
        raise ValueError(
            f"Column {format_column_name(position, name)} holds arrays that were cut short with "
            "'...' when they were written as text, so most of their numbers are lost. Save the "
            "table as Parquet, or turn each array into a list before to_csv."
        )
    identifier = bool(_ID_NAME.fullmatch(name or ""))
    column.kind, column.readings = _text_readings(counts, identifier)
    if len(cells.order) > 2 and (levels := _find_levels(column, cells, counts)):
        column.kind = "category"
        column.readings = [*_category_readings(counts), Rank(Category(levels))]
    if not column.readings:
        column.literals = []
    elif column.kind in ("category", "tags", "code"):
        column.coverage = _measure_coverage(column, counts)
    if loss := _loss(column.kind, example := max(counts), identifier):
        warn_user(
            f"Column {format_column_name(position, name)}, with values such as {example[:40]!r}, "
            f"{loss}."
        )
    return column


def _find_levels(column: Column, cells: Texts, counts: Counter[str]) -> list[str]:
    """Return the declared order of the categories, without any that a single row alone had.

    A short scale also keeps the levels that no row had.
    """
    keys = dict.fromkeys(
        category_key(text) for text in map(column.spell_value, cells.order) if text
    )
    rows = merge_spellings(counts)
    return [key for key in keys if rows[key] > 1 or (not rows[key] and len(keys) <= FEW_VALUES)]


def _measure_coverage(column: Column, counts: Counter[str]) -> float:
    """Return the share of a sample of the filled rows that hold something that `column` knows."""
    texts = np.array(list(counts), object)
    rows = np.arange(0, counts.total(), max(1, counts.total() // PROBED_VALUES))
    places = np.searchsorted(np.cumsum(list(counts.values())), rows, side="right")
    distinct, weights = np.unique(places, return_counts=True)
    features = np.hstack([reading.transform_texts(texts[distinct]) for reading in column.readings])
    return float(np.average(~find_unknown(column, features), weights=weights))


def _loss(kind: str, example: str, identifier: bool) -> str | None:
    """What reading a column of text as `kind` leaves unused, and the remedy."""
    if kind == "identifier" and not identifier:
        return (
            "is left out: they differ in nearly every row, and share no part. If it is no "
            "identifier, turn it into numbers or categories"
        )
    if kind == "tags" and _RECORD_WITH_A_NUMBER.match(example):
        return "is read by its words alone. To use its numbers, split it with pd.json_normalize"
    if kind in ("text", "code") and _TIMESTAMP.match(example):
        return f"is read as {kind}. If these are times, write them as YYYY-MM-DD HH:MM:SS"
    return None


def _literals(cells: Texts) -> list[str]:
    """The declared categories that reading would merge with another, or with the gaps."""
    counts = cells.counts().tolist()
    alike: dict[str, set[str]] = {"": {""} if counts[-1] else set()}
    for value, text, count in zip(cells.given, cells.values, counts, strict=False):
        written = value.strip() if isinstance(value, str) else text or ""
        if count > 1:  # the model keeps no value that a single row alone had
            alike.setdefault(category_key(text or ""), set()).add(written)
    return sorted(text for key, texts in alike.items() if len(texts) > 1 for text in texts - {key})


def _numeric_column(
    cells: Numbers, spelling: Number | Date, position: int, name: str | None
) -> Column:
    values = cells.values[:, None]
    extent = Extent.of([values])
    if extent.infinite[0]:
        raise infinity_error(format_column_name(position, name))
    if not extent.varies[0]:
        return Column(position, "empty" if extent.empty[0] else "constant")
    if isinstance(spelling, Date):
        return Column(position, "date", [fit_date(cells.values, spelling)])
    if _is_row_id(cells.values, name):
        return Column(position, "identifier")
    kind = "boolean" if cells.kind == "boolean" else "number"
    return Column(position, kind, [_scaled(spelling, values, extent)])


def _scaled(spelling: Number, values: Array, extent: Extent) -> Number:
    fitted = fit_numbers(subsample_rows(values), extent)[0]
    return replace(spelling, shift=fitted.shift, scale=fitted.scale)


def may_be_an_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name))


def _is_row_id(values: Array, name: str | None) -> bool:
    """Distinct integers may be years or prices, so the name has to say that they are not."""
    if name is None or len(values) <= FEW_VALUES:
        return False
    if not _ID_NAME.fullmatch(name):  # "passengerid" counts up; "paid" does not
        return bool(_COUNTER_NAME.fullmatch(name) and (values[1:] - values[:-1] == 1).all())
    xp = array_namespace(values)
    return bool((values == xp.floor(values)).all()) and len(xp.unique(values)) == len(values)


def _parsed_column(
    cells: Texts, counts: Counter[str], position: int, name: str | None
) -> Column | None:
    """The column as numbers or dates, if that is what its text spells."""
    texts = [text for text in counts if not is_missing_text(text)]
    probe = _probe(texts)
    spelling: Number | Date = _number_spelling(probe) if counts.total() > 1 else Number()
    doubtful = None
    if 2 * _read_by(spelling, probe) <= len(probe):
        if 2 * _read_by(Date(0, []), probe) > len(probe):
            spelling, doubtful = date_spelling(texts)
        elif 2 * _read_by(spelling := other_spelling(probe), probe) <= len(probe):
            return None

    if doubtful:
        raise ValueError(
            f"Column {format_column_name(position, name)} holds dates such as {doubtful!r}, and "
            f"none of them shows which number is the day. {AS_ISO}"
        )
    values = spelling.parse(cells.values)
    strays = sorted({text for text in cells.values[np.isnan(values)] if not is_missing_text(text)})
    rare = sum(counts[text] for text in strays) <= STRAY_SHARE * counts.total()
    if not rare and (len(texts) <= FEW_VALUES or len(strays) > STRAY_VALUES):
        if isinstance(spelling, Date):
            spelling.parse(
                cells.values, format_column_name(position, name)
            )  # raises if the orders are mixed
        return None
    if isinstance(spelling, Number) and (separator := tick_separator(texts, strays)):
        return Column(position, "tags", [*_category_readings(counts), Tags.fit(counts, separator)])
    numbers = Numbers(to_device(values, array_namespace(cells.codes))[cells.codes])
    if all(text.lower() in BOOLEANS for text in texts):
        numbers.kind = "boolean"
    column = _numeric_column(numbers, spelling, position, name)
    if column.readings:
        least = max(1, COMMON_STRAY_SHARE * counts.total())
        column.strays = [text for text in strays if counts[text] > least]
        column.has_rare_strays = len(column.strays) < len(strays)
    return column


def _number_spelling(texts: list[str]) -> Number:
    """The decimal mark and the unit, as in "12,5 kg", under which most texts are numbers."""
    spellings = [Number()]
    for (before, after), count in units_of(texts).most_common(1):
        if count > SHARE_WITH_A_UNIT * len(texts) and (not before or len(texts) > FEW_VALUES):
            spellings.append(Number(unit=after, prefix=before))
    best = max([*spellings, Number(duration=True)], key=lambda number: _read_by(number, texts))
    points, commas, _ = count_decimal_marks(best.bare(texts))
    return replace(best, decimal="," if commas > points else ".")


def _read_by(spelling: Number | Date, texts: list[str]) -> int:
    return int((~np.isnan(spelling.parse(texts))).sum())


def _probe(texts: list[str]) -> list[str]:
    return sorted(texts)[:: max(1, len(texts) // PROBED_VALUES)]


def _text_readings(counts: Counter[str], identifier: bool) -> tuple[str, list[Parser]]:
    """The column's kind and readings. `identifier` is whether its name is that of one."""
    probe = _probe(list(counts))
    repeating = ROWS_FOR_A_NAME * len(counts) <= counts.total()
    # A list has many spellings, so it is never read as a whole.
    whole: list[Parser] = [] if are_lists(probe) else [*_category_readings(counts)]
    if len(counts) <= FEW_VALUES and whole:
        return "category", whole
    if parts := _amount_readings(counts, probe):
        return "code", whole + parts
    if items := list_readings(counts, probe):
        kind = "list" if isinstance(items[-1], Vector) else "tags"
        return "vector" if is_long_vector(items[-1]) else kind, [*whole, *items]

    spaces = np.mean([text.count(" ") for text in probe])
    words = 1 + spaces + np.mean([unspaced_length(text) // 3 for text in probe])
    phrases = words >= 1.5 and share_a_vocabulary([split_words(text) for text in probe])
    coded = 2 * sum(bool(re.search(r"\d", text)) for text in probe) > len(probe)
    shape = common_shape(probe) if words < (3 if coded else 1.5) and not phrases else None
    unique = len(counts) > NEARLY_UNIQUE * counts.total() and (identifier or not _are_pairs(probe))
    if shape is not None and (parts := _part_readings(counts, *shape, unique)):
        return "code", whole + parts
    if shape is None and words >= 1.5:
        if phrases or words >= WORDS_IN_A_SENTENCE or not repeating:
            return "text", [*whole, Words.fit(counts)]
        if len(counts) >= MAX_CODES:  # more names than codes: their words may tell more
            return "category", [*whole, Words.fit(counts)]
    if whole:
        return "category", whole
    shared = Words.fit(counts)  # as in paths and addresses
    return ("text", [shared]) if shared.words else ("identifier", [])


def _category_readings(counts: Counter[str]) -> list[Category | Frequency]:
    counts = merge_spellings(counts)
    if len(counts) > max(1, NEARLY_UNIQUE * counts.total()):
        return []
    category = Category.fit(counts)
    readings: list[Category | Frequency] = [category] if category.values else []
    if len(counts) > FEW_VALUES and len(set(counts.values())) > 1:
        readings.append(Frequency.fit(counts))
    return readings


def _amount_readings(counts: Counter[str], probe: list[str]) -> list[Parser]:
    """Amounts in several units, such as "2.5 kg", "300 g" or "<5": the number, and the unit."""
    units = units_of(probe)
    if not 1 < len(units) <= FEW_VALUES or units.total() <= SHARE_WITH_A_UNIT * len(probe):
        return []
    bounded = all(not before + after or before in BOUNDS for before, after in units)
    if 2 * units["", ""] > units.total() and not bounded:
        return []  # codes such as "250.01", a few of them with letters
    amounts = list(_parts(counts, "amount", 0))
    return [
        Part("amount", 0, _part_number(amounts, _number_spelling(_probe(amounts)))),
        Part("amount", 1, Category.fit(_parts(counts, "amount", 1))),
    ]


def _are_pairs(probe: list[str]) -> bool:
    """Two quantities, as in "120/80" or "$40K-$55K": neither is padded, nor a running number."""
    pairs = [found for text in probe if len(found := re.findall(r"\d+", text)) == 2]
    return len(pairs) > SHARE_WITH_A_UNIT * len(probe) and all(
        len(set(side)) <= NEARLY_UNIQUE * len(side) and not any(re.match(r"0\d", n) for n in side)
        for side in zip(*pairs, strict=True)
    )


def _part_readings(counts: Counter[str], split: str, size: int, unique: bool) -> list[Parser]:
    readings: list[Parser] = []
    for index in range(size):
        parts = _parts(counts, split, index)
        # Of an identifier, only a part that many rows share can mean anything.
        if len(parts) < 2 or (unique and len(parts) > min(MAX_CODES, counts.total() / 10)):
            continue
        digits = [part for part in parts if part.isdecimal() and len(part) < 16]
        if sum(parts[part] for part in digits) >= (1 - STRAY_SHARE) * parts.total():
            readings.append(Part(split, index, _part_number(digits, Number())))
        else:
            readings += [Part(split, index, reading) for reading in _category_readings(parts)]
    if len(signs := _parts(counts, "signs", 0)) > 1:
        readings += [Part("signs", 0, reading) for reading in _category_readings(signs)]
    return readings


def _parts(counts: Counter[str], split: str, index: int) -> Counter[str]:
    parts: Counter[str] = Counter()
    for text, count in counts.items():
        if (part := extract_part(text, split, index)) is not None:
            parts[part] += count
    return parts


def _part_number(texts: list[str], spelling: Number) -> Number:
    values = spelling.parse(texts)[:, None]
    return _scaled(spelling, values, Extent.of([values]))
