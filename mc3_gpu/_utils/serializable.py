"""The names under which classes are stored, and the conversion of fitted state to JSON's types.

A serializable class is a dataclass whose fields hold JSON scalars, bytes, numeric arrays, lists,
tuples, dicts and other serializable classes. Model files name it by its tag, never by its module,
so a released tag and its field names are part of the file format. Fields with `init=False` are
caches, and are neither saved nor moved between devices.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mc3_gpu._device import is_device_array, to_device
from mc3_gpu._version import __version__

T = TypeVar("T")

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}


class UnsupportedModelError(ValueError):
    """A model file is not damaged, but cannot be opened here: it is too new, say, or untrusted."""


def serializable(tag: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that registers a dataclass under `tag`, its name in model files."""

    def register(cls: type[T]) -> type[T]:
        CLASSES[tag] = cls
        TAGS[cls] = tag
        return cls

    return register


def set_module(module: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that sets `__module__` to the public module that exports the class.

    Pickles and skops files name a class by `__module__`, and users list that name as trusted, so
    it must not depend on the private module that defines the class.
    """

    def decorate(cls: type[T]) -> type[T]:
        cls.__module__ = module
        return cls

    return decorate


@functools.cache
def get_field_names(cls: type) -> tuple[str, ...]:
    """Return the names of the fields that the constructor of a dataclass takes."""
    return tuple(field.name for field in dataclasses.fields(cls) if field.init)


def get_fields(value: Any) -> dict[str, Any]:
    """Return the constructor arguments that would rebuild a dataclass instance."""
    return {name: getattr(value, name) for name in get_field_names(value.__class__)}


def move_arrays(value: T, xp: Any) -> T:
    """Return a copy of `value` with every array in it moved to the namespace `xp`.

    Arrays that were shared stay shared. A class that sets `stays_on_host` is passed through.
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


def convert_to_serializable(value: Any) -> Any:
    """Return what the `to_serializable` method of `value` returns, or else `value` itself.

    Public classes name that method `_to_serializable`. It is looked up on the class, because
    wrappers such as `FrozenEstimator` forward unknown attributes to what they wrap.
    """
    cls = type(value)
    convert = getattr(cls, "to_serializable", None) or getattr(cls, "_to_serializable", None)
    return convert(value) if convert else value


def encode(value: Any, encode_other: Callable[[Any], Any]) -> Any:
    """Convert `value` to JSON's types: a scalar, a list, or a dict `{kind: details}`.

    `encode_other` converts arrays and any object that is not serializable.
    """
    value = convert_to_serializable(value)
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if type(value) is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return [encode(item, encode_other) for item in value]
    if type(value) is tuple:
        return {"tuple": encode(list(value), encode_other)}
    if type(value) is dict:
        return {"dict": encode([list(pair) for pair in value.items()], encode_other)}
    if type(value) in TAGS:
        fields = {name: encode(item, encode_other) for name, item in get_fields(value).items()}
        return {"plain": [TAGS[type(value)], fields]}
    return encode_other(value)


def decode(node: Any, decode_other: Callable[[str, Any], Any]) -> Any:
    """Invert `encode`. `decode_other(kind, details)` inverts its `encode_other`.

    A serializable class with a method `from_serializable` is replaced by what that returns. An
    unknown tag raises `UnsupportedModelError`.
    """
    if type(node) is list:
        return [decode(item, decode_other) for item in node]
    if type(node) is not dict:
        return node
    ((kind, details),) = node.items()
    if kind == "float":
        return float(details)
    if kind in ("tuple", "dict"):
        return (tuple if kind == "tuple" else dict)(decode(details, decode_other))
    if kind != "plain":
        return decode_other(kind, details)
    tag, fields = details
    if tag not in CLASSES or fields.keys() - get_field_names(CLASSES[tag]):
        raise UnsupportedModelError(
            f"The model holds a {tag!r} of a kind that mc3_gpu {__version__} does not know. "
            "Upgrade mc3_gpu."
        )
    value = CLASSES[tag](**{name: decode(item, decode_other) for name, item in fields.items()})
    return value.from_serializable() if hasattr(value, "from_serializable") else value
