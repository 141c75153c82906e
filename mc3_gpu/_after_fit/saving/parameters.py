"""Converts an estimator's constructor parameters to serializable values, and back."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics, model_selection

from mc3_gpu._after_fit.decisions.costs import CostMatrix
from mc3_gpu._learners.base import Params
from mc3_gpu._utils.serializable import serializable

# These belong to the machine that trained the model, and go back to their defaults.
NOT_SAVED = ("client", "checkpoint", "device")
LEARNER_PARAMETERS = ("learners", "estimator", "voters")
METRICS = {
    name: getattr(metrics, name)
    for name in metrics.__all__
    if name.endswith(("_score", "_loss", "_error", "_corrcoef"))
}
SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneGroupOut", "LeaveOneOut"),
        *("PredefinedSplit", "LeavePGroupsOut", "LeavePOut"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    )
}


@serializable("splitter")
@dataclass
class SavedSplitter:
    """One of scikit-learn's splitters, as its class name and constructor arguments."""

    name: str
    params: Params

    def rebuild(self) -> Any:
        return SPLITTERS[self.name](**self.params)


@serializable("metric_scorer")
@dataclass
class SavedScorer:
    """A scorer of one of scikit-learn's metrics, as its name and `make_scorer` arguments."""

    name: str
    params: Params

    def rebuild(self) -> Any:
        return metrics.make_scorer(METRICS[self.name], **self.params)


def serialize(params: Params) -> Params:
    """Return the parameters to save. Only a user's own learners are left to be pickled."""
    serialized = {
        name: value if name in LEARNER_PARAMETERS else serialize_value(value)
        for name, value in params.items()
        if name not in NOT_SAVED
    }
    if not isinstance(serialized["random_state"], int):
        serialized["random_state"] = None
    return serialized


def deserialize(serialized: Params) -> Params:
    """Rebuild the splitters and scorers among the parameters that `serialize` returned."""
    return {
        name: value.rebuild() if isinstance(value, SavedSplitter | SavedScorer) else value
        for name, value in serialized.items()
    }


def serialize_value(value: Any) -> Any:
    """Convert one parameter's value to serializable data.

    An object without such a form becomes its `repr`. Only a refit would need it, and pickling it
    would make the file need `trusted=True`.
    """
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, pd.Index | pd.Series):
        value = value.to_numpy()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PurePath):
        value = str(value)
    if value is None or isinstance(value, bool | int | float | str | np.ndarray | CostMatrix):
        return value
    if isinstance(value, Mapping):
        return {key: serialize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(
            serialize_value(item) for item in value
        )
    if type(value) in SPLITTERS.values():
        fields = vars(value) | getattr(value, "cvargs", {})
        kept = {  # without defaults, which another scikit-learn may not know
            name: serialize_value(fields[name])
            for name, parameter in signature(type(value)).parameters.items()
            if name in fields and fields[name] is not parameter.default
        }
        if not isinstance(kept.get("random_state", 0), int):
            del kept["random_state"]
        return SavedSplitter(type(value).__name__, kept)
    # scikit-learn has no public way to read a scorer, so this may fail, which leaves the text.
    with suppress(AttributeError):
        if METRICS.get(name := value._score_func.__name__) is value._score_func:
            how = {"greater_is_better": value._sign > 0, "response_method": value._response_method}
            return SavedScorer(name, serialize_value(how | value._kwargs))
    return repr(value)
