"""The combiners: a vote, convex weights over all levels, and FWLC."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._cascade.model import Key
from mc3_gpu._crossfit.blending import blended
from mc3_gpu._crossfit.calibration import LogitBlend
from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._plain import plain
from mc3_gpu.ops._fwlc import fwlc_scores
from mc3_gpu.ops._meta import compute_meta_features


@plain("vote")
@dataclass(eq=False)
class Vote:
    """The mean probability counts as one more voter: it breaks ties, and overturns nothing."""

    inputs: list[Key]

    @property
    def parts(self) -> list[float]:
        return [1 / len(self.inputs)] * len(self.inputs)

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        xp = array_namespace(table)
        voters = [probas[key] for key in self.inputs]
        classes = xp.arange(voters[0].shape[1])
        total = sum(voters) / len(voters)
        for proba in voters:
            total += proba.argmax(axis=1)[:, None] == classes
        return total / (len(voters) + 1)


@plain("weighted")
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


@plain("fwlc")
@dataclass(eq=False)
class Fwlc:
    """Feature-weighted linear combination. `link` rises with the scores, so it keeps the argmax."""

    inputs: list[Key]
    mean: Array
    spread: Array
    v: Array
    link: LogitBlend

    @property
    def parts(self) -> list[float]:
        return [np.nan] * len(self.inputs)  # they differ from row to row

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        xp = array_namespace(table)
        stack = xp.stack([probas[key] for key in self.inputs], axis=1)
        scores = xp.empty((len(table), stack.shape[2]), np.float32)
        for rows in row_chunks(xp, len(table), 12 * len(self.mean), at_least=1024):
            features = (fwlc_features(stack[rows], table[rows]) - self.mean) / self.spread
            scores[rows] = fwlc_scores(stack[rows], features, self.v)
        return self.link.proba(link_inputs(scores))


def fwlc_features(stack: Array, table: Array) -> Array:
    """A constant, the table, and the meta-features of the (n, M, l) probabilities."""
    xp = array_namespace(table)
    ones = xp.ones((len(table), 1), np.float32)
    return xp.concatenate([ones, table, compute_meta_features(stack)], axis=1)


def link_inputs(scores: Array) -> list[Array]:
    xp = array_namespace(scores)
    return [scores, xp.log(xp.clip(scores, 1e-3, 1.0))]
