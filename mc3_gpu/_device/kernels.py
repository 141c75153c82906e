"""Compiles the CUDA sources on first use, once for each device, and launches them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mc3_gpu._device.arrays import namespace

COMPILE_OPTIONS = ("--std=c++17",)
THREADS = 256
"""Threads in a block. Every kernel is written for this number."""
SHARED_BYTES = 48 << 10
"""Shared memory that a block gets by default on every supported GPU."""


class AtMost(NamedTuple):
    """An upper bound on a launch's blocks, which `launch` lowers to those that can run at once."""

    blocks: int


def source_directory() -> Path:
    """Return the folder of the .cu files: in the installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    for directory in (package / "_kernels", package.parent / "kernels"):
        if any(directory.glob("*.cu")):
            return directory
    raise FileNotFoundError(
        f"The CUDA sources are missing from {package / '_kernels'}. Reinstall mc3-gpu."
    )


def launch(source: str, name: str, blocks: int | AtMost, *args: Any, shared: int = 0) -> None:
    """Queue kernel `name` of `source`.cu on the current device and stream.

    CuPy passes arguments unchecked, so arrays must be C-contiguous and scalars must be NumPy
    scalars of the parameter's type. `shared` is a block's dynamic shared memory, in bytes.
    """
    if isinstance(blocks, AtMost):
        blocks = min(blocks.blocks, resident_blocks(source, name))
    if blocks > 0:
        kernel = _get_kernel(_get_current_device(), source, name)
        kernel((blocks,), (THREADS,), args, shared_mem=shared)


def typed_name(name: str, dtype: Any) -> str:
    """Return the name of a kernel's float32 or float64 variant, such as "softmax_f32"."""
    return f"{name}_f{8 * np.dtype(dtype).itemsize}"


def blocks_for(n_items: int) -> AtMost:
    """Return the number of blocks for a kernel with a grid-stride loop over `n_items`."""
    return AtMost(-(-n_items // THREADS))


def resident_blocks(source: str, name: str) -> int:
    """Return how many blocks of a kernel the current GPU can run at once, given its registers."""
    return _query_occupancy(_get_current_device(), source, name) * multiprocessors()


def dense(dtypes: str, *arrays: Any) -> list[Any]:
    """Convert kernel inputs to C-contiguous GPU arrays of `dtypes` (such as "f4 i8"), as needed.

    None becomes an empty array, for an optional input that the kernel will not read.
    """
    xp = namespace("cuda")
    return [
        xp.empty(0, dtype) if array is None else xp.ascontiguousarray(array, dtype)
        for dtype, array in zip(dtypes.split(), arrays, strict=True)
    ]


def multiprocessors() -> int:
    """Return the number of streaming multiprocessors of the current GPU."""
    return _query_multiprocessors(_get_current_device())


def clear_caches() -> None:
    """Forget the compiled kernels and the GPUs' properties, so that the next use is a first."""
    for cached in (_compile_module, _get_kernel, _query_occupancy, _query_multiprocessors):
        cached.cache_clear()


def _get_current_device() -> int:
    return int(namespace("cuda").cuda.runtime.getDevice())


@functools.cache
def _compile_module(device: int, source: str) -> Any:
    """Compile `source`.cu for the current GPU. `device` is its number, and only keys the cache."""
    code = (source_directory() / f"{source}.cu").read_text(encoding="utf-8")
    return namespace("cuda").RawModule(code=code, options=COMPILE_OPTIONS)


@functools.cache
def _get_kernel(device: int, source: str, name: str) -> Any:
    """Return the kernel `name` of `source`.cu, compiling that file on first use."""
    return _compile_module(device, source).get_function(name)


@functools.cache
def _query_occupancy(device: int, source: str, name: str) -> int:
    """Return how many blocks of a kernel one multiprocessor can run at once."""
    driver, function = namespace("cuda").cuda.driver, _get_kernel(device, source, name).kernel.ptr
    return max(1, driver.occupancyMaxActiveBlocksPerMultiprocessor(function, THREADS, 0))


@functools.cache
def _query_multiprocessors(device: int) -> int:
    return int(namespace("cuda").cuda.runtime.getDeviceProperties(device)["multiProcessorCount"])
