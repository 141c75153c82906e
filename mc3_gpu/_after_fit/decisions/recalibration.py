"""A correction of a fitted model's probabilities, from labelled rows that it has not seen.

It is a bias for each class, which is all that a shift in class frequencies needs, and one slope
for the logits. Fitted freely on a few hundred rows, those would cost a model that needs neither
about a percent of its log loss. So they are averaged over priors of several widths, by the evidence
for each, and "no change" has the highest prior probability.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import log_softmax

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._target.base import subsample_for_calibration
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._softmax import softmax

FLOOR = 1e-12
# Standard deviations of the change, each with its prior probability.
SLOPE_PRIORS = {1e-4: 0.8, 0.15: 0.1, 0.6: 0.1}
BIAS_PRIORS = {1e-4: 0.7, 0.3: 0.1, 1.0: 0.1, 3.0: 0.1}
MIN_SLOPE = 0.01
NEWTON_STEPS = 50


@serializable("recalibration")
@dataclass(eq=False)
class Recalibration:
    """A map of probabilities whose logits become `slope * logits + bias`; `bias` is (classes,)."""

    slope: float
    bias: np.ndarray

    stays_on_host: ClassVar[bool] = True

    def transform(self, proba: Array) -> Array:
        """Return the corrected probabilities, of shape (rows, classes)."""
        xp = array_namespace(proba)
        logits = xp.log(xp.maximum(proba, np.float32(FLOOR)))
        return softmax(np.float32(self.slope) * logits + to_device(self.bias, xp))

    @property
    def inverse(self) -> Recalibration:
        """The recalibration that undoes this one."""
        return Recalibration(1 / self.slope, -self.bias / np.float32(self.slope))

    @classmethod
    def fit(cls, proba: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Recalibration:
        """Fit to probabilities (rows, classes) and labels. Unequal weights count as fewer rows."""
        rows = subsample_for_calibration(np.flatnonzero(weights), 4 * proba.shape[1])
        w = weights[rows].astype(np.float64)
        logits = np.log(np.maximum(proba[rows], FLOOR), dtype=np.float64)
        fit = _PenalizedLogistic(logits, labels[rows], w * w.sum() / (w @ w))
        changes, log_posteriors = [], []
        for slope, bias in itertools.product(SLOPE_PRIORS, BIAS_PRIORS):
            change, evidence = fit.fit_under_prior(np.r_[slope, np.full(proba.shape[1], bias)])
            changes.append(change)
            log_posteriors.append(evidence + np.log(SLOPE_PRIORS[slope] * BIAS_PRIORS[bias]))
        mean = np.exp(log_softmax(log_posteriors)) @ np.array(changes)
        return cls(max(MIN_SLOPE, float(1 + mean[0])), mean[1:].astype(np.float32))


@dataclass
class _PenalizedLogistic:
    """Fits a change of the logits by Newton's method: the slope's, then each class's bias."""

    logits: np.ndarray
    y: np.ndarray
    w: np.ndarray

    def fit_under_prior(self, widths: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the likeliest change and Laplace's log evidence, for normal priors this wide."""
        z = np.zeros(len(widths))
        loss, log_p = self._compute_loss(z, widths)
        for _ in range(NEWTON_STEPS):
            gradient, curvature = self._compute_derivatives(np.exp(log_p))
            hessian = curvature * np.outer(widths, widths) + np.eye(len(z))
            slope = gradient * widths + z
            step = np.linalg.solve(hessian, slope)
            if step @ slope < 1e-6:
                break
            while (tried := self._compute_loss(z - step, widths))[0] > loss and abs(
                step
            ).max() > 1e-9:
                step /= 2
            z, (loss, log_p) = z - step, tried
        return z * widths, -loss - np.linalg.slogdet(hessian)[1] / 2

    def _compute_loss(self, z: np.ndarray, widths: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised log loss of the change `z * widths`, and the log probabilities."""
        change = z * widths
        log_p = log_softmax((1 + change[0]) * self.logits + change[1:], axis=1)
        return z @ z / 2 - self.w @ log_p[np.arange(len(self.y)), self.y], log_p

    def _compute_derivatives(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log loss's gradient and Hessian in the change, at the probabilities `p`."""
        centred = self.logits - (p * self.logits).sum(axis=1, keepdims=True)
        weighted = p * self.w[:, None]
        expected, mixed = weighted.sum(axis=0), weighted * centred
        gradient = np.r_[
            -self.w @ centred[np.arange(len(self.y)), self.y],
            expected - np.bincount(self.y, self.w, p.shape[1]),
        ]
        curvature = np.empty((len(gradient), len(gradient)))
        curvature[0] = curvature[:, 0] = np.r_[(mixed * centred).sum(), mixed.sum(axis=0)]
        curvature[1:, 1:] = np.diag(expected) - weighted.T @ p
        return gradient, curvature
