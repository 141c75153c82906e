"""Checks a classifier's parameters, and makes a plan of them."""

from __future__ import annotations

import datetime
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from mc3_gpu._device.selection import DEVICES
from mc3_gpu._learners.base import Params
from mc3_gpu._learners.catalogue import ENGINES
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.presets.resolving import resolve_candidates
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._target.base import Objective

logger = logging.getLogger("mc3_gpu")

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
    "time": (lambda v: v is None or isinstance(v, str) or _whole(v, 0), "None or a column's name"),
    "horizon": (
        lambda v: isinstance(v, str | Real | datetime.timedelta | np.timedelta64),
        'a time span such as "90D", or a number',
    ),
    "tuning_cv": (lambda v: v is None or _splitter(v), "None, a number from 2, or a splitter"),
    "tune": (lambda v: isinstance(v, bool | Mapping), "True, False or {learner: {name: values}}"),
    "refit": (lambda v: isinstance(v, bool | np.bool_) or v == "auto", 'True, False or "auto"'),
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
    _check_time(params)


def _check_time(params: Params) -> None:
    if params["time"] is None:
        if params["horizon"]:
            raise ValueError("`horizon` counts from each row's time. Name that column as `time`.")
        return
    for name in ("cv", "tuning_cv"):
        if not isinstance(params[name], Integral | None):
            raise ValueError(
                f"`time` and the splitter in `{name}` both decide the folds. Pass a number of "
                f"folds in `{name}`, or leave out `time`."
            )
    if params["protocol"] == "halves":
        raise ValueError(
            'protocol="halves" draws random splits, which would train on the future. Use '
            'protocol="crossfit" with `time`.'
        )


def plan_from(params: Params, objective: Objective, device: str, shape: Shape, seed: int) -> Plan:
    """MC3-S has no `consensus`, `tol` or `max_levels` among its parameters."""
    if params["engine"] == "cuml" and device == "cpu":
        logger.warning('engine="cuml" needs a GPU, so the CPU engines run. See `mc3 doctor`.')
    shared = ("cv", "tuning_cv", "n_iter", "selection", "diversity", "alpha", "refit")
    halves = params["protocol"] == "halves"
    blended = params["combiner"] == "weighted" and not halves
    return Plan(
        by_level=resolve_candidates(params, device, shape, seed, plain=halves, blended=blended),
        splits=("new halves" if "tol" in params else "half each") if halves else "same folds",
        checks_leakage=not halves,
        objective=objective,
        consensus=params.get("consensus", "nmi"),
        tol=params.get("tol", 0.0),
        max_levels=1 if shape.monotonic_cst else params.get("max_levels", 2),
        combiner=params["combiner"],
        **{name: params[name] for name in shared},
    )


def reusable(cv: Any) -> Any:
    """`cv`, or a list of its splits where a second pass or pickling might lose them."""
    fleeting = isinstance(cv, Iterable) and not isinstance(cv, Sequence | np.ndarray)
    return list(cv) if fleeting and not hasattr(cv, "split") else cv
