"""Fitted state as plain data.

A plain class is a dataclass whose fields hold JSON scalars, bytes, numeric arrays, lists,
tuples, dicts and other plain classes. Model files name it by its tag, never by its module, so a
released tag and its field names are part of the file format. Fields with `init=False` are caches
and are neither saved nor moved.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mc3_gpu._device import is_device_array, to_device

T = TypeVar("T")

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}


def serializable(tag: str) -> Callable[[type[T]], type[T]]:
    """Register a dataclass under `tag`."""

    def register(cls: type[T]) -> type[T]:
        CLASSES[tag] = cls
        TAGS[cls] = tag
        return cls

    return register


def get_fields(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}


def move_arrays(value: T, xp: Any) -> T:
    """`value` with every array in the namespace `xp`. Arrays that were shared stay shared.

    A class that sets `stays_on_host` is passed through as it is.
    """
    arrays: dict[int, Any] = {}

    def move(item: Any) -> Any:
        if isinstance(item, np.ndarray) or is_device_array(item):
            if id(item) not in arrays:
                arrays[id(item)] = to_device(item, xp)
            return arrays[id(item)]
        if type(item) in (list, tuple):
            return type(item)(move(element) for element in item)
        if isinstance(item, dict):
            return {key: move(element) for key, element in item.items()}
        if dataclasses.is_dataclass(item) and not getattr(item, "stays_on_host", False):
            return type(item)(**move(get_fields(item)))  # type: ignore[misc]
        return item

    return move(value)
