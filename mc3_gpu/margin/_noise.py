"""Estimates label noise from out-of-fold votes, and the probability that each label is wrong.

Overlapping classes cause errors only near the decision boundary, whereas wrong labels also occur
where the voters are confident. So the noise transition matrix is measured on each class's most
confident rows. Given it, a weighted sum of their logits estimates the true class, and Bayes' rule
gives each label's probability of error. The matrix cannot be fitted by likelihood too: the voters
learnt from noisy labels, so "no noise" explains their output about equally well.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._learners.models import softmax

# The confident rows are this fraction of those predicted as a class, or more if those are few.
CONFIDENT_FRACTION = 0.4
FEW_ROWS = 20
FEW_ROWS_FRACTION = 0.75
# Rows whose lead over the runner-up is this fraction of theirs count too. For well separated
# classes that is nearly every row, so that even a few wrong labels are seen.
LEAD_RATIO = 0.8
# Each class's noise is shrunk towards the overall rate, spread evenly, as if by this many rows.
PRIOR_ROWS = 50
RIDGE = 0.5
ROUNDS = 2


@dataclass(frozen=True)
class NoiseModel:
    """A weighted sum of the voters' logits, and the probabilities of mislabelling each class."""

    weights: np.ndarray
    """One for each voter's logits."""
    bias: np.ndarray
    transitions: np.ndarray
    """transitions[k, j] is the probability that a row of class k is labelled j."""

    @classmethod
    def fit(cls, logits: np.ndarray, y: np.ndarray) -> NoiseModel:
        """Alternately fit the weights and the noise to host `logits` (rows, classes, voters)."""
        logits = np.ascontiguousarray(logits, np.float64)
        model = _fit_voter_weights(logits, y, np.eye(logits.shape[1]))
        for _ in range(ROUNDS):
            transitions = _estimate_transitions(logits @ model.weights + model.bias, y)
            model = _fit_voter_weights(logits, y, transitions)
        return model

    def predict(self, logits: Array, y: Array) -> tuple[Array, Array]:
        """Return class probabilities (n, l) from the votes alone, and P(label `y` is wrong)."""
        xp = array_namespace(logits)
        weights, bias = to_device(self.weights, xp), to_device(self.bias, xp)
        proba = softmax((logits * weights).sum(axis=2) + bias)
        joint = proba * to_device(self.transitions, xp).T[y]
        return proba, 1 - joint[xp.arange(len(y)), y] / joint.sum(axis=1)


def _estimate_transitions(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Estimate P(label | true class), (l, l), from the rows with the most confident `scores`."""
    n_classes = scores.shape[1]
    winner, lead = scores.argmax(axis=1), np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]
    counts = np.zeros((n_classes, n_classes))
    for k in np.unique(winner):
        rows = np.flatnonzero(winner == k)
        size = max(
            math.ceil(CONFIDENT_FRACTION * len(rows)),
            min(FEW_ROWS, int(FEW_ROWS_FRACTION * len(rows))),
        )
        confident = rows[lead[rows] >= LEAD_RATIO * np.sort(lead[rows])[-size]]
        counts[k] = np.bincount(y[confident], minlength=n_classes)
    rate = (counts.sum() - counts.trace() + 0.5) / (counts.sum() + 1)
    counts += PRIOR_ROWS * np.where(np.eye(n_classes), 1 - rate, rate / (n_classes - 1))
    return counts / counts.sum(axis=1, keepdims=True)


def _fit_voter_weights(logits: np.ndarray, y: np.ndarray, transitions: np.ndarray) -> NoiseModel:
    """Fit the voters' weights and the class biases by maximum likelihood, for fixed noise."""
    n_rows, n_classes, n_voters = logits.shape
    flat, label_proba = logits.reshape(-1, n_voters), transitions.T[y]

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        proba = softmax((flat @ x[:n_voters]).reshape(n_rows, n_classes) + x[n_voters:])
        joint = proba * label_proba
        likelihood = joint.sum(axis=1, keepdims=True)
        excess = proba - joint / likelihood
        gradient = np.concatenate([excess.ravel() @ flat, excess.sum(axis=0)]) + RIDGE * x
        return (RIDGE * (x @ x) / 2 - np.log(likelihood).sum()) / n_rows, gradient / n_rows

    initial = np.concatenate([np.full(n_voters, 1 / n_voters), np.zeros(n_classes)])
    bounds = [(0, None)] * n_voters + [(None, None)] * n_classes
    x = minimize(loss, initial, method="L-BFGS-B", jac=True, bounds=bounds).x
    return NoiseModel(x[:n_voters], x[n_voters:], transitions)
