"""The presets: lists of built-in learners, each with its parameters and its view."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mc3_gpu._data.shape import Shape
from mc3_gpu._learners import catalogue
from mc3_gpu._learners.base import Params

# From this many classes, a round of boosting is dear enough to try it on one fold first.
MANY_CLASSES = 5
# Above this many rows, learners that seldom add to a large table are tried on one fold first...
SMALL_ROWS = 5_000
# ...above this many, trees and networks are larger...
MEDIUM_ROWS = 20_000
# ...and above this many, only the learners that carry such tables remain.
LARGE_ROWS = 100_000
# "best" adds this many rows' worth of members, and at least two, so that it ends in minutes.
BEST_ROWS = 200_000
# With fewer rows than this for each column and leaf, a tree's last splits mostly fit noise.
ROWS_PER_COLUMN_AND_LEAF = 5
MIN_LEAVES = 8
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
    wanted: bool = True
    """Whether this table calls for it. If not, it is fitted only when `tune` names it."""


def built_in(name: str, learner: str, shape: Shape) -> Recipe:
    """The learner as it is when a user names it."""
    cls = catalogue.built_in(learner)
    grid, boosting = cls.grid, cls.one_model_per_class
    if boosting:  # a search gains about 0.5% in twice the time, so the table decides instead
        grid = {key: [value] for key, value in _trees_for(shape, 0.1).items()}
    return Recipe(
        name,
        learner,
        grid=grid,
        upper_grid=cls.upper_grid or grid,
        derived=boosting,
        auditions=boosting and shape.n_classes >= MANY_CLASSES,
    )


def _level_one(name: str, learner: str, fixed: Params, **flags: Any) -> Recipe:
    return Recipe(name, learner, fixed, upper_grid=None, **flags)


def _trees(shape: Shape, leaves: int, rate: float, columns: float, **more: Any) -> Params:
    share = _share(shape, columns, BOOSTING_COLUMNS)
    return {"max_leaf_nodes": leaves, "learning_rate": rate, "max_features": share, **more}


def _trees_for(shape: Shape, small_table_rate: float) -> Params:
    if shape.n_classes >= MANY_CLASSES:
        return _narrowed(shape, _trees(shape, 16, 0.12, 0.3))
    leaves, rate = (63, 0.1) if shape.n_rows > MEDIUM_ROWS else (31, small_table_rate)
    return _narrowed(shape, _trees(shape, leaves, rate, 0.3))


def _narrowed(shape: Shape, trees: Params) -> Params:
    """`trees`, with fewer leaves if the table is wide."""
    supported = shape.n_rows // (ROWS_PER_COLUMN_AND_LEAF * max(1, shape.n_columns))
    return trees | {"max_leaf_nodes": min(trees["max_leaf_nodes"], max(MIN_LEAVES, supported))}


def _share(shape: Shape, usual: float, most_columns: int) -> float:
    return min(usual, float(f"{most_columns / max(1, shape.n_columns):.2g}"))


def _default(shape: Shape) -> list[Recipe]:
    rows, many = shape.n_rows, shape.n_classes >= MANY_CLASSES
    larger, not_large = rows > MEDIUM_ROWS, rows <= LARGE_ROWS
    on_trial: Params = {"auditions": rows > SMALL_ROWS, "wanted": not_large or many}
    unless_larger: Params = {"wanted": not larger or many}
    network = {"hidden_layer_sizes": (128, 128) if larger or many else (64, 64)}
    scattered = _trees(shape, 63, 0.12, 0.6) if larger else _trees(shape, 31, 0.08, 0.6)
    drawn = {"max_features": _share(shape, 0.5, FOREST_COLUMNS)}
    boosting = replace(
        built_in("boosting", "boosting", shape), fixed=_trees_for(shape, 0.06), grid={}
    )
    return [
        built_in("logistic", "logistic", shape),
        _level_one("lda", "lda", {}, grid=catalogue.built_in("lda").grid),
        _level_one(
            "sparse", "sparse", {}, grid=catalogue.built_in("sparse").grid, wanted=shape.has_tokens
        ),
        _level_one(
            "additive",
            "additive",
            {},
            grid=catalogue.built_in("additive").grid,
            derived=True,
            wanted=not_large and not many,
        ),
        _level_one(
            "knn", "knn", {"weights": "distance"}, grid=catalogue.built_in("knn").grid, **on_trial
        ),
        _level_one("kernel", "kernel", {"n_components": 256}, **on_trial),
        _level_one("extra_trees", "extra_trees", drawn, derived=True, **on_trial | unless_larger),
        replace(built_in("mlp", "mlp", shape), fixed=network, derived=True),
        replace(boosting, upper_grid=None) if many else boosting,
        _level_one(
            "extra_boosting",
            "boosting",
            _narrowed(shape, scattered) | {"extra_trees": True, "min_samples_leaf": 5},
            derived=True,
            wanted=not_large and not many,
        ),
    ]


def _fast(shape: Shape) -> list[Recipe]:
    members = {recipe.name: recipe for recipe in _default(shape)}
    trees = _trees(shape, 31 if shape.n_rows > MEDIUM_ROWS else 12, 0.2, 0.4, max_iter=200)
    network = {"hidden_layer_sizes": (48,), "learning_rate_init": 1e-2, "max_iter": 30}
    return [
        replace(members["logistic"], grid={"C": [0.05, 1.0]}, derived=True),
        replace(members["sparse"], grid={}),
        replace(members["mlp"], fixed=network),
        replace(members["boosting"], fixed=_narrowed(shape, trees)),
    ]


def _best(shape: Shape) -> list[Recipe]:
    """The default's members, and then others in the order of what they add for their time."""
    # Small steps pay on small tables. On large ones, they would take the time of several members.
    many = 2 if shape.n_classes >= MANY_CLASSES else 1
    pace = 2 if shape.n_rows > MEDIUM_ROWS else many
    cautious = {"min_samples_leaf": 50, "l2_regularization": 20.0, "subsample": 0.6, "tol": 1e-4}
    extra = {"extra_trees": True, "min_samples_leaf": 3}
    forest = {"n_estimators": 100 // pace, "max_features": _share(shape, 0.5, FOREST_COLUMNS)}
    fewer = {"min_samples_leaf": 3, "max_features": _share(shape, 0.25, FOREST_COLUMNS)}
    further: dict[str, tuple[str, Params]] = {
        "slow_boosting": ("boosting", _trees(shape, 24, 0.02 * many, 0.3, **cautious)),
        "wide_mlp": ("mlp", _network((256, 128), 3e-3, 0.2)),
        "shallow_boosting": ("boosting", _trees(shape, 6, 0.05 * pace, 0.4, subsample=0.7)),
        "flat_mlp": ("mlp", _network((256,), 1e-2, 0.3)),
        "shallow_extra_boosting": ("boosting", _trees(shape, 8, 0.08 * pace, 0.7, **extra)),
        "deep_mlp": ("mlp", _network((128, 128, 128), 3e-3, 0.15)),
        "deep_boosting": ("boosting", _trees(shape, 127, 0.025 * pace, 0.12, subsample=0.8)),
        "deep_extra_boosting": ("boosting", _trees(shape, 127, 0.03 * pace, 0.5, **extra)),
        "deep_extra_trees": ("extra_trees", forest | {"min_samples_leaf": 1}),
        "forest": ("forest", forest | fewer),
    }
    count = max(2, BEST_ROWS // shape.n_rows)
    return _default(shape) + [
        _level_one(name, learner, fixed, derived=True, optional=True, wanted=place < count)
        for place, (name, (learner, fixed)) in enumerate(further.items())
    ]


def _network(layers: tuple[int, ...], rate: float, dropout: float) -> Params:
    return {"hidden_layer_sizes": layers, "learning_rate_init": rate, "dropout": dropout}


def _paper(shape: Shape) -> list[Recipe]:
    names = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")
    return [built_in(name, name, shape) for name in names]


PRESETS: dict[str, Callable[[Shape], list[Recipe]]] = {
    "fast": _fast,
    "default": _default,
    "best": _best,
    "paper": _paper,
}
ARGUMENTS: dict[str, Params] = {
    "fast": {"learners": "fast", "cv": 3, "max_levels": 1},
    "default": {},
    "best": {"learners": "best", "cv": 8},
}
"""What `preset` passes to the constructor."""
