"""Maps from scores to probabilities, fitted on out-of-fold scores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from mc3_gpu._device import Array, array_namespace, to_device, to_host, to_host_together
from mc3_gpu._tables.features.features import PROBABILITY_FLOOR
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._softmax import softmax

MAX_CELLS = 2_000_000
MIN_ROWS = 2_000
# On so few scores, the host takes a step of the optimiser in about the time of its launches.
MAX_HOST_CELLS = 1 << 17


@serializable("pool")
@dataclass(eq=False)
class LogitBlend:
    """Logits as a weighted sum of score arrays (n, l), plus a bias for each class."""

    weights: list[float]
    bias: Array

    def logits(self, scores: list[Array]) -> Array:
        return sum(w * part for w, part in zip(self.weights, scores, strict=True)) + self.bias

    def proba(self, scores: list[Array]) -> Array:
        return softmax(self.logits(scores))


def log_proba(proba: Array) -> Array:
    return array_namespace(proba).log(proba + PROBABILITY_FLOOR)


def subsample_for_calibration(rows: np.ndarray, cells_per_row: int) -> np.ndarray:
    """Enough of `rows` to fit a handful of numbers."""
    limit = max(MIN_ROWS, MAX_CELLS // cells_per_row)
    if len(rows) <= limit:
        return rows
    return rows[_scattered(len(rows), limit)]


@lru_cache(maxsize=4)
def _scattered(n: int, count: int) -> np.ndarray:
    """One position at random from each of `count` equal stretches of `n`."""
    edges = np.arange(count + 1) * n // count
    return edges[:-1] + (np.random.default_rng(0).random(count) * np.diff(edges)).astype(np.int64)


def fit_logit_blend(
    scores: list[Array], y: Array, w: Array, base: Array, *, fit_bias: bool, least: float = 0.0
) -> LogitBlend:
    """The pool of least log loss, with weights of at least `least` and a bias near `base`.

    Weights cannot be negative: without signal, out-of-fold scores point slightly away from the
    truth, which new rows would not repeat. The labels are smoothed by one row's worth, so that
    separable scores still get finite weights.
    """
    xp = array_namespace(y)
    n, n_classes = scores[0].shape
    if xp is not np and len(scores) * n * n_classes <= MAX_HOST_CELLS:
        *scores, y, w, base = to_host_together([*scores, y, w, base])
        found = fit_logit_blend(scores, y, w, base, fit_bias=fit_bias, least=least)
        return LogitBlend(found.weights, to_device(found.bias, xp))
    stack = xp.stack([part.T for part in scores])
    stack = xp.ascontiguousarray(stack - stack.max(axis=1, keepdims=True))
    spread = xp.sqrt(xp.square(stack).mean(axis=(1, 2))) + 1e-6
    stack = (stack / spread[:, None, None]).reshape(len(scores), -1)
    w = w / xp.maximum(w.sum(), 1e-30)
    target = ((y == xp.arange(n_classes)[:, None]) * np.float32(n) + softmax(base)[:, None]) * w
    target = (target / (n + 1)).astype(np.float32)
    count = len(scores)
    # Biases are stretched to about the weights' curvature, which saves the optimiser many steps.
    stretch = n_classes**0.5 if fit_bias else 0.0

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = to_device(x.astype(np.float32), xp)
        logits = (point[:count] @ stack).reshape(n_classes, n)
        logits += (base + stretch * point[count:])[:, None]
        logits -= logits.max(axis=0)
        odds = xp.exp(xp.maximum(logits, -40.0))
        total = odds.sum(axis=0)
        loss = (xp.log(total) * w).sum(dtype=np.float64) - (logits * target).sum(dtype=np.float64)
        odds *= w / total
        odds -= target
        parts = [loss.reshape(1), stack @ odds.ravel(), stretch * odds.sum(axis=1)]
        values = to_host(xp.concatenate([part.astype(np.float64) for part in parts]))
        pull = np.r_[np.zeros(count), x[count:]] * stretch**2 / (4 * n)
        # Its logarithm makes the tolerances relative, so they suit a loss of any size.
        whole = values[0] + pull @ x / 2 + 1e-30
        return np.log(whole), (values[1:] + pull) / whole

    scale = to_host(spread).astype(np.float64)
    start = np.r_[np.clip(scale, 1, 20) / count + least * scale, np.zeros(n_classes)]
    bounds = [(least * s, None) for s in scale] + [(None, None)] * n_classes
    options = {"maxfun": 60, "ftol": 1e-6, "gtol": 1e-4}  # float32 resolves no finer
    x = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    bias = base + to_device((stretch * x[count:]).astype(np.float32), xp)
    return LogitBlend((x[:count] / scale).tolist(), bias)


def log_prior(labels: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    counts = np.bincount(labels, weights, minlength=n_classes)
    counts = np.maximum(counts, 1e-3 * max(counts.sum(), 1e-30) / len(labels))
    return np.log(counts / counts.sum()).astype(np.float32)


# Rows' worth of belief in equal shares. It steadies the blend of a small table.
PRIOR_ROWS = 2.0
NEWTON_STEPS = 30


def fit_mixture_weights(own: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The mixture of greatest posterior, from (m, n) probabilities of each row's own class.

    With a price on each share equal to all the weight there is, the best shares sum to 1 by
    themselves. The prior keeps them positive, so Newton's method needs no constraints.
    """
    m, root = len(own), np.sqrt(w)
    pull, shares = PRIOR_ROWS / m, np.full(m, 1 / m)
    price = w.sum(dtype=np.float64) + PRIOR_ROWS
    for _ in range(NEWTON_STEPS):
        parts = own * (root / (shares.astype(np.float32) @ own))
        slope = parts @ root + pull / shares - price
        # A share that is pushed down meets the prior's wall sooner than its curvature here tells.
        wall = np.maximum(pull / shares, pull / shares - slope) / shares
        step = np.linalg.solve(parts @ parts.T + np.diag(wall), slope)
        shares = np.maximum(shares + step, 0.1 * shares)
        shares /= shares.sum()
        if np.abs(step).max() < 1e-3:
            break
    return shares
