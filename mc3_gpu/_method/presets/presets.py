"""The presets: lists of built-in learners, with parameters that suit the table's shape.

Their sizes grow smoothly with the table. Most are screened: they stop after one fold if they add
nothing there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from mc3_gpu._learners import catalogue
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.boosting import BoostedTrees
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.view import View
from mc3_gpu._target import Classes, Numbers, Target

# From this many classes, a learner that builds a model for each class is screened.
MANY_CLASSES = 5
# Neighbours, kernels and the like vary the blend of a small table. Beside networks and boosted
# trees that have more rows than this, they add nothing.
SIDE_ROWS = 25_000
# Up to this many rows, the kernel and the forest have their full size.
TINY_ROWS = 1_500
# A table is wide if it has more columns than this, and more than it has rows.
WIDE_COLUMNS = 128
# A split considers about this many columns at most, which keeps wide tables affordable.
BOOSTING_COLUMNS, FOREST_COLUMNS = 128, 32


@dataclass(frozen=True)
class Specification:
    """What a preset or the user asks for, before it is resolved to a `Candidate`.

    Fields without a docstring are those of `Candidate`.
    """

    name: str
    learner: Any
    """A built-in learner's name, or a user's estimator."""
    fixed: Params = field(default_factory=dict)
    """The parameters that differ from the learner's defaults. A user's grid overrides it."""
    grid: Any = field(default_factory=dict)
    """Searched at level 1 under `tune=True`."""
    upper_grid: Any = field(default_factory=dict)
    """The same for the levels above. With None, it joins only level 1."""
    representation: str = "scaled"
    """Which of `Features`' matrices a user's estimator gets. A built-in learner names its own."""
    derived: bool = False
    """Whether it also gets derived columns."""
    screened: bool = False
    optional: bool = False
    max_rows: int | None = None
    main: bool = True
    max_columns: int | None = None
    """If set, each fold gives it only this many columns: those most correlated with the target."""
    wanted: bool = True
    """Whether this table calls for it. If not, it is fitted only when `tune` names it."""
    prefers_cuml: bool = False
    """Whether `engine="auto"` means "cuml" for it, where cuML works."""


def specify_built_in(name: str, learner: str, shape: Shape) -> Specification:
    """Specify the built-in `learner` as it is when a user lists it by name."""
    cls = catalogue.get_learner_class(learner, shape.target)
    spec = Specification(name, learner, grid=cls.grid, upper_grid=cls.upper_grid or cls.grid)
    if learner in catalogue.PRETRAINED:
        return replace(spec, upper_grid=None, screened=True)
    if not issubclass(cls, BoostedTrees):
        return spec
    # A search gains about 0.5% in twice the time, so the table sizes the trees instead.
    grid = {key: [value] for key, value in _boosting_params(shape).items()}
    return replace(spec, grid=grid, derived=True, screened=shape.n_classes >= MANY_CLASSES)


def _boosting_params(
    shape: Shape, size: float = 1, pace: float = 1, scattered: bool = False
) -> Params:
    """Return parameters for boosted trees, with leaves times `size` and rate times `pace`.

    Trees grow with the rows for each column and class, and the learning rate with rows and classes.
    `scattered` trees draw their thresholds at random, and so need more columns to choose from.
    """
    rows, classes = shape.n_rows, max(1, shape.n_classes / 2)
    leaves = min(64, max(8, 2 * math.sqrt(rows / max(1, shape.n_columns) / classes)))
    rate = 0.012 * (rows * classes**2) ** 0.25 * (1 + scattered / 4)
    return {
        "max_leaf_nodes": round(size * leaves),
        "learning_rate": _round(pace * min(0.25, rate)),
        "max_features": _column_fraction(shape, 0.3 * (1 + scattered), BOOSTING_COLUMNS),
    } | ({"extra_trees": True, "min_samples_leaf": 5, "tol": 3e-3} if scattered else {})


def _forest_params(shape: Shape, **more: Any) -> Params:
    """Return a forest's `max_features` for a table of this shape, joined to `more`."""
    return {"max_features": _column_fraction(shape, 1 / 2, FOREST_COLUMNS), **more}


def _network_params(shape: Shape, *widths: int, **more: Any) -> Params:
    """Return parameters for a network whose hidden layers have these relative `widths`.

    Layers widen with the classes. With the rows, regularisation weakens and the steps grow.
    """
    unit, few = round(64 * math.cbrt(max(1, shape.n_classes / 2))), min(1, 3000 / shape.n_rows)
    return {
        "hidden_layer_sizes": tuple(unit * width for width in widths),
        "alpha": _round(0.15 * few**0.25),
        "learning_rate_init": _round(0.012 - 0.006 * min(1, TINY_ROWS / shape.n_rows)),
        "input_dropout": round(0.05 * few, 2),
    } | more


def _column_fraction(shape: Shape, default: float, most_columns: int) -> float:
    """Return `default`, or the smaller fraction that selects about `most_columns` columns."""
    return min(default, _round(most_columns / max(1, shape.n_columns)))


def _round(value: float) -> float:
    """Round to two significant digits, which keeps the leaderboard's parameters readable."""
    return float(f"{value:.2g}")


def _specify(
    shape: Shape, name: str, learner: str, fixed: Params, upper: bool = False, **flags: Any
) -> Specification:
    """Specify a screened member of a preset. With `upper`, it joins the upper levels too."""
    cls = catalogue.get_learner_class(learner, shape.target)
    upper_grid = cls.upper_grid if upper else None
    usual = Specification(name, learner, fixed, cls.grid, upper_grid, screened=True, main=upper)
    return replace(usual, **flags)


def _is_wide(shape: Shape) -> bool:
    """Return whether to select columns. Constraints go by position, so they rule that out."""
    return shape.n_columns > max(WIDE_COLUMNS, shape.n_rows) and not shape.monotonic_cst


def _narrow(shape: Shape) -> tuple[Shape, Params]:
    """Return the shape that trees and networks get, and the flags that give it to them.

    They get derived columns and, of a wide table, one column for every two rows, but at least 16
    for each class.
    """
    if not _is_wide(shape):
        return shape, {"derived": True}
    count = max(16 * max(2, shape.n_classes), shape.n_rows // 2)
    return replace(shape, n_columns=count), {"derived": True, "max_columns": count}


def _list_linear(s: Shape, learner: str) -> list[Specification]:
    """List the linear model and, for a wide table, one on a few columns, as a lasso would be."""
    few: Params = {"wanted": _is_wide(s), "max_columns": max(10, s.n_rows // 8)}
    return [
        _specify(s, learner, learner, {}, upper=True),
        _specify(s, f"narrow_{learner}", learner, {}, **few),
    ]


def _list_shared(s: Shape, *, additive: bool) -> list[Specification]:
    """List the members that the preset "default" has for any target."""
    (t, flags), few = _narrow(s), s.n_classes < MANY_CLASSES
    small = s.n_rows <= SIDE_ROWS
    side: Params = flags | {"max_rows": SIDE_ROWS}
    # The kernel and the forest add most to the smallest tables, and shrink as the rows grow.
    full = min(1, TINY_ROWS / s.n_rows)
    landmarks = round(500 * max(1 / 2, full))
    forest = _forest_params(t, n_estimators=round(32 * max(1 / 4, full)))
    smooth = _network_params(t, 1, 1, input_dropout=0, ramps=False)
    # One network sees more of a wide table, in case the signal is spread over many columns.
    broad: Params = side | ({"max_columns": 8 * t.n_columns} if _is_wide(s) else {})
    trees, scattered = _boosting_params(t), _boosting_params(t, 2 / 3, scattered=True)
    above = BoostedTrees.upper_grid | {"learning_rate": [max(0.05, trees["learning_rate"] / 2)]}
    # On a large table, trees without derived columns vary the blend more than random splits do.
    plain: Params = flags | {"derived": False, "wanted": few and not small}
    return [
        _specify(s, "sparse", "sparse", {}, wanted=s.has_tokens, main=s.n_texts > 0),
        _specify(s, "additive", "additive", {}, wanted=additive and few and small, **side),
        _specify(s, "knn", "knn", {"weights": "distance"}, wanted=small),
        _specify(s, "kernel", "kernel", {"n_components": landmarks}, wanted=small),
        _specify(s, "extra_trees", "extra_trees", forest, wanted=small, main=not few, **side),
        _specify(s, "mlp", "mlp", _network_params(t, 1, 1), upper=True, **flags),
        _specify(s, "smooth_mlp", "mlp", smooth, wanted=small, **broad),
        _specify(s, "boosting", "boosting", trees, upper=True, upper_grid=above, **flags),
        _specify(s, "extra_boosting", "boosting", scattered, wanted=few and small, **flags),
        _specify(s, "plain_boosting", "boosting", trees, **plain),
    ]


def _list_default(s: Shape) -> list[Specification]:
    """List the members of the preset "default"."""
    return [
        *_list_linear(s, "logistic"),
        _specify(s, "lda", "lda", {}),
        _specify(s, "naive_bayes", "naive_bayes", {}),
        *_list_shared(s, additive=False),
    ]


def _list_fast(s: Shape) -> list[Specification]:
    """List the members of the preset "fast"."""
    grid = {"C": [0.05, 1.0]}
    logistic = _specify(s, "logistic", "logistic", {}, upper=True, derived=True, grid=grid)
    return [logistic, *_list_fast_others(s)]


def _list_fast_others(s: Shape) -> list[Specification]:
    """List the members that the preset "fast" has for any target, after its linear model."""
    t, flags = _narrow(s)
    network = _network_params(t, 1, learning_rate_init=1e-2, max_iter=30)
    trees = _boosting_params(t, size=1 / 2) | {"learning_rate": 0.2, "max_iter": 200}
    return [
        _specify(s, "sparse", "sparse", {}, wanted=s.has_tokens, grid={}),
        _specify(s, "mlp", "mlp", network, upper=True, **flags),
        _specify(s, "boosting", "boosting", trees, upper=True, **flags),
    ]


def _list_best(s: Shape) -> list[Specification]:
    """List the default's members, and then others in the order of what they add for their time."""
    cautious = {"min_samples_leaf": 50, "l2_regularization": 20.0, "subsample": 0.6, "tol": 1e-4}
    big, slow, dropout, many = 4, 1 / 2, {"dropout": 0.2}, {"n_estimators": 100}
    t, flags = _narrow(s)
    further = {
        "slow_boosting": ("boosting", _boosting_params(t, pace=slow) | cautious),
        "wide_mlp": ("mlp", _network_params(t, big, 2, **dropout)),
        "shallow_boosting": ("boosting", _boosting_params(t, 1 / big)),
        "flat_mlp": ("mlp", _network_params(t, big, **dropout)),
        "shallow_extra_boosting": ("boosting", _boosting_params(t, 1 / big, scattered=True)),
        "deep_mlp": ("mlp", _network_params(t, 2, 2, 2, input_dropout=0, ramps=False)),
        "deep_boosting": ("boosting", _boosting_params(t, big, slow)),
        "deep_extra_boosting": ("boosting", _boosting_params(t, big, slow, scattered=True)),
        "deep_extra_trees": ("extra_trees", _forest_params(t, min_samples_leaf=1, **many)),
        "forest": ("forest", _forest_params(t, min_samples_leaf=2, **many)),
    }
    on_request = ("flat_mlp", "forest")  # beside the others they add nothing
    return get_presets(s.target)["default"](s) + [
        _specify(s, name, learner, fixed, optional=True, wanted=name not in on_request, **flags)
        for name, (learner, fixed) in further.items()
    ]


def _list_extreme(s: Shape) -> list[Specification]:
    """List the members of the preset "extreme"."""
    return [
        *_list_best(s),
        _specify(s, "tabicl", "tabicl", {}),
        _specify(s, "embedding", "embedding", {}, wanted=s.n_texts > 0),
    ]


def _list_paper(shape: Shape) -> list[Specification]:
    """List the members of the preset "paper"."""
    names = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")
    return [specify_built_in(name, name, shape) for name in names]


def _list_rapids(shape: Shape) -> list[Specification]:
    """List the members of the preset "rapids"."""
    names = ("logistic", "svm", "knn", "forest", "naive_bayes", "sgd")
    return [replace(specify_built_in(name, name, shape), prefers_cuml=True) for name in names]


def _list_default_regressors(s: Shape) -> list[Specification]:
    """List the members of the preset "default" for a number."""
    t, flags = _narrow(s)
    # Where there is little noise, the regularisation that suits most tables costs a tenth or more.
    precise = _network_params(t, 1, 1, 1, input_dropout=0)
    precise["alpha"] = _round(precise["alpha"] / 5)
    return [
        *_list_linear(s, "linear"),
        *_list_shared(s, additive=True),
        _specify(s, "precise_mlp", "mlp", precise, max_rows=4 * SIDE_ROWS, **flags),
    ]


def _list_fast_regressors(s: Shape) -> list[Specification]:
    """List the members of the preset "fast" for a number."""
    linear = _specify(s, "linear", "linear", {}, upper=True, derived=True)
    return [linear, *_list_fast_others(s)]


Presets: TypeAlias = dict[str, Callable[[Shape], list[Specification]]]
PRESETS: Presets = {
    "fast": _list_fast,
    "default": _list_default,
    "best": _list_best,
    "extreme": _list_extreme,
    "rapids": _list_rapids,
    "paper": _list_paper,
}
REGRESSION_PRESETS: Presets = {
    "fast": _list_fast_regressors,
    "default": _list_default_regressors,
    "best": _list_best,
}
ARGUMENTS: dict[str, Params] = {
    "fast": {"learners": "fast", "cv": 3, "max_levels": 1},
    "default": {},
    "best": {"learners": "best", "cv": 8},
    "extreme": {"learners": "extreme", "cv": 8},
    "rapids": {"learners": "rapids", "selection": "all", "consensus": "nmi", "combiner": "fwlc"},
}
"""What each `preset` passes to the constructor."""


def get_presets(target: Target) -> Presets:
    """Return the functions that list each preset's members for this kind of target."""
    return {Classes: PRESETS, Numbers: REGRESSION_PRESETS}[type(target)]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A possible member of the ensemble: a learner with its name, parameter grid and view."""

    name: str
    learner: Learner
    grid: list[Params]
    view: View
    screened: bool = False
    """Whether it is fitted on one fold first, and on the rest only if it helps there."""
    optional: bool = False
    """Under a time limit, it gets only the time that the others leave."""
    max_rows: int | None = None
    """The most of each fold's training rows."""
    main: bool = True
    """Whether it often leads the blend, so that a small fold is too little to screen it on."""
