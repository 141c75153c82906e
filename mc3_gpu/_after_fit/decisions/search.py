"""Finds the gains that serve a metric of labels, from out-of-fold probabilities.

For a smooth function of the confusion matrix, the best rule takes that function's gradient, at its
own confusion matrix, as its gains (Narasimhan et al., 2015). The gradient is measured by asking the
scorer, so its costs and its order of classes need not be known. Such a rule fits almost nothing to
the labels. Gains that are tuned on the labels replace it only where they are clearly better, as
they are for a score with a cliff, or for probabilities that are off.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer

GRADIENT_STEPS = 6
# A gradient takes a score for each pair of classes, and tuning about 20 for each class.
MAX_PROBED_CLASSES = 30
MAX_PROBES = 1500
MAX_TUNED_CLASSES = 10
RESAMPLES = 30
# A gain is clear if it is this many standard errors.
CLEAR = 2.5


class Search:
    """`proba` is (n, l) and finite; `labels` are class positions.

    A confusion matrix is (2, l, l): the weight in each cell, and the number of rows.
    """

    def __init__(
        self, scorer: Scorer, proba: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> None:
        self.scorer, self.proba, self.labels = scorer, proba.astype(np.float64), labels
        self.size = proba.shape[1]
        self.weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        self.argmax = np.eye(self.size)
        self._weighs = self._weights_count_as_rows()

    def by_formula(self) -> np.ndarray:
        """The best of argmax, weights that favour rare classes, and the gradient's gains."""
        totals = np.bincount(self.labels, self.weights, self.size)
        shares = np.maximum(totals, self.weights.mean()) / totals.sum()
        weighted = [np.diag(shares**-power) for power in (0.25, 0.5, 0.75, 1.0)]
        start = max([self.argmax, *weighted], key=self.score)
        if self.size > MAX_PROBED_CLASSES:
            return start if self.clearly_better(start, self.argmax) else self.argmax
        gains = self._fixed_point(start, self._prior_correction(shares))
        return start if self.clearly_better(start, gains) else gains

    def tuned(self, gains: np.ndarray) -> np.ndarray:
        """`gains` with a bonus on each class, if the labels clearly ask for one."""
        if self.size > MAX_TUNED_CLASSES:
            return gains
        best = gains
        for k in [1] if self.size == 2 else range(self.size):
            for coarse in (True, False):
                best = max([best, *self._with_bonus(best, k, coarse)], key=self.score)
        return best if self.clearly_better(best, gains) else gains

    def ignores_a_class(self) -> bool:
        """Whether mistakes on some class cost nothing, as under precision or recall alone."""
        perfect = self.size * self.argmax
        best = self._score(np.stack([perfect, perfect]))
        for k in range(min(self.size, MAX_PROBED_CLASSES)):
            counts = perfect.copy()
            counts[k] += self.argmax[k] == 0
            if self._score(np.stack([counts, counts])) == best:
                return True
        return False

    def called(self, gains: np.ndarray) -> np.ndarray:
        return (self.proba @ gains).argmax(axis=1)

    def score(self, gains: np.ndarray) -> float:
        return self._score(self._confusion(gains))

    def clearly_better(self, one: np.ndarray, other: np.ndarray) -> bool:
        """By a paired bootstrap."""
        lead = self.score(one) - self.score(other)
        if not 0 < lead < math.inf:
            return lead > 0
        rng = np.random.default_rng(0)
        calls, leads = (self.called(one), self.called(other)), []
        for _ in range(RESAMPLES):
            times = rng.poisson(size=len(self.labels))
            first, second = (self._score(self._counts(called, times)) for called in calls)
            leads.append(first - second)
        return not lead <= CLEAR * np.std(leads)

    def _fixed_point(self, start: np.ndarray, correction: np.ndarray) -> np.ndarray:
        gains, counts = start, self._confusion(start)
        for _ in range(min(GRADIENT_STEPS, MAX_PROBES // self.size**2)):
            gradient = self._gradient(counts)
            if not (np.isfinite(gradient).all() and gradient.any()):
                break
            gains = correction[:, None] * gradient / np.abs(gradient).max()
            reached = self._confusion(gains)
            if np.array_equal(reached, counts):
                break
            counts = (counts + reached) / 2  # half steps, since whole ones can swing
        return gains

    def _gradient(self, counts: np.ndarray) -> np.ndarray:
        """What a unit of weight in each cell adds, less what it would add if called rightly."""
        steps = np.full(self.size, self.weights.mean())
        if not self._weighs:  # one more row, of its class's usual weight
            weights, rows = counts.sum(axis=2)
            np.divide(weights, rows, out=steps, where=rows > 0)
            whole = np.round(counts[1])
            counts = np.stack([counts[0] * whole / np.maximum(counts[1], 1e-12), whole])
        scores = np.empty((self.size, self.size))
        for true, called in np.ndindex(scores.shape):
            probe = counts.copy()
            probe[:, true, called] += steps[true], 1
            scores[true, called] = self._score(probe)
        return (scores - scores.diagonal()[:, None]) / steps[:, None]

    def _prior_correction(self, shares: np.ndarray) -> np.ndarray:
        """Class factors under which probabilities average to `shares`, undoing `class_weight`."""
        factors = np.ones(self.size)
        for _ in range(50):
            mean = (self.weights / (self.proba @ factors)) @ self.proba / self.weights.sum()
            factors = shares / np.maximum(mean, 1e-12)
        return factors

    def _with_bonus(self, gains: np.ndarray, k: int, coarse: bool) -> Iterator[np.ndarray]:
        """Gains that call class `k` for other shares of the rows: any, or near the present one."""
        worth = self.proba @ gains
        needed = np.delete(worth, k, axis=1).max(axis=1) - worth[:, k]
        now = np.clip((needed < 0).sum(), 1, len(needed) - 1)
        reach, count = (6.0, 25) if coarse else (0.5, 21)
        odds = now / (len(needed) - now) * np.exp(np.linspace(-reach, reach, count))
        for bonus in np.unique(np.quantile(needed, odds / (1 + odds))):
            yield gains + bonus * (np.arange(self.size) == k)

    def _confusion(self, gains: np.ndarray) -> np.ndarray:
        return self._counts(self.called(gains), np.ones(len(self.labels)))

    def _counts(self, called: np.ndarray, times: np.ndarray) -> np.ndarray:
        cells = self.labels * self.size + called
        sums = [np.bincount(cells, each, self.size**2) for each in (self.weights * times, times)]
        return np.reshape(sums, (2, self.size, self.size))

    def _score(self, counts: np.ndarray) -> float:
        score = self._ask(counts, self._weighs)
        return -math.inf if math.isnan(score) else score

    def _ask(self, counts: np.ndarray, weighs: bool) -> float:
        """A weighted row for each cell makes a score's cost independent of the number of rows."""
        true, called = np.nonzero(counts[0])
        weights, rows = counts[:, true, called]
        repeats = np.ones(len(rows), np.int64) if weighs else rows.astype(np.int64)
        truth = EvaluationSet(true.repeat(repeats), (weights / repeats).repeat(repeats), np)
        return self.scorer.score_decisions(called.repeat(repeats), truth)

    def _weights_count_as_rows(self) -> bool:
        """A user's function may lack `sample_weight`, pay it no heed, or read it as an amount."""
        trial = self.argmax.copy()
        trial[:2, :2] = np.arange(1.0, 5).reshape(2, 2)
        trial[-1, 0] += 5
        counts = np.stack([trial, trial])
        with suppress(TypeError, ValueError):
            return math.isclose(self._ask(counts, True), self._ask(counts, False), rel_tol=1e-6)
        return False
