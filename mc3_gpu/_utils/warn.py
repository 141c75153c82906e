"""Warnings that point at the user's own line, however deep they arise."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)
_ignoring: ContextVar[bool] = ContextVar("ignoring", default=False)
_QUOTED_CELL = re.compile(r""",? such as ('(\\.|[^'\\])*'|"(\\.|[^"\\])*")""")


class _WhileIgnoring(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _ignoring.get()


class _IgnoredWarning(Warning, metaclass=_WhileIgnoring):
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
def record_warnings(estimator: Any) -> Iterator[None]:
    """Around a fit: its warnings are also kept with the model, without the cells they quote."""
    noted: list[str] = []
    token = _noted.set(noted)
    try:
        yield
    finally:
        _noted.reset(token)
    if noted:
        notes = estimator._notes
        notes["warnings"] = list(dict.fromkeys(notes.get("warnings", []) + noted))


def warn_user(message: str) -> None:
    if (noted := _noted.get()) is not None:
        noted.append(_QUOTED_CELL.sub("", message))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mc3_gpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
