"""The names under which pickle and skops know the public classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)


def set_module(module: str) -> Callable[[T], T]:
    """Return a class decorator that sets `__module__` to the public module that exports the class.

    Pickles and skops files name a class by `__module__`, and users list that name as trusted, so
    it must not depend on the private module that defines the class.
    """

    def decorate(cls: T) -> T:
        cls.__module__ = module
        return cls

    return decorate
