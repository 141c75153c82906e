"""Checks a classifier's parameters, and resolves its learners and grids."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from sklearn.model_selection import ParameterGrid

from mc3_gpu._cascade.judge import Goal
from mc3_gpu._cascade.settings import Entry, Settings
from mc3_gpu._device.probe import DEVICES
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.catalogue import ENGINES, PRESETS, resolve_learner
from mc3_gpu._learners.parameters import built_in_grid
from mc3_gpu._learners.sklearn_engine import UserLearner

logger = logging.getLogger("mc3_gpu")

MAX_LEARNERS = 64
CHOICES = {
    "protocol": ("crossfit", "halves"),
    "selection": ("useful", "all", "greedy"),
    "diversity": ("entropy", "nmi"),
    "consensus": ("nmi", "binary"),
    "combiner": ("weighted", "vote", "fwlc", "fwlc_paper", "auto"),
    "device": DEVICES,
    "engine": ENGINES,
}


def _whole(value: Any, least: float) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _number(value: Any, least: float, most: float = math.inf) -> bool:
    return isinstance(value, Real) and least <= float(value) <= most


def _splitter(value: Any) -> bool:
    return _whole(value, 2) or (hasattr(value, "split") and not isinstance(value, str))


RULES = {
    "cv": (
        lambda v: _splitter(v) or (isinstance(v, Iterable) and not isinstance(v, str)),
        "a number of folds from 2, a splitter, or a list of (train, test) positions",
    ),
    "tuning_cv": (lambda v: v is None or _splitter(v), "None, a number from 2, or a splitter"),
    "tune": (lambda v: isinstance(v, bool | Mapping), "True, False or {learner: {name: values}}"),
    "n_iter": (lambda v: _whole(v, 1), "a whole number from 1"),
    "max_levels": (lambda v: _whole(v, 1), "a whole number from 1"),
    "alpha": (lambda v: _number(v, 0, 1), "a number from 0 to 1"),
    "tol": (lambda v: _number(v, 0), "a number from 0"),
    "scoring": (lambda v: isinstance(v, str) or callable(v), "a scorer or its name"),
    "time_limit": (lambda v: v is None or (_number(v, 0) and v > 0), "None or seconds above 0"),
    "n_jobs": (lambda v: v is None or (_whole(v, -math.inf) and v != 0), "a thread count or -1"),
    "client": (lambda v: v is None or hasattr(v, "submit"), "None or a dask.distributed.Client"),
    "checkpoint": (lambda v: v is None or isinstance(v, str | os.PathLike), "None or a folder"),
    "verbose": (lambda v: isinstance(v, Integral), "0 or 1"),
}


def check(params: Params) -> None:
    for name, value in params.items():
        if name in CHOICES and not (isinstance(value, str) and value in CHOICES[name]):
            raise ValueError(f"{name}={value!r} is unknown. Use one of {CHOICES[name]}.")
        if name in RULES and not RULES[name][0](value):
            raise ValueError(f"{name}={value!r} is not valid. Use {RULES[name][1]}.")
    if params["protocol"] == "halves" and not isinstance(params["cv"], Integral):
        raise ValueError(
            'protocol="halves" draws its own splits, so it cannot follow a splitter in `cv`. '
            'Pass a number of folds, or use protocol="crossfit".'
        )


def settings_from(params: Params, goal: Goal, device: str, n_rows: int) -> Settings:
    """MC3-S has no `consensus`, `tol` or `max_levels` among its parameters."""
    cv = params["cv"]
    if params["engine"] == "cuml" and device == "cpu":
        logger.warning('engine="cuml" needs a GPU, so the CPU engines run. See `mc3 doctor`.')
    shared = ("tuning_cv", "n_iter", "protocol", "selection", "diversity", "alpha", "combiner")
    return Settings(
        entries=list(_entries(params, device, n_rows)),
        goal=goal,
        cv=cv if _splitter(cv) else list(cv),
        consensus=params.get("consensus", "nmi"),
        tol=params.get("tol"),
        max_levels=params.get("max_levels", 2),
        **{name: params[name] for name in shared},
    )


def _named(learners: Any) -> dict[str, Any]:
    """Each learner's name, with the user's classifier or None."""
    if isinstance(learners, str) and learners in PRESETS:
        learners = PRESETS[learners]
    if not isinstance(learners, list | tuple) or not 1 <= len(learners) <= MAX_LEARNERS:
        raise ValueError(
            f"learners={learners!r} is not valid. Use one of {tuple(PRESETS)}, or a list of 1 to "
            f"{MAX_LEARNERS} names and (name, classifier) pairs."
        )
    named: dict[str, Any] = {}
    for item in learners:
        pair = (item, None) if isinstance(item, str) else item
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)):
            raise ValueError(f"{item!r} in `learners` needs a name. Pass (name, classifier).")
        if pair[0] in named:
            raise ValueError(f"`learners` has {pair[0]!r} twice. Give each a name of its own.")
        named[pair[0]] = pair[1]
    return named


def _entries(params: Params, device: str, n_rows: int) -> Iterator[Entry]:
    named, tune, engine = _named(params["learners"]), params["tune"], params["engine"]
    # The paper searches the whole grid at every level.
    levels = (1, 1) if params["protocol"] == "halves" else (1, 2)
    given = tune if isinstance(tune, Mapping) else {}
    if strangers := [name for name in given if name not in named]:
        raise ValueError(f"`tune` names {strangers}, but the learners are {list(named)}.")
    for name, estimator in named.items():
        first = upper = _points(name, given.get(name, {}))
        keys = {key for point in first for key in point}
        learner: Learner
        if estimator is None:
            learner = resolve_learner(name, engine, device, keys)
            if tune is True:
                first, upper = (_points(name, built_in_grid(name, k, n_rows)) for k in levels)
        else:
            learner = UserLearner(name, estimator)
            if not learner.accepts(keys):
                raise ValueError(
                    f"`tune` sets {sorted(keys)} for {name!r}, which does not take them all. "
                    "Use names from its get_params()."
                )
        yield Entry(learner, first, upper)


def _points(name: str, grid: Any) -> list[Params]:
    try:
        return list(ParameterGrid(grid)) or [{}]
    except (TypeError, ValueError) as error:
        raise ValueError(f"The grid for {name!r} in `tune` is not valid: {error}") from error
