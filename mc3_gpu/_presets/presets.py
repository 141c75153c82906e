"""The presets: tables of built-in learners, each with its parameters and its view.

Sizes grow smoothly with the table. No member leaves at some number of rows: on a large table
each auditions, and stops after one fold if it adds nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mc3_gpu._data.shape import Shape
from mc3_gpu._learners import catalogue
from mc3_gpu._learners.base import Params

# From this many classes, a second model for each class takes longer than it is worth.
MANY_CLASSES = 5
# A member that only varies the blend trains on so many rows at most, and fades as tables grow.
SIDE_ROWS = 100_000
# A split weighs about so many columns at most, which keeps wide tables affordable.
BOOSTING_COLUMNS, FOREST_COLUMNS = 128, 32


@dataclass(frozen=True)
class Recipe:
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
    auditions: bool = False
    optional: bool = False
    max_rows: int | None = None
    wanted: bool = True
    """Whether this table calls for it. If not, it is fitted only when `tune` names it."""


def built_in(name: str, learner: str, shape: Shape) -> Recipe:
    """The learner as it is when a user names it."""
    cls = catalogue.built_in(learner)
    recipe = Recipe(name, learner, grid=cls.grid, upper_grid=cls.upper_grid or cls.grid)
    if learner in catalogue.PRETRAINED:
        return replace(recipe, upper_grid=None, auditions=True)
    if not cls.one_model_per_class:
        return recipe
    # A search gains about 0.5% in twice the time, so the table sizes the trees instead.
    grid = {key: [value] for key, value in _trees(shape).items()}
    return replace(recipe, grid=grid, derived=True, auditions=shape.n_classes >= MANY_CLASSES)


def _trees(shape: Shape, size: float = 1, pace: float = 1, columns: float = 0.3) -> Params:
    """Trees grow with the rows for each column and class, and steps with rows and classes."""
    rows, classes = shape.n_rows, shape.n_classes / 2
    leaves = min(64, max(8, 2 * (rows / max(1, shape.n_columns) / classes) ** 0.5))
    return {
        "max_leaf_nodes": max(3, round(size * leaves)),
        "learning_rate": round(pace * min(0.2, 0.012 * (rows * classes**2) ** 0.2), 3),
        "max_features": _share(shape, columns, BOOSTING_COLUMNS),
    }


def _forest(shape: Shape, columns: float = 0.5, **more: Any) -> Params:
    return {"max_features": _share(shape, columns, FOREST_COLUMNS), **more}


def _share(shape: Shape, usual: float, most_columns: int) -> float:
    return min(usual, float(f"{most_columns / max(1, shape.n_columns):.2g}"))


def _network(*layers: int, **more: Any) -> Params:
    return {"hidden_layer_sizes": layers, **more}


def _member(name: str, learner: str, fixed: Params, upper: bool = False, **flags: Any) -> Recipe:
    cls = catalogue.built_in(learner)
    upper_grid = cls.upper_grid if upper else None
    return replace(Recipe(name, learner, fixed, cls.grid, upper_grid, auditions=True), **flags)


SCATTERED = {"extra_trees": True, "min_samples_leaf": 5}
THINNED = {"dropout": 0.1, "input_dropout": 0.0, "alpha": 0.4}
CAUTIOUS = {"min_samples_leaf": 50, "l2_regularization": 20.0, "subsample": 0.6, "tol": 1e-4}


def _default(s: Shape) -> list[Recipe]:
    few = s.n_classes < MANY_CLASSES
    side: Params = {"derived": True, "max_rows": SIDE_ROWS}
    scattered = _trees(s, pace=1.3, columns=0.6) | SCATTERED
    return [
        _member("logistic", "logistic", {}, upper=True),
        _member("lda", "lda", {}),
        _member("naive_bayes", "naive_bayes", {}),
        _member("sparse", "sparse", {}, wanted=s.has_tokens),
        _member("additive", "additive", {}, wanted=few, **side),
        _member("knn", "knn", {"weights": "distance"}),
        _member("kernel", "kernel", {"n_components": 500, "gamma": 0.5}, grid={"C": [10.0, 300.0]}),
        _member("extra_trees", "extra_trees", _forest(s), **side),
        _member("small_mlp", "mlp", _network(64, 64), **side),
        _member("mlp", "mlp", THINNED, upper=True, derived=True),
        _member("boosting", "boosting", _trees(s), upper=True, derived=True),
        _member("extra_boosting", "boosting", scattered, wanted=few, **side),
    ]


def _fast(s: Shape) -> list[Recipe]:
    network = _network(48, learning_rate_init=1e-2, max_iter=30)
    trees = _trees(s, size=0.5) | {"learning_rate": 0.2, "max_iter": 200}
    return [
        _member("logistic", "logistic", {}, upper=True, derived=True, grid={"C": [0.05, 1.0]}),
        _member("sparse", "sparse", {}, wanted=s.has_tokens, grid={}),
        _member("mlp", "mlp", network, upper=True, derived=True),
        _member("boosting", "boosting", trees, upper=True, derived=True),
    ]


def _best(s: Shape) -> list[Recipe]:
    """The default's members, and then others in the order of what they add for their time."""
    further = {
        "slow_boosting": ("boosting", _trees(s, pace=0.4) | CAUTIOUS),
        "wide_mlp": ("mlp", _network(256, 128, learning_rate_init=3e-3, dropout=0.2)),
        "shallow_boosting": ("boosting", _trees(s, size=0.2)),
        "flat_mlp": ("mlp", _network(256, dropout=0.3)),
        "shallow_extra_boosting": ("boosting", _trees(s, 0.3, 1.3, 0.6) | SCATTERED),
        "deep_mlp": ("mlp", _network(128, 128, 128, **THINNED)),
        "deep_boosting": ("boosting", _trees(s, 4, 0.5, 0.12)),
        "deep_extra_boosting": ("boosting", _trees(s, 4, 0.5, 0.6) | SCATTERED),
        "deep_extra_trees": ("extra_trees", _forest(s, n_estimators=100, min_samples_leaf=1)),
        "forest": ("forest", _forest(s, 0.25, n_estimators=100, min_samples_leaf=3)),
    }
    return _default(s) + [
        _member(name, learner, fixed, derived=True, optional=True)
        for name, (learner, fixed) in further.items()
    ]


def _extreme(s: Shape) -> list[Recipe]:
    return [
        *_best(s),
        _member("tabicl", "tabicl", {}),
        _member("embedding", "embedding", {}, wanted=s.n_texts > 0),
    ]


def _paper(shape: Shape) -> list[Recipe]:
    names = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")
    return [built_in(name, name, shape) for name in names]


PRESETS: dict[str, Callable[[Shape], list[Recipe]]] = {
    "fast": _fast,
    "default": _default,
    "best": _best,
    "extreme": _extreme,
    "paper": _paper,
}
ARGUMENTS: dict[str, Params] = {
    "fast": {"learners": "fast", "cv": 3, "max_levels": 1},
    "default": {},
    "best": {"learners": "best", "cv": 8},
    "extreme": {"learners": "extreme", "cv": 8},
}
"""What `preset` passes to the constructor."""
