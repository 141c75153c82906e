"""Adam on one flat array, so that a step costs the same few launches for any model."""

from __future__ import annotations

import math

from mc3_gpu._device import Array, array_namespace

MOMENTUM = 0.9
SQUARE_MOMENTUM = 0.99


class Adam:
    def __init__(self, parameters: Array) -> None:
        xp = array_namespace(parameters)
        self._parameters = parameters
        self._mean, self._square = xp.zeros_like(parameters), xp.zeros_like(parameters)
        self._steps = 0

    def step(self, gradient: Array, rate: float) -> None:
        """Update the parameters in place. `gradient` is used as scratch space."""
        xp = array_namespace(gradient)
        self._steps += 1
        # A unit that never fires would decay into denormal numbers, which are slow on a CPU.
        gradient += 1e-15
        self._mean *= MOMENTUM
        self._mean += gradient
        gradient *= gradient
        self._square *= SQUARE_MOMENTUM
        self._square += gradient
        xp.sqrt(self._square, out=gradient)
        gradient += 1e-7
        xp.divide(self._mean, gradient, out=gradient)
        # Both averages are kept as plain sums; this normalises them.
        mean_weight = (1 - MOMENTUM**self._steps) / (1 - MOMENTUM)
        square_weight = (1 - SQUARE_MOMENTUM**self._steps) / (1 - SQUARE_MOMENTUM)
        gradient *= rate * math.sqrt(square_weight) / mean_weight
        self._parameters -= gradient
