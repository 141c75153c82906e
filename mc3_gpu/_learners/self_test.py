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
from mc3_gpu._learners.loss import is_regression
from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes, Numbers, Target
from mc3_gpu.ops._selfcheck import require_kernels

logger = logging.getLogger("mc3_gpu")

FOLD = Fold(0, np.arange(240), np.arange(240, 360))
MIN_AGREEMENT = 0.8
MAX_SAVED_DIFFERENCE = 1e-4
CLASS_CASES = {"2 classes": Classes(2), "3 classes": Classes(3)}
NUMBER_CASES = {"squared error": Numbers("squared"), "absolute error": Numbers("absolute")}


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

    faults.require(f"{'regressor' if learner.regression else 'learner'} {learner.name}", problem)


def run_self_test(learner: Learner, reference: Learner | None = None) -> str | None:
    """Return how `learner` on the GPU differs from `reference` on the CPU, or None if they agree.

    The reference defaults to the learner itself. Binary and multiclass fits run different code, as
    do squared and absolute error, so both are tested: the second with sample weights.
    """
    cases = NUMBER_CASES if learner.regression else CLASS_CASES
    for weighted, (case, target) in zip((False, True), cases.items(), strict=True):
        try:
            require_kernels(learner.kernels)
            problem = _compare_fits(learner, reference or learner, target, weighted)
        except faults.GpuFault as fault:
            return str(fault.args[0])
        except Exception as error:
            cause = error.__cause__ or error
            problem = f"it raised {type(cause).__name__}: {cause}"
        if problem is not None:
            return f"in a self-test with {case}, {problem}"
    return None


def _compare_fits(
    learner: Learner, reference: Learner, target: Target, weighted: bool
) -> str | None:
    """Fit both learners on a small table, and describe the first discrepancy, or return None."""
    weighted = weighted and learner.takes_weights and reference.takes_weights
    host, device = (_make_training_set(xp, target, weighted) for xp in (np, namespace("cuda")))
    grid = [learner.self_test_params]
    [[fit]] = learner.fit(device, [FOLD], grid, Budget())
    [[reference_fit]] = reference.fit(host, [FOLD], grid, Budget())
    if not is_device_array(fit.held_out):
        return "its output left the GPU"
    ours = _to_prediction(learner, fit.held_out)
    expected = _to_prediction(reference, reference_fit.held_out)
    noun = "predictions" if learner.regression else "probabilities"
    if ours.shape != expected.shape or not np.isfinite(ours).all():
        return "its output was not one finite column" + " for each class" * (not learner.regression)
    agreement = np.mean(ours.argmax(axis=1) == expected.argmax(axis=1))
    if learner.regression:  # the numbers stand for three labels, 1 apart
        agreement = np.mean(np.abs(ours - expected) < 0.5)
    if agreement < MIN_AGREEMENT:
        return f"only {agreement:.0%} of its labels matched the CPU's"
    if (difference := np.abs(ours - expected).mean()) > learner.self_test_tolerance:
        return f"its {noun} differed from the CPU's by {difference:.2g} on average"
    outputs = {"fitted": fit.model.predict(device.features.take(device.to_device(FOLD.test)))}
    if isinstance(fit.model, LiveTrees):
        outputs["saved"] = fit.model.to_serializable().predict(host.features.take(FOLD.test))
    for kind, output in outputs.items():
        if not np.abs(_to_prediction(learner, output) - ours).mean() <= MAX_SAVED_DIFFERENCE:
            return f"its {kind} model did not repeat its held-out {noun}"
    return None


def _make_training_set(xp: Any, target: Target, weighted: bool) -> TrainingSet:
    """Make 360 rows of uncentred classes that barely overlap, with a last column of categories."""
    rng = np.random.default_rng(0)
    labels = (np.arange(360) % (2 if target.n_outputs == 2 else 3)).astype(np.int32)
    table = rng.normal(size=(360, 5)) / 2 + 1.75 * np.eye(5)[labels]
    table[:, -1] = rng.integers(3, size=360)
    X = to_device(table.astype(np.float32), xp)
    weights = ((1 + labels) / 2).astype(np.float32) if weighted else None
    y = target.encode(labels + rng.normal(size=360) / 10 if is_regression(target) else labels)
    return TrainingSet(Features(X, X, (0, 0, 0, 0, 3)), y, target, weights)


def _to_prediction(learner: Learner, output: Array) -> np.ndarray:
    """Convert a learner's output to probabilities or numbers on the host."""
    are_logits = learner.returns_scores and not learner.regression
    return softmax(to_host(output)) if are_logits else to_host(output)
