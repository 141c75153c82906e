"""Infers each column's type and parsers from its values and its name, never from the target."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._tables.cells import NumberCells, Texts, read_cells
from mc3_gpu._tables.columns import Column, Parser, Record, format_column_name
from mc3_gpu._tables.dates import ISO_REMEDY, Date, fit_date, guess_date_format, infer_date_order
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.lists import (
    Tags,
    Vector,
    are_lists,
    are_truncated_arrays,
    find_multiselect_separator,
    infer_list_parsers,
    is_long_vector,
    stack_vector_cells,
)
from mc3_gpu._tables.numeric import (
    ColumnRanges,
    Number,
    fit_numbers,
    make_infinity_error,
    subsample_rows,
)
from mc3_gpu._tables.parts import BOUNDS, Part, count_units, extract_part, find_common_split
from mc3_gpu._tables.readable import find_unknown
from mc3_gpu._tables.records import find_keys, parse_record, parse_records, tabulate_records
from mc3_gpu._tables.spelling import BOOLEANS, category_key, count_decimal_marks, is_missing_text
from mc3_gpu._tables.words import (
    MAX_CODES,
    Category,
    Frequency,
    Rank,
    Words,
    count_unspaced_characters,
    have_shared_vocabulary,
    merge_spellings,
    split_words,
)
from mc3_gpu._utils.warn import warn_user

FEW_VALUES = 32
SAMPLED_VALUES = 500
# Numbers or dates may be mixed with a few words ("unknown"), or with rare typing mistakes.
MAX_UNPARSED_VALUES = 5
MAX_UNPARSED_FRACTION = 0.02
# An unparsed text is stored in the model only if over this fraction of the rows has it.
COMMON_UNPARSED_FRACTION = 0.01
MIN_PATTERN_FRACTION = 0.8
# Above this ratio of distinct values to rows, a value says nothing about other rows.
NEARLY_UNIQUE = 0.95
# Values with this many rows each, and fewer words than this, are categories and not free text.
MIN_ROWS_PER_CATEGORY = 2
WORDS_IN_A_SENTENCE = 5

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(row|uu|gu)?id|index|idx|row[ ._]?(names?|no|num|number)|unnamed: 0(\.\d)?"
    r"|\.\.\.1)|.*[a-z0-9](Id|ID)"
)
_RECORD_WITH_A_NUMBER = re.compile(r"""\[?\{.*['"]: ?(-?\d|np\.)""", re.DOTALL)
_TIMESTAMP = re.compile(r"(?=.{,40}$)(?=.*(19|20)\d\d).*\d:\d\d")
_COUNTER_NAME = re.compile(r"(?i).*id|#|row|serial|(s[lr]?[ ._]{0,2})?n[or]\.?|level_0")


def infer_column(table: Table, position: int, name: str | None) -> Column:
    """Return the fitted `Column` for the column of `table` at `position`."""
    vectors = stack_vector_cells(table, position)
    if vectors is not None and (np.fmax.reduce(vectors) > np.fmin.reduce(vectors)).any():
        return Column(position, "vector", [Vector(vectors.shape[1])])
    cells = read_cells(table, position)
    if isinstance(cells, Texts) and not cells.categorical and _are_records(table, position, cells):
        return _fit_record_column(parse_records(table, position), position, name)
    return _infer_from_cells(cells, position, name)


def _are_records(table: Table, position: int, cells: Texts) -> bool:
    """Return whether most of the column's values are dicts, or the text of dicts."""
    sample = sample_texts([text for text in cells.values if text])
    if 2 * sum(text[0] == "{" for text in sample) <= len(sample):
        return False
    return 2 * sum(bool(parse_record(text)) for text in sample) > len(sample) or any(
        parse_records(table, position)  # Python prints some values, such as dates, as calls
    )


def _fit_record_column(records: list[dict[str, Any]], position: int, name: str | None) -> Column:
    """Fit a column of dicts, inferring a nested `Column` for each common key."""
    keys = find_keys(records)
    fields = tabulate_records(records, keys)
    columns = {k: infer_column(fields, i, f"{name or position}.{k}") for i, k in enumerate(keys)}
    kinds = {column.kind for column in columns.values()}
    columns = {key: column for key, column in columns.items() if column.readings}
    if not columns:
        return Column(position, "constant" if kinds == {"constant"} else "identifier")
    # A wrapper, as in {"$date": ...}, is reported as what it holds.
    is_date = [column.kind for column in columns.values()] == ["date"]
    known = [not columns.keys().isdisjoint(record) for record in records if record]
    parser = Record(list(columns), list(columns.values()))
    kind = "date" if is_date else "record"
    return Column(position, kind, [parser], coverage=float(np.mean(known)))


def _infer_from_cells(cells: NumberCells | Texts, position: int, name: str | None) -> Column:
    """Fit a column of anything but dicts or long vectors: as numbers, dates or else text.

    May warn of values that it cannot use fully, and raises ValueError for arrays that were cut
    short.
    """
    if isinstance(cells, NumberCells):
        parser = Number(duration=cells.kind == "duration")
        date = Date(0, [], marks="", zone=cells.zone)
        return _fit_numeric_column(cells, date if cells.kind == "time" else parser, position, name)
    column = Column(position, "empty", literals=_find_literals(cells) if cells.categorical else [])
    counts: Counter[str] = Counter()
    for text, count in zip(column.spell_values(cells), cells.counts(), strict=True):
        if text is not None:
            counts[text] += count
    if not counts:
        return column
    if not cells.categorical and (parsed := _fit_if_parsable(cells, counts, position, name)):
        return parsed
    if len(counts) == 1 and counts.total() == len(cells.codes):
        return Column(position, "constant")
    if are_truncated_arrays(sample_texts(list(counts))):
        raise ValueError(
            f"Column {format_column_name(position, name)} holds arrays that were cut short with "
            "'...' when they were written as text, so most of their numbers are lost. Save the "
            "table as Parquet, or turn each array into a list before to_csv."
        )
    has_id_name = bool(_ID_NAME.fullmatch(name or ""))
    column.kind, column.readings = _infer_text_parsers(counts, has_id_name)
    if len(cells.order) > 2 and (levels := _find_levels(column, cells, counts)):
        column.kind = "category"
        column.readings = [*_category_parsers(counts), Rank(Category(levels))]
    if not column.readings:
        column.literals = []
    elif column.kind in ("category", "tags", "code"):
        column.coverage = _measure_coverage(column, counts)
    if loss := _describe_lost_information(column.kind, example := max(counts), has_id_name):
        warn_user(
            f"Column {format_column_name(position, name)}, with values such as {example[:40]!r}, "
            f"{loss}."
        )
    return column


def _find_levels(column: Column, cells: Texts, counts: Counter[str]) -> list[str]:
    """Return the declared order of the categories, without any that a single row alone had.

    A short scale also keeps the levels that no row had.
    """
    keys = dict.fromkeys(map(category_key, filter(None, map(column.spell_value, cells.order))))
    rows = merge_spellings(counts)
    return [key for key in keys if rows[key] > 1 or (not rows[key] and len(keys) <= FEW_VALUES)]


def _measure_coverage(column: Column, counts: Counter[str]) -> float:
    """Estimate the fraction of non-missing rows with a category, tag or part that is known."""
    texts = np.array(list(counts), object)
    rows = np.arange(0, counts.total(), max(1, counts.total() // SAMPLED_VALUES))
    places = np.searchsorted(np.cumsum(list(counts.values())), rows, side="right")
    distinct, weights = np.unique(places, return_counts=True)
    features = np.hstack([each.transform_texts(texts[distinct]) for each in column.readings])
    return float(np.average(~find_unknown(column, features), weights=weights))


def _describe_lost_information(kind: str, example: str, has_id_name: bool) -> str | None:
    """Return a warning's text if reading values like `example` as `kind` loses information."""
    if kind == "identifier" and not has_id_name:
        return (
            "is left out: they differ in nearly every row, and share no part. If it is not an "
            "identifier, turn it into numbers or categories"
        )
    if kind == "tags" and _RECORD_WITH_A_NUMBER.match(example):
        return "is read by its words alone. To use its numbers, split it with pd.json_normalize"
    if kind in ("text", "code") and _TIMESTAMP.match(example):
        return f"is read as {kind}. If these are times, write them as YYYY-MM-DD HH:MM:SS"
    return None


def _find_literals(cells: Texts) -> list[str]:
    """Return the declared categories that normalisation would merge, or make missing."""
    counts = cells.counts().tolist()
    alike: dict[str, set[str]] = {"": {""} if counts[-1] else set()}
    for value, text, count in zip(cells.originals, cells.values, counts, strict=False):
        written = value.strip() if isinstance(value, str) else text or ""
        if count > 1:  # the model keeps no value that a single row alone had
            alike.setdefault(category_key(text or ""), set()).add(written)
    return sorted(text for key, texts in alike.items() if len(texts) > 1 for text in texts - {key})


def _fit_numeric_column(
    cells: NumberCells, parser: Number | Date, position: int, name: str | None
) -> Column:
    """Fit `parser` to numbers or times; an empty, constant or id column is dropped instead.

    Raises ValueError for infinity.
    """
    values = cells.values[:, None]
    ranges = ColumnRanges.from_blocks([values])
    if ranges.infinite[0]:
        raise make_infinity_error(format_column_name(position, name))
    if not ranges.varies[0]:
        return Column(position, "empty" if ranges.empty[0] else "constant")
    if isinstance(parser, Date):
        return Column(position, "date", [fit_date(cells.values, parser)])
    if _is_row_id(cells.values, name):
        return Column(position, "identifier")
    kind = "boolean" if cells.kind == "boolean" else "number"
    return Column(position, kind, [_fit_scaling(parser, values, ranges)])


def _fit_scaling(parser: Number, values: Array, ranges: ColumnRanges) -> Number:
    """Return `parser` with the shift and scale that keep `values` (n, 1) precise in float32."""
    fitted = fit_numbers(subsample_rows(values), ranges)[0]
    return replace(parser, shift=fitted.shift, scale=fitted.scale)


def is_id_like_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name))


def _is_row_id(values: Array, name: str | None) -> bool:
    """Return whether `values` are distinct integers named like an id, unlike years or prices."""
    if name is None or len(values) <= FEW_VALUES:
        return False
    if not _ID_NAME.fullmatch(name):  # "passengerid" counts up; "paid" does not
        return bool(_COUNTER_NAME.fullmatch(name) and (values[1:] - values[:-1] == 1).all())
    xp = array_namespace(values)
    return bool((values == xp.floor(values)).all()) and len(xp.unique(values)) == len(values)


def _fit_if_parsable(
    cells: Texts, counts: Counter[str], position: int, name: str | None
) -> Column | None:
    """Fit a text column as numbers, dates or multi-select answers, or return None if it is not.

    `counts` has the number of rows for each distinct text, as it does throughout this module.
    Raises ValueError for dates whose day and month cannot be told apart.
    """
    texts = [text for text in counts if not is_missing_text(text)]
    sample = sample_texts(texts)
    parser: Number | Date = infer_number_format(sample) if counts.total() > 1 else Number()
    ambiguous = None
    if 2 * _count_parsed(parser, sample) <= len(sample):
        if 2 * _count_parsed(Date(0, []), sample) > len(sample):
            parser, ambiguous = infer_date_order(texts)
        elif 2 * _count_parsed(parser := guess_date_format(sample), sample) <= len(sample):
            return None

    if ambiguous:
        raise ValueError(
            f"Column {format_column_name(position, name)} holds dates such as {ambiguous!r}, and "
            f"none of them shows which number is the day. {ISO_REMEDY}"
        )
    values = parser.parse(cells.values)
    unparsed = sorted(set(texts).intersection(cells.values[np.isnan(values)]))
    rare = sum(counts[text] for text in unparsed) <= MAX_UNPARSED_FRACTION * counts.total()
    if not rare and (len(texts) <= FEW_VALUES or len(unparsed) > MAX_UNPARSED_VALUES):
        if isinstance(parser, Date):  # raise if day-first and month-first dates are mixed
            parser.parse(cells.values, format_column_name(position, name))
        return None
    if isinstance(parser, Number) and (separator := find_multiselect_separator(texts, unparsed)):
        return Column(position, "tags", [*_category_parsers(counts), Tags.fit(counts, separator)])
    numbers = NumberCells(to_device(values, array_namespace(cells.codes))[cells.codes])
    if all(text.lower() in BOOLEANS for text in texts):
        numbers.kind = "boolean"
    column = _fit_numeric_column(numbers, parser, position, name)
    if column.readings:
        least = max(1, COMMON_UNPARSED_FRACTION * counts.total())
        column.strays = [text for text in unparsed if counts[text] > least]
        column.has_rare_strays = len(column.strays) < len(unparsed)
    return column


def infer_number_format(texts: list[str]) -> Number:
    """Return the parser whose decimal mark and unit, as in "12,5 kg", fit the most `texts`."""
    candidates = [Number()]
    for (before, after), count in count_units(texts).most_common(1):
        if count > MIN_PATTERN_FRACTION * len(texts) and (not before or len(texts) > FEW_VALUES):
            candidates.append(Number(unit=after, prefix=before))
    best = max([*candidates, Number(duration=True)], key=lambda each: _count_parsed(each, texts))
    points, commas, _ = count_decimal_marks(best.strip_units(texts))
    return replace(best, decimal="," if commas > points else ".")


def _count_parsed(parser: Number | Date, texts: list[str]) -> int:
    """Return how many of `texts` the parser can read."""
    return int((~np.isnan(parser.parse(texts))).sum())


def sample_texts(texts: list[str]) -> list[str]:
    """Return about `SAMPLED_VALUES` of `texts`, evenly spaced in sorted order."""
    return sorted(texts)[:: max(1, len(texts) // SAMPLED_VALUES)]


def _infer_text_parsers(counts: Counter[str], has_id_name: bool) -> tuple[str, list[Parser]]:
    """Return the kind and parsers of a text column: categories, codes, lists or free text."""
    sample = sample_texts(list(counts))
    repeating = MIN_ROWS_PER_CATEGORY * len(counts) <= counts.total()
    # A list has many spellings, so it is never read as a whole.
    whole: list[Parser] = [] if are_lists(sample) else [*_category_parsers(counts)]
    if len(counts) <= FEW_VALUES and whole:
        return "category", whole
    if parts := _amount_parsers(counts, sample):
        return "code", whole + parts
    if items := infer_list_parsers(counts, sample):
        kind = "list" if isinstance(items[-1], Vector) else "tags"
        return "vector" if is_long_vector(items[-1]) else kind, [*whole, *items]

    spaces = np.mean([text.count(" ") for text in sample])
    words = 1 + spaces + np.mean([count_unspaced_characters(text) // 3 for text in sample])
    phrases = words >= 1.5 and have_shared_vocabulary([split_words(text) for text in sample])
    coded = 2 * sum(bool(re.search(r"\d", text)) for text in sample) > len(sample)
    shape = find_common_split(sample) if words < (3 if coded else 1.5) and not phrases else None
    unique = len(counts) > NEARLY_UNIQUE * counts.total()
    unique = unique and (has_id_name or not _are_pairs(sample))
    if shape is not None and (parts := _code_parsers(counts, *shape, unique)):
        return "code", whole + parts
    if shape is None and words >= 1.5:
        if phrases or words >= WORDS_IN_A_SENTENCE or not repeating:
            return "text", [*whole, Words.fit(counts)]
        if len(counts) >= MAX_CODES:  # more categories than codes: their words may add information
            return "category", [*whole, Words.fit(counts)]
    if whole:
        return "category", whole
    shared = Words.fit(counts)  # as in paths and addresses
    return ("text", [shared]) if shared.words else ("identifier", [])


def _category_parsers(counts: Counter[str]) -> list[Category | Frequency]:
    """Fit category codes, and frequencies if there are many values; [] if nearly all differ."""
    counts = merge_spellings(counts)
    if len(counts) > max(1, NEARLY_UNIQUE * counts.total()):
        return []
    category = Category.fit(counts)
    parsers: list[Category | Frequency] = [category] if category.values else []
    if len(counts) > FEW_VALUES and len(set(counts.values())) > 1:
        parsers.append(Frequency.fit(counts))
    return parsers


def _amount_parsers(counts: Counter[str], sample: list[str]) -> list[Parser]:
    """Fit parsers for the number and unit of mixed amounts ("2.5 kg", "300 g", "<5"), or []."""
    units = count_units(sample)
    if not 1 < len(units) <= FEW_VALUES or units.total() <= MIN_PATTERN_FRACTION * len(sample):
        return []
    bounded = all(not before + after or before in BOUNDS for before, after in units)
    if 2 * units["", ""] > units.total() and not bounded:
        return []  # codes such as "250.01", a few of them with letters
    amounts = list(_count_parts(counts, "amount", 0))
    return [
        Part("amount", 0, _fit_number_part(amounts, infer_number_format(sample_texts(amounts)))),
        Part("amount", 1, Category.fit(_count_parts(counts, "amount", 1))),
    ]


def _are_pairs(sample: list[str]) -> bool:
    """Return whether the texts are two quantities ("120/80"), not padded or serial numbers."""
    pairs = [found for text in sample if len(found := re.findall(r"\d+", text)) == 2]
    return len(pairs) > MIN_PATTERN_FRACTION * len(sample) and all(
        len(set(side)) <= NEARLY_UNIQUE * len(side) and not any(re.match(r"0\d", n) for n in side)
        for side in zip(*pairs, strict=True)
    )


def _code_parsers(counts: Counter[str], split: str, size: int, unique: bool) -> list[Parser]:
    """Fit parsers to the `size` parts of codes such as "B/0/P", which may be nearly `unique`."""
    parsers: list[Parser] = []
    for index in range(size):
        parts = _count_parts(counts, split, index)
        # Of an identifier, only a part that many rows share can mean anything.
        if len(parts) < 2 or (unique and len(parts) > min(MAX_CODES, counts.total() / 10)):
            continue
        digits = [part for part in parts if part.isdecimal() and len(part) < 16]
        if sum(parts[part] for part in digits) >= (1 - MAX_UNPARSED_FRACTION) * parts.total():
            parsers.append(Part(split, index, _fit_number_part(digits, Number())))
        else:
            parsers += [Part(split, index, each) for each in _category_parsers(parts)]
    if len(signs := _count_parts(counts, "signs", 0)) > 1:
        parsers += [Part("signs", 0, each) for each in _category_parsers(signs)]
    return parsers


def _count_parts(counts: Counter[str], split: str, index: int) -> Counter[str]:
    """Return the number of rows for each value of one part of the texts in `counts`."""
    parts: Counter[str] = Counter()
    for text, count in counts.items():
        if (part := extract_part(text, split, index)) is not None:
            parts[part] += count
    return parts


def _fit_number_part(texts: list[str], parser: Number) -> Number:
    """Return `parser` with its shift and scale fitted to `texts`, a numeric part of a code."""
    values = parser.parse(texts)[:, None]
    return _fit_scaling(parser, values, ColumnRanges.from_blocks([values]))
