"""Finds a working GPU and moves arrays. The only package that imports CuPy, and only on use.

There is no current device: an array's namespace (`xp`, NumPy or CuPy) says where work runs.
"""

from mc3_gpu._device.allocator import pooled
from mc3_gpu._device.arrays import (
    Array,
    array_namespace,
    bin_sums,
    is_device_array,
    namespace,
    to_device,
    to_host,
    to_host_together,
)
from mc3_gpu._device.memory import free_bytes, row_chunks, total_bytes, with_smaller_chunks
from mc3_gpu._device.probe import gpu_problem, resolve_device
from mc3_gpu._device.streams import default_stream, same_card

__all__ = [
    "Array",
    "array_namespace",
    "bin_sums",
    "default_stream",
    "free_bytes",
    "gpu_problem",
    "is_device_array",
    "namespace",
    "pooled",
    "resolve_device",
    "row_chunks",
    "same_card",
    "to_device",
    "to_host",
    "to_host_together",
    "total_bytes",
    "with_smaller_chunks",
]
