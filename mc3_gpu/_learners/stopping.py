"""Early stopping on held-out log loss."""

from __future__ import annotations

import math

import numpy as np

from mc3_gpu._device import Array, array_namespace

MIN_GAIN = 1e-3
TEMPERATURES = (0.6, 0.8, 1.0, 1.25)


class EarlyStopping:
    """Stops after `patience` checks, or a fifth of all checks so far, without a clear gain.

    The loss is the least over a few temperatures. Margins are calibrated later, so mere
    overconfidence is no reason to stop.
    """

    def __init__(
        self,
        y: Array,
        weights: Array | None,
        patience: int = 4,
        min_gain: float = MIN_GAIN,
    ) -> None:
        xp = array_namespace(y)
        self._truth = (y, xp.arange(len(y)))
        weights = xp.ones(len(y), np.float32) if weights is None else weights
        self._weights = weights / xp.maximum(weights.sum(), 1e-30)
        self._scales = xp.asarray(TEMPERATURES, dtype=np.float32)[:, None, None]
        self._patience, self._min_gain = patience, min_gain
        self.checks = self._last_gain = 0
        self.best = self._last_gain_loss = math.inf

    def improved(self, logits: Array) -> bool:
        """Record a check of (n, l) logits, and say whether it is the best so far."""
        xp = array_namespace(logits)
        by_class = xp.ascontiguousarray(logits.T)
        by_class = xp.maximum(by_class - by_class.max(axis=0), -60.0)
        losses = xp.log(xp.exp(self._scales * by_class).sum(axis=1))
        losses -= self._scales[:, 0] * by_class[self._truth]
        loss = float((losses @ self._weights).min())
        self.checks += 1
        if loss < self._last_gain_loss * (1 - self._min_gain) - 1e-5:
            self._last_gain, self._last_gain_loss = self.checks, loss
        improved = loss < self.best or self.checks == 1
        self.best = min(self.best, loss)
        return improved

    @property
    def done(self) -> bool:
        return self.checks - self._last_gain >= max(self._patience, self.checks // 5)


class FixedLength(EarlyStopping):
    """Stops after so many checks, and takes the last for the best."""

    def __init__(self, checks: float) -> None:
        self.checks, self._last = 0, max(1, round(checks))

    def improved(self, logits: Array) -> bool:
        self.checks += 1
        return True

    @property
    def done(self) -> bool:
        return self.checks >= self._last
