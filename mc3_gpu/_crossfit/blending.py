"""Convex blends of out-of-fold probabilities, and whether more members improve one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._crossfit.calibration import Pool, fit_pool, thinned
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._crossfit.metrics import FLOOR
from mc3_gpu._device import Array, array_namespace, to_host

GREEDY_STEPS = 24
# A floor on the inverse temperature, so that the order of the classes' scores always counts.
LEAST_SHARPNESS = 1e-2
# Enough to tell a gain of a few parts in a thousand.
MAX_COMPARED_ROWS = 50_000


def evidence(probas: list[Array], shares: list[float], prior: Array) -> Array:
    """How far the blend's log-probabilities lie from the prior's."""
    blend = sum(share * proba for proba, share in zip(probas, shares, strict=True) if share)
    return array_namespace(blend).log(blend + FLOOR) - prior


def fit_blend(held: HeldOut, probas: list[Array], places: np.ndarray) -> tuple[list[float], Pool]:
    """Shares and a temperature, fitted on the lines `places` of `probas`.

    It adds, again and again, whichever member most lowers the blend's log loss.
    """
    data, truth, xp = held.data, held.truth, held.data.xp
    index = data.index(thinned(places, len(probas)))
    y, w = truth.y[index], truth.w[index]
    own = xp.stack([proba[index, y] for proba in probas]) + FLOOR
    total, counts = xp.zeros(len(y), np.float32), xp.zeros(len(probas), np.float32)
    positions = xp.arange(len(probas))
    for _ in range(GREEDY_STEPS):
        pick = (positions == (xp.log(total + own) @ w).argmax()).astype(np.float32)
        total += pick @ own
        counts += pick
    shares = [float(count) / GREEDY_STEPS for count in to_host(counts)]
    index = data.index(thinned(places, data.n_classes))
    scores = [evidence([proba[index] for proba in probas], shares, held.prior)]
    y, w = truth.y[index], truth.w[index]
    return shares, fit_pool(scores, y, w, held.prior, fit_bias=False, least=LEAST_SHARPNESS)


def blend_losses(held: HeldOut, probas: list[Array]) -> Array:
    """The weighted log loss of the best blend, on each of a sample of the held-out rows."""
    n = len(held.rows)
    places = np.arange(0, n, -(-n // MAX_COMPARED_ROWS))
    probas = [held.reweighted(proba) for proba in probas]
    shares, temperature = fit_blend(held, probas, places)
    index, xp = held.data.index(places), held.data.xp
    blend = temperature.proba([evidence([proba[index] for proba in probas], shares, held.prior)])
    own = blend[xp.arange(len(places)), held.truth.y[index]]
    return (-xp.log(own + FLOOR) * held.truth.w[index]).astype(np.float64)


@dataclass(frozen=True)
class Gain:
    """A fall in log loss and its standard error, as shares of the loss before."""

    share: float
    error: float

    @classmethod
    def between(cls, before: Array, after: Array) -> Gain:
        xp = array_namespace(before)
        fall = (before - after) / xp.maximum(before.mean(), 1e-4)
        mean, spread = to_host(xp.stack([fall.mean(), fall.std()])).tolist()
        return cls(mean, spread / len(fall) ** 0.5)
