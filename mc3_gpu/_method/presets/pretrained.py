"""When the learners on pretrained weights join a fit."""

from __future__ import annotations

from mc3_gpu._learners.base import Params
from mc3_gpu._learners.catalogue import PRETRAINED
from mc3_gpu._method.presets.presets import Recipe
from mc3_gpu._tables.features.shape import Shape
from mc3_gpu._utils.warn import warn_user


def asks_for_them(params: Params) -> bool:
    """If so, even a small table is worth a GPU. `learners` has not been checked yet."""
    learners = params["learners"]
    items = learners if isinstance(learners, list | tuple) else [learners]
    names = [
        (item[1] if item[1] is not None else item[0])
        if isinstance(item, list | tuple) and len(item) > 1
        else item
        for item in items
    ]
    return any(isinstance(name, str) and name in (*PRETRAINED, "extreme") for name in names)


def sits_out(recipe: Recipe, shape: Shape, alone: bool) -> bool:
    """Whether it is one of them, and the table has nothing for it."""
    cls = PRETRAINED.get(recipe.learner) if isinstance(recipe.learner, str) else None
    if cls is None or (lack := cls.lacks(shape)) is None:
        return False
    trouble = f"The learner {recipe.name!r} needs {lack}, and the table has none"
    if alone:
        raise ValueError(f"{trouble}. Use other learners.")
    warn_user(f"{trouble}, so it is left out. `columns()` shows how each column is read.")
    return True
