"""The precision that an operation works in."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array


def working_dtype(*arrays: Array) -> np.dtype:
    """float32 if it holds every input exactly, float64 otherwise."""
    common = np.result_type(np.float32, *(array.dtype for array in arrays))
    return np.dtype(np.float32 if common == np.float32 else np.float64)
