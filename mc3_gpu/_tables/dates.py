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
    r"(?P<day>\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?\.?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})(,? (?P<clock>\d\d?:\d\d.*))?"
)
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_CLOCK = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d))?",
    re.IGNORECASE,
)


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


def fit_date(seconds: Array) -> Date:
    """The trend, and the calendar parts that vary. `seconds` holds at least one time."""
    known = seconds[~array_namespace(seconds).isnan(seconds)]
    origin = float(known.min())
    parts = [
        name
        for name, values in calendar(known, origin).items()
        if name == "trend" or bool(values.min() < values.max())
    ]
    return Date(origin, parts)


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
    iso = [row for row, text in enumerate(texts) if text and _ISO.fullmatch(text)]
    seconds[iso] = _parsed_as(texts[iso], "ISO8601")
    # Days and times of day repeat far more than their combinations, so each is parsed once.
    rows, days, clocks = [], [], []
    for row in np.flatnonzero(np.isnan(seconds)):
        if match := _WRITTEN.fullmatch(texts[row] or ""):
            rows.append(row)
            days.append(match["day"])
            clocks.append(match["clock"] or "0:00")
    day_codes, distinct_days = pd.factorize(np.array(days, dtype=object))
    clock_codes, distinct_clocks = pd.factorize(np.array(clocks, dtype=object))
    since_midnight = np.array([_parse_clock(clock) for clock in distinct_clocks])
    seconds[rows] = _parse_days(distinct_days, day_first)[day_codes] + since_midnight[clock_codes]
    return seconds


def _parse_days(texts: np.ndarray, day_first: bool) -> np.ndarray:
    spaced = np.array([re.sub(r"[-/., ]+", " ", text) for text in texts], dtype=object)
    order = "%d %m" if day_first else "%m %d"
    seconds = np.full(len(texts), np.nan)
    for form in (f"{order} %Y", f"{order} %y", *_DAYS):
        if (left := np.isnan(seconds)).any():
            seconds[left] = _parsed_as(spaced[left], form)
    return seconds


def _parse_clock(text: str) -> float:
    if (match := _CLOCK.fullmatch(text)) is None:
        return np.nan
    hour, minute, second, half, sign, zone_hours, zone_minutes = match.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    offset = int(sign + zone_hours) * 60 + int(sign + zone_minutes) if sign else 0
    return (hours * 60 + int(minute) - offset) * 60 + float(second or 0)


def _parsed_as(texts: np.ndarray, form: str) -> np.ndarray:
    series = pd.Series(texts, dtype=object)
    return epoch_seconds(pd.to_datetime(series, format=form, errors="coerce", utc=True))
