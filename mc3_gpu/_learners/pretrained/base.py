"""The base class of the pretrained learners, and how PyTorch shares threads and the GPU."""

from __future__ import annotations

import gc
import os
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from mc3_gpu._learners.base import Grid, Learner, Params
from mc3_gpu._learners.pretrained.weights import Weights
from mc3_gpu._tables.features.features import Shape


class Pretrained(Learner):
    """A learner that runs on pretrained weights, which its parameter `model` names."""

    engine = "torch"
    on_host = True

    def __init__(self) -> None:
        self.threads = 1
        """The number of threads for work that all folds share, such as encoding texts."""
        self._weights: dict[str, Weights] = {}

    def prepare(self, grid: Grid, device: str) -> None:
        """Locate the weights for `grid` and choose a device. Raise if anything is missing."""
        for params in self.fill_defaults(grid or [{}]):
            self.get_weights(params)
        self.on_host = device == "cpu" or not has_cuda()

    def open_weights(self) -> None:
        """Raise `WeightsError` unless all weights load. Being slow, it follows every `prepare`."""
        for weights in self._weights.values():
            self.check_loads(weights)

    @abstractmethod
    def check_loads(self, weights: Weights) -> None:
        """Raise `WeightsError` unless the learner's library can load `weights`."""

    def get_weights(self, params: Params) -> Weights:
        """Return the weights that `params["model"]` names; the first use may download them.

        Raises ValueError unless that is a name or a path, and `WeightsError` if none are found.
        """
        model = params["model"]
        if not isinstance(model, str | os.PathLike) or not (name := os.fspath(model)):
            raise ValueError(
                f"`tune` sets model={model!r} for {self.name!r}. Use a hub name or a local path."
            )
        if name not in self._weights:
            self._weights[name] = Weights.locate(self.name, name)
        return self._weights[name]

    def measure_weight_bytes(self) -> int:
        """Return the size on disk of the largest weights located so far."""
        return max((weights.size() for weights in self._weights.values()), default=0)

    @staticmethod
    def find_unmet_requirement(shape: Shape) -> str | None:
        """Describe what the learner needs and the table lacks, or return None."""
        return None


# TabICL reprocesses its training rows in every call, so each call should predict many rows.
ROWS_AT_ONCE = 16_384

prediction_threads: ContextVar[int] = ContextVar("prediction_threads", default=1)
_gpu_lock = threading.Lock()


def has_cuda() -> bool:
    """Return whether PyTorch can compute on this GPU, which its build may have no kernels for."""
    import torch

    try:
        return torch.cuda.is_available() and (torch.ones(2, device="cuda") * 2).sum().item() == 4
    except RuntimeError:
        return False


@contextmanager
def torch_device(xp: Any, threads: int) -> Iterator[str]:
    """Set PyTorch's threads, and yield its name for the device of `xp`, or "cpu" as a fallback.

    CuPy and PyTorch each cache freed GPU memory where the other cannot use it, so CuPy's pool is
    emptied on entry, and PyTorch's on exit. PyTorch's out-of-memory error becomes a MemoryError.
    """
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        if xp is np or not has_cuda():
            yield "cpu"
            return
        with _gpu_lock:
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
    """Return whether a fitted model, or the view or model that it wraps, has pretrained weights."""
    parts = model, getattr(model, "view", None), getattr(model, "model", None)
    return any(isinstance(getattr(part, "weights", None), Weights) for part in parts)


@contextmanager
def use_prediction_threads(threads: int) -> Iterator[None]:
    """Let pretrained models predict with this many threads inside the context."""
    token = prediction_threads.set(threads)
    try:
        yield
    finally:
        prediction_threads.reset(token)
