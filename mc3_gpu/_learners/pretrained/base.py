"""What the learners on pretrained weights have in common."""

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

from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.pretrained.weights import Weights
from mc3_gpu._tables.features.features import Shape


class Pretrained(Learner):
    """Its parameter `model` names the weights."""

    engine = "torch"
    on_host = True

    def __init__(self) -> None:
        self.threads = 1
        """For work that all its folds share."""
        self._weights: dict[str, Weights] = {}

    def prepare(self, grid: list[Params], device: str) -> None:
        """Raise now if a library or any weights cannot be had."""
        for params in self.fill_defaults(grid or [{}]):
            self.weights(params)
        self.on_host = device == "cpu" or not has_cuda()

    def open_weights(self) -> None:
        """This imports its library, which is slow, so it waits until all weights are found."""
        for weights in self._weights.values():
            self.check(weights)

    @abstractmethod
    def check(self, weights: Weights) -> None:
        """Raise `WeightsError` unless its library can open them."""

    def weights(self, params: Params) -> Weights:
        model = params["model"]
        if not isinstance(model, str | os.PathLike) or not (name := os.fspath(model)):
            raise ValueError(
                f"`tune` sets model={model!r} for {self.name!r}. Use a hub name or a local path."
            )
        if name not in self._weights:
            self._weights[name] = Weights.named(self.name, name)
        return self._weights[name]

    def weight_bytes(self) -> int:
        """Of the largest model in its grid."""
        return max((weights.size() for weights in self._weights.values()), default=0)

    @staticmethod
    def find_unmet_requirement(shape: Shape) -> str | None:
        """What it needs that the table does not have."""
        return None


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
def use_prediction_threads(threads: int) -> Iterator[None]:
    token = prediction_threads.set(threads)
    try:
        yield
    finally:
        prediction_threads.reset(token)
