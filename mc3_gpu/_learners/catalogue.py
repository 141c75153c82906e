"""The built-in learners, and which engine runs each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mc3_gpu._learners import cuml_engine, lightgbm_engine, native, sklearn_engine
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._learners.pretrained.embedding import Embedding
from mc3_gpu._learners.pretrained.in_context import TabIcl
from mc3_gpu._learners.self_test import passes_self_test

ENGINES = ("auto", "cuml", "native", "sklearn")
NATIVE: tuple[type[Learner], ...] = (
    *(native.Logistic, native.Svm, native.Sgd, native.Knn, native.NaiveBayes, native.KdeBayes),
    *(native.Lda, native.Mlp, native.Kernel, native.Additive),
)
GPU_ONLY = {native.Boosting.name: native.Boosting}
"""Native learners whose NumPy code is only a reference: on a CPU, a library is faster."""
BUILT_IN: dict[str, type[Learner]] = {
    cls.name: cls
    for cls in (
        *NATIVE,
        sklearn_engine.SparseLogistic,
        sklearn_engine.Tree,
        sklearn_engine.Forest,
        sklearn_engine.ExtraTrees,
        lightgbm_engine.Boosting,
    )
}
"""Each learner on an engine that every machine has. To add a learner, list it here."""
PRETRAINED: dict[str, type[Pretrained]] = {cls.name: cls for cls in (Embedding, TabIcl)}
"""The built-in learners that need the extra of that name, and weights."""


def get_learner_class(name: str) -> type[Learner]:
    if name not in (known := BUILT_IN | PRETRAINED):
        raise ValueError(
            f"Learner {name!r} is unknown. Use one of {tuple(known)}, or a (name, classifier) pair."
        )
    return known[name]


def resolve_learner(name: str, engine: str, device: str, grid: Sequence[Params] = ()) -> Learner:
    """The first engine, from the preferred one on, that suits `grid`."""
    own, parameters = get_learner_class(name), {key for point in grid for key in point}
    for learner in _engines(own, engine, device, grid):
        if learner.accepts(parameters):
            if isinstance(learner, Pretrained):
                learner.prepare(list(grid), device)
            return learner
    raise ValueError(
        f"`tune` sets {sorted(parameters)} for {name!r}, which takes {sorted(own.defaults)}. "
        "Correct the names, or bring the classifier as a (name, classifier) pair."
    )


def _engines(
    own: type[Learner], engine: str, device: str, grid: Sequence[Params]
) -> Iterator[Learner]:
    if device == "cuda" and engine in ("auto", "cuml") and own.name not in PRETRAINED:
        on_gpu = cuml_engine.find(own.name, engine == "cuml", grid)
        if on_gpu is not None:
            yield on_gpu
    if device == "cuda" and engine != "sklearn" and own.name in GPU_ONLY:
        learner = GPU_ONLY[own.name]()
        if learner.suits(grid) and passes_self_test(learner):
            yield learner
    twin = sklearn_engine.TWINS.get(own.name, own)
    yield from (cls() for cls in ((twin, own) if engine == "sklearn" else (own, twin)))
