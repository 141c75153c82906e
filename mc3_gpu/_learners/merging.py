"""The mean of a learner's fold models, with the work that they share done once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mc3_gpu._data.features import Features
from mc3_gpu._device import Array
from mc3_gpu._learners.base import Model
from mc3_gpu._learners.models import FromStart
from mc3_gpu._learners.native.mlp import Network, Networks
from mc3_gpu._learners.trees import TreeliteTrees, joined

FEW_ROWS = 16


@dataclass(eq=False)
class Mean:
    models: list[Any]

    def predict(self, features: Features) -> Array:
        return sum(model.predict(features) for model in self.models) / len(self.models)


class _MeanOfTrees(Mean):
    """Few rows go through all trees in one call. Many go faster where the trees fit the cache."""

    @cached_property
    def _joined(self) -> Model | None:
        return joined(self.models)

    def predict(self, features: Features) -> Array:
        if len(features) <= FEW_ROWS and self._joined is not None:
            return self._joined.predict(features)
        return super().predict(features)


def mean_of(models: list[Any]) -> Model:
    """A model that predicts the mean of `models`. It is never saved."""
    kinds = set(map(type, models))
    if kinds == {FromStart}:
        return FromStart(mean_of([model.model for model in models]))
    if kinds == {Network}:
        return Networks.of(models) or Mean(models)
    if kinds == {TreeliteTrees}:
        return _MeanOfTrees(models)
    return Mean(models)
