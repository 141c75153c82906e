"""What the learners on pretrained weights have in common."""

from __future__ import annotations

import os
from abc import abstractmethod

from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.pretrained.runtime import has_cuda
from mc3_gpu._learners.pretrained.weights import Weights
from mc3_gpu._tables.features.shape import Shape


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
        for params in self.complete(grid or [{}]):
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
    def lacks(shape: Shape) -> str | None:
        """What it needs that the table does not have."""
        return None
