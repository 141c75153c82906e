"""Estimates, from out-of-fold votes, how labels go wrong and which of them did.

Overlapping classes cause errors that fade away from the border, whereas wrong labels also turn up
where the voters are sure. So the noise is measured on the surest rows of each class. Given the
noise, the voters are pooled into probabilities of the true class, and Bayes' rule judges each
label. Fitting the noise by likelihood too would not work: the voters learnt from noisy labels, so
"no noise" explains their output about as well as the truth does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._learners.models import softmax

# The surest rows: this share of those that a class wins, or more of them if they are few.
SURE_SHARE = 0.4
FEW_ROWS = 20
FEW_ROWS_SHARE = 0.75
# Rows that lead by this share of those rows' lead count too. Where classes lie far apart that is
# nearly every row, so that even a few wrong labels are among them.
NEARLY_AS_SURE = 0.8
# Each class's noise is drawn towards the overall rate, spread evenly, as if by this many rows.
PRIOR_ROWS = 50
RIDGE = 0.5
ROUNDS = 2


@dataclass(frozen=True)
class NoiseModel:
    weights: np.ndarray
    """One for each voter's logits."""
    bias: np.ndarray
    flips: np.ndarray
    """flips[k, j] is the chance that a row of class k is labelled j."""

    @classmethod
    def fit(cls, logits: np.ndarray, y: np.ndarray) -> NoiseModel:
        """`logits` is (n, classes, voters), on the host."""
        logits = np.ascontiguousarray(logits, np.float64)
        model = _pool(logits, y, np.eye(logits.shape[1]))
        for _ in range(ROUNDS):
            model = _pool(logits, y, _flips_among_surest(logits @ model.weights + model.bias, y))
        return model

    def judge(self, logits: Array, y: Array) -> tuple[Array, Array]:
        """The true class's probabilities from the votes alone, and P(the label is wrong)."""
        xp = array_namespace(logits)
        weights, bias, flips = (to_device(a, xp) for a in (self.weights, self.bias, self.flips))
        proba = softmax((logits * weights).sum(axis=2) + bias)
        joint = proba * flips.T[y]
        return proba, 1 - joint[xp.arange(len(y)), y] / joint.sum(axis=1)


def _flips_among_surest(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    n_classes = scores.shape[1]
    winner, lead = scores.argmax(axis=1), np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]
    counts = np.zeros((n_classes, n_classes))
    for k in np.unique(winner):
        rows = np.flatnonzero(winner == k)
        size = max(
            math.ceil(SURE_SHARE * len(rows)), min(FEW_ROWS, int(FEW_ROWS_SHARE * len(rows)))
        )
        surest = rows[lead[rows] >= NEARLY_AS_SURE * np.sort(lead[rows])[-size]]
        counts[k] = np.bincount(y[surest], minlength=n_classes)
    rate = (counts.sum() - counts.trace() + 0.5) / (counts.sum() + 1)
    counts += PRIOR_ROWS * np.where(np.eye(n_classes), 1 - rate, rate / (n_classes - 1))
    return counts / counts.sum(axis=1, keepdims=True)


def _pool(logits: np.ndarray, y: np.ndarray, flips: np.ndarray) -> NoiseModel:
    """The weights and bias under which the labels are likeliest, given the noise."""
    n_rows, n_classes, n_voters = logits.shape
    flat, label_chance = logits.reshape(-1, n_voters), flips.T[y]

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        proba = softmax((flat @ x[:n_voters]).reshape(n_rows, n_classes) + x[n_voters:])
        joint = proba * label_chance
        likelihood = joint.sum(axis=1, keepdims=True)
        excess = proba - joint / likelihood
        gradient = np.concatenate([excess.ravel() @ flat, excess.sum(axis=0)]) + RIDGE * x
        return (RIDGE * (x @ x) / 2 - np.log(likelihood).sum()) / n_rows, gradient / n_rows

    start = np.concatenate([np.full(n_voters, 1 / n_voters), np.zeros(n_classes)])
    bounds = [(0, None)] * n_voters + [(None, None)] * n_classes
    x = minimize(loss, start, method="L-BFGS-B", jac=True, bounds=bounds).x
    return NoiseModel(x[:n_voters], x[n_voters:], flips)
