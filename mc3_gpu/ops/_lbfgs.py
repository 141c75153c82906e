"""The steps of L-BFGS, for a batch of independent problems."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels

HISTORY = 10  # as in the kernel
SUFFICIENT_GAIN = 1e-4
BACK_OFF = 0.4
FLAT = 1e-12

_AGES = (np.arange(HISTORY) - np.arange(HISTORY)[:, None]) % HISTORY
_OLDER = _AGES[:, :, None] < _AGES[:, None, :]
"""[oldest slot, i, j]: whether slot i was filled before slot j."""


class BatchedLbfgs:
    """Points `x` (b, p), and the `move` that each is to try next.

    There is no inner line search: a problem whose move fails stays put and tries a shorter one,
    while the rest go on. `progress` (b, 3) holds each one's loss, the length of its step, and its
    initial inverse Hessian.
    """

    def __init__(self, x: Array, loss: Array, gradient: Array) -> None:
        xp = array_namespace(x)
        self.x, self._gradient, self.move = x.copy(), gradient.copy(), -gradient
        # The last moves and the gradient's changes, scaled to s.y = 1. Unused slots are zero.
        self._s, self._y = xp.zeros((2, len(x), HISTORY, x.shape[1]), np.float32)
        self.progress = xp.ones((len(x), 3), np.float64)
        self.progress[:, 0] = loss
        self._slot = 0

    def advance(self, loss: Array, gradient: Array) -> None:
        """Take in the losses (b,) and gradients (b, p) at `x + move`."""
        slot, self._slot = self._slot, (self._slot + 1) % HISTORY
        if array_namespace(gradient) is np:
            self._remember(slot, gradient - self._gradient)
            self._judge(loss, gradient)
            self.move = self._direction() * -self.progress[:, 1:2].astype(np.float32)
            return
        kernels.launch(
            "lbfgs",
            "lbfgs",
            len(self.x),
            *self._state(),
            *kernels.dense("f8 f4", loss, gradient),
            *map(np.int32, (self.x.shape[1], slot)),
            *map(np.float32, (SUFFICIENT_GAIN, BACK_OFF, FLAT)),
        )

    def keep(self, positions: Array) -> None:
        """Drop all problems but these."""
        kept = (array[positions] for array in self._state())
        self.x, self._gradient, self.move, self._s, self._y, self.progress = kept

    def _state(self) -> tuple[Array, ...]:
        return self.x, self._gradient, self.move, self._s, self._y, self.progress

    def _remember(self, slot: int, change: np.ndarray) -> None:
        curvature = np.vecdot(self.move, change)
        usable = curvature > FLAT
        scale = (usable / np.sqrt(np.maximum(curvature, FLAT)))[:, None]
        change *= scale
        self._s[:, slot], self._y[:, slot] = self.move * scale, change
        self.progress[usable, 2] = 1 / np.maximum(np.vecdot(change, change)[usable], FLAT)

    def _judge(self, loss: np.ndarray, gradient: np.ndarray) -> None:
        before, step, _ = self.progress.T
        accepted = loss <= before + SUFFICIENT_GAIN * np.vecdot(self.move, self._gradient)
        self.x[accepted] += self.move[accepted]
        self._gradient[accepted], before[accepted] = gradient[accepted], loss[accepted]
        step[...] = np.where(accepted, 1, step * BACK_OFF)

    def _direction(self) -> np.ndarray:
        """The inverse Hessian times the gradient, in the compact form of Byrd, Nocedal and
        Schnabel: a few batched products, where the two-loop recursion needs dozens of tiny ones."""
        s, y, gradient = self._s, self._y, self._gradient[:, :, None]
        inverse = np.linalg.inv(s @ y.mT * _OLDER[self._slot] + np.eye(HISTORY, dtype=np.float32))
        first = inverse @ (s @ gradient)
        middle = gradient - y.mT @ first
        middle *= self.progress[:, 2:, None].astype(np.float32)
        return (middle + s.mT @ (inverse.mT @ (first - y @ middle)))[:, :, 0]
