"""Parses dates and times, and turns them into a trend and calendar parts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._tables.cells import epoch_seconds
from mc3_gpu._tables.numeric import round_down
from mc3_gpu._tables.spelling import parse_numbers
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import ignore_warnings, warn_user

DAY = 86_400
SERIAL_OF_1970 = 25_569
SERIALS = range(3000, 73_051)  # 1908 to 2099. Smaller numbers may be years.
ISO_REMEDY = "Write the dates as YYYY-MM-DD, or convert them with pd.to_datetime and their format."
# Up to this fraction of a column's days may be ambiguous or in another order; they become missing.
MAX_AMBIGUOUS_FRACTION = 0.1
# A number is not read as a spreadsheet's date if it falls this long before training's first date.
MAX_YEARS_BEFORE = 30

# What counts as a date. pandas alone would also take "may", "12" and "today".
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]? )?"
    r"(?P<day>\d{1,4}(?P<mark>[-/.])\d\d?(?P=mark)\d{1,4}|[12]\d{3}-\d\d|\d\d/(?:19|20)\d\d"
    r"|\d\d?(?:\.|st|nd|rd|th)?[- ][a-z]{3,9}[- ]\d{2,4}|\d{4}年\d\d?月\d\d?日"
    r"|[a-z]{3,9}\.? (?:\d\d?(?:st|nd|rd|th)?,? )?\d{4})"
    r"(?:(?:,? |T)(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d{1,18})?)?(?: ?[ap]\.?m\.?)?)"
    # A zone's name, such as CST or IST, may mean several, so that time is read as it stands.
    r" ?(?:(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)|[a-z]{2,3}t)?)?",
    re.IGNORECASE | re.ASCII,
)
DAY_MONTH_DATE = re.compile(r"(?:^| )(\d\d?)([-/.])(\d\d?)[-/.](\d+)")
_DAY_SEPARATORS = re.compile(r"(?:[-/., 年月日]|(?<=\d)(?:st|nd|rd|th))+", re.IGNORECASE)
_DAY_FORMATS = (
    *("%Y %m %d", "%m %d %Y", "%m %d %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
    *("%d %b %y", "%Y %m", "%m %Y", "%b %Y", "%B %Y"),
)
_HAS_YEAR = re.compile(r"(?=.{,60}$).*(19|20)\d\d")
_UNAMBIGUOUS_FORMAT = re.compile(r"^%Y.?%m|%[bB].*%Y|%Y.*%[bB]")
_UTC = ("UTC", "Etc/UTC", "+00:00")


@serializable("date_column")
@dataclass
class Date:
    """Parser for dates. Its outputs are the `parts`: "trend", "month", "day", "weekday", "hour".

    The trend counts days since `origin`, which is in epoch seconds. `day_first` is the order that
    training proved for dates with one of `marks` between day and month. `zone` is the time zone of
    training: "" if it had none, None if not recorded. `form` is a strptime format for unusual
    dates.
    """

    origin: float
    parts: list[str]
    day_first: bool = False
    marks: str = "-/."
    zone: str | None = None
    form: str = ""

    @property
    def categories(self) -> tuple[int, ...]:
        """The number of categories in each part of the date: 7 for the weekday, and else 0."""
        return tuple(7 if part == "weekday" else 0 for part in self.parts)

    def parse(self, texts: Collection[str | None], name: str | None = None) -> np.ndarray:
        """Parse `texts` to epoch seconds, or NaN. Given the column's `name`, report ambiguity."""
        seconds = np.full(len(texts), np.nan)
        if self.form:  # pandas reads "now" and "today" in any format
            seconds = _strptime([t if t and not t.isalpha() else "" for t in texts], self.form)
        found = [(row, *match) for row, text in enumerate(texts) if (match := _split_time(text))]
        if not found:
            return seconds
        rows, days, clocks, zones = (np.array(part, object) for part in zip(*found, strict=True))
        # Days and times of day repeat far more than their combinations, so each is parsed once.
        codes, distinct = pd.factorize(days)
        times = self._parse_days(distinct, name)[codes]
        if (timed := clocks != "").any():
            codes, distinct = pd.factorize(clocks[timed])
            on_day_0 = [f"1970-01-01 {clock}" for clock in distinct]
            times[timed] += _strptime(on_day_0, "mixed")[codes]
        usual = 2 * np.count_nonzero((zones != "") == bool(self.zone)) >= len(zones)
        for zone in set(zones):
            times[zones == zone] = self.to_utc(times[zones == zone], zone, name, not usual)
        seconds[rows.astype(int)] = times
        return seconds

    def parse_serial_numbers(self, texts: np.ndarray, name: str) -> np.ndarray:
        """Parse a spreadsheet's day counts or JSON's milliseconds to epoch seconds, or NaN.

        Warns of the unit that it assumes.
        """
        numbers = parse_numbers(text and text.replace(",", ".") for text in texts)
        in_ms = numbers > 1e11  # from 1973
        days = np.where(in_ms, numbers / 1000 / DAY + SERIAL_OF_1970, numbers)
        earliest = max(SERIALS.start, self.origin / DAY + SERIAL_OF_1970 - 365 * MAX_YEARS_BEFORE)
        if not (serial := (days >= earliest) & (days < SERIALS.stop)).any():
            return np.full(len(texts), np.nan)
        unit = "milliseconds since 1970" if in_ms[serial][0] else "a spreadsheet's count of days"
        warn_user(
            f"Column {name} is read as dates, and holds numbers such as {texts[serial][0]}, which "
            f"are read as {unit}. If they are not, write them as YYYY-MM-DD."
        )
        seconds = np.where(serial, np.round((days - SERIAL_OF_1970) * DAY), np.nan)
        return self.to_utc(seconds, "UTC" if self.zone and in_ms.any() else "", name, strict=False)

    def to_utc(self, seconds: Array, zone: str, name: str | None, strict: bool = True) -> Array:
        """Return epoch `seconds` in UTC. If their `zone` is "", assume the zone of training.

        With `strict` and the column's `name`, a zone that is lost or gained raises ValueError.
        """
        if self.zone is None or bool(zone) == bool(self.zone) or (zone or self.zone) in _UTC:
            return seconds
        if name and not bool(array_namespace(seconds).isnan(seconds).all()):
            had, taken = ("no time zone", "UTC") if zone else ("a time zone", self.zone)
            found = f"Column {name} had {had} in training, and holds times with"
            found += " one" if zone else "out one"
            if strict:
                raise ValueError(
                    f"{found}, so their hour is ambiguous. {'Remove' if zone else 'Add'} the zone, "
                    f"for example with .dt.tz_localize({self.zone or None!r})."
                )
            warn_user(f"{found} among the others. They are read in {taken}.")
        if zone:
            return seconds
        local_times = pd.to_datetime(np.round(to_host(seconds) * 1e6).astype("datetime64[us]"))
        first_of_two = np.ones(len(local_times), bool)
        times = local_times.tz_localize(self.zone, first_of_two, "shift_forward")
        return to_device(epoch_seconds(times), array_namespace(seconds))

    def _parse_days(self, days: np.ndarray, name: str | None) -> np.ndarray:
        """Parse dates without a time of day to epoch seconds, deciding day or month first.

        Raises ValueError if many are ambiguous, and warns if the order differs from training.
        """
        month_first, votes = days.copy(), count_day_first_votes(days)
        ambiguous: dict[int, str] = {}
        changed = None
        for row, day in enumerate(days):
            if (match := DAY_MONTH_DATE.match(day)) is None:
                continue
            first, mark, second, year = match.groups()
            usual = self.day_first or (mark == "." and mark not in self.marks)
            day_first = votes[mark] > 0 if votes[mark] else usual
            month, of_month = map(int, (second, first) if day_first else (first, second))
            month_first[row] = f"{month} {of_month} {year}"
            order = "day first" if day_first else "month first"
            # Such a date shows that its neighbours, such as 01/02/2024, may be misread.
            if 1 <= of_month <= 12 < month <= 31:
                ambiguous[row] = f"is read {order}, but holds {day!r}"
            elif mark not in self.marks and not votes[mark] and month != of_month <= 12:
                ambiguous[row] = f"holds {day!r}, and neither it nor training shows the month"
            # 24/03/31 may start with its year.
            elif day_first != usual if mark in self.marks else len(year) < 4:
                changed = changed or f"{day!r}, read {order}, unlike in training"
        if name and len(ambiguous) > MAX_AMBIGUOUS_FRACTION * len(days):
            raise ValueError(f"Column {name} {next(iter(ambiguous.values()))}. {ISO_REMEDY}")
        if name and changed:
            warn_user(f"Column {name} holds dates such as {changed}. {ISO_REMEDY}")
        month_first[list(ambiguous)] = ""
        spaced = np.array([_DAY_SEPARATORS.sub(" ", day).strip() for day in month_first], object)
        seconds = np.full(len(days), np.nan)
        for form in _DAY_FORMATS:
            if (unparsed := np.isnan(seconds)).any():
                seconds[unparsed] = _strptime(spaced[unparsed], form)
        return seconds

    def transform_values(self, seconds: Array) -> Array:
        """Return the calendar parts (n, parts) of epoch `seconds` (n,)."""
        parts = calendar_parts(seconds, self.origin)
        return array_namespace(seconds).stack([parts[name] for name in self.parts], axis=1)

    def transform_texts(self, texts: np.ndarray) -> np.ndarray:
        """Parse `texts` as dates, and return a feature for each of `parts`."""
        return self.transform_values(self.parse(texts))

    def describe(self) -> str:
        """Return a note for `columns()` that lists the parts of the date in use."""
        return ", ".join(self.parts) + ("; day first" if self.day_first else "")


def count_day_first_votes(texts: Iterable[str]) -> Counter[str]:
    """Count by separator the dates that must be day first, less those that must be month first."""
    votes: Counter[str] = Counter()
    for match in filter(None, map(DAY_MONTH_DATE.search, texts)):
        first, second = int(match[1]), int(match[3])
        votes[match[2]] += (0 < second <= 12 < first <= 31) - (0 < first <= 12 < second <= 31)
    return votes


def infer_date_order(texts: Iterable[str | None]) -> tuple[Date, str | None]:
    """Return a parser with the order and zone of `texts`, and an example if that is ambiguous."""
    found = [match for text in texts if (match := _split_time(text))]
    votes = count_day_first_votes(days := sorted({day for day, _, _ in found}))
    zone = Counter(zone for _, _, zone in found).most_common(1)[0][0]
    marks = "".join(sorted(votes)) if votes.total() else ""
    matches = list(filter(None, map(DAY_MONTH_DATE.match, days)))
    undecided = [] if votes.total() else [m[0] for m in matches if int(m[1]) != int(m[3])]
    # In 24/03/31, the last field is more likely the day if it takes more values than the first.
    firsts, lasts = ({match[field] for match in matches} for field in (1, 4))
    if len(lasts) > len(firsts) > 0 and len(lasts) > 12 and max(map(int, lasts)) <= 31:
        undecided = [match[0] for match in matches] if votes.total() > 0 else undecided
    return Date(0, [], votes.total() > 0, marks, zone), next(iter(undecided), None)


def guess_date_format(texts: list[str]) -> Date:
    """Return a parser with the format that pandas guesses, if its year and month are clear."""
    with ignore_warnings():
        forms = [guess_datetime_format(t) or "" for t in texts[:5] if _HAS_YEAR.match(t)]
    form = next(filter(_UNAMBIGUOUS_FORMAT.search, forms), "")
    return Date(0, [], marks="", zone="UTC" if re.search("%[zZ]", form) else "", form=form)


def fit_date(seconds: Array, parser: Date) -> Date:
    """Return `parser` with an origin and the calendar parts that vary in epoch `seconds` (n,)."""
    known = seconds[~array_namespace(seconds).isnan(seconds)]
    first = float(known.min())  # one row's date, which the model does not keep
    origin = DAY * round_down(first / DAY, max(float(known.max()) - first, 1000) / DAY / 16)
    parts = [
        name
        for name, values in calendar_parts(known, origin).items()
        if name == "trend" or bool(values.min() < values.max())
    ]
    return replace(parser, origin=origin, parts=parts)


def calendar_parts(seconds: Array, origin: float) -> dict[str, Array]:
    """Return the trend and calendar parts of epoch `seconds`, by arithmetic: CuPy has no dates."""
    xp = array_namespace(seconds)
    missing = xp.isnan(seconds)
    days = xp.floor(xp.where(missing, 0.0, seconds) / DAY).astype(np.int64)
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
    return {k: xp.where(missing, np.nan, part.astype(np.float64)) for k, part in parts.items()}


def _split_time(text: str | None) -> tuple[str, str, str] | None:
    """Split a timestamp into (date, time with a UTC offset, stated offset or ""), or give None."""
    if (match := _DATE.fullmatch(text or "")) is None:
        return None
    if zone := match["zone"] or "":
        zone = "+00:00" if zone.isalpha() else f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}"
    clock = (match["clock"] or "").replace(",", ".")
    return match["day"], clock and f"{clock} {zone or '+00:00'}", zone


def _strptime(texts: Iterable[str], form: str) -> np.ndarray:
    """Parse `texts` with the strptime format `form` to epoch seconds, or NaN."""
    index = pd.Index(texts, dtype=object)
    return epoch_seconds(pd.to_datetime(index, format=form, errors="coerce", utc=True))
