"""Array namespaces, and the transfers between them."""

from __future__ import annotations

import importlib
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


def namespace(device: str) -> Any:
    """CuPy for "cuda", NumPy for "cpu"."""
    return importlib.import_module("cupy") if device == "cuda" else np


def is_device_array(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def array_namespace(array: object) -> Any:
    return namespace("cuda" if is_device_array(array) else "cpu")


def to_host(array: Any) -> np.ndarray:
    return array.get() if is_device_array(array) else np.asarray(array)


def to_host_together(arrays: list[Array]) -> list[np.ndarray]:
    """Download several arrays from the device as one, so that the host waits only once."""
    xp = array_namespace(arrays[0])
    parts = [xp.ascontiguousarray(array).ravel().view(np.uint8) for array in arrays]
    pieces = np.split(to_host(xp.concatenate(parts)), np.cumsum([len(p) for p in parts])[:-1])
    return [p.copy().view(a.dtype).reshape(a.shape) for p, a in zip(pieces, arrays, strict=True)]


def to_device(array: Any, xp: Any) -> Array:
    """`array` in the namespace `xp`, copied only if it lives elsewhere."""
    return to_host(array) if xp is np else xp.asarray(array)


def bin_sums(bins: Array, size: int, weights: Array | None = None) -> Array:
    """`bincount` for bins known to lie below `size`: int64 counts, or float64 sums of weights.

    CuPy's own waits twice to check its input, and before 14.2 overruns on millions of bins.
    """
    xp = array_namespace(bins)
    if xp is np:
        return np.bincount(bins, weights, size)
    # CuPy 14.0 cannot add to signed 64-bit integers.
    sums = xp.zeros(size, np.uint64 if weights is None else np.float64)
    xp.add.at(sums, bins, 1 if weights is None else weights)
    return sums.view(np.int64) if weights is None else sums


def working_dtype(*arrays: Array) -> np.dtype:
    """float32 if it holds every input exactly, float64 otherwise."""
    common = np.result_type(np.float32, *(array.dtype for array in arrays))
    return np.dtype(np.float32 if common == np.float32 else np.float64)
