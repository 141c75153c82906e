"""Synthetic background rows, which a saved model holds in place of real training rows.

They keep each column's distribution and the correlations between columns, but no row, and no
value that was rare among the rows. A random rotation of the rows' ranks decides which values meet
in a row, as in random orthogonal matrix masking (Ting, Fienberg and Trottini, 2008).
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mc3_gpu._after_fit.inspection.explanation import UNSPACED_CHARACTERS
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import NumberCells, read_cells
from mc3_gpu._tables.columns import Column, Record
from mc3_gpu._tables.dates import DAY, Date
from mc3_gpu._tables.lists import Vector
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.records import parse_records, tabulate_records
from mc3_gpu._tables.words import Category

# A value or a word is kept if this many rows have it. Rarer numbers are averaged in such groups.
MIN_ROWS = 3
RARE_LABEL = "(rare)"

_WORD = re.compile(rf"([{UNSPACED_CHARACTERS}]{{1,2}}|\d+|[^\W\d{UNSPACED_CHARACTERS}]+)")


def synthesize(background: SerializedFrame, encoder: TableEncoder) -> SerializedFrame | None:
    """Return as many synthetic rows as `background` has real ones, with the same columns."""
    if background.synthetic:
        return background
    if background.synthetic_copy is None:
        try:
            cells = background.rebuild()
        except TypeError:  # files of version 3 wrote some types in a form that cannot be read
            return None
        # Without the real rows, nobody can repeat the rotation and undo it.
        data = background.data + b"".join(block.tobytes() for _, block in background.blocks)
        rng = np.random.default_rng(list(hashlib.blake2b(data).digest()))
        generated = _generate_rows(cells, dict(_numeric_columns(background)), encoder, rng)
        background.synthetic_copy = replace(SerializedFrame.from_cells(generated), synthetic=True)
    return background.synthetic_copy


def _numeric_columns(background: SerializedFrame) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the position and the values of each column that is stored as numbers."""
    for positions, block in background.blocks:
        if block.dtype.kind != "b":
            yield from zip(positions.tolist(), block.T, strict=True)


def _generate_rows(
    cells: pd.DataFrame,
    numeric: dict[int, np.ndarray],
    encoder: TableEncoder,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Anonymize each column of `cells`, and reorder all of them by one random rotation.

    `numeric` has some of the columns as arrays, which are much quicker in a wide table.
    """
    columns, generated = {column.position: column for column in encoder.used}, {}
    rotation = _draw_rotation(len(cells), rng)
    for position in cells:
        column = columns.get(position)
        if position in numeric and _parses_numbers(column and column.readings[0]):
            given = numeric[position]
            order: Any = given.astype(np.float64)
            averaged = _microaggregate(order, integers=given.dtype.kind != "f")
            values = averaged if np.isnan(averaged).any() else averaged.astype(given.dtype)
        else:
            anonymized, order = _anonymize(cells[position], column, rng)
            values = anonymized.array
        generated[position] = values[_permute_by_rotation(values, order, rotation)]
    return pd.DataFrame(generated, cells.index)


def _draw_rotation(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a uniformly random orthogonal matrix (size, size)."""
    q, r = np.linalg.qr(rng.normal(size=(size, size)))
    return q * np.sign(r.diagonal())


def _permute_by_rotation(values: Any, order: np.ndarray | None, rotation: np.ndarray) -> np.ndarray:
    """Return the row from which each new row takes its value, by rotating the values' ranks.

    Ordered `values` come with numbers to sort them by, as `order`; others are categories.
    """
    if order is None:
        levels = np.unique([*map(str, values)], return_inverse=True)[1]
    else:
        levels = np.isnan(order).astype(np.int64)
    sources, free = np.empty(len(levels), np.int64), np.arange(len(levels))
    # Each category, the rarest first, goes to the rows where its rotated indicator is highest.
    for level in np.argsort(np.bincount(levels), kind="stable"):
        rows, indicator = np.flatnonzero(levels == level), levels == level
        scores = rotation[free] @ (indicator - indicator.mean())
        chosen, free = np.split(free[np.argsort(-scores)], [len(rows)])
        if order is not None and level == 0 and len(rows):
            own = order[rows]
            ranks = sum(np.searchsorted(np.sort(own), own, side) for side in ("left", "right"))
            scores = rotation[np.ix_(chosen, rows)] @ ndtri(ranks / 2 / len(rows))
            chosen, rows = chosen[np.argsort(scores)], rows[np.argsort(own)]
        sources[chosen] = rows
    return sources


def _anonymize(
    cells: pd.Series, column: Column | None, rng: np.random.Generator
) -> tuple[pd.Series, np.ndarray | None]:
    """Return the column without rare values and, if values are ordered, numbers to sort them by.

    Without a `column`, only a learner of the user's own reads the cells.
    """
    parser = None if column is None else column.readings[0]
    if isinstance(parser, Record):
        return _anonymize_records(cells, parser, rng), None
    read = read_cells(cells.to_frame(), 0, exact=not isinstance(parser, Number | Date | Vector))
    if isinstance(read, NumberCells) and (_parses_numbers(parser) or read.kind == "time"):
        numbers, kind, zone = read.values, read.kind, read.zone
    elif isinstance(parser, Number | Date) and not isinstance(read, NumberCells):
        numbers, kind = parser.parse(read.values)[read.codes], "number"
        kind, zone = ("time", parser.zone or "") if isinstance(parser, Date) else (kind, "")
    else:
        texts = read.as_texts() if isinstance(read, NumberCells) else read
        if isinstance(parser, Vector) and parser.size and not parser.words:
            return _microaggregate_vectors(parser.transform_texts(texts.values)[texts.codes])
        spelled = texts.values if column is None else column.spell_values(texts)
        return _mask_texts(cells, spelled[texts.codes], column, rng), None
    if kind == "time":
        unit = 1 if np.nansum(numbers % DAY) else DAY
        seconds = _microaggregate(numbers / unit, integers=True) * unit
        times = pd.to_datetime(seconds, unit="s", utc=bool(zone))
        return pd.Series(times.tz_convert(zone) if zone else times), numbers
    averaged = _microaggregate(numbers, integers=False)
    return pd.Series(pd.to_timedelta(averaged, "s") if kind == "duration" else averaged), numbers


def _anonymize_records(cells: pd.Series, parser: Record, rng: np.random.Generator) -> pd.Series:
    """Anonymize a column of dicts key by key, shuffle each key's values, and return JSON."""
    fields = tabulate_records(parse_records(cells.to_frame(), 0), parser.keys)
    for key, column in zip(parser.keys, parser.columns, strict=True):
        values = _anonymize(fields[key], column, rng)[0] if column.readings else fields[key][:0]
        fields[key] = values.reindex(rng.permutation(len(cells))).array
    lines = fields.to_json(orient="records", lines=True, date_format="iso", double_precision=15)
    return pd.Series(lines.splitlines(), dtype=object)


def _parses_numbers(parser: Any) -> bool:
    """Return whether a column with this parser, or with none, is read as plain numbers."""
    return parser is None or isinstance(parser, Number)


def _microaggregate(numbers: np.ndarray, integers: bool) -> np.ndarray:
    """Replace the rare numbers by the means of groups of neighbours, without the two extremes."""
    _, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    is_rare = (counts[codes] < MIN_ROWS) & ~np.isnan(numbers)
    rows, averaged = np.flatnonzero(is_rare), numbers.copy()
    rows = rows[np.argsort(numbers[rows])]
    if len(rows) <= MIN_ROWS:
        common = numbers[~is_rare & ~np.isnan(numbers)]
        nearest = [common[np.abs(common - x).argmin()] for x in numbers[rows] if len(common)]
        averaged[rows] = nearest or np.nan
        return averaged
    groups = np.arange(len(rows)) * (len(rows) // MIN_ROWS) // len(rows)
    values = np.clip(numbers[rows], numbers[rows[1]], numbers[rows[-2]])
    # Unequal weights, since the plain mean of evenly spaced values is one of them.
    weights = 1 + np.arange(len(rows)) % MIN_ROWS / 7
    means = np.bincount(groups, values * weights) / np.bincount(groups, weights)
    averaged[rows] = np.round(means[groups]) if integers else means[groups]
    return averaged


def _microaggregate_vectors(vectors: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """Replace the vectors by the means of groups of neighbours along their main direction."""
    rows = np.flatnonzero(~np.isnan(vectors).all(axis=1))
    averaged, order = np.full(len(vectors), None), np.full(len(vectors), np.nan)
    if len(rows) >= MIN_ROWS:
        filled = pd.DataFrame(vectors[rows], dtype=np.float64)
        centred = (filled - filled.mean()).fillna(0).to_numpy()
        order[rows] = np.linalg.svd(centred, full_matrices=False)[0][:, 0]
        for group in np.array_split(np.argsort(order[rows]), len(rows) // MIN_ROWS):
            mean = vectors[rows[group]].mean(axis=0, dtype=np.float64).tolist()
            for row in rows[group]:
                averaged[row] = mean
    return pd.Series(averaged), order


def _mask_texts(
    cells: pd.Series, texts: np.ndarray, column: Column | None, rng: np.random.Generator
) -> pd.Series:
    """Keep common texts and known categories, and replace the others by mixes of common words."""
    counts, masked = Counter(texts), cells.to_numpy(object, copy=True)
    masked[pd.isna(texts)] = None
    rare = [row for row, text in enumerate(texts) if text and counts[text] < MIN_ROWS]
    parsers = [] if column is None else column.readings
    category = next((parser for parser in parsers if isinstance(parser, Category)), None)
    codes = (
        np.full(len(rare), np.inf) if category is None else category.transform_texts(texts[rare])
    )
    pieces = {row: _WORD.split(text) for row, text in enumerate(texts) if text} if rare else {}
    row_counts = Counter(piece for each in pieces.values() for piece in set(each))
    for row, code in zip(rare, codes.ravel(), strict=True):
        if category is not None and code < len(category.values):
            masked[row] = category.values[int(code)]
        elif column is not None and column.kind == "category":
            masked[row] = RARE_LABEL
        else:
            donors = [pieces[other] for other in rng.choice(list(pieces), MIN_ROWS)]
            text = _mix_words(pieces[row], donors, row_counts)
            masked[row] = RARE_LABEL if 0 < counts[text] < MIN_ROWS else text
    return pd.Series(masked, dtype=object)


def _mix_words(pattern: list[str], donors: list[list[str]], row_counts: Counter[str]) -> str:
    """Return a text with the punctuation of `pattern` and words from the `donors` in turn.

    In each list, separators alternate with words. Those with a low `row_counts` are masked.
    """
    pieces = []
    for place, own in enumerate(pattern):
        words = donors[place // 2 % len(donors)][1::2]
        piece = words[place // 2 % len(words)] if place % 2 and words else own
        if row_counts[piece] >= MIN_ROWS:
            pieces.append(piece)
        elif piece.isdecimal():
            pieces.append(piece[0] * (len(piece) > 1) + "0" * max(1, len(piece) - 1))
        else:
            pieces.append("x" * len(piece) if place % 2 else " ")
    return "".join(pieces)
