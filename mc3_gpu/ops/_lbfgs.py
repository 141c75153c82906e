"""The steps of L-BFGS, for a batch of independent problems."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels

HISTORY = 10  # as in the kernel
SUFFICIENT_DECREASE = 1e-4
BACKTRACK_FACTOR = 0.4
MIN_CURVATURE = 1e-12

_AGES = (np.arange(HISTORY) - np.arange(HISTORY)[:, None]) % HISTORY
_OLDER = _AGES[:, :, None] < _AGES[:, None, :]
"""[oldest slot, i, j]: whether slot i was filled before slot j."""


class BatchedLbfgs:
    """The state of L-BFGS for b problems: points `x` (b, p), and the step `move` to try next.

    There is no inner line search: a problem whose step is rejected keeps its point and tries a
    shorter step, while the others go on. `progress` (b, 3) holds each problem's loss, step length
    and initial inverse Hessian.
    """

    def __init__(self, x: Array, loss: Array, gradient: Array) -> None:
        xp = array_namespace(x)
        self.x, self._gradient, self.move = x.copy(), gradient.copy(), -gradient
        # The last moves and the gradient's changes, scaled to s.y = 1. Unused slots are zero.
        self._s, self._y = xp.zeros((2, len(x), HISTORY, x.shape[1]), np.float32)
        self.progress = xp.ones((len(x), 3), np.float64)
        self.progress[:, 0] = loss
        self._slot = 0

    def step(self, loss: Array, gradient: Array) -> None:
        """Update `x` and `move`, given the losses (b,) and gradients (b, p) at `x + move`."""
        slot, self._slot = self._slot, (self._slot + 1) % HISTORY
        if array_namespace(gradient) is np:
            self._update_history(slot, gradient - self._gradient)
            self._accept_or_backtrack(loss, gradient)
            self.move = self._compute_direction() * -self.progress[:, 1:2].astype(np.float32)
            return
        kernels.launch(
            "lbfgs",
            "lbfgs",
            len(self.x),
            *self._get_state(),
            *kernels.dense("f8 f4", loss, gradient),
            *map(np.int32, (self.x.shape[1], slot)),
            *map(np.float32, (SUFFICIENT_DECREASE, BACKTRACK_FACTOR, MIN_CURVATURE)),
        )

    def keep(self, positions: Array) -> None:
        """Keep only the problems at `positions` in the batch."""
        kept = (array[positions] for array in self._get_state())
        self.x, self._gradient, self.move, self._s, self._y, self.progress = kept

    def _get_state(self) -> tuple[Array, ...]:
        """Return the arrays that have a row for each problem, in the kernel's order."""
        return self.x, self._gradient, self.move, self._s, self._y, self.progress

    def _update_history(self, slot: int, change: np.ndarray) -> None:
        """Store the last step and the gradient's `change` at position `slot` of the history."""
        curvature = np.vecdot(self.move, change)
        usable = curvature > MIN_CURVATURE
        scale = (usable / np.sqrt(np.maximum(curvature, MIN_CURVATURE)))[:, None]
        change *= scale
        self._s[:, slot], self._y[:, slot] = self.move * scale, change
        self.progress[usable, 2] = 1 / np.maximum(np.vecdot(change, change)[usable], MIN_CURVATURE)

    def _accept_or_backtrack(self, loss: np.ndarray, gradient: np.ndarray) -> None:
        """Accept the steps that meet the Armijo condition, and shorten the others."""
        before, step, _ = self.progress.T
        accepted = loss <= before + SUFFICIENT_DECREASE * np.vecdot(self.move, self._gradient)
        self.x[accepted] += self.move[accepted]
        self._gradient[accepted], before[accepted] = gradient[accepted], loss[accepted]
        step[...] = np.where(accepted, 1, step * BACKTRACK_FACTOR)

    def _compute_direction(self) -> np.ndarray:
        """Return the approximate inverse Hessian times the gradient, of shape (b, p).

        Byrd, Nocedal and Schnabel's compact form needs far fewer calls than the two-loop recursion.
        """
        s, y, gradient = self._s, self._y, self._gradient[:, :, None]
        inverse = np.linalg.inv(s @ y.mT * _OLDER[self._slot] + np.eye(HISTORY, dtype=np.float32))
        first = inverse @ (s @ gradient)
        middle = gradient - y.mT @ first
        middle *= self.progress[:, 2:, None].astype(np.float32)
        return (middle + s.mT @ (inverse.mT @ (first - y @ middle)))[:, :, 0]
