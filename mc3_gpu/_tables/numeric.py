"""The parser for numbers, which keeps their values unless float32 would lose precision."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._tables.spelling import count_decimal_marks, parse_numbers
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import warn_user

SAMPLE_ROWS = 4096
# Of a wide table, fewer rows are sampled.
SAMPLE_CELLS = 4_000_000
MIN_SAMPLE_ROWS = 200
# A column that lies this many spreads from zero keeps under four digits of its spread in float32.
FAR_FROM_ZERO = 2.0**12
ORDINARY_SIZES = (1e-12, 1e12)
# The square of this is still finite in float32.
LARGEST = 1e18

_CLOCK = r"\d{1,5}:\d\d:\d\d(\.\d{1,9})?"
_DURATION = re.compile(rf"-?\d{{1,5}} days?(,? \+?{_CLOCK})?|-?{_CLOCK}", re.ASCII)


@serializable("number_column")
@dataclass
class Number:
    """Parser for numbers. Its one output is (value - shift) / scale.

    Text has `decimal` as its decimal mark, and may start with `prefix` or end in `unit`. A
    `duration` is in seconds, and may be written as "2 days 03:00:00".
    """

    shift: float = 0.0
    scale: float = 1.0
    decimal: str = "."
    unit: str = ""
    prefix: str = ""
    duration: bool = False

    categories: ClassVar[tuple[int, ...]] = (0,)

    def strip_units(self, texts: Iterable[str | None]) -> list[str | None]:
        """Return `texts` without this parser's prefix and unit."""
        if self.prefix:
            prefix = re.compile(rf"(?<![^-(]){re.escape(self.prefix)} ?")
            texts = [text and prefix.sub("", text, count=1) for text in texts]
        if self.unit:
            one = self.unit.removesuffix("s") if len(self.unit) > 3 else ""  # "1 year"
            texts = [t and t.removesuffix(self.unit).removesuffix(one).rstrip() for t in texts]
        return list(texts)

    def parse(self, texts: Collection[str | None], name: str | None = None) -> np.ndarray:
        """Parse `texts` to float64, or NaN. Given the column's `name`, report ambiguity."""
        stripped = self.strip_units(texts)
        values = parse_numbers(stripped, self.decimal)
        left = {row: text for row in np.flatnonzero(np.isnan(values)) if (text := stripped[row])}
        if not left:
            return values
        # "1,5" is clear under either mark, but makes a "1,250" beside it ambiguous.
        others = parse_numbers(left.values(), "," if self.decimal == "." else ".")
        values[list(left)] = others
        if name and (n_others := int((~np.isnan(others)).sum())):
            self._report_mixed_marks(stripped, n_others, name)
        if self.duration:
            spans = {row: text for row, text in left.items() if _DURATION.fullmatch(text)}
            values[list(spans)] = pd.to_timedelta(
                [*spans.values()], errors="coerce"
            ).total_seconds()
        return values

    def _report_mixed_marks(self, texts: list[str | None], n_others: int, name: str) -> None:
        """Warn or raise if `texts` hold "1,250" beside `n_others` with the other decimal mark."""
        points, commas, either = count_decimal_marks(texts)
        if either is None:
            return
        if n_others > max(1, points if self.decimal == "." else commas):
            raise ValueError(
                f"Column {name} had {self.decimal!r} as its decimal mark in training, and now has "
                f"the other, so {either!r} is ambiguous. Convert the column to numbers, as "
                "pd.read_csv does with decimal= and thousands=."
            )
        warn_user(
            f"Column {name} has numbers with a decimal point and with a decimal comma. Those "
            f"such as {either!r} are read with {self.decimal!r} as their decimal mark."
        )

    def transform_values(self, values: Array) -> Array:
        """Shift and scale `values` (n,) into one output column (n, 1)."""
        return shift_and_scale(values, self.shift, self.scale)[:, None]

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Parse `texts` as numbers, and return them shifted and scaled as one feature."""
        return self.transform_values(self.parse(texts))

    def describe(self) -> str:
        """Return a note for `columns()` on any shift, scale, decimal comma and unit."""
        notes = [f"minus {self.shift:.17g}"] if self.shift else []
        notes += [f"divided by {self.scale:.3g}"] if self.scale != 1 else []
        notes += ["decimal comma"] if self.decimal == "," else []
        unit = "seconds" if self.duration else self.unit or self.prefix
        notes += [f"in {unit}"] if unit else []
        return ", ".join(notes)


def shift_and_scale(values: Array, shift: Array | float, scale: Array | float) -> Array:
    """Return (values - shift) / scale, clipped so that its square is finite in float32."""
    with np.errstate(over="ignore"):
        return array_namespace(values).clip((values - shift) / scale, -LARGEST, LARGEST)


def make_infinity_error(name: str) -> ValueError:
    """Return the error to raise for infinity in the column `name`."""
    return ValueError(
        f"Column {name} contains infinity. Replace it with NaN, which is read as missing, "
        "or with a finite value."
    )


@dataclass
class ColumnRanges:
    """Each column's minimum and maximum (+inf and -inf if empty), and whether it has NaN."""

    low: np.ndarray
    high: np.ndarray
    has_missing: np.ndarray

    @classmethod
    def from_blocks(cls, blocks: Iterable[Array]) -> ColumnRanges:
        """Compute the ranges of a table that is given as blocks of rows."""
        low, high, has_missing = np.array(np.inf), np.array(-np.inf), np.array(False)
        for block in blocks:
            xp = array_namespace(block)
            block = block if block.dtype.kind == "f" else block.astype(np.float64)
            if xp is np and block.shape[1] < 64:  # NumPy is slow to reduce over short rows
                block = np.asfortranarray(block)
            for_min = for_max = block
            if bool((missing := xp.isnan(block)).any()):
                has_missing = has_missing | to_host(missing.any(axis=0))
                for_min, for_max = (xp.where(missing, fill, block) for fill in (np.inf, -np.inf))
            low = np.minimum(low, to_host(for_min.min(axis=0)), dtype=np.float64)
            high = np.maximum(high, to_host(for_max.max(axis=0)), dtype=np.float64)
        return cls(low, high, np.broadcast_to(has_missing, low.shape))

    @property
    def infinite(self) -> np.ndarray:
        """Whether each column holds an infinite value."""
        return (self.low == -np.inf) | (self.high == np.inf)

    @property
    def empty(self) -> np.ndarray:
        """Whether each column holds only missing values."""
        return self.low > self.high

    @property
    def varies(self) -> np.ndarray:
        """Which columns are not constant. One value and NaN counts: missingness may be a signal."""
        return (self.low < self.high) | (self.has_missing & ~self.empty)


def subsample_rows(table: Array) -> Array:
    """Return up to `SAMPLE_ROWS` evenly spaced rows of `table`; fewer if it is wide."""
    n_rows = min(SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // max(1, table.shape[1])))
    return table[:: math.ceil(table.shape[0] / n_rows)]


def fit_numbers(sample: Array, ranges: ColumnRanges) -> list[Number]:
    """Fit a `Number` to each column of `sample` (n, d), from quartiles, which resist outliers."""
    xp = array_namespace(sample)
    ordered = xp.sort(sample.astype(np.float64), axis=0)
    last = xp.maximum((~xp.isnan(ordered)).sum(axis=0) - 1, 0)
    columns = xp.arange(sample.shape[1])
    quartiles = to_host(xp.stack([ordered[last * q // 4, columns] for q in (1, 2, 3)], axis=1))
    return [
        _fit_number(low, middle, high)
        for low, middle, high in zip(
            ranges.low.tolist(), quartiles.tolist(), ranges.high.tolist(), strict=True
        )
    ]


def round_down(value: float, step: float) -> float:
    """Round `value` down to a multiple of the largest power of two within `step`.

    A model keeps the result in place of `value`, which may be the cell of one training row.
    """
    return value - value % 2.0 ** (math.frexp(step)[1] - 1)


def _fit_number(low: float, quartiles: list[float], high: float) -> Number:
    """Choose a shift if a column is far from zero, and a scale if its spread is extreme."""
    first, median, third = quartiles
    if math.isnan(median):
        first, median, third = low, low, high
    # Halving first keeps the difference finite.
    spread = (third / 2 - first / 2) or (high / 2 - low / 2)
    shift = 0.0
    if abs(median) > FAR_FROM_ZERO * 2 * spread > 0:
        shift = round_down(median, spread)
    size = spread or abs(median)
    if not 0 < size < math.inf or ORDINARY_SIZES[0] < size < ORDINARY_SIZES[1]:
        return Number(shift)
    return Number(shift, 2.0 ** (math.frexp(size)[1] - 1))
