"""Dates and times, read as a trend and calendar parts."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._plain import plain
from mc3_gpu._tables.cells import epoch_seconds

DAY = 86_400

_ISO = re.compile(r"[12]\d{3}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?")
_WRITTEN = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?\.?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})(,? \d\d?:\d\d.*)?"
)
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S %f", " %I:%M %p", " %I:%M:%S %p")


@plain("date_column")
@dataclass
class Date:
    """The calendar `parts` of a time. The trend is in days since `origin`, in epoch seconds."""

    origin: float
    parts: list[str]
    day_first: bool = False

    @property
    def categories(self) -> tuple[int, ...]:
        return tuple(7 if part == "weekday" else 0 for part in self.parts)

    def parse(self, texts: np.ndarray) -> np.ndarray:
        return parse_dates(texts, self.day_first)

    def from_values(self, seconds: Array) -> Array:
        parts = calendar(seconds, self.origin)
        return array_namespace(seconds).stack([parts[name] for name in self.parts], axis=1)

    def from_texts(self, texts: np.ndarray) -> np.ndarray:
        return self.from_values(self.parse(texts))

    def describe(self) -> str:
        return ", ".join(self.parts) + ("; day first" if self.day_first else "")


def fit_date(seconds: Array, day_first: bool = False) -> Date:
    """The trend, and the calendar parts that vary. `seconds` holds at least one time."""
    known = seconds[~array_namespace(seconds).isnan(seconds)]
    origin = float(known.min())
    parts = [
        name
        for name, values in calendar(known, origin).items()
        if name == "trend" or bool(values.min() < values.max())
    ]
    return Date(origin, parts, day_first)


def calendar(seconds: Array, origin: float) -> dict[str, Array]:
    """Calendar parts by arithmetic alone, since CuPy has no dates."""
    xp = array_namespace(seconds)
    gaps = xp.isnan(seconds)
    days = xp.floor(xp.where(gaps, 0.0, seconds) / DAY).astype(np.int64)
    # Count years from 1 March, so that a leap day is the last of its year, in eras of 400 years.
    of_era = (days + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    after_march = (5 * of_year + 2) // 153
    parts = {
        "trend": (seconds - origin) / DAY,
        "month": (after_march + 2) % 12 + 1,
        "day": of_year - (153 * after_march + 2) // 5 + 1,
        "weekday": (days + 3) % 7,
        "hour": (seconds - days * DAY) / 3600,
    }
    return {name: xp.where(gaps, np.nan, part.astype(np.float64)) for name, part in parts.items()}


def looks_like_date(text: str) -> bool:
    return bool(_ISO.fullmatch(text) or _WRITTEN.fullmatch(text))


def parse_dates(texts: np.ndarray, day_first: bool) -> np.ndarray:
    """Seconds since 1970 for each text, NaN where it is no date."""
    seconds = np.full(len(texts), np.nan)

    def attempt(candidates: dict[int, str], form: str) -> None:
        rows = [row for row in candidates if np.isnan(seconds[row])]
        if rows:
            written = pd.Series([candidates[row] for row in rows], dtype=object)
            times = pd.to_datetime(written, format=form, errors="coerce", utc=True)
            seconds[rows] = epoch_seconds(times)

    present = {row: text for row, text in enumerate(texts) if text is not None}
    attempt({row: text for row, text in present.items() if _ISO.fullmatch(text)}, "ISO8601")
    written = {
        row: re.sub(r"[-/., ]+", " ", text)
        for row, text in present.items()
        if np.isnan(seconds[row]) and _WRITTEN.fullmatch(text)
    }
    order = "%d %m" if day_first else "%m %d"
    for day in (f"{order} %Y", f"{order} %y", *_DAYS):
        for clock in _CLOCKS:
            attempt(written, day + clock)
            written = {row: text for row, text in written.items() if np.isnan(seconds[row])}
    return seconds
