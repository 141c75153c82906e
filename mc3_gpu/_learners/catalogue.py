"""The built-in learners by name, and the choice of an engine for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mc3_gpu._learners import cuml_engine, lightgbm_engine, native, sklearn_engine
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.loss import is_regression
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._learners.pretrained.embedding import Embedding, EmbeddingRegressor
from mc3_gpu._learners.pretrained.in_context import TabIcl
from mc3_gpu._learners.self_test import passes_self_test
from mc3_gpu._target import Target

ENGINES = ("auto", "cuml", "native", "sklearn")
NATIVE: tuple[type[Learner], ...] = (
    *(native.Logistic, native.Svm, native.Sgd, native.Knn, native.NaiveBayes, native.KdeBayes),
    *(native.Lda, native.Mlp, native.Kernel, native.Additive),
)
GPU_ONLY = {native.Boosting.name: native.Boosting}
"""Native learners whose NumPy code is only a reference: on a CPU, a library is faster."""
ON_LIBRARIES: tuple[type[Learner], ...] = (
    *(sklearn_engine.SparseLogistic, sklearn_engine.Tree, sklearn_engine.Forest),
    *(sklearn_engine.ExtraTrees, lightgbm_engine.Boosting),
)
BUILT_IN = {cls.name: cls for cls in NATIVE + ON_LIBRARIES}
"""Each classifier on an engine that every machine has. A new one joins one of the two tuples."""
NATIVE_REGRESSORS: tuple[type[Learner], ...] = (
    *(native.Ridge, native.KnnRegressor, native.MlpRegressor),
    *(native.KernelRegressor, native.AdditiveRegressor),
)
GPU_ONLY_REGRESSORS = {native.Boosting.name: native.BoostingRegressor}
REGRESSORS_ON_LIBRARIES: tuple[type[Learner], ...] = (
    *(sklearn_engine.SparseRidge, sklearn_engine.TreeRegressor, sklearn_engine.ForestRegressor),
    *(sklearn_engine.ExtraTreesRegressor, lightgbm_engine.BoostingRegressor),
)
REGRESSORS = {cls.name: cls for cls in NATIVE_REGRESSORS + REGRESSORS_ON_LIBRARIES}
"""The counterpart of `BUILT_IN` for a number."""
PRETRAINED: dict[str, type[Pretrained]] = {cls.name: cls for cls in (Embedding, TabIcl)}
"""The built-in learners that need downloaded weights and the extra "pretrained"."""
PRETRAINED_REGRESSORS: dict[str, type[Pretrained]] = {Embedding.name: EmbeddingRegressor}


def get_built_in(target: Target | None = None) -> dict[str, type[Learner]]:
    """Return the learners of `target`, or of classes, that need no downloaded weights."""
    return REGRESSORS if is_regression(target) else BUILT_IN


def get_learner_class(name: str, target: Target | None = None) -> type[Learner]:
    """Return the default class of the built-in learner `name` for `target`, or raise ValueError."""
    regression = is_regression(target)
    known = get_built_in(target) | (PRETRAINED_REGRESSORS if regression else PRETRAINED)
    if name not in known:
        problem = "is unknown"
        if name in BUILT_IN | PRETRAINED | REGRESSORS:
            problem = "predicts classes only" if regression else "predicts numbers only"
        raise ValueError(
            f"Learner {name!r} {problem}. Use one of {tuple(known)}, or a "
            f"(name, {'regressor' if regression else 'classifier'}) pair."
        )
    return known[name]


def resolve_learner(
    name: str, engine: str, device: str, grid: Sequence[Params] = (), target: Target | None = None
) -> Learner:
    """Return the learner `name` on the first engine that works on `device` and accepts `grid`.

    A pretrained learner locates its weights, which may download them. Raises ValueError for an
    unknown name or parameter.
    """
    default, parameters = get_learner_class(name, target), {key for point in grid for key in point}
    for learner in _iterate_engines(default, engine, device, grid):
        if learner.accepts(parameters):
            if isinstance(learner, Pretrained):
                learner.prepare(list(grid), device)
            return learner
    raise ValueError(
        f"`tune` sets {sorted(parameters)} for {name!r}, which takes {sorted(default.defaults)}. "
        "Correct the names, or bring your own as a (name, estimator) pair."
    )


def _iterate_engines(
    default: type[Learner], engine: str, device: str, grid: Sequence[Params]
) -> Iterator[Learner]:
    """Yield the learner on each usable engine, in order of preference under `engine`."""
    gpu_only = GPU_ONLY_REGRESSORS if default.regression else GPU_ONLY
    if device == "cuda" and engine in ("auto", "cuml") and default.name not in PRETRAINED:
        on_gpu = cuml_engine.find_learner(default.name, engine == "cuml", grid, default.regression)
        if on_gpu is not None:
            yield on_gpu
    if device == "cuda" and engine != "sklearn" and default.name in gpu_only:
        learner = gpu_only[default.name]()
        if learner.supports_grid(grid) and passes_self_test(learner):
            yield learner
    equivalents = (
        sklearn_engine.REGRESSOR_EQUIVALENTS
        if default.regression
        else sklearn_engine.NATIVE_EQUIVALENTS
    )
    on_sklearn = equivalents.get(default.name, default)
    order = (on_sklearn, default) if engine == "sklearn" else (default, on_sklearn)
    yield from (cls() for cls in order)
