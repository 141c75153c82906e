"""Runs work on the GPU after its self-test, and falls back to the CPU under device="auto"."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

from mc3_gpu._device import cupy_overrides, namespace, resolve_device
from mc3_gpu._device.faults import describe_gpu_failure
from mc3_gpu._utils.warn import warn_user
from mc3_gpu.ops._selfcheck import require_kernels

T = TypeVar("T")


def run_on_device(
    work: Callable[[str], T], requested: str, *, cells: int, input_on_device: bool = False
) -> T:
    """Return `work("cuda")` or `work("cpu")`, as `resolve_device` decides.

    If the GPU fails under "auto", this warns and calls `work("cpu")`, so `work` must be repeatable.
    """
    if resolve_device(requested, cells=cells, input_on_device=input_on_device) == "cpu":
        return work("cpu")
    try:
        with cupy_overrides:
            require_kernels()
        return work("cuda")
    except Exception as error:
        # Only the description is kept: the error would keep the failed attempt's arrays alive.
        if requested == "cuda" or (cause := describe_gpu_failure(error)) is None:
            raise
    with contextlib.suppress(RuntimeError):  # after some faults, every CUDA call fails
        namespace("cuda").get_default_memory_pool().free_all_blocks()
    warn_user(
        f"The CPU takes over from the GPU: {cause}. `mc3 doctor` checks the GPU, and "
        'device="cpu" skips the attempt.'
    )
    return work("cpu")
