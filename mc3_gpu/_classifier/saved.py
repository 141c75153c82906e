"""A fitted classifier's state, and its parameters in the form that a model file holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection

from mc3_gpu._cascade.model import Cascade
from mc3_gpu._cascade.result import Report
from mc3_gpu._learners.base import Params
from mc3_gpu._plain import plain
from mc3_gpu._tables import TableEncoder

# These belong to the machine that trained the model, and go back to their defaults.
NOT_SAVED = ("client", "checkpoint", "device")
SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneGroupOut"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    )
}
SPLITTER_FIELDS = (
    *("n_splits", "n_repeats", "shuffle", "random_state"),
    *("test_size", "train_size", "max_train_size", "gap"),
)


@plain("classifier")
@dataclass(eq=False)
class Saved:
    variant: str
    params: Params
    classes: np.ndarray
    encoder: TableEncoder
    cascade: Cascade
    report: Report
    notes: dict[str, Any]


@plain("splitter")
@dataclass
class Splitter:
    name: str
    params: Params


def pack(params: Params) -> Params:
    """Only a user's own learners are left for pickle: a splitter or scorer must not need trust."""
    packed = {name: as_data(value) for name, value in params.items() if name not in NOT_SAVED}
    packed["learners"] = params["learners"]
    if not isinstance(packed["random_state"], int):
        packed["random_state"] = None
    return packed


def unpack(packed: Params) -> Params:
    return {
        name: SPLITTERS[value.name](**value.params) if isinstance(value, Splitter) else value
        for name, value in packed.items()
    }


def as_data(value: Any) -> Any:
    """`value` as plain data. What has no such form, and only a refit would need, becomes text."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str | np.ndarray):
        return value
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(as_data(item) for item in value)
    if type(value) in SPLITTERS.values():
        fields = vars(value) | getattr(value, "cvargs", {})
        defaults = vars(type(value)())
        kept = {
            k: fields[k] for k in SPLITTER_FIELDS if k in fields and fields[k] != defaults.get(k)
        }
        if not isinstance(kept.get("random_state", 0), int):
            del kept["random_state"]
        return Splitter(type(value).__name__, kept)
    return repr(value)
