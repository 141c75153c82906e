"""Calibration and blending of predicted numbers, by minimising squared or absolute error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from mc3_gpu._device import Array
from mc3_gpu._target.base import ScoreBlend
from mc3_gpu._target.logit_blend import CHANCE_SAVING, MIN_INVERSE_TEMPERATURE, PRIOR_ROWS
from mc3_gpu._target.metrics import Gain
from mc3_gpu._utils.serializable import serializable

REWEIGHTING_STEPS = 30
# Absolute error is treated as quadratic below this fraction of its mean.
SMOOTHING = 0.02


@serializable("linear_blend")
@dataclass(eq=False)
class LinearBlend(ScoreBlend):
    """A weighted sum of predictions, plus a bias."""

    shift: float = 0.0
    """`predict_mixture` scales the average's distance from `bias`, and then adds this."""

    def predict(self, scores: list[Array]) -> Array:
        """Return the weighted sum of `scores` plus the bias, of shape (n, 1)."""
        return self.raw_scores(scores)

    def predict_mixture(self, predictions: list[Array], weights: list[float]) -> Array:
        """Average `predictions` by `weights`, and apply the fitted slope and shift."""
        mixture = sum(w * each for each, w in zip(predictions, weights, strict=True) if w)
        return self.raw_scores([mixture - self.bias]) + self.shift


def fit_convex_weights(errors: np.ndarray, w: np.ndarray, power: int) -> np.ndarray:
    """Return the convex weights (members,) under which `errors` (members, n) have the least loss.

    The loss is the absolute error to the `power` 1 or 2. A ridge penalty pulls towards equal
    weights, the more so the fewer rows make up most of the loss.
    """
    errors = errors.astype(np.float64)
    losses = np.abs(errors) ** power * w + 1e-30
    least = losses.min(axis=0)
    ridge = np.diag(losses.sum(axis=1)) * PRIOR_ROWS * (least @ least) / least.sum() ** 2

    def solve(row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gram = (errors * row_weights) @ errors.T + ridge
        # Without the constraint on their sum, the solution only differs by a factor.
        weights = _solve_non_negative(gram / gram.diagonal().min(), np.ones(len(gram)))
        weights /= weights.sum()
        return weights, weights @ errors

    return _minimise(solve, w, power)


def fit_linear(
    scores: np.ndarray, y: np.ndarray, w: np.ndarray, power: int, fit_bias: bool
) -> np.ndarray:
    """Regress `y` on `scores` (m, n). Return m non-negative weights, and then the bias or 0.

    Without signal, out-of-fold predictions point slightly away from the target, which new rows
    would not repeat. That is why no weight is negative.
    """
    scores, y = scores.astype(np.float64), y.astype(np.float64)

    def solve(row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_weights = row_weights / max(row_weights.sum(), 1e-300)
        means, mean = fit_bias * (scores @ row_weights), fit_bias * (y @ row_weights)
        centred = scores - means[:, None]
        gram = (centred * row_weights) @ centred.T
        gram += np.diag(1e-9 * gram.diagonal() + 1e-30)
        weights = _solve_non_negative(gram, centred @ (row_weights * (y - mean)))
        bias = mean - weights @ means
        return np.r_[weights, bias], weights @ scores + bias - y

    return _minimise(solve, w.astype(np.float64), power)


def fit_final_line(
    mixture: np.ndarray, y: np.ndarray, w: np.ndarray, power: int
) -> tuple[float, float]:
    """Return the slope and shift that calibrate `mixture`. It and `y` are relative to the prior.

    The line leaves the identity only as far as its gain is certain, which a few extreme rows
    cannot make it. It is then shrunk towards the prior, since it may owe its gain to chance.
    """

    def compute_losses(slope: float, shift: float) -> np.ndarray:
        return np.abs(slope * mixture.astype(np.float64) + shift - y) ** power * w

    identity, fitted = np.array([1.0, 0.0]), fit_linear(mixture[None], y, w, power, fit_bias=True)
    gain = Gain.between(compute_losses(*identity), compute_losses(*fitted))
    # The step to a minimum is twice as many standard errors long as the fall in loss.
    line = identity + Gain(gain.fraction, gain.error / 2).shrinkage_factor * (fitted - identity)
    ratio = (compute_losses(0, 0).sum() + 1e-30) / (compute_losses(*line).sum() + 1e-30)
    saved = max(0.0, len(y) * (ratio - 1) / power)  # the log likelihood, where it is small
    slope, shift = (line * saved / (saved + CHANCE_SAVING)).tolist()
    return max(slope, MIN_INVERSE_TEMPERATURE), shift


def _minimise(
    solve: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], w: np.ndarray, power: int
) -> np.ndarray:
    """Minimise squared error, or absolute error by iteratively reweighted least squares.

    `solve` takes row weights, and returns the least-squares solution and its residuals.
    """
    solution, residuals = solve(w)
    for _ in range(REWEIGHTING_STEPS if power == 1 else 0):
        sizes = np.abs(residuals)
        solution, residuals = solve(w / np.maximum(sizes, SMOOTHING * sizes.mean() + 1e-12))
    return solution


def _solve_non_negative(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the x >= 0 that minimises x' gram x - 2 moments' x, for a positive definite `gram`."""
    scale = np.sqrt(gram.diagonal())
    lower = np.linalg.cholesky(gram / np.outer(scale, scale))
    return nnls(lower.T, np.linalg.solve(lower, moments / scale), maxiter=1000)[0] / scale
