"""Recognises failures of the GPU, and remembers which self-tests each GPU has passed."""

from __future__ import annotations

import re
from collections.abc import Callable

from mc3_gpu._device.arrays import namespace

# XGBoost, cuML and PyTorch have no exception class for CUDA errors, so messages are matched.
CUDA_ERROR = re.compile(r"cudaError|CUDA[ _](error|ERROR|out of memory)|CU[A-Z]+_STATUS_")

passed: set[tuple[int, str]] = set()
"""The (GPU, subject) pairs that passed. Failures are not kept: memory may just have been full."""


class GpuFault(RuntimeError):
    """A self-test found that our code fails on this GPU, or disagrees with the CPU's results."""

    def __str__(self) -> str:
        return (
            f'The GPU failed a check: {self.args[0]}. Pass device="cpu" (to `ops`, NumPy arrays), '
            "and report the output of `mc3 doctor`."
        )


def require(subject: str, find_problem: Callable[[], str | None]) -> None:
    """Run the self-test named `subject`, unless the current GPU has already passed it.

    `find_problem` returns None for a pass, or a description that is raised as a `GpuFault`.
    """
    key = namespace("cuda").cuda.runtime.getDevice(), subject
    if key not in passed:
        if (problem := find_problem()) is not None:
            raise GpuFault(problem)
        passed.add(key)


def describe_gpu_failure(error: BaseException | None) -> str | None:
    """Describe `error` if the GPU, its memory or a CUDA library caused it; else return None."""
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
