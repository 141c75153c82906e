"""Fitted state as JSON's own types, for model files and for skops.

Scalars and lists stand for themselves; anything else is {kind: details}. What becomes of arrays
and of foreign objects is left to the caller's `other`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._utils.serializable import CLASSES, TAGS, get_fields
from mc3_gpu._version import __version__


class Refused(ValueError):
    """A model that is intact, but will not be opened."""


def encoded(value: Any, other: Callable[[Any], Any]) -> Any:
    if hasattr(value, "to_serializable"):
        value = value.to_serializable()
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if type(value) is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return [encoded(item, other) for item in value]
    if type(value) is tuple:
        return {"tuple": encoded(list(value), other)}
    if type(value) is dict:
        return {"dict": encoded([list(pair) for pair in value.items()], other)}
    if type(value) in TAGS:
        fields = {name: encoded(item, other) for name, item in get_fields(value).items()}
        return {"plain": [TAGS[type(value)], fields]}
    return other(value)


def decoded(node: Any, other: Callable[[str, Any], Any]) -> Any:
    if type(node) in (list, tuple):  # version 0.2.0 gave skops bare tuples
        return type(node)(decoded(item, other) for item in node)
    if type(node) is not dict:
        return node
    ((kind, details),) = node.items()
    if kind == "float":
        return float(details)
    if kind in ("tuple", "dict"):
        return (tuple if kind == "tuple" else dict)(decoded(details, other))
    if kind != "plain":
        return other(kind, details)
    tag, fields = details
    if tag not in CLASSES or fields.keys() - _field_names(tag):
        raise Refused(
            f"The model holds a {tag!r} of a kind that mc3_gpu {__version__} does not know. "
            "Upgrade mc3_gpu."
        )
    return CLASSES[tag](**{name: decoded(item, other) for name, item in fields.items()})


@functools.cache
def _field_names(tag: str) -> set[str]:
    return {field.name for field in dataclasses.fields(CLASSES[tag])}
