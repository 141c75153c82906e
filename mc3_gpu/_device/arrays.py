"""Helpers for code that runs on both NumPy and CuPy arrays."""

from __future__ import annotations

import importlib
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


def namespace(device: str) -> Any:
    """Return the array module of a device: CuPy for "cuda", and NumPy for "cpu"."""
    return importlib.import_module("cupy") if device == "cuda" else np


def is_device_array(value: object) -> bool:
    """Return whether `value` is a CuPy array, without importing CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def array_namespace(array: object) -> Any:
    """Return CuPy if `array` is on a GPU, and otherwise NumPy."""
    return namespace("cuda" if is_device_array(array) else "cpu")


def to_host(array: Any) -> np.ndarray:
    """Return `array` as a NumPy array, downloading it if it is on a GPU."""
    return array.get() if is_device_array(array) else np.asarray(array)


def to_host_together(arrays: list[Array]) -> list[np.ndarray]:
    """Download several GPU arrays in one transfer, so that the host waits only once."""
    xp = array_namespace(arrays[0])
    parts = [xp.ascontiguousarray(array).ravel().view(np.uint8) for array in arrays]
    pieces = np.split(to_host(xp.concatenate(parts)), np.cumsum([len(p) for p in parts])[:-1])
    return [p.copy().view(a.dtype).reshape(a.shape) for p, a in zip(pieces, arrays, strict=True)]


def to_device(array: Any, xp: Any) -> Array:
    """Return `array` as an array of `xp` (NumPy or CuPy), copying only if it is not one."""
    return to_host(array) if xp is np else xp.asarray(array)


def bin_sums(bins: Array, size: int, weights: Array | None = None) -> Array:
    """Compute `np.bincount(bins, weights, size)` on either device, for `bins` below `size`.

    The result holds int64 counts, or float64 sums of `weights`. CuPy's `bincount` is avoided: it
    synchronises twice to check its input, and before 14.2 overflows on millions of bins.
    """
    xp = array_namespace(bins)
    if xp is np:
        return np.bincount(bins, weights, size)
    # CuPy 14.0 cannot add to signed 64-bit integers.
    sums = xp.zeros(size, np.uint64 if weights is None else np.float64)
    xp.add.at(sums, bins, 1 if weights is None else weights)
    return sums.view(np.int64) if weights is None else sums


def working_dtype(*arrays: Array) -> np.dtype:
    """Return float32 if it can represent all `arrays` exactly, and otherwise float64."""
    common = np.result_type(np.float32, *(array.dtype for array in arrays))
    return np.dtype(np.float32 if common == np.float32 else np.float64)
