"""Which engine runs which learner."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from mc3_gpu._learners import cuml_engine, lightgbm_engine, native, sklearn_engine
from mc3_gpu._learners.base import Learner
from mc3_gpu._learners.parameters import DEFAULTS

ENGINES = ("auto", "cuml", "native", "sklearn")
NAMES = tuple(DEFAULTS)


def resolve_learner(
    name: str, engine: str, device: str, parameters: Collection[str] = ()
) -> Learner:
    """The first engine, from the preferred one on, that has the learner and its `parameters`."""
    if name not in NAMES:
        raise ValueError(
            f"Learner {name!r} is unknown. Use one of {NAMES}, or a (name, classifier) pair."
        )
    for learner in _candidates(name, engine, device):
        if learner.accepts(parameters):
            return learner
    raise ValueError(
        f"`tune` sets {sorted(parameters)} for {name!r}, which takes {sorted(DEFAULTS[name])}. "
        "Correct the names, or bring the classifier as a (name, classifier) pair."
    )


def _candidates(name: str, engine: str, device: str) -> Iterator[Learner]:
    if device == "cuda" and engine in ("auto", "cuml"):
        on_gpu = cuml_engine.find(name, asked=engine == "cuml")
        if on_gpu is not None:
            yield on_gpu
    if name == "boosting" and lightgbm_engine.available():
        yield lightgbm_engine.Boosting()
    modules = (sklearn_engine, native) if engine == "sklearn" else (native, sklearn_engine)
    for module in modules:
        yield from (cls() for cls in module.LEARNERS if cls.name == name)
