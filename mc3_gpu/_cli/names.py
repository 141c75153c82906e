"""Finds a column by its name, tolerating differences in letter case and spacing."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Sequence


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """Return `wanted`, or the only one of `names` that differs in case or spacing, or None."""
    if wanted in names:
        return wanted
    key = normalize_name(wanted)
    matches = [name for name in names if normalize_name(name) == key]
    return matches[0] if len(matches) == 1 else None


def find_name(wanted: str, names: Sequence[str], where: object) -> str:
    """Return `match_name`'s result, or raise ValueError that `where` has no such column."""
    name = match_name(wanted, names)
    if name is not None:
        return name
    by_key = {normalize_name(name): name for name in names}
    if close := difflib.get_close_matches(normalize_name(wanted)[:100], by_key, n=1):
        hint = f"Did you mean {by_key[close[0]]!r}?"
    elif names:
        hint = f"It has {format_names(names)}."
    else:
        hint = "Add it, empty if its values are unknown."
    raise ValueError(f"{where} has no column {wanted!r}. {hint}")


def find_names(wanted: Sequence[str], names: Sequence[str], where: object) -> set[str]:
    """Apply `find_name` to each of `wanted`, which may also list names between commas."""
    return {
        find_name(name, names, where)
        for text in wanted
        for name in ([text] if match_name(text, names) else text.split(","))
    }


def format_names(names: Sequence[str], most: int = 15) -> str:
    """Quote up to `most` names for a message, and count the rest."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
