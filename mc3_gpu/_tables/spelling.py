"""Recognises missing values, booleans and numbers in text, and normalises their spellings."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np

MISSING_TEXTS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"}
)
SPREADSHEET_ERRORS = frozenset(
    {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
# These are missing values among numbers and dates. Among words they may well be categories.
MISSING_WORDS = frozenset(
    {"none", "na", "n.a.", "nan", "null", "missing", ".", "-", "--", "\u2013"}
)
MISSING_WORDS |= {error.lower() for error in SPREADSHEET_ERRORS}
# As labels, these may name a class, such as North America. The other missing values never do.
AMBIGUOUS_LABELS = frozenset({"NA", "N/A", "n/a", "NULL", "null"})
MISSING_LABELS = (MISSING_TEXTS | SPREADSHEET_ERRORS) - AMBIGUOUS_LABELS
BOOLEANS = {"true": 1.0, "false": 0.0}

_CURRENCY = "[$\u20ac\u00a3\u00a5\u20b9]"
_SPACES = " \u00a0\u202f'\u2019"
_PLAIN = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_DECIMAL = re.compile(r"[+-]?\d{1,300}(\.\d*)?", re.A)


def _compile_formatted_number(decimal: str, group: str) -> re.Pattern[str]:
    """Return a pattern for numbers with digit groups, a currency or a percent sign."""
    return re.compile(
        rf"(?P<sign>[+\-\u2212(]?)(?:{_CURRENCY}\s?)?(?P<late_sign>-?)"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+"
        rf"[{group}]\d{{3}}|\d*)(?:[{decimal}](?P<fraction>\d+))?(?P<power>[eE][+-]?\d+)?"
        rf"\s?(?:{_CURRENCY}|(?P<percent>%))?(?P<close>[)-]?)"
    )


_FORMATTED = {".": _compile_formatted_number(".", ","), ",": _compile_formatted_number(",", ".")}


def as_text(value: object) -> str | None:
    """Return a cell as trimmed NFKC text, or None for a missing value. 1.0 becomes "1"."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    text = str(value)
    if len(text) > 1000 and not text.isascii():
        # Normalising sorts each run of accents, in quadratic time. No script needs over 30.
        text = re.sub(f"([{combining_marks()}]{{30}})[{combining_marks()}]+", r"\1", text)
    text = unicodedata.normalize("NFKC", text).strip("\0").strip()
    return None if value is None or text in MISSING_TEXTS else text


@functools.cache
def combining_marks() -> str:
    """Return the combining accents and vowel signs, which `re` does not count as letters."""
    marks = (chr(code) for code in range(0x300, 0x1F000))
    return "".join(mark for mark in marks if unicodedata.category(mark).startswith("M"))


def category_key(text: str) -> str:
    """Return one spelling for equal numbers ("01", "1.0") or booleans; keep other text as is."""
    if _DECIMAL.fullmatch(text):
        whole, _, fraction = text.partition(".")
        return repr(float(text)) if fraction.strip("0") else str(int(whole))
    return text.lower() if text.lower() in BOOLEANS else text


def is_missing_text(text: str | None) -> bool:
    """Return whether `text` stands for a missing value in a column of numbers or dates."""
    return text is None or text.lower() in MISSING_WORDS


def parse_number(text: str | None, decimal: str = ".") -> float:
    """Return the value of `text`, or NaN if it is not a number with that `decimal` mark."""
    if text is None:
        return np.nan
    if decimal == "." and _PLAIN.fullmatch(text):
        return float(text)
    match = _FORMATTED[decimal].fullmatch(text)
    if match is None or not (match["whole"] or match["fraction"]):
        return BOOLEANS.get(text.lower(), np.nan)
    signs = match["sign"] + match["late_sign"] + match["close"]
    if signs not in ("", "+", "-", "\u2212", "()"):
        return np.nan
    whole = re.sub(r"\D", "", match["whole"])
    value = float(f"{whole}.{match['fraction'] or 0}{match['power'] or ''}")
    if match["percent"]:
        value /= 100
    return value if signs in ("", "+") else -value


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return any(not np.isnan(parse_number(text.strip(), mark)) for mark in ".,")


def parse_numbers(texts: Iterable[str | None], decimal: str = ".") -> np.ndarray:
    """Parse `texts` with this `decimal` mark to float64, with NaN for any that is no number."""
    return np.array([parse_number(text, decimal) for text in texts], dtype=np.float64)


def count_decimal_marks(texts: Collection[str | None]) -> tuple[int, int, str | None]:
    """Count the texts that need a decimal point and a decimal comma; add one ambiguous example."""
    marked = [text for text in texts if text and ("." in text or "," in text)]
    by_point, by_comma = parse_numbers(marked, "."), parse_numbers(marked, ",")
    either = (marked[row] for row in np.flatnonzero((by_point < by_comma) | (by_point > by_comma)))
    lost_by_point, lost_by_comma = np.isnan(by_point), np.isnan(by_comma)
    points, commas = (lost_by_comma > lost_by_point).sum(), (lost_by_point > lost_by_comma).sum()
    return int(points), int(commas), next(either, None)
