"""Resolves the parameters `learners` and `tune` to each level's candidates."""

from __future__ import annotations

from collections.abc import Mapping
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
from mc3_gpu._method.presets.monotone import apply_constraints
from mc3_gpu._method.presets.presets import Candidate, Specification, get_presets, specify_built_in
from mc3_gpu._method.views.derived import DerivedView
from mc3_gpu._method.views.selection import SelectionView
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.vectors import COMPONENT_ONLY_LEARNERS, ComponentsView
from mc3_gpu._tables.features.view import TYPED_REPRESENTATIONS, View
from mc3_gpu._target import Target
from mc3_gpu._utils.warn import warn_user

MAX_LEARNERS = 64
MAX_GRID_POINTS = 10_000
DRAWS = 10
"""How many points are drawn from a grid that holds a distribution."""


def resolve_candidates(
    params: Params, device: str, shape: Shape, seed: int, *, plain: bool, blended: bool
) -> list[list[Candidate]]:
    """Return the candidates of level 1, and those of the levels above.

    With `plain`, as in the paper, learners have the same grid at every level and no derived
    columns. Only if they are `blended` can they be screened out or skip a level: a vote or FWLC
    needs every member.
    """
    specs, tune = _parse_learners(params["learners"], shape), params["tune"]
    given = tune if isinstance(tune, Mapping) else {}
    if unknown := [name for name in given if name not in specs]:
        raise ValueError(f"`tune` names {unknown}, but the learners are {list(specs)}.")
    first, upper = [], []
    for name, spec in specs.items():
        if (not spec.wanted and name not in given) or _is_inapplicable(
            spec, shape, len(specs) == 1
        ):
            continue
        grids = [given.get(name, {})] * 2
        if tune is True:
            differs = not plain and spec.upper_grid is not None
            grids = [spec.grid, spec.upper_grid if differs else spec.grid]
        low, high = ([spec.fixed | p for p in _expand_grid(name, grid, seed)] for grid in grids)
        learner = _make_learner(spec, params["engine"], device, low + high, shape.target)
        if isinstance(learner, Pretrained) and params["client"] is None:
            learner.threads = resolve_n_jobs(params["n_jobs"])
        # Derived columns come first, so they would shift constraints that go by position.
        constrained = any("monotonic_cst" in point for point in low)
        derived = spec.derived and not plain and not constrained
        view = DerivedView() if derived else _choose_view(spec, learner, shape)
        if spec.max_columns and not plain and not constrained:
            view = SelectionView("derived" if derived else None, spec.max_columns)
        screened = spec.screened and blended
        own = Candidate(name, learner, low, view, screened, spec.optional, spec.max_rows, spec.main)
        first.append(own)
        if spec.upper_grid is not None or not (blended or spec.optional):
            if not plain:
                learner = _choose_upper_learner(learner, params["engine"], high, shape.target)
            upper.append(replace(own, learner=learner, grid=high, optional=False))
    return [first, upper]


def _choose_view(spec: Specification, learner: Learner, shape: Shape) -> View:
    """Return the view of a learner that gets no derived columns."""
    is_built_in = isinstance(spec.learner, str)
    if shape.n_vector_values and is_built_in and learner.name in COMPONENT_ONLY_LEARNERS:
        return ComponentsView(dropped=shape.n_vector_values)
    return View(learner.representation if learner.representation in TYPED_REPRESENTATIONS else None)


def list_learner_names(learners: Any, shape: Shape) -> tuple[list[str], list[str]]:
    """Return the names of all the learners, and of those among them that no preset brings."""
    every = list(_parse_learners(learners, shape))
    listed = [] if isinstance(learners, str) else learners
    own = [item if isinstance(item, str) else item[0] for item in listed]
    return every, [name for name in every if name in own]


def _parse_learners(learners: Any, shape: Shape) -> dict[str, Specification]:
    """Validate the parameter `learners`, and return its specifications by name."""
    presets = get_presets(shape.target)
    if isinstance(learners, str) and learners in presets:
        learners = [learners]
    if not isinstance(learners, list | tuple) or not 1 <= len(learners) <= MAX_LEARNERS:
        raise ValueError(
            f"learners={learners!r} is not valid. Use one of {tuple(presets)}, or a list of 1 to "
            f"{MAX_LEARNERS} names and (name, estimator) pairs."
        )
    own = [item for item in learners if not (isinstance(item, str) and item in presets)]
    named: dict[str, Specification] = {}
    for spec in (_parse_learner(item, shape) for item in own):
        if spec.name in named:
            raise ValueError(f"`learners` has {spec.name!r} twice. Give each a name of its own.")
        named[spec.name] = spec
    # A learner of the user's takes the place of a preset's member of the same name.
    listed = [presets[item] for item in learners if isinstance(item, str) and item in presets]
    specs = {spec.name: spec for preset in listed for spec in preset(shape)} | named
    return apply_constraints(specs, set(named), shape) if shape.monotonic_cst else specs


def _parse_learner(item: Any, shape: Shape) -> Specification:
    """Parse one entry of `learners`: a name, (name, learner) or (name, estimator, view).

    Raises ValueError for a missing name, or a view that is unknown or does not apply.
    """
    if isinstance(item, str):
        return specify_built_in(item, item, shape)
    if not (isinstance(item, list | tuple) and len(item) in (2, 3) and isinstance(item[0], str)):
        raise ValueError(f"{item!r} in `learners` needs a name. Pass (name, estimator).")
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
        return Specification(name, learner, representation=view[0] if view else "scaled")
    if view:
        raise ValueError(
            f"{name!r} is the built-in {learner!r}, which has a view of its own. Leave out "
            f"{view[0]!r}, or pass an estimator."
        )
    return specify_built_in(name, learner or name, shape)


def _make_learner(
    spec: Specification, engine: str, device: str, grid: list[Params], target: Target
) -> Learner:
    """Choose a built-in learner's engine, or wrap the user's estimator, and check its grid."""
    if isinstance(spec.learner, str):
        if spec.prefers_cuml and (engine, device) == ("auto", "cuda") and not cuml_problem():
            engine = "cuml"
        return resolve_learner(spec.learner, engine, device, grid, target)
    keys = {key for point in grid for key in point}
    learner = spec.learner
    if not isinstance(learner, PrecomputedLearner):
        learner = UserLearner(spec.name, learner, spec.representation, target)
    if not learner.accepts(keys):
        raise ValueError(
            f"`tune` sets {sorted(keys)} for {spec.name!r}, which does not take them all. "
            "Use names from its get_params()."
        )
    return learner


def _choose_upper_learner(
    learner: Learner, engine: str, grid: list[Params], target: Target
) -> Learner:
    """Prefer a variant that starts from the scores of the level below, if `engine` allows it."""
    ours = learner.engine not in ("user", "outside")
    above = (
        catalogue.get_learner_class(learner.name, target).get_upper_level_learner()
        if ours
        else None
    )
    suits = above is not None and above.accepts({key for point in grid for key in point})
    return above if above and suits and engine in ("auto", "native") else learner


def _expand_grid(name: str, grid: Any, seed: int) -> list[Params]:
    """List the points of a parameter grid, or draw `DRAWS` of them if it has a distribution.

    Raises ValueError if the grid is invalid or too large.
    """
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
    """Return whether `learners`, not yet validated, asks for a pretrained model.

    If so, even a small table is worth a GPU.
    """
    learners = params["learners"]
    items = learners if isinstance(learners, list | tuple) else [learners]
    names = [
        (item[1] if item[1] is not None else item[0])
        if isinstance(item, list | tuple) and len(item) > 1
        else item
        for item in items
    ]
    return any(isinstance(name, str) and name in (*PRETRAINED, "extreme") for name in names)


def _is_inapplicable(spec: Specification, shape: Shape, alone: bool) -> bool:
    """Return whether this is a pretrained learner that the table has no input for.

    That is worth a warning, or an error if the learner is `alone`.
    """
    cls = PRETRAINED.get(spec.learner) if isinstance(spec.learner, str) else None
    if cls is None or (need := cls.find_unmet_requirement(shape)) is None:
        return False
    problem = f"The learner {spec.name!r} needs {need}, and the table has none"
    if alone:
        raise ValueError(f"{problem}. Use other learners.")
    warn_user(f"{problem}, so it is left out. `columns()` shows how each column is read.")
    return True
