"""Warnings that point at the user's own line, however deep they arise."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)
_ignoring: ContextVar[bool] = ContextVar("ignoring", default=False)
_QUOTED_CELL = re.compile(r""",? such as ('(\\.|[^'\\])*'|"(\\.|[^"\\])*")""")


class _MatchesWhileIgnoring(type):
    """A metaclass whose classes match any warning category, in a thread that ignores warnings."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _ignoring.get()


class _IgnoredWarning(Warning, metaclass=_MatchesWhileIgnoring):
    """Matches every warning of a thread that is inside `ignore_warnings`, and no other."""


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """Silence the warnings of this thread alone.

    `warnings.catch_warnings` silences all threads, and does so for good if two of them overlap.
    """
    filters: Any = warnings.filters
    entry, token = ("ignore", None, _IgnoredWarning, None, 0), _ignoring.set(True)
    filters.insert(0, entry)
    try:
        yield
    finally:
        _ignoring.reset(token)
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)


@contextmanager
def record_warnings(notes: dict[str, Any]) -> Iterator[None]:
    """Also add the block's warnings to `notes["warnings"]`, without the cells that they quote."""
    recorded: list[str] = []
    token = _recorded.set(recorded)
    try:
        yield
    finally:
        _recorded.reset(token)
    if recorded:
        notes["warnings"] = list(dict.fromkeys(notes.get("warnings", []) + recorded))


def warn_user(message: str) -> None:
    """Give a `UserWarning` that points at the first caller outside this package.

    Inside `record_warnings`, the message is recorded as well.
    """
    if (recorded := _recorded.get()) is not None:
        recorded.append(_QUOTED_CELL.sub("", message))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mc3_gpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
