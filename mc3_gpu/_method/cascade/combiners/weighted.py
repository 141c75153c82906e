"""Convex weights over the members of all levels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._method.cascade.model import Key
from mc3_gpu._method.crossfit.blending import blended, fit_blend
from mc3_gpu._method.crossfit.calibration import LogitBlend
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._utils.serializable import serializable


@serializable("weighted")
@dataclass(eq=False)
class Weighted:
    """A convex blend, then one temperature. Infinite temperature would give the prior.

    Any further weights in `temperature` are those of the inputs' own log-probabilities.
    """

    inputs: list[Key]
    shares: list[float]
    temperature: LogitBlend

    @classmethod
    def of(cls, keys: list[Key], shares: list[float], pool: LogitBlend) -> Weighted:
        """Without the members that have no part in it."""
        first, *own = pool.weights
        used = np.flatnonzero(cls(keys, shares, pool).parts)
        shares = [shares[i] if first else 1 / len(used) for i in used]
        weights = [first, *(own[i] for i in used if own)]
        return cls([keys[i] for i in used], shares, LogitBlend(weights, pool.bias))

    @property
    def parts(self) -> list[float]:
        first, *own = self.temperature.weights
        if not own:
            return self.shares
        return [(first * s + w) / (first + sum(own)) for s, w in zip(self.shares, own, strict=True)]

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        return blended([probas[key] for key in self.inputs], self.shares, self.temperature)


def fit_weighted(probas: dict[Key, Array], held: HeldOut) -> tuple[Weighted, Array]:
    def fitted(positions: np.ndarray) -> Weighted:
        positions = positions[held.representative[positions]]
        if len(positions) == 0:  # the first fold in time order has nothing earlier to learn from
            equal = [1 / len(probas)] * len(probas)
            return Weighted(list(probas), equal, LogitBlend([1.0], held.prior))
        blend = fit_blend(held, list(probas.values()), positions, [level for level, _ in probas])
        return Weighted.of(list(probas), *blend)

    outputs = []
    for train, test in held.splits:
        blend, index = fitted(train), held.to_device(test)
        outputs.append(blend.predict({key: probas[key][index] for key in blend.inputs}, None))
    return fitted(np.arange(len(held.rows))), held.gather(outputs)
