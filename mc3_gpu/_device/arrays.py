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


def to_device(array: Any, xp: Any) -> Array:
    """`array` in the namespace `xp`, copied only if it lives elsewhere."""
    return to_host(array) if xp is np else xp.asarray(array)
