"""The presets: lists of built-in learners, each with its parameters and its view."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mc3_gpu._learners.base import Params
from mc3_gpu._learners.parameters import UPPER_GRIDS, built_in_grid

# From this many classes, a round of boosting is dear enough to try it on one fold first.
MANY_CLASSES = 5


@dataclass(frozen=True)
class Shape:
    """What a preset knows of the training table."""

    n_rows: int
    n_columns: int
    n_classes: int
    has_tokens: bool
    """Whether a column holds free text, or more categories than get indicators."""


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


def built_in(name: str, learner: str, shape: Shape) -> Recipe:
    """The learner as it is when a user names it."""
    grid = built_in_grid(learner, shape.n_rows)
    boosting = learner == "boosting"
    return Recipe(
        name,
        learner,
        grid=grid,
        upper_grid=UPPER_GRIDS.get(learner, grid),
        derived=boosting,
        auditions=boosting and shape.n_classes >= MANY_CLASSES,
    )


def _default(shape: Shape) -> list[Recipe]:
    names = ["logistic", "lda", "knn", "kernel", "mlp", "boosting"]
    return [built_in(name, name, shape) for name in names + ["sparse"] * shape.has_tokens]


def _paper(shape: Shape) -> list[Recipe]:
    names = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")
    return [built_in(name, name, shape) for name in names]


PRESETS: dict[str, Callable[[Shape], list[Recipe]]] = {"default": _default, "paper": _paper}
