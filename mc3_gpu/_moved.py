"""Keeps the paths under which the pickles of version 0.1.0 name the estimators."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module


def moved_to(module: str, *names: str) -> Callable[[str], type]:
    """A module's `__getattr__` that finds `names` in the public `module`."""

    def find(name: str) -> type:
        if name not in names:
            raise AttributeError(name)
        return getattr(import_module(module), name)

    return find
