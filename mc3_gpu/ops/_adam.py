"""The Adam optimiser on one flat parameter array, so that a step is one kernel launch."""

from __future__ import annotations

import math

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels

MOMENTUM = 0.9
SQUARE_MOMENTUM = 0.99
EPSILON = 1e-7
HOST_BLOCK = 1 << 15  # values; a block's arrays stay in the cache through the step's dozen passes


class Adam:
    """Adam with decoupled weight decay, which updates contiguous float32 `parameters` in place.

    `average` is their moving average. Given `order`, parameter i has its gradient at `order[i]`.
    """

    def __init__(self, parameters: Array, order: Array | None = None) -> None:
        xp = array_namespace(parameters)
        self._parameters, self._order = parameters.reshape(-1), order
        self._mean, self._square = xp.zeros((2, parameters.size), np.float32)
        self.average = self._parameters.copy()
        self._steps = 0

    def step(
        self, gradient: Array, rate: float, decay: float = 1.0, average_rate: float = 0.0
    ) -> None:
        """Take one step with learning rate `rate`, overwriting `gradient`.

        The parameters are then multiplied by `decay`, and `average` moves towards them by the
        fraction `average_rate`.
        """
        self._steps += 1
        # Both moments are kept as decaying sums; this is their bias correction.
        mean_weight = (1 - MOMENTUM**self._steps) / (1 - MOMENTUM)
        square_weight = (1 - SQUARE_MOMENTUM**self._steps) / (1 - SQUARE_MOMENTUM)
        rate *= math.sqrt(square_weight) / mean_weight
        state, order = (self._parameters, self._mean, self._square, self.average), self._order
        if array_namespace(gradient) is np:
            gradient = gradient.reshape(-1) if order is None else gradient.reshape(-1)[order]
            for first in range(0, len(gradient), HOST_BLOCK):
                block = [array[first : first + HOST_BLOCK] for array in (*state, gradient)]
                _step_with_numpy(block, rate, decay, average_rate)
            return
        kernels.launch(
            "adam",
            "adam",
            kernels.blocks_for(gradient.size),
            *state,
            *kernels.dense("f4 i8", gradient, order),
            np.int64(gradient.size),
            np.int32(order is not None),
            *map(np.float32, (MOMENTUM, SQUARE_MOMENTUM, EPSILON, rate, decay, average_rate)),
        )


def _step_with_numpy(
    arrays: list[np.ndarray], rate: float, decay: float, average_rate: float
) -> None:
    """Apply `Adam.step` in place to a block of (parameters, both moments, average, gradient)."""
    parameters, mean, square, average, scratch = arrays
    # A unit that never fires would decay into denormal numbers, which are slow on a CPU.
    scratch += 1e-15
    mean *= MOMENTUM
    mean += scratch
    scratch *= scratch
    square *= SQUARE_MOMENTUM
    square += scratch
    np.sqrt(square, out=scratch)
    scratch += EPSILON
    np.divide(mean, scratch, out=scratch)
    scratch *= rate
    parameters -= scratch
    if decay != 1:
        parameters *= decay
    if average_rate:
        np.subtract(parameters, average, out=scratch)
        scratch *= average_rate
        average += scratch
