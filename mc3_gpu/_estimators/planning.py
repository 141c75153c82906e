"""Checks an ensemble's parameters, makes a training plan of them, and estimates its memory."""

from __future__ import annotations

import datetime
import logging
import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions import DECISIONS
from mc3_gpu._device import free_bytes
from mc3_gpu._device.selection import DEVICES
from mc3_gpu._learners.base import Params
from mc3_gpu._learners.catalogue import ENGINES
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.presets.resolving import resolve_candidates
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._target.base import Objective

logger = logging.getLogger("mc3_gpu")

GIB = 2**30
CHOICES = {
    "protocol": ("crossfit", "halves"),
    "selection": ("useful", "all", "greedy"),
    "diversity": ("entropy", "nmi"),
    "consensus": ("nmi", "binary"),
    "combiner": ("weighted", "vote", "fwlc", "fwlc_paper", "auto"),
    "decision": DECISIONS,
    "device": DEVICES,
    "engine": ENGINES,
}


def _is_integer(value: Any, minimum: float) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def _is_number(value: Any, minimum: float, maximum: float = math.inf) -> bool:
    return isinstance(value, Real) and minimum <= float(value) <= maximum


def _is_splitter(value: Any) -> bool:
    """Return whether `value` is a cross-validation splitter, or a number of folds."""
    return _is_integer(value, 2) or (hasattr(value, "split") and not isinstance(value, str))


# For each other parameter, a test of its value and a description of the valid values.
RULES = {
    "cv": (
        lambda v: _is_splitter(v) or (isinstance(v, Iterable) and not isinstance(v, str)),
        "a number of folds from 2, a splitter, or a list of (train, test) positions",
    ),
    "time": (
        lambda v: v is None or isinstance(v, str) or _is_integer(v, 0),
        "None or a column's name",
    ),
    "horizon": (
        lambda v: isinstance(v, str | Real | datetime.timedelta | np.timedelta64),
        'a time span such as "90D", or a number',
    ),
    "tuning_cv": (lambda v: v is None or _is_splitter(v), "None, a number from 2, or a splitter"),
    "tune": (lambda v: isinstance(v, bool | Mapping), "True, False or {learner: {name: values}}"),
    "refit": (lambda v: isinstance(v, bool | np.bool_) or v == "auto", 'True, False or "auto"'),
    "n_iter": (lambda v: _is_integer(v, 1), "a whole number from 1"),
    "max_levels": (lambda v: _is_integer(v, 1), "a whole number from 1"),
    "alpha": (lambda v: _is_number(v, 0, 1), "a number from 0 to 1"),
    "tol": (lambda v: _is_number(v, 0), "a number from 0"),
    "scoring": (lambda v: isinstance(v, str) or callable(v), "a scorer or its name"),
    "time_limit": (lambda v: v is None or (_is_number(v, 0) and v > 0), "None or seconds above 0"),
    "n_jobs": (
        lambda v: v is None or (_is_integer(v, -math.inf) and v != 0),
        "a thread count or -1",
    ),
    "client": (lambda v: v is None or hasattr(v, "submit"), "None or a dask.distributed.Client"),
    "checkpoint": (lambda v: v is None or isinstance(v, str | os.PathLike), "None or a folder"),
    "verbose": (lambda v: isinstance(v, Integral) or v == "auto", '"auto", 0 or 1'),
}


def check_params(params: Params) -> None:
    """Raise ValueError for a constructor parameter that is invalid, alone or with another."""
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
    """Raise ValueError if `time` or `horizon` conflicts with the other parameters for folds."""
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


def make_plan(params: Params, objective: Objective, device: str, shape: Shape, seed: int) -> Plan:
    """Resolve checked parameters into the learners, folds and stopping rule of a fit.

    MC3-S has no `consensus`, `tol` or `max_levels` among its parameters. Logs a warning if
    engine="cuml" has no GPU.
    """
    if params["engine"] == "cuml" and device == "cpu":
        logger.warning('engine="cuml" needs a GPU, so the CPU engines run. See `mc3 doctor`.')
    copied = ("cv", "tuning_cv", "n_iter", "selection", "diversity", "alpha", "refit")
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
        **{name: params[name] for name in copied},
    )


def _estimate_peak_bytes(shape: Shape, categories: tuple[int, ...], plan: Plan) -> int:
    """Estimate a fit's peak memory, less scratch space, whose chunks shrink to fit what is left.

    `categories` is the number of categories of each encoded column, and 0 for a number.
    """
    raw, n_classes = shape.n_columns, shape.n_classes
    n_reduced = len(categories) - raw  # the vectors' numbers, less their components
    scaled = sum(min(count, MAX_INDICATORS) or 1 for count in categories)
    scaled += shape.n_vector_values - n_reduced
    first, n_upper = plan.candidates(1), len(plan.candidates(2))
    per_row = shape.n_vector_values + raw + scaled + 16  # and labels, weights, folds
    # Out-of-fold probabilities of every level, and one more level's worth while it is tuned.
    per_row += (2 * len(first) + (plan.max_levels - 1) * n_upper) * n_classes
    # A level's copy of the features with the meta-features, or a fold's with derived columns.
    if plan.max_levels > 1 or "derived" in plan.reads:
        per_row += raw + 2 * scaled
    if plan.max_levels > 1:
        per_row += 4 * n_upper * (2 * n_classes + 1)
    working = max(
        c.learner.count_working_values(shape, scaled, len(c.grid), _estimate_n_folds(plan))
        for c in first
    )
    return 4 * (shape.n_rows * per_row + working)


def _estimate_n_folds(plan: Plan) -> int:
    """Return `cv` if it is a number, and otherwise the least that a splitter would give."""
    return int(plan.cv) if isinstance(plan.cv, Integral) else 2


def check_memory(shape: Shape, categories: tuple[int, ...], plan: Plan, xp: Any) -> None:
    """Raise MemoryError if the fit would not fit in the free memory of the namespace `xp`."""
    needed, free = _estimate_peak_bytes(shape, categories, plan), free_bytes(xp)
    for candidate in plan.candidates(1) if xp is np else []:
        needed += candidate.learner.estimate_host_bytes(
            shape, candidate.grid[0], _estimate_n_folds(plan)
        )
    if needed > free:
        place, other = ("host", "") if xp is np else ("GPU", ' or device="cpu"')
        raise MemoryError(
            f"This fit needs about {needed / GIB:.3g} GiB of {place} memory, and "
            f"{free / GIB:.3g} GiB is free. Use fewer rows, columns, classes or learners, or "
            f"max_levels=1{other}."
        )
