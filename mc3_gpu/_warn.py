"""Warnings that point at the user's own line, however deep they arise."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


def noting_warnings(method: Method) -> Method:
    """For an estimator's `fit`: its warnings are also kept with the model, shown or not."""

    @functools.wraps(method)
    def noting(self: Any, *args: Any, **options: Any) -> Any:
        noted: list[str] = []
        token = _noted.set(noted)
        try:
            result = method(self, *args, **options)
        finally:
            _noted.reset(token)
        if noted:
            self._notes["warnings"] = list(dict.fromkeys(self._notes.get("warnings", []) + noted))
        return result

    return cast(Method, noting)


def warn_user(message: str) -> None:
    if (noted := _noted.get()) is not None:
        noted.append(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mc3_gpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
