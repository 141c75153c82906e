"""Fits a combiner on out-of-fold probabilities, and cross-fits it for an honest score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._method.cascade.model import Combiner, Key
from mc3_gpu._method.crossfit.blending import LEAST_SHARPNESS, blended, fit_blend
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target.base import subsample_for_calibration
from mc3_gpu._target.logit_blend import LogitBlend, fit_logit_blend
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._meta import compute_meta_features


@dataclass(frozen=True)
class Combined:
    name: str
    combiner: Combiner
    oof: Array
    score: float


def combine(name: str, probas: dict[Key, Array], held: HeldOut, table: Array = None) -> Combined:
    """All arrays have a line for each held-out row. Only FWLC needs the scaled `table`.

    A vote and FWLC take the last level; the blend takes them all.
    """
    if name == "auto":
        options = (combine(n, probas, held, table) for n in ("weighted", "fwlc", "vote"))
        return max(options, key=lambda option: option.score)
    last = {key: proba for key, proba in probas.items() if key[0] == max(probas)[0]}
    combiner: Combiner
    if name == "vote":
        combiner = Vote(list(last))
        oof = combiner.predict(last, table)
    elif name == "weighted":
        combiner, oof = fit_weighted(probas, held)
    else:
        combiner, oof = fit_fwlc(last, held, table, as_printed=name == "fwlc_paper")
    return Combined(name, combiner, oof, held.objective.scorer(oof, held.truth))


@serializable("vote")
@dataclass(eq=False)
class Vote:
    """The mean probability counts as one more voter: it breaks ties, and overturns nothing."""

    inputs: list[Key]

    @property
    def parts(self) -> list[float]:
        return [1 / len(self.inputs)] * len(self.inputs)

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        voters = [probas[key] for key in self.inputs]
        classes = array_namespace(voters[0]).arange(voters[0].shape[1])
        total = sum(voters) / len(voters)
        for proba in voters:
            total += proba.argmax(axis=1)[:, None] == classes
        return total / (len(voters) + 1)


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


RIDGES_PER_ROW = (1e-3, 1e-2, 1e-1, 1.0)


@serializable("fwlc")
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
        return self.link.predict(link_inputs(scores))


def fwlc_features(stack: Array, table: Array) -> Array:
    """A constant, the table, and the meta-features of the (n, M, l) probabilities."""
    xp = array_namespace(table)
    ones = xp.ones((len(table), 1), np.float32)
    return xp.concatenate([ones, table, compute_meta_features(stack)], axis=1)


def link_inputs(scores: Array) -> list[Array]:
    xp = array_namespace(scores)
    return [scores, xp.log(xp.clip(scores, 1e-3, 1.0))]


def fit_fwlc(
    probas: dict[Key, Array], held: HeldOut, table: Array, as_printed: bool
) -> tuple[Fwlc, Array]:
    xp, truth, every = held.xp, held.truth, np.arange(len(held.rows))
    stack = xp.stack(list(probas.values()), axis=1)
    features = fwlc_features(stack, table)
    mean, spread = xp.zeros_like(features[0]), xp.ones_like(features[0])
    if as_printed:
        features[:, 0], spread[0] = 0.0, np.inf  # the printed form has no constant
    else:
        sample = features[held.to_device(subsample_for_calibration(every, features.shape[1]))][
            :, 1:
        ]
        # A wide constant feature is penalised little, so a large ridge leaves plain stacking.
        mean[1:], spread[0], spread[1:] = sample.mean(axis=0), 0.1, sample.std(axis=0) + 1e-3
        for rows in row_chunks(xp, len(features), 8 * len(mean)):
            features[rows] = (features[rows] - mean) / spread
    per_row = (0.0,) if as_printed else RIDGES_PER_ROW

    def solve(positions: np.ndarray, strengths: tuple[float, ...]) -> list[Array]:
        index = held.to_device(positions)
        y, w = truth.y[index], truth.w[index]
        ridges = [strength * float(w.sum()) for strength in strengths]
        return fwlc_solve(stack[index], features[index], y, ridges, w, as_printed)

    by_fold = []
    for train, positions in held.splits:
        test = held.to_device(positions)
        if len(train) == 0:
            by_fold.append([stack[test].mean(axis=1)] * len(per_row))
            continue
        solutions = solve(train, per_row)
        by_fold.append([fwlc_scores(stack[test], features[test], v) for v in solutions])
    options = [held.gather(list(parts)) for parts in zip(*by_fold, strict=True)]
    errors = [truth.mean((s * s).sum(axis=1) - 2 * truth.own_class(s)) for s in options]
    best = int(np.argmin(errors))
    index = held.to_device(subsample_for_calibration(every, 2 * held.n_classes))
    sample, base = link_inputs(options[best][index]), xp.zeros_like(held.prior)
    link = fit_logit_blend(
        sample, truth.y[index], truth.w[index], base, fit_bias=False, least=LEAST_SHARPNESS
    )
    (v,) = solve(every, (per_row[best],))
    return Fwlc(list(probas), mean, spread, v, link), link.predict(link_inputs(options[best]))
