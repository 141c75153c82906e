"""Finds a working GPU, and moves arrays between it and the host.

This is the only package that imports CuPy, and it does so on first use. There is no global device
setting: the namespace of an array (`xp`, NumPy or CuPy) decides where work on it runs.
"""

from mc3_gpu._device.arrays import (
    Array,
    array_namespace,
    bin_sums,
    is_device_array,
    namespace,
    to_device,
    to_host,
    to_host_together,
    working_dtype,
)
from mc3_gpu._device.context import cupy_overrides, default_stream, make_thread_initializer
from mc3_gpu._device.memory import free_bytes, retry_with_smaller_chunks, row_chunks, total_bytes
from mc3_gpu._device.selection import gpu_problem, resolve_device

__all__ = [
    "Array",
    "array_namespace",
    "bin_sums",
    "cupy_overrides",
    "default_stream",
    "free_bytes",
    "gpu_problem",
    "is_device_array",
    "make_thread_initializer",
    "namespace",
    "resolve_device",
    "retry_with_smaller_chunks",
    "row_chunks",
    "to_device",
    "to_host",
    "to_host_together",
    "total_bytes",
    "working_dtype",
]
