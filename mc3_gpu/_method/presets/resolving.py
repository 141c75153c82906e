"""From `learners` and `tune` to each level's candidates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from mc3_gpu._learners import catalogue
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.budget import resolve_n_jobs
from mc3_gpu._learners.catalogue import PRETRAINED, resolve_learner
from mc3_gpu._learners.cuml_engine import cuml_problem
from mc3_gpu._learners.precomputed import FromColumns, PrecomputedLearner
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._learners.user import REPRESENTATIONS, UserLearner
from mc3_gpu._method.presets.monotone import constrained
from mc3_gpu._method.presets.presets import PRESETS, Candidate, Specification, built_in
from mc3_gpu._method.views.derived import DerivedView
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.vectors import COMPONENT_ONLY_LEARNERS, ComponentsView
from mc3_gpu._tables.features.view import TYPED_REPRESENTATIONS, View
from mc3_gpu._utils.warn import warn_user

MAX_LEARNERS = 64
MAX_GRID_POINTS = 10_000
DRAWS = 10
"""How many points are drawn from a grid that holds a distribution."""


def resolve_candidates(
    params: Params, device: str, shape: Shape, seed: int, *, plain: bool, blended: bool
) -> list[list[Candidate]]:
    """Those of level 1, and those of the levels above.

    `plain` learners have the same grid at every level, and no derived columns. Only `blended`
    ones can be screened out, or sit a level out: a vote or FWLC needs every member.
    """
    recipes, tune = _recipes(params["learners"], shape), params["tune"]
    given = tune if isinstance(tune, Mapping) else {}
    if strangers := [name for name in given if name not in recipes]:
        raise ValueError(f"`tune` names {strangers}, but the learners are {list(recipes)}.")
    first, upper = [], []
    for name, recipe in recipes.items():
        if (not recipe.wanted and name not in given) or sits_out(recipe, shape, len(recipes) == 1):
            continue
        grids = [given.get(name, {})] * 2
        if tune is True:
            differs = not plain and recipe.upper_grid is not None
            grids = [recipe.grid, recipe.upper_grid if differs else recipe.grid]
        low, high = ([recipe.fixed | p for p in _points(name, grid, seed)] for grid in grids)
        learner = _learner(recipe, params["engine"], device, low + high)
        if isinstance(learner, Pretrained) and params["client"] is None:
            learner.threads = resolve_n_jobs(params["n_jobs"])
        # Derived columns come first, so they would shift constraints that go by position.
        derived = recipe.derived and not plain and not any("monotonic_cst" in p for p in low)
        view = View(
            learner.representation if learner.representation in TYPED_REPRESENTATIONS else None
        )
        if (
            shape.n_vector_values
            and isinstance(recipe.learner, str)
            and learner.name in COMPONENT_ONLY_LEARNERS
        ):
            view = ComponentsView(dropped=shape.n_vector_values)
        view, auditions = DerivedView() if derived else view, recipe.screened and blended
        own = Candidate(name, learner, low, view, auditions, recipe.optional, recipe.max_rows)
        first.append(own)
        if recipe.upper_grid is not None or not (blended or recipe.optional):
            learner = learner if plain else _from_pool(learner, params["engine"], high)
            upper.append(replace(own, learner=learner, grid=high, optional=False))
    return [first, upper]


def list_learner_names(learners: Any, shape: Shape) -> tuple[list[str], list[str]]:
    """The names of all the learners, and of those that are listed one by one."""
    every = list(_recipes(learners, shape))
    listed = [] if isinstance(learners, str) else learners
    own = [item if isinstance(item, str) else item[0] for item in listed]
    return every, [name for name in every if name in own]


def _recipes(learners: Any, shape: Shape) -> dict[str, Specification]:
    if isinstance(learners, str) and learners in PRESETS:
        learners = [learners]
    if not isinstance(learners, list | tuple) or not 1 <= len(learners) <= MAX_LEARNERS:
        raise ValueError(
            f"learners={learners!r} is not valid. Use one of {tuple(PRESETS)}, or a list of 1 to "
            f"{MAX_LEARNERS} names and (name, classifier) pairs."
        )
    own = [item for item in learners if not (isinstance(item, str) and item in PRESETS)]
    named: dict[str, Specification] = {}
    for recipe in (_recipe(item, shape) for item in own):
        if recipe.name in named:
            raise ValueError(f"`learners` has {recipe.name!r} twice. Give each a name of its own.")
        named[recipe.name] = recipe
    # A learner of the user's takes the place of a preset's member of the same name.
    recipes = {recipe.name: recipe for recipe in _members(learners, shape)} | named
    return constrained(recipes, set(named), shape.monotonic_cst) if shape.monotonic_cst else recipes


def _members(learners: Any, shape: Shape) -> Iterator[Specification]:
    for item in learners:
        if isinstance(item, str) and item in PRESETS:
            yield from PRESETS[item](shape)


def _recipe(item: Any, shape: Shape) -> Specification:
    if isinstance(item, str):
        return built_in(item, item, shape)
    if not (isinstance(item, list | tuple) and len(item) in (2, 3) and isinstance(item[0], str)):
        raise ValueError(f"{item!r} in `learners` needs a name. Pass (name, classifier).")
    name, learner, *view = item
    if view and not (isinstance(view[0], str) and view[0] in REPRESENTATIONS):
        raise ValueError(
            f"The view {view[0]!r} of {name!r} is unknown. Use one of {tuple(REPRESENTATIONS)}."
        )
    if isinstance(learner, FromColumns | PrecomputedLearner):
        if view:
            raise ValueError(f"{name!r} reads its own columns. Leave out the view {view[0]!r}.")
        return Specification(name, learner, upper_grid=None)
    if learner is not None and not isinstance(learner, str):
        return Specification(name, learner, view=view[0] if view else "scaled")
    if view:
        raise ValueError(
            f"{name!r} is the built-in {learner!r}, which has a view of its own. Leave out "
            f"{view[0]!r}, or pass a classifier."
        )
    return built_in(name, learner or name, shape)


def _learner(recipe: Specification, engine: str, device: str, grid: list[Params]) -> Learner:
    if isinstance(recipe.learner, str):
        if recipe.prefers_cuml and (engine, device) == ("auto", "cuda") and not cuml_problem():
            engine = "cuml"
        return resolve_learner(recipe.learner, engine, device, grid)
    keys = {key for point in grid for key in point}
    learner = recipe.learner
    if not isinstance(learner, PrecomputedLearner):
        learner = UserLearner(recipe.name, learner, recipe.view)
    if not learner.accepts(keys):
        raise ValueError(
            f"`tune` sets {sorted(keys)} for {recipe.name!r}, which does not take them all. "
            "Use names from its get_params()."
        )
    return learner


def _from_pool(learner: Learner, engine: str, grid: list[Params]) -> Learner:
    """Its form that starts from the level below, unless the user asks for a library's."""
    ours = learner.engine not in ("user", "outside")
    above = catalogue.get_learner_class(learner.name).get_upper_level_learner() if ours else None
    suits = above is not None and above.accepts({key for point in grid for key in point})
    return above if above and suits and engine in ("auto", "native") else learner


def _points(name: str, grid: Any, seed: int) -> list[Params]:
    try:
        parts = [grid] if isinstance(grid, Mapping) else list(grid)
        if any(hasattr(values, "rvs") for part in parts for values in dict(part).values()):
            return list(ParameterSampler(parts, DRAWS, random_state=seed))
        points = ParameterGrid(parts)
        if len(points) > MAX_GRID_POINTS:
            raise ValueError(f"it has over {MAX_GRID_POINTS:,} points. Draw from distributions.")
        return list(points) or [{}]
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"The grid for {name!r} in `tune` is not valid: {error}") from error


def uses_pretrained(params: Params) -> bool:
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


def sits_out(recipe: Specification, shape: Shape, alone: bool) -> bool:
    """Whether it is one of them, and the table has nothing for it."""
    cls = PRETRAINED.get(recipe.learner) if isinstance(recipe.learner, str) else None
    if cls is None or (lack := cls.find_unmet_requirement(shape)) is None:
        return False
    trouble = f"The learner {recipe.name!r} needs {lack}, and the table has none"
    if alone:
        raise ValueError(f"{trouble}. Use other learners.")
    warn_user(f"{trouble}, so it is left out. `columns()` shows how each column is read.")
    return True
