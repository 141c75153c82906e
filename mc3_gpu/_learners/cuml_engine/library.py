"""Imports cuML on first use, and says whether it works on this machine."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, default_stream, gpu_problem, namespace

OLDEST_VERSION = (26, 2)
OLDEST_CAPABILITY = 70


class Absent(str):
    """A problem that is no fault: the library is not installed, or not made for this machine."""


def _cuml() -> Any:
    """cuML's import gives CuPy an allocator with no pool, for the whole process. That is undone:
    every array operation, the user's too, would then allocate from the driver and wait for it.
    """
    if "cuml" in sys.modules:
        return importlib.import_module("cuml")
    cuda = namespace("cuda").cuda
    allocator = cuda.get_allocator()
    try:
        return importlib.import_module("cuml")
    finally:
        cuda.set_allocator(allocator)


def cuml_class(module: str, name: str) -> Any:
    _cuml()
    return getattr(importlib.import_module(f"cuml.{module}"), name)


def cuml_version() -> tuple[int, int]:
    year, month = _cuml().__version__.split(".")[:2]
    return int(year), int(month)


def make_room() -> None:
    """cuML and XGBoost cannot use the memory that CuPy's pool keeps for later."""
    xp = namespace("cuda")
    pool = xp.get_default_memory_pool()
    if pool.free_bytes() > xp.cuda.runtime.memGetInfo()[0]:
        pool.free_all_blocks()


@contextmanager
def using_cuml() -> Iterator[None]:
    """Inside, results and fitted attributes are CuPy arrays.

    An estimator's own `output_type` is not enough: the user's global setting overrides it.
    """
    make_room()
    with default_stream(namespace("cuda")), _cuml().using_output_type("cupy"):
        yield


@functools.cache
def cuml_problem() -> str | None:
    """Why cuML cannot be used, or None if it has just fitted a model on the GPU."""
    if (problem := gpu_problem()) is not None:
        return problem
    xp = namespace("cuda")
    try:
        capability = int(xp.cuda.Device().compute_capability)
        if capability < OLDEST_CAPABILITY:
            return Absent(f"cuML needs compute capability 7.0, and this GPU has {capability / 10}")
        if importlib.util.find_spec("cuml") is None:
            return Absent("cuML is not installed")
        year, month = cuml_version()
        if (year, month) < OLDEST_VERSION:
            return Absent(f"cuML {year}.{month:02} is older than 26.02")
        sides = np.arange(64) % 2
        points = np.random.default_rng(0).normal(size=(64, 4)) + 20 * sides[:, None]
        labels = kmeans_labels(xp.asarray(points), 2, seed=0).get()
    except Exception as error:
        return f"cuML does not start ({type(error).__name__}: {error})"
    if not np.array_equal(labels != labels[0], sides):
        return "cuML clustered a test table wrongly"
    return None


def kmeans_labels(X: Array, n_clusters: int, seed: int) -> Array:
    """One k-means run on a finite device array; int32 labels on the device."""
    xp = array_namespace(X)
    with using_cuml():
        kmeans = cuml_class("cluster", "KMeans")(
            n_clusters=min(int(n_clusters), len(X)), n_init=1, max_iter=100, random_state=int(seed)
        )
        kmeans.fit(xp.ascontiguousarray(X, dtype=np.float32))
        return kmeans.labels_.astype(np.int32)
