"""Early stopping on held-out log loss."""

from __future__ import annotations

import math

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu.ops._boosting import TEMPERATURES

MIN_GAIN = 1e-3


class HeldOutLoss:
    """The weighted log loss of logits for the labels `y`, at the best of a few temperatures.

    Raw scores are calibrated later, so mere overconfidence is no reason to stop.
    """

    def __init__(self, y: Array, weights: Array | None) -> None:
        xp = array_namespace(y)
        self._truth = (y, xp.arange(len(y)))
        weights = xp.ones(len(y), np.float32) if weights is None else weights
        self._weights = weights / xp.maximum(weights.sum(), 1e-30)
        self._scales = xp.asarray(TEMPERATURES, dtype=np.float32)[:, None, None]

    def __call__(self, logits: Array) -> float:
        """Return the loss of logits of shape (rows, classes)."""
        xp = array_namespace(logits)
        by_class = xp.ascontiguousarray(logits.T)
        by_class = xp.maximum(by_class - by_class.max(axis=0), -60.0)
        losses = xp.log(xp.exp(self._scales * by_class).sum(axis=1))
        losses -= self._scales[:, 0] * by_class[self._truth]
        return float((losses @ self._weights).min())


class EarlyStopping:
    """Stops after `patience` checks, or a fifth of all checks so far, without a clear gain."""

    def __init__(self, patience: int = 4, min_gain: float = MIN_GAIN) -> None:
        self._patience, self._min_gain = patience, min_gain
        self.checks = self._last_gain = 0
        self.best = self._last_gain_loss = math.inf

    def record(self, loss: float) -> bool:
        """Record the held-out loss of a check, and return whether it is the best so far."""
        self.checks += 1
        if loss < self._last_gain_loss * (1 - self._min_gain) - 1e-5:
            self._last_gain, self._last_gain_loss = self.checks, loss
        improved = loss < self.best or self.checks == 1
        self.best = min(self.best, loss)
        return improved

    @property
    def checks_left(self) -> int:
        """How many more checks are needed, whatever their losses."""
        return self._last_gain + max(self._patience, self.checks // 5) - self.checks

    @property
    def done(self) -> bool:
        return self.checks_left <= 0


class FixedLength(EarlyStopping):
    """Stops after so many checks, and takes the last for the best."""

    def __init__(self, checks: float) -> None:
        self.checks, self._last = 0, max(1, round(checks))

    def record(self, loss: float) -> bool:
        self.checks += 1
        return True

    @property
    def checks_left(self) -> int:
        return self._last - self.checks
