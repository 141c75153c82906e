"""Fits a combiner on out-of-fold probabilities, and cross-fits it for an honest score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._cascade.combiners import Fwlc, Vote, Weighted, fwlc_features, link_inputs
from mc3_gpu._cascade.model import Combiner, Key
from mc3_gpu._crossfit.blending import LEAST_SHARPNESS, fit_blend
from mc3_gpu._crossfit.calibration import LogitBlend, fit_logit_blend, thinned
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._device import Array, row_chunks
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve

RIDGES_PER_ROW = (1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class Combined:
    name: str
    combiner: Combiner
    oof: Array
    """A line for each held-out row."""
    score: float


class Combining:
    """Arrays have a line for each held-out row. `counting` are the members of levels that help."""

    def __init__(self, held: HeldOut, probas: dict[Key, Array], counting: list[Key]) -> None:
        self.held, self.data, self.probas, self.counting = held, held.data, probas, counting
        self.last = [key for key in probas if key[0] == max(probas)[0]]
        self.every = np.arange(len(held.rows))
        self.table = self.data.features.table_scaled
        self.folds = [(fold.train, fold.test) for fold in held.folds]
        if len(held.rows) < len(self.table):
            self.table = self.table[self.data.to_device(held.rows)]
            place = np.full(len(self.data.labels), -1)
            place[held.rows] = self.every
            self.folds = [
                (place[train][place[train] >= 0], place[test]) for train, test in self.folds
            ]

    def fit(self, name: str) -> Combined:
        if name == "auto":
            options = [self.fit(option) for option in ("weighted", "fwlc", "vote")]
            return max(options, key=lambda option: option.score)
        combiner: Combiner
        if name == "vote":
            combiner = Vote(self.last)
            oof = combiner.predict(self.probas, self.table)
        elif name == "weighted":
            combiner = self._weighted(self.every)
            oof = self.held.gather(
                [self._predict(self._weighted(train), test) for train, test in self.folds]
            )
        else:
            combiner, oof = self._fwlc(as_printed=name == "fwlc_paper")
        return Combined(name, combiner, oof, self.held.objective.scorer(oof, self.held.truth))

    def _predict(self, combiner: Weighted, positions: np.ndarray) -> Array:
        index = self.data.to_device(positions)
        return combiner.predict({key: self.probas[key][index] for key in combiner.inputs}, None)

    def _weighted(self, positions: np.ndarray) -> Weighted:
        keys = self.counting
        if len(positions) == 0:  # the first fold in time order has nothing earlier to learn from
            return Weighted(keys, Vote(keys).parts, LogitBlend([1.0], self.held.prior))
        return Weighted.of(
            keys, *fit_blend(self.held, [self.probas[key] for key in keys], positions)
        )

    def _fwlc(self, as_printed: bool) -> tuple[Fwlc, Array]:
        data, xp, held, truth = self.data, self.data.xp, self.held, self.held.truth
        stack = xp.stack([self.probas[key] for key in self.last], axis=1)
        features = fwlc_features(stack, self.table)
        mean, spread = xp.zeros_like(features[0]), xp.ones_like(features[0])
        if as_printed:
            features[:, 0], spread[0] = 0.0, np.inf  # the printed form has no constant
        else:
            sample = features[data.to_device(thinned(self.every, features.shape[1]))][:, 1:]
            # A wide constant feature is penalised little, so a large ridge leaves plain stacking.
            mean[1:], spread[0], spread[1:] = sample.mean(axis=0), 0.1, sample.std(axis=0) + 1e-3
            for rows in row_chunks(xp, len(features), 8 * len(mean)):
                features[rows] = (features[rows] - mean) / spread
        per_row = (0.0,) if as_printed else RIDGES_PER_ROW

        def solve(positions: np.ndarray, strengths: tuple[float, ...]) -> list[Array]:
            index = data.to_device(positions)
            y, w = truth.y[index], truth.w[index]
            ridges = [strength * float(w.sum()) for strength in strengths]
            return fwlc_solve(stack[index], features[index], y, ridges, w, as_printed)

        by_fold = []
        for train, positions in self.folds:
            test = data.to_device(positions)
            if len(train) == 0:
                by_fold.append([stack[test].mean(axis=1)] * len(per_row))
                continue
            solutions = solve(train, per_row)
            by_fold.append([fwlc_scores(stack[test], features[test], v) for v in solutions])
        options = [held.gather(list(parts)) for parts in zip(*by_fold, strict=True)]
        errors = [truth.mean((s * s).sum(axis=1) - 2 * truth.own_class(s)) for s in options]
        best = int(np.argmin(errors))
        index = data.to_device(thinned(self.every, 2 * data.n_classes))
        sample, base = link_inputs(options[best][index]), xp.zeros_like(held.prior)
        link = fit_logit_blend(
            sample, truth.y[index], truth.w[index], base, fit_bias=False, least=LEAST_SHARPNESS
        )
        (v,) = solve(self.every, (per_row[best],))
        return Fwlc(self.last, mean, spread, v, link), link.proba(link_inputs(options[best]))
