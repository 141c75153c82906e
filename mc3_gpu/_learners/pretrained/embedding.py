"""Logistic regression on the table beside a sentence encoder's vectors of its texts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mc3_gpu._device import to_device
from mc3_gpu._learners.base import FoldFit, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.native.linear import Logistic
from mc3_gpu._learners.pretrained import sentences
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._learners.pretrained.runtime import prediction_threads
from mc3_gpu._learners.pretrained.weights import SOURCES, Weights
from mc3_gpu._method.views.view import OnView
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.shape import Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.vectors import unit_scaler, weighed
from mc3_gpu._utils.serializable import serializable

# For the memory estimate, which comes before the encoder is opened.
USUAL_SIZE = 768
BATCH_BYTES = 2**29


@serializable("embedded_view")
@dataclass(eq=False)
class Embedded:
    """The scaled view, followed by each text column's vector."""

    weights: Weights
    scalers: list[Scaler]

    def transform(self, features: Features) -> Features:
        threads = prediction_threads.get()
        made = sentences.vectors(features.texts, self.weights, features.xp, threads, Budget())
        return self.joined(features, made)

    def joined(self, features: Features, made: list[np.ndarray]) -> Features:
        xp, pairs = features.xp, zip(self.scalers, made, strict=True)
        blocks = [weighed(scaler.transform(to_device(values, xp))) for scaler, values in pairs]
        scaled = xp.concatenate([features.table_scaled, *blocks], axis=1)
        return replace(features, table_scaled=scaled, typed=None)

    def describe(self, sources: list[str]) -> list[str]:
        return []


class Embedding(Pretrained):
    name = "embedding"
    defaults = {"model": SOURCES["embedding"].model, "C": 0.1}
    grid = {"C": [0.03, 0.1, 0.5]}
    form = "texts"
    cost = 25.0

    @staticmethod
    def lacks(shape: Shape) -> str | None:
        return None if shape.n_texts else "a column of free text"

    def check(self, weights: Weights) -> None:
        sentences.opened(weights.path(), weights.sha256)

    def working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """The vectors as they are made, scaled and joined, and the encoder at work."""
        rows = shape.n_rows * (width + 4 * USUAL_SIZE * shape.n_texts)
        return rows + (self.weight_bytes() + BATCH_BYTES) // 4

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        grid, fits = self.complete(grid), {}
        for weights in dict.fromkeys(map(self.weights, grid)):
            threads = max(self.threads, budget.threads)
            made = sentences.vectors(data.features.texts, weights, data.xp, threads, budget)
            view = Embedded(weights, [unit_scaler(data.to_device(values)) for values in made])
            own = [i for i, params in enumerate(grid) if self.weights(params) is weights]
            wide = data.with_features(view.joined(data.features, made))
            lines = Logistic().fit(wide, folds, [{"C": grid[i]["C"]} for i in own], budget)
            for i, line in zip(own, lines, strict=True):
                fits[i] = [FoldFit(OnView(view, fit.model), fit.held_out) for fit in line]
        return [fits[i] for i in range(len(grid))]
