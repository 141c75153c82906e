"""Where PyTorch runs: on how many threads, and how it shares a card with CuPy."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from mc3_gpu._learners.pretrained.weights import Weights

# TabICL works through its training rows again in each call, so one had better take many new rows.
ROWS_AT_ONCE = 16_384

prediction_threads: ContextVar[int] = ContextVar("prediction_threads", default=1)
_card = threading.Lock()


def has_cuda() -> bool:
    """Return whether PyTorch computes on the GPU: a build may have no kernels for it, or none."""
    import torch

    try:
        return torch.cuda.is_available() and (torch.ones(2, device="cuda") * 2).sum().item() == 4
    except RuntimeError:
        return False


@contextmanager
def torch_device(xp: Any, threads: int) -> Iterator[str]:
    """PyTorch's name for the device of `xp`, or for the CPU if it cannot use that.

    Each library keeps freed memory in a pool that the other cannot use, so on a card CuPy's is
    emptied before, and PyTorch's after.
    """
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        if xp is np or not has_cuda():
            yield "cpu"
            return
        with _card:
            xp.get_default_memory_pool().free_all_blocks()
            try:
                yield f"cuda:{xp.cuda.runtime.getDevice()}"
            finally:
                gc.collect()
                torch.cuda.empty_cache()
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(f"PyTorch ran out of GPU memory. {error}") from None
    finally:
        torch.set_num_threads(before)


def runs_torch(model: Any) -> bool:
    """Whether a fold's model does, or the view or the model that it wraps."""
    parts = model, getattr(model, "view", None), getattr(model, "model", None)
    return any(isinstance(getattr(part, "weights", None), Weights) for part in parts)


@contextmanager
def predicting_on(threads: int) -> Iterator[None]:
    token = prediction_threads.set(threads)
    try:
        yield
    finally:
        prediction_threads.reset(token)
