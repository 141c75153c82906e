"""Keeps the paths under which the pickles of earlier releases name classes."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module


def moved_to(**homes: str) -> Callable[[str], type]:
    """A module's `__getattr__`, which finds each of these classes in the module that has it now."""

    def find(name: str) -> type:
        if name not in homes:
            raise AttributeError(name)
        return getattr(import_module(homes[name]), name)

    return find
