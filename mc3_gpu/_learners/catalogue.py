"""The built-in learners, and which engine runs each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from mc3_gpu._learners import lightgbm_engine, native, sklearn_engine
from mc3_gpu._learners.base import Learner, Params

ENGINES = ("auto", "cuml", "native", "sklearn")
BUILT_IN: dict[str, type[Learner]] = {
    cls.name: cls
    for cls in (
        *native.LEARNERS,
        sklearn_engine.SparseLogistic,
        sklearn_engine.Tree,
        sklearn_engine.Forest,
        sklearn_engine.ExtraTrees,
        lightgbm_engine.Boosting,
    )
}
"""Each learner on an engine that every machine has. To add a learner, list it here."""


def built_in(name: str) -> type[Learner]:
    if name not in BUILT_IN:
        raise ValueError(
            f"Learner {name!r} is unknown. Use one of {tuple(BUILT_IN)}, or a (name, classifier) "
            "pair."
        )
    return BUILT_IN[name]


def resolve_learner(
    name: str, engine: str, device: str, grid: Sequence[Params] = (), cells: float = math.inf
) -> Learner:
    """The first engine, from the preferred one on, that suits `grid` and a table of `cells`."""
    own, parameters = built_in(name), {key for point in grid for key in point}
    for learner in _engines(own, engine, device, grid, cells):
        if learner.accepts(parameters):
            return learner
    raise ValueError(
        f"`tune` sets {sorted(parameters)} for {name!r}, which takes {sorted(own.defaults)}. "
        "Correct the names, or bring the classifier as a (name, classifier) pair."
    )


def _engines(
    own: type[Learner], engine: str, device: str, grid: Sequence[Params], cells: float
) -> Iterator[Learner]:
    if device == "cuda" and engine in ("auto", "cuml"):
        from mc3_gpu._learners import cuml_engine  # whose trials compare with this catalogue

        if (on_gpu := cuml_engine.find(own.name, engine == "cuml", grid, cells)) is not None:
            yield on_gpu
    twin = sklearn_engine.TWINS.get(own.name, own)
    yield from (cls() for cls in ((twin, own) if engine == "sklearn" else (own, twin)))
