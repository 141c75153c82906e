"""Finds the decision rule that serves a metric of labels, from out-of-fold probabilities.

For a smooth function of the confusion matrix, the best rule takes that function's gradient, at its
own confusion matrix, as its gains (Narasimhan et al., 2015). The gradient is measured by asking the
scorer, so its costs and its order of classes need not be known. Such a rule fits almost nothing to
the labels. Gains that are tuned on the labels replace it only where they are clearly better, as
they are for a score with a cliff, or for probabilities that are off.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from mc3_gpu._after_fit.decisions.rule import DecisionRule
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.warn import ignore_warnings, warn_user

DECISIONS = ("auto", "argmax", "scoring")
# "auto" takes a rule that improves the score by this fraction, even where chance could explain it.
LARGE_GAIN = 0.02
GRADIENT_STEPS = 6
# A gradient takes a score for each pair of classes, and tuning about 20 for each class.
MAX_GRADIENT_CLASSES = 30
MAX_GRADIENT_CALLS = 1500
MAX_TUNED_CLASSES = 10
RESAMPLES = 30
# A gain is clear if it is this many standard errors.
MIN_STANDARD_ERRORS = 2.5


def choose_rule(
    decision: str, scorer: Scorer, held_out: Callable[[], tuple[np.ndarray, EvaluationSet]]
) -> DecisionRule | None:
    """Return the rule for `predict`, or None for the most probable class.

    `held_out` fetches out-of-fold probabilities and their labels to the host. Warns if the best
    rule predicts one class for every row, or if decision="scoring" can have no effect.
    """
    if decision == "argmax" or (decision == "auto" and scorer.scoring == "accuracy"):
        return None
    if not scorer.reads_labels:
        if decision == "scoring":
            warn_user(
                f'decision="scoring" changes nothing, since scoring={scorer.scoring!r} scores '
                'probabilities. Pass a metric of labels, such as "f1" or "balanced_accuracy".'
            )
        return None
    proba, evaluation_set = held_out()
    with ignore_warnings():  # scorers complain of classes that are never predicted
        search = GainSearch(scorer, proba, evaluation_set.labels, evaluation_set.weights)
        if decision == "auto" and search.ignores_a_class():
            return None
        gains = search.tune(search.solve())
        if decision == "auto" and not _beats_argmax(search, gains):
            return None
    if len(predicted := np.unique(search.predict(gains))) == 1:
        warn_user(
            f"scoring={scorer.scoring!r} is served best by calling every row "
            f"{scorer.classes[predicted].tolist()[0]!r}, so predict does. If that is not what you "
            "want, use a metric that counts both kinds of mistake."
        )
    return DecisionRule(gains)


def _beats_argmax(search: GainSearch, gains: np.ndarray) -> bool:
    """Return whether `gains` beat the most probable class by much, or by more than chance."""
    before, after = search.score(search.argmax), search.score(gains)
    return after - before > LARGE_GAIN * abs(before) or search.is_clearly_better(
        gains, search.argmax
    )


class GainSearch:
    """Searches for the gain matrix of a `DecisionRule` that maximises a scorer.

    `proba` (rows, classes) is finite, and `labels` are class positions. A confusion matrix here has
    shape (2, classes, classes): each cell's total weight, and its number of rows.
    """

    def __init__(
        self, scorer: Scorer, proba: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> None:
        self.scorer, self.proba, self.labels = scorer, proba.astype(np.float64), labels
        self.n_classes = proba.shape[1]
        self.weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        self.argmax = np.eye(self.n_classes)
        self._honours_weights = self._check_honours_weights()

    def solve(self) -> np.ndarray:
        """Return the best of argmax, weights that favour rare classes, and the gradient's gains."""
        totals = np.bincount(self.labels, self.weights, self.n_classes)
        frequencies = np.maximum(totals, self.weights.mean()) / totals.sum()
        weighted = [np.diag(frequencies**-power) for power in (0.25, 0.5, 0.75, 1.0)]
        start = max([self.argmax, *weighted], key=self.score)
        if self.n_classes > MAX_GRADIENT_CLASSES:
            return start if self.is_clearly_better(start, self.argmax) else self.argmax
        gains = self._iterate_gradient(start, self._find_prior_correction(frequencies))
        return start if self.is_clearly_better(start, gains) else gains

    def tune(self, gains: np.ndarray) -> np.ndarray:
        """Return `gains` with a bonus for each class, if that scores clearly better."""
        if self.n_classes > MAX_TUNED_CLASSES:
            return gains
        best = gains
        for k in [1] if self.n_classes == 2 else range(self.n_classes):
            for coarse in (True, False):
                best = max([best, *self._vary_bonus(best, k, coarse)], key=self.score)
        return best if self.is_clearly_better(best, gains) else gains

    def ignores_a_class(self) -> bool:
        """Return whether mistakes on some class cost nothing, as under precision or recall."""
        perfect = self.n_classes * self.argmax
        best = self._score_confusion(np.stack([perfect, perfect]))
        for k in range(min(self.n_classes, MAX_GRADIENT_CLASSES)):
            counts = perfect.copy()
            counts[k] += self.argmax[k] == 0
            if self._score_confusion(np.stack([counts, counts])) == best:
                return True
        return False

    def predict(self, gains: np.ndarray) -> np.ndarray:
        """Return each row's class position of the highest expected gain."""
        return (self.proba @ gains).argmax(axis=1)

    def score(self, gains: np.ndarray) -> float:
        """Return the score of the predictions that `gains` give."""
        return self._score_confusion(self._compute_confusion(gains))

    def is_clearly_better(self, one: np.ndarray, other: np.ndarray) -> bool:
        """Return whether the gains `one` beat `other` by more than chance, by paired bootstrap."""
        lead = self.score(one) - self.score(other)
        if not 0 < lead < math.inf:
            return lead > 0
        rng = np.random.default_rng(0)
        predictions, leads = (self.predict(one), self.predict(other)), []
        for _ in range(RESAMPLES):
            multiplicity = rng.poisson(size=len(self.labels))
            first, second = (
                self._score_confusion(self._count_cells(predicted, multiplicity))
                for predicted in predictions
            )
            leads.append(first - second)
        return not lead <= MIN_STANDARD_ERRORS * np.std(leads)

    def _iterate_gradient(self, start: np.ndarray, correction: np.ndarray) -> np.ndarray:
        """Return gains that equal the score's gradient at their own confusion matrix, or nearly.

        `correction` (classes,) multiplies each true class's row of the gains.
        """
        gains, counts = start, self._compute_confusion(start)
        for _ in range(min(GRADIENT_STEPS, MAX_GRADIENT_CALLS // self.n_classes**2)):
            gradient = self._compute_gradient(counts)
            if not (np.isfinite(gradient).all() and gradient.any()):
                break
            gains = correction[:, None] * gradient / np.abs(gradient).max()
            reached = self._compute_confusion(gains)
            if np.array_equal(reached, counts):
                break
            counts = (counts + reached) / 2  # half steps, since whole ones can oscillate
        return gains

    def _compute_gradient(self, counts: np.ndarray) -> np.ndarray:
        """Return what a unit of weight in each cell adds to the score, less what a hit adds."""
        steps = np.full(self.n_classes, self.weights.mean())
        if not self._honours_weights:  # one more row, of its class's usual weight
            weights, rows = counts.sum(axis=2)
            np.divide(weights, rows, out=steps, where=rows > 0)
            whole = np.round(counts[1])
            counts = np.stack([counts[0] * whole / np.maximum(counts[1], 1e-12), whole])
        scores = np.empty((self.n_classes, self.n_classes))
        for true, predicted in np.ndindex(scores.shape):
            changed = counts.copy()
            changed[:, true, predicted] += steps[true], 1
            scores[true, predicted] = self._score_confusion(changed)
        return (scores - scores.diagonal()[:, None]) / steps[:, None]

    def _find_prior_correction(self, frequencies: np.ndarray) -> np.ndarray:
        """Return class factors that make the probabilities average to `frequencies`.

        They undo any `class_weight`.
        """
        factors = np.ones(self.n_classes)
        for _ in range(50):
            mean = (self.weights / (self.proba @ factors)) @ self.proba / self.weights.sum()
            factors = frequencies / np.maximum(mean, 1e-12)
        return factors

    def _vary_bonus(self, gains: np.ndarray, k: int, coarse: bool) -> Iterator[np.ndarray]:
        """Yield gains that predict class `k` more or less often: over a wide range if `coarse`."""
        expected_gains = self.proba @ gains
        needed = np.delete(expected_gains, k, axis=1).max(axis=1) - expected_gains[:, k]
        now = np.clip((needed < 0).sum(), 1, len(needed) - 1)
        reach, count = (6.0, 25) if coarse else (0.5, 21)
        odds = now / (len(needed) - now) * np.exp(np.linspace(-reach, reach, count))
        for bonus in np.unique(np.quantile(needed, odds / (1 + odds))):
            yield gains + bonus * (np.arange(self.n_classes) == k)

    def _compute_confusion(self, gains: np.ndarray) -> np.ndarray:
        """Return the confusion matrix of the predictions that `gains` give."""
        return self._count_cells(self.predict(gains), np.ones(len(self.labels)))

    def _count_cells(self, predicted: np.ndarray, multiplicity: np.ndarray) -> np.ndarray:
        """Return the confusion matrix of `predicted`, counting each row `multiplicity` times."""
        cells = self.labels * self.n_classes + predicted
        sums = [
            np.bincount(cells, each, self.n_classes**2)
            for each in (self.weights * multiplicity, multiplicity)
        ]
        return np.reshape(sums, (2, self.n_classes, self.n_classes))

    def _score_confusion(self, counts: np.ndarray) -> float:
        """Return the score of a confusion matrix, with minus infinity for NaN."""
        score = self._call_scorer(counts, self._honours_weights)
        return -math.inf if math.isnan(score) else score

    def _call_scorer(self, counts: np.ndarray, as_weights: bool) -> float:
        """Score a confusion matrix as rows: with `as_weights`, just one weighted row a cell."""
        true, predicted = np.nonzero(counts[0])
        weights, rows = counts[:, true, predicted]
        repeats = np.ones(len(rows), np.int64) if as_weights else rows.astype(np.int64)
        evaluation_set = EvaluationSet(
            true.repeat(repeats), (weights / repeats).repeat(repeats), np
        )
        return self.scorer.score_decisions(predicted.repeat(repeats), evaluation_set)

    def _check_honours_weights(self) -> bool:
        """Return whether the scorer takes a weight of n like n rows, as a user's may not."""
        example = self.argmax.copy()
        example[:2, :2] = np.arange(1.0, 5).reshape(2, 2)
        example[-1, 0] += 5
        counts = np.stack([example, example])
        with suppress(TypeError, ValueError):
            return math.isclose(
                self._call_scorer(counts, True), self._call_scorer(counts, False), rel_tol=1e-6
            )
        return False
