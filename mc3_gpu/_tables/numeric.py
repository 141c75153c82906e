"""Numeric columns: kept as they are, unless float32 would lose them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._plain import plain
from mc3_gpu._tables.spelling import parse_numbers

SAMPLE_ROWS = 4096
# A column that lies this many spreads from zero keeps under four digits of its spread in float32.
FAR_FROM_ZERO = 2.0**12
ORDINARY_SIZES = (1e-12, 1e12)
# The square of this is still finite in float32.
LARGEST = 1e18


@plain("number_column")
@dataclass
class Number:
    """(value - shift) / scale. Text has `decimal` as its decimal mark, and may end in `unit`."""

    shift: float = 0.0
    scale: float = 1.0
    decimal: str = "."
    unit: str = ""

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,)

    def parse(self, texts: Iterable[str | None]) -> np.ndarray:
        if self.unit:
            texts = [text and text.removesuffix(self.unit).rstrip() for text in texts]
        return parse_numbers(texts, self.decimal)

    def from_values(self, values: Array) -> Array:
        return rescaled(values, self.shift, self.scale)[:, None]

    def from_texts(self, texts: np.ndarray) -> np.ndarray:
        return self.from_values(self.parse(texts))

    def describe(self) -> str:
        notes = [f"minus {self.shift:.17g}"] if self.shift else []
        notes += [f"divided by {self.scale:.3g}"] if self.scale != 1 else []
        notes += ["decimal comma"] if self.decimal == "," else []
        notes += [f"in {self.unit}"] if self.unit else []
        return ", ".join(notes)


def rescaled(values: Array, shift: Array | float, scale: Array | float) -> Array:
    with np.errstate(over="ignore"):
        return array_namespace(values).clip((values - shift) / scale, -LARGEST, LARGEST)


def infinity_error(name: str) -> ValueError:
    return ValueError(
        f"Column {name} contains infinity. Replace it with NaN, which is read as a gap, "
        "or with a finite value."
    )


@dataclass
class Extent:
    """For each column: its least and greatest value (+inf and -inf if empty), and any gaps."""

    low: np.ndarray
    high: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, blocks: Iterable[Array]) -> Extent:
        """Scan a table given as blocks of rows."""
        lows, highs, gaps = [], [], []
        for block in blocks:
            xp = array_namespace(block)
            block = block if block.dtype.kind == "f" else block.astype(np.float64)
            missing = xp.isnan(block)
            holes = bool(missing.any())
            lows.append(to_host((xp.where(missing, np.inf, block) if holes else block).min(axis=0)))
            highs.append(
                to_host((xp.where(missing, -np.inf, block) if holes else block).max(axis=0))
            )
            gaps.append(to_host(missing.any(axis=0)) if holes else np.zeros(block.shape[1], bool))
            lows, highs, gaps = [np.min(lows, 0)], [np.max(highs, 0)], [np.any(gaps, 0)]
        return cls(lows[0].astype(np.float64), highs[0].astype(np.float64), gaps[0])

    @property
    def infinite(self) -> np.ndarray:
        return (self.low == -np.inf) | (self.high == np.inf)

    @property
    def empty(self) -> np.ndarray:
        return self.low > self.high

    @property
    def varies(self) -> np.ndarray:
        """One value and gaps counts: where the gaps are may tell the classes apart."""
        return (self.low < self.high) | (self.gaps & ~self.empty)


def sample_of(table: Array) -> Array:
    """Evenly spaced rows."""
    return table[:: math.ceil(table.shape[0] / SAMPLE_ROWS)]


def fit_numbers(sample: Array, extent: Extent) -> list[Number]:
    """A reading for each column. Quartiles decide it, so that one wild value cannot."""
    xp = array_namespace(sample)
    ordered = xp.sort(sample.astype(np.float64), axis=0)
    last = xp.maximum((~xp.isnan(ordered)).sum(axis=0) - 1, 0)
    columns = xp.arange(sample.shape[1])
    quartiles = to_host(xp.stack([ordered[last * q // 4, columns] for q in (1, 2, 3)], axis=1))
    return [
        _fit_number(low, middle, high)
        for low, middle, high in zip(
            extent.low.tolist(), quartiles.tolist(), extent.high.tolist(), strict=True
        )
    ]


def _fit_number(low: float, quartiles: list[float], high: float) -> Number:
    first, median, third = quartiles
    if math.isnan(median):
        first, median, third = low, low, high
    # Halving first keeps the difference finite.
    spread = (third / 2 - first / 2) or (high / 2 - low / 2)
    shift = median if abs(median) > FAR_FROM_ZERO * 2 * spread > 0 else 0.0
    size = spread or abs(median)
    if not 0 < size < math.inf or ORDINARY_SIZES[0] < size < ORDINARY_SIZES[1]:
        return Number(shift)
    return Number(shift, 2.0 ** (math.frexp(size)[1] - 1))
