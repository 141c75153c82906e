"""A decision rule as plain data. None stands for the most probable class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.serializable import serializable


@serializable("decision_rule")
@dataclass(eq=False)
class DecisionRule:
    """Calls the class of the highest expected gain.

    `gains[i, k]` is the worth of calling a row of class i class k. A threshold, class weights, a
    table of costs and cut points on the expected grade are all of this form.
    """

    gains: np.ndarray
    cut: float | None = None
    """A threshold that the user assigned. `gains` say the same, up to rounding."""

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def above(cls, cut: float) -> DecisionRule:
        return cls(np.diag([cut, 1 - cut]), cut)

    @property
    def threshold(self) -> float:
        """With two classes, the probability above which the second is called."""
        if self.cut is not None:
            return self.cut
        against, towards = np.maximum(self.gains.diagonal() - self.gains[[0, 1], [1, 0]], 0)
        return float(against / (against + towards)) if against else 0.0


def decide(proba: Array, rule: DecisionRule | None) -> Array:
    """Each row's class position, beside its (n, l) probabilities."""
    if rule is None:
        return proba.argmax(axis=1)
    if rule.cut is not None:
        return (proba[:, 1] > np.float32(rule.cut)).astype(np.int64)
    return (proba.astype(np.float64) @ to_device(rule.gains, array_namespace(proba))).argmax(axis=1)


def score_with_rule(
    rule: DecisionRule | None, scorer: Scorer, proba: np.ndarray, truth: EvaluationSet
) -> float:
    """What `scorer` gives a classifier with these probabilities and this rule."""
    if rule is None or not scorer.reads_labels:
        return scorer(proba, truth)
    return scorer.score_decisions(decide(proba, rule), truth)
