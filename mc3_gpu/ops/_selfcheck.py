"""Checks every kernel against its NumPy twin, on the machine at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu.ops._contingency import contingency_tables, pair_scores
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._fwlc_problem import Problem
from mc3_gpu.ops._meta import compute_meta_features

# Rows, learners, classes and features: several blocks of each kernel, and no multiple of a tile.
SHAPES = ((1301, 3, 2, 5), (131, 9, 37, 11))
CLASSES_BEYOND_SHARED_MEMORY = 150
TOLERANCE = 1e-4

Case = tuple[str, Callable[..., Array], tuple[Any, ...]]


def check_kernels(xp: Any) -> dict[str, str | None]:
    """For each kernel, what is wrong with it in the namespace `xp`, or None."""
    problems: dict[str, str | None] = {}
    for name, function, args in _cases():
        problems[name] = problems.get(name) or _compare(xp, function, args)
    return problems


def _cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for n_rows, n_learners, n_classes, n_features in SHAPES:
        labels = rng.integers(n_classes, size=(n_rows, n_learners), dtype=np.int32)
        yield "contingency_private", contingency_tables, (labels, n_classes)
        yield "contingency_global", contingency_tables, (labels, CLASSES_BEYOND_SHARED_MEMORY)
        yield "pair_scores", _stacked_scores, (labels, n_classes)
        for dtype in (np.float32, np.float64):
            proba = rng.dirichlet(np.full(n_classes, 0.3), labels.shape).astype(dtype)
            features = rng.normal(size=(n_rows, n_features)).astype(dtype)
            v = rng.normal(size=(n_learners, n_features)).astype(dtype)
            yield "meta_features", compute_meta_features, (proba,)
            yield "fwlc_expand", _gram, (proba, features, labels[:, 0])
            yield "fwlc_solve", _solution, (proba, features, labels[:, 0])
            yield "fwlc_scores", fwlc_scores, (proba, features, v)


def _stacked_scores(labels: Array, n_classes: int) -> Array:
    return array_namespace(labels).stack(pair_scores(labels, n_classes))


def _gram(proba: Array, features: Array, y: Array) -> Array:
    return Problem.build(proba, features, y, None, False).gram()


def _solution(proba: Array, features: Array, y: Array) -> Array:
    return fwlc_solve(proba, features, y, [1.0])[0]


def _compare(xp: Any, function: Callable[..., Array], args: tuple[Any, ...]) -> str | None:
    expected = function(*args)
    try:
        moved = [to_device(arg, xp) if isinstance(arg, np.ndarray) else arg for arg in args]
        actual = to_host(function(*moved))
    except Exception as error:  # A report on a broken installation must not crash with it.
        return f"failed with {type(error).__name__}: {error}"
    if actual.shape != expected.shape:
        return f"gave the shape {actual.shape} instead of {expected.shape}"
    error_size = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error_size <= TOLERANCE:  # Written so that NaN fails.
        return f"differs from its NumPy twin by {error_size:.1e} of the largest value"
    return None
