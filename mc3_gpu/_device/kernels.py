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
"""Shared memory that every supported card gives a block without being asked for more."""


class AtMost(NamedTuple):
    """So many blocks, or those that the device runs at once: more would end on a partial wave."""

    blocks: int


def source_directory() -> Path:
    """Where the .cu files are: inside the installed package, or beside it in a checkout."""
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
        kernel = _kernel(_current_device(), source, name)
        kernel((blocks,), (THREADS,), args, shared_mem=shared)


def typed_name(name: str, dtype: Any) -> str:
    """The entry point of a kernel that exists in both precisions."""
    return f"{name}_f{8 * np.dtype(dtype).itemsize}"


def blocks_for(n_items: int) -> AtMost:
    """Blocks for a kernel whose threads stride over `n_items`."""
    return AtMost(-(-n_items // THREADS))


def resident_blocks(source: str, name: str) -> int:
    """How many blocks of a kernel the current device runs at once, given its registers."""
    return _occupancy(_current_device(), source, name) * multiprocessors()


def dense(dtypes: str, *arrays: Any) -> list[Any]:
    """A kernel's inputs, contiguous and of `dtypes` such as "f4 i8"; copied only if they are not.

    None becomes an empty array, for an input that the kernel is told not to read.
    """
    xp = namespace("cuda")
    return [
        xp.empty(0, dtype) if array is None else xp.ascontiguousarray(array, dtype)
        for dtype, array in zip(dtypes.split(), arrays, strict=True)
    ]


def multiprocessors() -> int:
    """How many multiprocessors the current device has."""
    return _multiprocessors(_current_device())


def clear_caches() -> None:
    for cached in (_module, _kernel, _occupancy, _multiprocessors):
        cached.cache_clear()


def _current_device() -> int:
    return int(namespace("cuda").cuda.runtime.getDevice())


@functools.cache
def _module(device: int, source: str) -> Any:
    code = (source_directory() / f"{source}.cu").read_text(encoding="utf-8")
    return namespace("cuda").RawModule(code=code, options=COMPILE_OPTIONS)


@functools.cache
def _kernel(device: int, source: str, name: str) -> Any:
    return _module(device, source).get_function(name)


@functools.cache
def _occupancy(device: int, source: str, name: str) -> int:
    driver, function = namespace("cuda").cuda.driver, _kernel(device, source, name).kernel.ptr
    return max(1, driver.occupancyMaxActiveBlocksPerMultiprocessor(function, THREADS, 0))


@functools.cache
def _multiprocessors(device: int) -> int:
    return int(namespace("cuda").cuda.runtime.getDeviceProperties(device)["multiProcessorCount"])
