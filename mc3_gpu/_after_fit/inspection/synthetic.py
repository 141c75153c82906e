"""Made-up rows that stand in for the training rows with which `explain` compares.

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

from mc3_gpu._after_fit.inspection.wording import DENSE
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import Numbers, read_cells
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import DAY, Date
from mc3_gpu._tables.lists import Vector
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.records import Record, parse_records, tabulate_records
from mc3_gpu._tables.words import Category

# A value or a word is kept if this many rows have it. Rarer numbers are averaged in such groups.
MIN_ROWS = 3
RARE_NAME = "(rare)"

_WORD = re.compile(rf"([{DENSE}]{{1,2}}|\d+|[^\W\d{DENSE}]+)")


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
        made = _make_rows(cells, dict(_numeric_columns(background)), encoder, rng)
        background.synthetic_copy = replace(SerializedFrame.from_cells(made), synthetic=True)
    return background.synthetic_copy


def _numeric_columns(background: SerializedFrame) -> Iterator[tuple[int, np.ndarray]]:
    for positions, block in background.blocks:
        if block.dtype.kind != "b":
            yield from zip(positions.tolist(), block.T, strict=True)


def _make_rows(
    cells: pd.DataFrame,
    numeric: dict[int, np.ndarray],
    encoder: TableEncoder,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """`numeric` has some of the columns as arrays, which are much quicker in a wide table."""
    columns, made = {column.position: column for column in encoder.used}, {}
    rotation = _draw_rotation(len(cells), rng)
    for position in cells:
        column = columns.get(position)
        if position in numeric and _is_number(column and column.readings[0]):
            given = numeric[position]
            order: Any = given.astype(np.float64)
            pooled = _pool(order, whole=given.dtype.kind != "f")
            values = pooled if np.isnan(pooled).any() else pooled.astype(given.dtype)
        else:
            disguised, order = _disguise(cells[position], column, rng)
            values = disguised.array
        made[position] = values[_shuffle(values, order, rotation)]
    return pd.DataFrame(made, cells.index)


def _draw_rotation(size: int, rng: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(rng.normal(size=(size, size)))
    return q * np.sign(r.diagonal())


def _shuffle(values: Any, order: np.ndarray | None, rotation: np.ndarray) -> np.ndarray:
    """Return the row from which each new row takes its value. Numbers come with their `order`."""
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


def _disguise(
    cells: pd.Series, column: Column | None, rng: np.random.Generator
) -> tuple[pd.Series, np.ndarray | None]:
    """Return the column without rare values and, if they have an order, numbers that show it.

    Without a `column`, only a learner of the user's own reads the cells.
    """
    reading = None if column is None else column.readings[0]
    if isinstance(reading, Record):
        return _disguise_records(cells, reading, rng), None
    read = read_cells(cells.to_frame(), 0, exact=not isinstance(reading, Number | Date | Vector))
    if isinstance(read, Numbers) and (_is_number(reading) or read.kind == "time"):
        numbers, kind, zone = read.values, read.kind, read.zone
    elif isinstance(reading, Number | Date) and not isinstance(read, Numbers):
        numbers, kind = reading.parse(read.values)[read.codes], "number"
        kind, zone = ("time", reading.zone or "") if isinstance(reading, Date) else (kind, "")
    else:
        texts = read.as_texts() if isinstance(read, Numbers) else read
        if isinstance(reading, Vector) and reading.size and not reading.words:
            return _pool_vectors(reading.transform_texts(texts.values)[texts.codes])
        spelled = texts.values if column is None else column.spell_values(texts)
        return _mask_texts(cells, spelled[texts.codes], column, rng), None
    if kind == "time":
        unit = 1 if np.nansum(numbers % DAY) else DAY
        times = pd.to_datetime(_pool(numbers / unit, whole=True) * unit, unit="s", utc=bool(zone))
        return pd.Series(times.tz_convert(zone) if zone else times), numbers
    pooled = _pool(numbers, whole=False)
    return pd.Series(pd.to_timedelta(pooled, "s") if kind == "duration" else pooled), numbers


def _disguise_records(cells: pd.Series, reading: Record, rng: np.random.Generator) -> pd.Series:
    """Disguise and shuffle each key's values, and return the dicts as JSON."""
    fields = tabulate_records(parse_records(cells.to_frame(), 0), reading.keys)
    for key, column in zip(reading.keys, reading.columns, strict=True):
        values = _disguise(fields[key], column, rng)[0] if column.readings else fields[key][:0]
        fields[key] = values.reindex(rng.permutation(len(cells))).array
    lines = fields.to_json(orient="records", lines=True, date_format="iso", double_precision=15)
    return pd.Series(lines.splitlines(), dtype=object)


def _is_number(reading: Any) -> bool:
    return reading is None or isinstance(reading, Number)


def _pool(numbers: np.ndarray, whole: bool) -> np.ndarray:
    """Replace the rare numbers by the means of groups of neighbours, without the two extremes."""
    _, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    is_rare = (counts[codes] < MIN_ROWS) & ~np.isnan(numbers)
    rows, pooled = np.flatnonzero(is_rare), numbers.copy()
    rows = rows[np.argsort(numbers[rows])]
    if len(rows) <= MIN_ROWS:
        common = numbers[~is_rare & ~np.isnan(numbers)]
        nearest = [common[np.abs(common - x).argmin()] for x in numbers[rows] if len(common)]
        pooled[rows] = nearest or np.nan
        return pooled
    groups = np.arange(len(rows)) * (len(rows) // MIN_ROWS) // len(rows)
    values = np.clip(numbers[rows], numbers[rows[1]], numbers[rows[-2]])
    # Unequal weights, since the plain mean of evenly spaced values is one of them.
    weights = 1 + np.arange(len(rows)) % MIN_ROWS / 7
    means = np.bincount(groups, values * weights) / np.bincount(groups, weights)
    pooled[rows] = np.round(means[groups]) if whole else means[groups]
    return pooled


def _pool_vectors(vectors: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """Replace the vectors by the means of groups of neighbours along their main direction."""
    rows = np.flatnonzero(~np.isnan(vectors).all(axis=1))
    pooled, order = np.full(len(vectors), None), np.full(len(vectors), np.nan)
    if len(rows) >= MIN_ROWS:
        filled = pd.DataFrame(vectors[rows], dtype=np.float64)
        centred = (filled - filled.mean()).fillna(0).to_numpy()
        order[rows] = np.linalg.svd(centred, full_matrices=False)[0][:, 0]
        for group in np.array_split(np.argsort(order[rows]), len(rows) // MIN_ROWS):
            mean = vectors[rows[group]].mean(axis=0, dtype=np.float64).tolist()
            for row in rows[group]:
                pooled[row] = mean
    return pd.Series(pooled), order


def _mask_texts(
    cells: pd.Series, texts: np.ndarray, column: Column | None, rng: np.random.Generator
) -> pd.Series:
    """Keep common cells and known categories. Put the others together from common words."""
    counts, masked = Counter(texts), cells.to_numpy(object, copy=True)
    masked[pd.isna(texts)] = None
    rare = [row for row, text in enumerate(texts) if text and counts[text] < MIN_ROWS]
    readings = [] if column is None else column.readings
    category = next((reading for reading in readings if isinstance(reading, Category)), None)
    codes = (
        np.full(len(rare), np.inf) if category is None else category.transform_texts(texts[rare])
    )
    pieces = {row: _WORD.split(text) for row, text in enumerate(texts) if text} if rare else {}
    rows_with = Counter(piece for each in pieces.values() for piece in set(each))
    for row, code in zip(rare, codes.ravel(), strict=True):
        if category is not None and code < len(category.values):
            masked[row] = category.values[int(code)]
        elif column is not None and column.kind == "category":
            masked[row] = RARE_NAME
        else:
            donors = [pieces[other] for other in rng.choice(list(pieces), MIN_ROWS)]
            text = _mix_words(pieces[row], donors, rows_with)
            masked[row] = RARE_NAME if 0 < counts[text] < MIN_ROWS else text
    return pd.Series(masked, dtype=object)


def _mix_words(pattern: list[str], donors: list[list[str]], rows_with: Counter[str]) -> str:
    """Take the punctuation of `pattern`, and words from the `donors` in turn. Hide rare ones.

    In each list, what lies between words alternates with the words.
    """
    pieces = []
    for place, own in enumerate(pattern):
        words = donors[place // 2 % len(donors)][1::2]
        piece = words[place // 2 % len(words)] if place % 2 and words else own
        if rows_with[piece] >= MIN_ROWS:
            pieces.append(piece)
        elif piece.isdecimal():
            pieces.append(piece[0] * (len(piece) > 1) + "0" * max(1, len(piece) - 1))
        else:
            pieces.append("x" * len(piece) if place % 2 else " ")
    return "".join(pieces)
