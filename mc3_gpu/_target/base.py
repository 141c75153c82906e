"""The target."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._target.scorer import Scorer


@dataclass(frozen=True)
class Objective:
    """What the user wants of the predictions."""

    scorer: Scorer
    class_weights: np.ndarray | None

    def weights(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        if self.class_weights is None:
            return weights
        return self.class_weights[labels] * (1 if weights is None else weights)


def reweighted(proba: Array, class_weights: Array | None) -> Array:
    """Probabilities as they would be if each class were `class_weights` times as common."""
    if class_weights is None:
        return proba
    out = proba * class_weights + 1e-30 * class_weights
    return out / out.sum(axis=1, keepdims=True)
