"""A user's cost function as a matrix, so that a saved model can still be scored by it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions.search import MAX_GRADIENT_CLASSES
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import ignore_warnings


@serializable("cost_matrix")
@dataclass(eq=False)
class CostMatrix:
    """A scorer that adds up, or averages, `scores[true, predicted]` over the rows.

    Rows and columns follow `classes`. Sample weights count only if `weighted`.
    """

    classes: list[Any]
    scores: list[list[float]]
    averaged: bool
    weighted: bool

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        true, predicted = (self._find_positions(labels) for labels in (y, estimator.predict(X)))
        unweighted = sample_weight is None or not self.weighted
        weights = np.ones(len(true)) if unweighted else np.asarray(sample_weight, np.float64)
        total = np.array(self.scores)[true, predicted] @ weights
        return float(total / weights.sum() if self.averaged else total)

    def _find_positions(self, labels: Any) -> np.ndarray:
        """Return the position of each label in `classes`, or raise ValueError."""
        positions = {label: k for k, label in enumerate(self.classes)}
        try:
            return np.array([positions[label] for label in np.asarray(labels).tolist()])
        except KeyError as error:
            raise ValueError(f"The saved costs have no class {error}.") from None


def find_cost_matrix(scorer: Scorer) -> CostMatrix | None:
    """Return a matrix that scores random predictions just as `scorer` does, or else None."""
    size = len(scorer.classes)
    if size > MAX_GRADIENT_CLASSES or not scorer.reads_labels:
        return None

    def score(by: Scorer, cells: np.ndarray, weights: np.ndarray | None = None) -> float:
        return by.score_decisions(cells % size, EvaluationSet(cells // size, weights, np))

    rng, each_once = np.random.default_rng(0), np.arange(size**2)
    # Uneven and large samples, so that a quota or a cliff in the cost shows.
    samples = [
        np.r_[each_once, rng.choice(each_once, n_rows, p=rng.dirichlet(np.full(size**2, 0.3)))]
        for n_rows in (10, 100, 1000, 1000, 1000, 20_000)
    ]
    weights = rng.uniform(1, 9, len(samples[1]))
    with ignore_warnings():
        base = score(scorer, each_once)
        one_more = np.array([score(scorer, np.r_[each_once, cell]) for cell in each_once])
        expected = [score(scorer, cells) for cells in samples] + [
            score(scorer, samples[1], weights)
        ]
    for averaged in (False, True):
        scores = (one_more - base) * (size**2 + 1) + base if averaged else one_more - base
        table = scores.reshape(size, size).tolist()
        matrix = CostMatrix(scorer.classes.tolist(), table, averaged, expected[-1] != expected[1])
        copy = Scorer(matrix, scorer.classes)
        found = [score(copy, cells) for cells in samples] + [score(copy, samples[1], weights)]
        if np.allclose(found, expected, rtol=1e-6, atol=0):
            return matrix
    return None
