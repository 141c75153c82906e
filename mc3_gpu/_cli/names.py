"""Finds columns by name, as people retype names."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Sequence


def folded(name: str) -> str:
    """`name` without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """`wanted` itself, or the only one of `names` that differs from it in case or spacing."""
    if wanted in names:
        return wanted
    key = folded(wanted)
    alike = [name for name in names if folded(name) == key]
    return alike[0] if len(alike) == 1 else None


def find_name(wanted: str, names: Sequence[str], where: object) -> str:
    """As `match_name`, but a failure raises, with a suggestion."""
    name = match_name(wanted, names)
    if name is not None:
        return name
    by_key = {folded(name): name for name in names}
    if close := difflib.get_close_matches(folded(wanted)[:100], by_key, n=1):
        hint = f"Did you mean {by_key[close[0]]!r}?"
    elif names:
        hint = f"It has {listed(names)}."
    else:
        hint = "Add it, empty if its values are unknown."
    raise ValueError(f"{where} has no column {wanted!r}. {hint}")


def find_names(wanted: Sequence[str], names: Sequence[str], where: object) -> set[str]:
    """As `find_name`, for texts that each hold one name, or several between commas."""
    return {
        find_name(name, names, where)
        for text in wanted
        for name in ([text] if match_name(text, names) else text.split(","))
    }


def listed(names: Sequence[str], most: int = 15) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
