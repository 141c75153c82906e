"""Fitted state as lists, dicts with text keys, and arrays, which is what skops trusts."""

from __future__ import annotations

from typing import Any

import pandas as pd

from mc3_gpu._device import is_device_array, to_host
from mc3_gpu._plain import CLASSES, TAGS, fields_of
from mc3_gpu._saving.frames import Frame


def flattened(value: Any) -> Any:
    """A user's own objects stay as they are, for skops to judge: no pickle is hidden from it."""
    if hasattr(value, "to_plain"):
        value = value.to_plain()
    if type(value) in TAGS:
        fields = {name: flattened(item) for name, item in fields_of(value).items()}
        return {"plain": [TAGS[type(value)], fields]}
    if type(value) is dict:
        return {"dict": flattened(list(value.items()))}
    if type(value) in (list, tuple):
        return type(value)(map(flattened, value))
    if isinstance(value, pd.DataFrame):
        return {"frame": Frame.of(value).data}
    return to_host(value) if is_device_array(value) else value


def rebuilt(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(rebuilt, value))
    if type(value) is not dict:
        return value
    ((kind, details),) = value.items()
    if kind == "plain":
        tag, fields = details
        return CLASSES[tag](**{name: rebuilt(item) for name, item in fields.items()})
    return Frame(details).rebuilt() if kind == "frame" else dict(rebuilt(details))
