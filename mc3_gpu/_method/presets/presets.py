"""The presets: tables of built-in learners, each with its parameters and its view.

Sizes grow smoothly with the table. No member leaves at some number of rows: on a large table
each auditions, and stops after one fold if it adds nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mc3_gpu._learners import catalogue
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.view import View

# From this many classes, a model for each class has to earn its time.
MANY_CLASSES = 5
# A member that only varies the blend trains on so many rows at most, and fades as tables grow.
SIDE_ROWS = 20_000
# A split weighs about so many columns at most, which keeps wide tables affordable.
BOOSTING_COLUMNS, FOREST_COLUMNS = 128, 32


@dataclass(frozen=True)
class Specification:
    """A candidate, before an engine is chosen for it. See `Candidate` for the flags."""

    name: str
    learner: Any
    """A built-in learner's name, or a user's classifier."""
    fixed: Params = field(default_factory=dict)
    """What sets it apart from the learner's defaults. A user's grid overrides it."""
    grid: Any = field(default_factory=dict)
    """Searched at level 1 under `tune=True`."""
    upper_grid: Any = field(default_factory=dict)
    """The same for the levels above. With None, it sits them out."""
    view: str = "scaled"
    derived: bool = False
    screened: bool = False
    optional: bool = False
    max_rows: int | None = None
    wanted: bool = True
    """Whether this table calls for it. If not, it is fitted only when `tune` names it."""
    prefers_cuml: bool = False
    """Whether `engine="auto"` means "cuml" for it, where cuML works."""


def built_in(name: str, learner: str, shape: Shape) -> Specification:
    """The learner as it is when a user names it."""
    cls = catalogue.get_learner_class(learner)
    recipe = Specification(name, learner, grid=cls.grid, upper_grid=cls.upper_grid or cls.grid)
    if learner in catalogue.PRETRAINED:
        return replace(recipe, upper_grid=None, screened=True)
    if not cls.one_model_per_class:
        return recipe
    # A search gains about 0.5% in twice the time, so the table sizes the trees instead.
    grid = {key: [value] for key, value in _trees(shape).items()}
    return replace(recipe, grid=grid, derived=True, screened=shape.n_classes >= MANY_CLASSES)


def _trees(shape: Shape, size: float = 1, pace: float = 1, scattered: bool = False) -> Params:
    """Trees grow with the rows for each column and class, and steps with rows and classes.

    `scattered` ones draw their thresholds at random, and so need more columns to choose from.
    """
    rows, classes = shape.n_rows, shape.n_classes / 2
    leaves = min(64, max(8, 2 * math.sqrt(rows / max(1, shape.n_columns) / classes)))
    return {
        "max_leaf_nodes": round(size * leaves),
        "learning_rate": _short(pace * min(0.25, 0.008 * (rows * classes**2) ** 0.25)),
        "max_features": _share(shape, 0.3 * (1 + scattered), BOOSTING_COLUMNS),
    } | ({"extra_trees": True, "min_samples_leaf": 5} if scattered else {})


def _forest(shape: Shape, **more: Any) -> Params:
    return {"max_features": _share(shape, 1 / 2, FOREST_COLUMNS), **more}


def _network(shape: Shape, *widths: int, **more: Any) -> Params:
    """Its layers widen with the classes, and it needs less restraint the more rows there are."""
    unit, few = round(64 * math.cbrt(shape.n_classes / 2)), min(1, 3000 / shape.n_rows)
    return {
        "hidden_layer_sizes": tuple(unit * width for width in widths),
        "alpha": _short(0.15 * few**0.25),
        "input_dropout": round(0.05 * few, 2),
    } | more


def _share(shape: Shape, usual: float, most_columns: int) -> float:
    return min(usual, _short(most_columns / max(1, shape.n_columns)))


def _short(value: float) -> float:
    return float(f"{value:.2g}")


def _member(
    name: str, learner: str, fixed: Params, upper: bool = False, **flags: Any
) -> Specification:
    cls = catalogue.get_learner_class(learner)
    upper_grid = cls.upper_grid if upper else None
    return replace(
        Specification(name, learner, fixed, cls.grid, upper_grid, screened=True), **flags
    )


def _default(s: Shape) -> list[Specification]:
    few = s.n_classes < MANY_CLASSES
    side: Params = {"derived": True, "max_rows": SIDE_ROWS}
    longer: Params = side | {"max_rows": 5 * SIDE_ROWS}
    return [
        _member("logistic", "logistic", {}, upper=True),
        _member("lda", "lda", {}),
        _member("naive_bayes", "naive_bayes", {}),
        _member("sparse", "sparse", {}, wanted=s.has_tokens),
        _member("additive", "additive", {}, wanted=few, **side),
        _member("knn", "knn", {"weights": "distance"}, max_rows=SIDE_ROWS),
        _member("kernel", "kernel", {}),
        # A forest stays on the host, and beside `extra_boosting` it adds almost nothing.
        _member("extra_trees", "extra_trees", _forest(s), wanted=False, **side),
        _member("mlp", "mlp", _network(s, 1, 1), upper=True, derived=True),
        _member("smooth_mlp", "mlp", _network(s, 1, 1, input_dropout=0, ramps=False), **side),
        _member("boosting", "boosting", _trees(s), upper=True, derived=True),
        _member("extra_boosting", "boosting", _trees(s, scattered=True), wanted=few, **longer),
    ]


def _fast(s: Shape) -> list[Specification]:
    network = _network(s, 1, learning_rate_init=1e-2, max_iter=30)
    trees = _trees(s, size=1 / 2) | {"learning_rate": 0.2, "max_iter": 200}
    return [
        _member("logistic", "logistic", {}, upper=True, derived=True, grid={"C": [0.05, 1.0]}),
        _member("sparse", "sparse", {}, wanted=s.has_tokens, grid={}),
        _member("mlp", "mlp", network, upper=True, derived=True),
        _member("boosting", "boosting", trees, upper=True, derived=True),
    ]


def _best(s: Shape) -> list[Specification]:
    """The default's members, and then others in the order of what they add for their time."""
    cautious = {"min_samples_leaf": 50, "l2_regularization": 20.0, "subsample": 0.6, "tol": 1e-4}
    big, slow, thinned, many = 4, 1 / 2, {"dropout": 0.2}, {"n_estimators": 100}
    further = {
        "slow_boosting": ("boosting", _trees(s, pace=slow) | cautious),
        "wide_mlp": ("mlp", _network(s, big, 2, **thinned)),
        "shallow_boosting": ("boosting", _trees(s, 1 / big)),
        "flat_mlp": ("mlp", _network(s, big, **thinned)),
        "shallow_extra_boosting": ("boosting", _trees(s, 1 / big, scattered=True)),
        "deep_mlp": ("mlp", _network(s, 2, 2, 2, input_dropout=0, ramps=False)),
        "deep_boosting": ("boosting", _trees(s, big, slow)),
        "deep_extra_boosting": ("boosting", _trees(s, big, slow, scattered=True)),
        "deep_extra_trees": ("extra_trees", _forest(s, min_samples_leaf=1, **many)),
        "forest": ("forest", _forest(s, min_samples_leaf=2, **many)),
    }
    usual = [replace(r, wanted=r.wanted or r.name == "extra_trees") for r in _default(s)]
    return usual + [
        _member(name, learner, fixed, derived=True, optional=True)
        for name, (learner, fixed) in further.items()
    ]


def _extreme(s: Shape) -> list[Specification]:
    return [
        *_best(s),
        _member("tabicl", "tabicl", {}),
        _member("embedding", "embedding", {}, wanted=s.n_texts > 0),
    ]


def _paper(shape: Shape) -> list[Specification]:
    names = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")
    return [built_in(name, name, shape) for name in names]


def _rapids(shape: Shape) -> list[Specification]:
    names = ("logistic", "svm", "knn", "forest", "naive_bayes", "sgd")
    return [replace(built_in(name, name, shape), prefers_cuml=True) for name in names]


PRESETS: dict[str, Callable[[Shape], list[Specification]]] = {
    "fast": _fast,
    "default": _default,
    "best": _best,
    "extreme": _extreme,
    "rapids": _rapids,
    "paper": _paper,
}
ARGUMENTS: dict[str, Params] = {
    "fast": {"learners": "fast", "cv": 3, "max_levels": 1},
    "default": {},
    "best": {"learners": "best", "cv": 8},
    "extreme": {"learners": "extreme", "cv": 8},
    "rapids": {"learners": "rapids", "selection": "all", "consensus": "nmi", "combiner": "fwlc"},
}
"""What `preset` passes to the constructor."""


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    learner: Learner
    grid: list[Params]
    view: View
    screened: bool = False
    """Whether it is fitted on one fold first, and on the rest only if it helps there."""
    optional: bool = False
    """Under a time limit, it gets only the time that the others leave."""
    max_rows: int | None = None
    """A bound on each fold's training rows."""
