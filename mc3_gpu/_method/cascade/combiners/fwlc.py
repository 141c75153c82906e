"""The paper's feature-weighted linear combination."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._method.cascade.model import Key
from mc3_gpu._method.crossfit.blending import LEAST_SHARPNESS
from mc3_gpu._method.crossfit.calibration import LogitBlend, fit_logit_blend, thinned
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._meta import compute_meta_features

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
        return self.link.proba(link_inputs(scores))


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
        sample = features[held.to_device(thinned(every, features.shape[1]))][:, 1:]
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
    index = held.to_device(thinned(every, 2 * held.n_classes))
    sample, base = link_inputs(options[best][index]), xp.zeros_like(held.prior)
    link = fit_logit_blend(
        sample, truth.y[index], truth.w[index], base, fit_bias=False, least=LEAST_SHARPNESS
    )
    (v,) = solve(every, (per_row[best],))
    return Fwlc(list(probas), mean, spread, v, link), link.proba(link_inputs(options[best]))
