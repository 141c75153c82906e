"""Warnings that point at the user's own line, however deep they arise."""

from __future__ import annotations

import sys
import warnings


def warn_user(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mc3_gpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
