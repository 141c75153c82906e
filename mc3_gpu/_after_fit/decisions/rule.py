"""A decision rule, which turns probabilities into classes. None takes the most probable."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.number_scorer import NumberScorer
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.serializable import serializable


@serializable("decision_rule")
@dataclass(eq=False)
class DecisionRule:
    """A rule that predicts the class of the highest expected gain.

    `gains[i, k]` is the gain from predicting class k for a row of class i. A threshold, class
    weights, a table of costs and cut points on the expected grade are all of this form.
    """

    gains: np.ndarray
    cut: float | None = None
    """A threshold that the user assigned. `gains` say the same, up to rounding."""

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def from_threshold(cls, threshold: float) -> DecisionRule:
        """Return the rule that predicts the second of two classes above this probability."""
        return cls(np.diag([threshold, 1 - threshold]), threshold)

    @property
    def threshold(self) -> float:
        """With two classes, the probability above which the second is predicted."""
        if self.cut is not None:
            return self.cut
        costs = np.maximum(self.gains.diagonal() - self.gains[[0, 1], [1, 0]], 0)
        return float(costs[0] / costs.sum()) if costs[0] else 0.0


def decide(proba: Array, rule: DecisionRule | None) -> Array:
    """Return each row's predicted class position, from probabilities of shape (rows, classes)."""
    if rule is None:
        return proba.argmax(axis=1)
    if rule.cut is not None:
        return (proba[:, 1] > np.float32(rule.cut)).astype(np.int64)
    return (proba.astype(np.float64) @ to_device(rule.gains, array_namespace(proba))).argmax(axis=1)


def score_with_rule(
    rule: DecisionRule | None,
    scorer: Scorer | NumberScorer,
    proba: np.ndarray,
    evaluation_set: EvaluationSet,
) -> float:
    """Return the score of a model that has these outputs and follows this rule, if any."""
    if rule is None or not (isinstance(scorer, Scorer) and scorer.reads_labels):
        return scorer(proba, evaluation_set)
    return scorer.score_decisions(decide(proba, rule), evaluation_set)
