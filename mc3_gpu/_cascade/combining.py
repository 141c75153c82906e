"""Fits a combiner on out-of-fold probabilities, and cross-fits it for an honest score."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mc3_gpu._cascade.combiners import Fwlc, Vote, Weighted, fwlc_features, link_inputs
from mc3_gpu._cascade.judge import Judge, log_prior
from mc3_gpu._cascade.model import Combiner, Key
from mc3_gpu._crossfit.calibration import Pool, fit_pool, thinned
from mc3_gpu._crossfit.metrics import FLOOR
from mc3_gpu._device import Array, row_chunks, to_host
from mc3_gpu._learners.base import Fold
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve

GREEDY_STEPS = 24
RIDGES_PER_ROW = (1e-3, 1e-2, 1e-1, 1.0)
# A floor on the inverse temperature, so that the order of the classes' scores always counts.
LEAST_SHARPNESS = 1e-2


@dataclass(frozen=True)
class Combined:
    name: str
    combiner: Combiner
    oof: Array
    """A line for each of the judge's rows."""
    score: float


class Combining:
    """`probas` have a line for every training row; only the judge's rows hold real values."""

    def __init__(self, judge: Judge, folds: list[Fold], probas: dict[Key, Array]) -> None:
        self.judge, self.job, self.probas = judge, judge.job, probas
        self.table = self.job.features.table_scaled
        self.last = [key for key in probas if key[0] == max(probas)[0]]
        weights = judge.goal.weights(self.job)
        self.w = self.job.w if weights is None else self.job.index(weights)
        self.prior = self.job.index(log_prior(self.job.labels, weights, self.job.n_classes))
        known = np.zeros(len(self.table), bool)
        known[judge.rows] = True
        self.folds = [Fold(f.number, f.train[known[f.train]], f.test) for f in folds]

    def fit(self, name: str) -> Combined:
        if name == "auto":
            options = [self.fit(option) for option in ("weighted", "fwlc", "vote")]
            return max(options, key=lambda option: option.score)
        combiner: Combiner
        if name == "vote":
            combiner = Vote(self.last)
            oof = self._predict(combiner, self.judge.rows)
        elif name == "weighted":
            combiner = self._weighted(self.judge.rows)
            parts = [self._predict(self._weighted(f.train), f.test) for f in self.folds]
            oof = self.judge.gather(parts)
        else:
            combiner, oof = self._fwlc(as_printed=name == "fwlc_paper")
        return Combined(name, combiner, oof, self.judge.goal.scorer(oof, self.judge.truth))

    def _take(self, keys: list[Key], index: Array) -> dict[Key, Array]:
        return {key: self.probas[key][index] for key in keys}

    def _predict(self, combiner: Combiner, rows: np.ndarray) -> Array:
        index = self.job.index(rows)
        return combiner.predict(self._take(combiner.inputs, index), self.table[index])

    def _weighted(self, rows: np.ndarray) -> Weighted:
        """Add, again and again, whichever learner most lowers the blend's log loss."""
        xp, keys, neutral = self.job.xp, list(self.probas), Pool([1.0], self.prior)
        if len(rows) == 0:  # the first fold in time order has nothing earlier to learn from
            return Weighted(self.last, Vote(self.last).shares, neutral)
        index = self.job.index(thinned(rows, len(keys)))
        y, w = self.job.y[index], self.w[index]
        own = xp.stack([self.probas[key][index, y] for key in keys]) + FLOOR
        total, counts = xp.zeros(len(y), np.float32), xp.zeros(len(keys), np.float32)
        positions = xp.arange(len(keys))
        for _ in range(GREEDY_STEPS):
            pick = (positions == (xp.log(total + own) @ w).argmax()).astype(np.float32)
            total += pick @ own
            counts += pick
        shares = {
            k: float(c) / GREEDY_STEPS for k, c in zip(keys, to_host(counts), strict=True) if c
        }
        blend = Weighted(list(shares), list(shares.values()), neutral)
        index = self.job.index(thinned(rows, self.job.n_classes))
        evidence = blend.evidence(self._take(blend.inputs, index))
        return replace(blend, temperature=self._pool([evidence], index, self.prior))

    def _pool(self, scores: list[Array], index: Array, base: Array) -> Pool:
        y, w = self.job.y[index], self.w[index]
        return fit_pool(scores, y, w, base, fit_bias=False, least=LEAST_SHARPNESS)

    def _fwlc(self, as_printed: bool) -> tuple[Fwlc, Array]:
        job, xp, judge = self.job, self.job.xp, self.judge
        stack = xp.stack([self.probas[key] for key in self.last], axis=1)
        features = fwlc_features(stack, self.table)
        mean, spread = xp.zeros_like(features[0]), xp.ones_like(features[0])
        if as_printed:
            features[:, 0], spread[0] = 0.0, np.inf  # the printed form has no constant
        else:
            sample = features[job.index(thinned(judge.rows, features.shape[1]))][:, 1:]
            # A wide constant feature is penalised little, so a large ridge leaves plain stacking.
            mean[1:], spread[0], spread[1:] = sample.mean(axis=0), 0.1, sample.std(axis=0) + 1e-3
            for rows in row_chunks(xp, len(features), 8 * len(mean)):
                features[rows] = (features[rows] - mean) / spread
        per_row = (0.0,) if as_printed else RIDGES_PER_ROW

        def solve(rows: np.ndarray, strengths: tuple[float, ...]) -> list[Array]:
            index = job.index(rows)
            ridges = [strength * float(self.w[index].sum()) for strength in strengths]
            y, w = job.y[index], self.w[index]
            return fwlc_solve(stack[index], features[index], y, ridges, w, as_printed)

        by_fold = []
        for fold in self.folds:
            test = job.index(fold.test)
            if len(fold.train) == 0:
                by_fold.append([stack[test].mean(axis=1)] * len(per_row))
                continue
            solutions = solve(fold.train, per_row)
            by_fold.append([fwlc_scores(stack[test], features[test], v) for v in solutions])
        options = [judge.gather(list(parts)) for parts in zip(*by_fold, strict=True)]
        errors = [
            judge.truth.mean((s * s).sum(axis=1) - 2 * judge.truth.own_class(s)) for s in options
        ]
        best = int(np.argmin(errors))
        places = thinned(np.arange(len(judge.rows)), 2 * job.n_classes)
        sample = link_inputs(options[best][job.index(places)])
        link = self._pool(sample, job.index(judge.rows[places]), xp.zeros_like(self.prior))
        (v,) = solve(judge.rows, (per_row[best],))
        return Fwlc(self.last, mean, spread, v, link), link.proba(link_inputs(options[best]))
