"""Warnings that point at the user's own line, however deep they arise."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_warnings(estimator: Any) -> Iterator[None]:
    """Around a fit: its warnings are also kept with the model, shown or not."""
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
        noted.append(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mc3_gpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
