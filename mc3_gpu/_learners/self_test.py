"""Self-tests a GPU learner, by comparing a tiny fit with the same fit on the CPU.

This catches what a version number cannot: a wheel with no kernels for this GPU, a missing shared
library, or a release that lays out its results differently.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from mc3_gpu._device import (
    Array,
    cupy_overrides,
    faults,
    is_device_array,
    namespace,
    to_device,
    to_host,
)
from mc3_gpu._device.context import map_on_gpu
from mc3_gpu._learners.base import Learner
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes
from mc3_gpu.ops._selfcheck import require_kernels

logger = logging.getLogger("mc3_gpu")

FOLD = Fold(0, np.arange(240), np.arange(240, 360))
MIN_AGREEMENT = 0.8
MAX_SAVED_DIFFERENCE = 1e-4


def require_learners(learners: Iterable[Learner], device: str) -> None:
    """Check that pretrained weights load, and that native learners pass their GPU self-test.

    A failed self-test raises `GpuFault`, since these learners have no other engine on the GPU.
    """
    native = {}
    for learner in learners:
        if isinstance(learner, Pretrained):
            learner.open_weights()
        if device == "cuda" and learner.engine == "native":
            native[learner.name] = learner
    if native:
        with cupy_overrides:
            map_on_gpu(_require_self_test, native.values())


def passes_self_test(learner: Learner) -> bool:
    """Return whether a native learner works on this GPU, and log a warning if it does not."""
    try:
        require_learners([learner], "cuda")
    except faults.GpuFault as fault:
        logger.warning("Learner %r takes its next engine: %s.", learner.name, fault.args[0])
        return False
    return True


def _require_self_test(learner: Learner) -> None:
    """Raise `GpuFault` if the learner fails its self-test, which runs once per process."""

    def problem() -> str | None:
        found = run_self_test(learner)
        return found and f"the learner {learner.name!r}, {found}"

    faults.require(f"learner {learner.name}", problem)


def run_self_test(learner: Learner, reference: Learner | None = None) -> str | None:
    """Return how `learner` on the GPU differs from `reference` on the CPU, or None if they agree.

    The reference defaults to the learner itself. Binary and multiclass fits run different code, so
    both are tested.
    """
    for n_classes in (2, 3):
        try:
            require_kernels(learner.kernels)
            problem = _compare_fits(learner, reference or learner, n_classes)
        except faults.GpuFault as fault:
            return str(fault.args[0])
        except Exception as error:
            cause = error.__cause__ or error
            problem = f"it raised {type(cause).__name__}: {cause}"
        if problem is not None:
            return f"in a self-test with {n_classes} classes, {problem}"
    return None


def _compare_fits(learner: Learner, reference: Learner, n_classes: int) -> str | None:
    """Fit both learners on a small table, and describe the first discrepancy, or return None."""
    weighted = n_classes == 3 and learner.takes_weights and reference.takes_weights
    host, device = (_make_training_set(xp, n_classes, weighted) for xp in (np, namespace("cuda")))
    grid = [learner.self_test_params]
    [[fit]] = learner.fit(device, [FOLD], grid, Budget())
    [[reference_fit]] = reference.fit(host, [FOLD], grid, Budget())
    if not is_device_array(fit.held_out):
        return "its output left the GPU"
    ours, expected = _to_proba(learner, fit.held_out), _to_proba(reference, reference_fit.held_out)
    if ours.shape != expected.shape or not np.isfinite(ours).all():
        return "its output was not one finite column for each class"
    agreement = np.mean(ours.argmax(axis=1) == expected.argmax(axis=1))
    if agreement < MIN_AGREEMENT:
        return f"only {agreement:.0%} of its labels matched the CPU's"
    if (difference := np.abs(ours - expected).mean()) > learner.self_test_tolerance:
        return f"its probabilities differed from the CPU's by {difference:.2g} on average"
    outputs = {"fitted": fit.model.predict(device.features.take(device.to_device(FOLD.test)))}
    if isinstance(fit.model, LiveTrees):
        outputs["saved"] = fit.model.to_serializable().predict(host.features.take(FOLD.test))
    for kind, output in outputs.items():
        if not np.abs(_to_proba(learner, output) - ours).mean() <= MAX_SAVED_DIFFERENCE:
            return f"its {kind} model did not repeat its held-out probabilities"
    return None


def _make_training_set(xp: Any, n_classes: int, weighted: bool) -> TrainingSet:
    """Make 360 rows of uncentred classes that barely overlap, with a last column of categories."""
    rng = np.random.default_rng(0)
    labels = (np.arange(360) % n_classes).astype(np.int32)
    table = rng.normal(size=(360, 5)) / 2 + 1.75 * np.eye(5)[labels]
    table[:, -1] = rng.integers(3, size=360)
    X = to_device(table.astype(np.float32), xp)
    weights = ((1 + labels) / 2).astype(np.float32) if weighted else None
    return TrainingSet(Features(X, X, (0, 0, 0, 0, 3)), labels, Classes(n_classes), weights)


def _to_proba(learner: Learner, output: Array) -> np.ndarray:
    """Convert a learner's output to probabilities on the host."""
    return softmax(to_host(output)) if learner.returns_scores else to_host(output)
