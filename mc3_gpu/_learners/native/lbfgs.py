"""Preconditioned L-BFGS for a batch of independent convex problems."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._learners.budget import Budget

HISTORY = 10
MAX_STEPS = 400
STEPS_PER_CHECK = 4
TOLERANCE = 1e-5
MIN_GAIN = 5e-6  # in nats; nearly separable classes would otherwise run to the last step


class Problems(Protocol):
    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Losses (b,) in float64 and gradients (b, p) at the points (b, p)."""

    def precondition(self, vectors: Array) -> Array:
        """Multiply each of (b, p) by an approximate inverse Hessian."""

    def keep(self, positions: Array) -> None:
        """Drop all problems but these."""


def minimise(problems: Problems, x: Array, budget: Budget) -> Array:
    """The minimisers (b, p), starting from `x`.

    There is no inner line search: a problem whose step fails stays put and retries a shorter one
    while the rest move on. The host is consulted only every few steps, to retire solved problems.
    """
    xp = array_namespace(x)
    result, active = x.copy(), xp.arange(len(x))
    loss, gradient = problems.evaluate(x)
    history = _History(x)
    step, checked_loss = xp.ones(len(x), np.float32), loss
    for count in range(1, MAX_STEPS + 1):
        move = history.direction(gradient, problems) * step[:, None]
        new_loss, new_gradient = problems.evaluate(x + move)
        accepted = new_loss <= loss + 1e-4 * (move * gradient).sum(axis=1)
        history.add(move, new_gradient - gradient, problems)
        x = xp.where(accepted[:, None], x + move, x)
        gradient = xp.where(accepted[:, None], new_gradient, gradient)
        loss = xp.where(accepted, new_loss, loss)
        step = xp.where(accepted, np.float32(1), step * np.float32(0.4))
        if count % STEPS_PER_CHECK:
            continue
        result[active] = x
        gaining = checked_loss - loss > TOLERANCE * loss + MIN_GAIN
        backing_off = (step < 0.1) & (step > 1e-4)
        unsolved = np.flatnonzero(to_host(gaining | backing_off))
        if len(unsolved) == 0 or budget.hurry:
            break
        if len(unsolved) < len(x):
            kept = to_device(unsolved, xp)
            active, x, loss, gradient, step = (a[kept] for a in (active, x, loss, gradient, step))
            history.keep(kept)
            problems.keep(kept)
        checked_loss = loss
    return result


class _History:
    """The last steps s and gradient changes y, in the compact form of Byrd, Nocedal and Schnabel.

    It needs a few batched products where the two-loop recursion needs dozens of tiny ones.
    Pairs are scaled to s.y = 1; unused slots are zero.
    """

    def __init__(self, x: Array) -> None:
        xp = self.xp = array_namespace(x)
        self.s, self.y, self.hy = (
            xp.zeros((len(x), HISTORY, x.shape[1]), np.float32) for _ in range(3)
        )
        self.gain = xp.ones((len(x), 1, 1), np.float32)
        self.added = 0
        ages = (np.arange(HISTORY)[None, :] - np.arange(HISTORY)[:, None]) % HISTORY
        self.older = to_device((ages[:, :, None] < ages[:, None, :]).astype(np.float32), xp)
        self.identity = xp.eye(HISTORY, dtype=np.float32)

    def add(self, s: Array, y: Array, problems: Problems) -> None:
        xp = self.xp
        curvature = (s * y).sum(axis=1, keepdims=True)
        usable = curvature > 1e-12
        scale = usable / xp.sqrt(xp.maximum(curvature, 1e-12))
        slot = self.added % HISTORY
        y = y * scale
        hy = problems.precondition(y)
        self.s[:, slot], self.y[:, slot], self.hy[:, slot] = s * scale, y, hy
        gain = 1 / xp.maximum((y * hy).sum(axis=1), 1e-12)
        self.gain = xp.where(usable[:, :, None], gain[:, None, None], self.gain)
        self.added += 1

    def direction(self, gradient: Array, problems: Problems) -> Array:
        xp = self.xp
        upper = (self.s @ self.y.transpose(0, 2, 1)) * self.older[self.added % HISTORY]
        inverse = xp.linalg.inv(upper + self.identity)
        first = inverse @ (self.s @ gradient[:, :, None])
        middle = problems.precondition(gradient)[:, None, :] - first.transpose(0, 2, 1) @ self.hy
        middle *= self.gain
        second = inverse.transpose(0, 2, 1) @ (first - self.y @ middle.transpose(0, 2, 1))
        return -(middle + second.transpose(0, 2, 1) @ self.s)[:, 0]

    def keep(self, positions: Array) -> None:
        self.s, self.y, self.hy = self.s[positions], self.y[positions], self.hy[positions]
        self.gain = self.gain[positions]
