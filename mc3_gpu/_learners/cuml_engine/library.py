"""Imports cuML on first use, and checks that it works on this machine."""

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
    """A problem message that reports no fault: the library is not installed or not supported."""


def _import_cuml() -> Any:
    """Import cuML, and restore the CuPy allocator that the import replaces.

    cuML's allocator has no pool and applies to the whole process, so every array operation, the
    user's too, would allocate from the driver and wait for it.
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
    """Import and return the class `cuml.<module>.<name>`."""
    _import_cuml()
    return getattr(importlib.import_module(f"cuml.{module}"), name)


def cuml_version() -> tuple[int, int]:
    """Import cuML, and return its release as (year, month), such as (26, 2)."""
    year, month = _import_cuml().__version__.split(".")[:2]
    return int(year), int(month)


def release_idle_memory() -> None:
    """Release CuPy's idle pool, which cuML and XGBoost cannot use, if it exceeds free memory."""
    xp = namespace("cuda")
    pool = xp.get_default_memory_pool()
    if pool.free_bytes() > xp.cuda.runtime.memGetInfo()[0]:
        pool.free_all_blocks()


@contextmanager
def cuml_context() -> Iterator[None]:
    """Run cuML on the default stream, with CuPy arrays as its results and fitted attributes.

    An estimator's own `output_type` is not enough, because the user's global setting overrides it.
    """
    release_idle_memory()
    with default_stream(namespace("cuda")), _import_cuml().using_output_type("cupy"):
        yield


@functools.cache
def cuml_problem() -> str | None:
    """Return why cuML cannot be used, or None if a small k-means fit on the GPU is correct."""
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
    """Run cuML's k-means once on a finite GPU array, and return int32 labels on the GPU."""
    xp = array_namespace(X)
    with cuml_context():
        kmeans = cuml_class("cluster", "KMeans")(
            n_clusters=min(int(n_clusters), len(X)), n_init=1, max_iter=100, random_state=int(seed)
        )
        kmeans.fit(xp.ascontiguousarray(X, dtype=np.float32))
        return kmeans.labels_.astype(np.int32)
