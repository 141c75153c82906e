"""Failures of the GPU itself, and the checks that look for them before first use."""

from __future__ import annotations

import re
from collections.abc import Callable

from mc3_gpu._device.arrays import namespace

# XGBoost, cuML and PyTorch have no class of their own for CUDA's errors, but name them so.
CUDA_ERROR = re.compile(r"cudaError|CUDA[ _](error|ERROR|out of memory)|CU[A-Z]+_STATUS_")

passed: set[tuple[int, str]] = set()
"""Cards and subjects. A failure is not remembered, since a card may just have been full."""


class GpuFault(RuntimeError):
    """Our own code does not run on this GPU, or departs there from the CPU's results."""

    def __str__(self) -> str:
        return (
            f'The GPU failed a check: {self.args[0]}. Pass device="cpu" (to `ops`, NumPy arrays), '
            "and report the output of `mc3 doctor`."
        )


def require(subject: str, find_problem: Callable[[], str | None]) -> None:
    """Raise `GpuFault` if a problem is found. Once none is, `subject` is not checked again."""
    key = namespace("cuda").cuda.runtime.getDevice(), subject
    if key not in passed:
        if (problem := find_problem()) is not None:
            raise GpuFault(problem)
        passed.add(key)


def describe_gpu_failure(error: BaseException | None) -> str | None:
    """What failed, if it was the card, its memory or CUDA's libraries and not the user's input."""
    while error is not None:
        if isinstance(error, GpuFault):
            return str(error.args[0])
        if isinstance(error, MemoryError):
            return f"its memory is too small ({str(error).partition('. ')[0].rstrip('.')})"
        kind = type(error)
        if kind.__module__.startswith(("cupy.cuda", "cupy_backends")) or (
            (isinstance(error, RuntimeError) or kind.__module__.startswith("xgboost"))
            and CUDA_ERROR.search(str(error))
        ):
            return f"{kind.__name__}: {error}"
        error = error.__cause__
    return None
