"""Decides whether there is a GPU that works, and whether to use it."""

from __future__ import annotations

import functools
import logging
import os

from mc3_gpu._device.arrays import namespace

logger = logging.getLogger("mc3_gpu")

DEVICES = ("auto", "cpu", "cuda")
# Below this many table cells, "auto" stays on the CPU: starting CUDA and compiling kernels
# takes longer than a small fit would gain.
SMALL_TABLE_CELLS = 100_000


@functools.cache
def gpu_problem() -> str | None:
    """Return the reason why no GPU can be used, or None if a test kernel runs on one.

    The answer is cached. The first call sets the environment variable CUPY_NVRTC_USE_PCH, if unset.
    """
    # CuPy reads this on import. From 14.1.1, it then parses its headers once, not for each kernel.
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
    try:
        cupy = namespace("cuda")
    except Exception as error:
        return f"CuPy cannot be imported ({error})"
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            return "no CUDA device is visible"
        if int((cupy.arange(4) * 2).sum()) != 12:
            return "a test kernel gave a wrong result"
    except Exception as error:
        return f"CUDA does not start ({type(error).__name__}: {error})"
    return None


def resolve_device(requested: str, *, cells: int, input_on_device: bool = False) -> str:
    """Resolve a `device` parameter to "cpu" or "cuda", for a table of `cells` values.

    Raises ValueError for an unknown name, and RuntimeError for "cuda" without a working GPU.
    """
    if not isinstance(requested, str) or requested not in DEVICES:
        raise ValueError(f"device={requested!r} is unknown. Use one of {DEVICES}.")
    if requested == "cpu":
        return "cpu"
    if requested == "auto" and cells < SMALL_TABLE_CELLS and not input_on_device:
        return "cpu"
    problem = gpu_problem()
    if problem is None:
        return "cuda"
    if requested == "cuda":
        raise RuntimeError(
            f'device="cuda" needs a working NVIDIA GPU, but {problem}. Check the driver with '
            'nvidia-smi and install the extra cuda12 or cuda13, or pass device="cpu".'
        )
    _log_fallback_once(problem)
    return "cpu"


@functools.cache
def _log_fallback_once(problem: str) -> None:
    """Log why the CPU is used: as a warning, unless CuPy is simply not installed."""
    # Someone who installed CuPy expects the GPU to be used, and gets a warning.
    level = logging.INFO if problem.endswith("(No module named 'cupy')") else logging.WARNING
    logger.log(level, "Running on the CPU: %s.", problem)
