"""L-BFGS for a batch of independent convex problems."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._learners.budget import Budget
from mc3_gpu.ops._lbfgs import BatchedLbfgs

MAX_STEPS = 400
STEPS_PER_CHECK = 4
TOLERANCE = 1e-5
MIN_GAIN = 5e-6  # in nats; nearly separable classes would otherwise run to the last step


class Problems(Protocol):
    """A batch of independent minimization problems with the same number of variables."""

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Return float64 losses (n_problems,) and gradients at `x` (n_problems, n_variables)."""

    def keep(self, positions: Array) -> None:
        """Drop all problems except those at `positions`."""


def minimize(problems: Problems, x: Array, budget: Budget, min_gain: float = MIN_GAIN) -> Array:
    """Minimize all problems from `x` (n_problems, n_variables), and return the solutions.

    The host waits for the device only every few steps, to drop the problems that have converged.
    """
    xp = array_namespace(x)
    result, active = x.copy(), xp.arange(len(x))
    descent = BatchedLbfgs(x, *problems.evaluate(x))
    checked_loss = to_host(descent.progress)[:, 0].copy()
    for _ in range(0, MAX_STEPS, STEPS_PER_CHECK):
        for _ in range(STEPS_PER_CHECK):
            descent.step(*problems.evaluate(descent.x + descent.move))
        result[active] = descent.x
        loss, step, _ = to_host(descent.progress).T
        gaining = checked_loss - loss > TOLERANCE * loss + min_gain
        backing_off = (step < 0.1) & (step > 1e-4)
        unsolved = np.flatnonzero(gaining | backing_off)
        if len(unsolved) == 0 or budget.past_soft_deadline:
            break
        if len(unsolved) < len(loss):
            kept = to_device(unsolved, xp)
            active = active[kept]
            descent.keep(kept)
            problems.keep(kept)
        checked_loss = loss[unsolved]
    return result
