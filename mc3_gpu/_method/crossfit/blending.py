"""Blends of out-of-fold probabilities, and whether more members improve one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._method.crossfit.calibration import LogitBlend, fit_logit_blend, log_proba, thinned
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target.metrics import FLOOR

# Rows' worth of belief in equal shares. It steadies the blend of a small table.
PRIOR_ROWS = 2.0
# Some members always fit noise a little. A blend that saves only this much log loss on all its rows
# together is believed by half.
LUCKY_NATS = 2.0
# A member with less than this share, and less than half an equal one, is not worth running.
LEAST_SHARE = 0.03
NEWTON_STEPS = 30
# A floor on the inverse temperature, so that the order of the classes' scores always counts.
LEAST_SHARPNESS = 1e-2
# Enough to tell a gain of a few parts in a thousand.
MAX_ROWS = 50_000
# A smaller share of the log loss is not worth a member's time.
LEAST_GAIN = 0.001


def evidence(probas: list[Array], shares: list[float], prior: Array, product: bool) -> list[Array]:
    """How far the convex blend's log-probabilities lie from the prior's; with `product`, also
    each member's."""
    blend = sum(share * proba for proba, share in zip(probas, shares, strict=True) if share)
    scores = [array_namespace(blend).log(blend + FLOOR) - prior]
    return scores + [log_proba(proba) - prior for proba in probas if product]


def blended(probas: list[Array], shares: list[float], pool: LogitBlend) -> Array:
    return pool.proba(evidence(probas, shares, pool.bias, product=len(pool.weights) > 1))


def fit_blend(
    held: HeldOut, probas: list[Array], positions: np.ndarray, depths: Sequence[int] = ()
) -> tuple[list[float], LogitBlend]:
    """Convex shares, and the pool of their `evidence`, fitted on the lines `positions` of `probas`.

    The pool is one temperature, unless a product of the members is clearly better. That takes
    more than two classes: there, each member can rule out some that the others cannot.
    Either is then doubted, since it may owe its gain to luck.
    """
    truth, xp = held.truth, held.xp
    index = held.to_device(spaced(positions))
    y = truth.y[index]
    lines = to_host(xp.stack([*(proba[index, y] for proba in probas), truth.w[index]]))
    own, w = lines[:-1] + np.float32(FLOOR), lines[-1] / max(lines[-1].mean(), np.float32(1e-30))
    depth = np.array(depths or [1] * len(probas))
    found = _by_evidence(own, w, depth)
    kept = found >= min(LEAST_SHARE, 0.5 / len(found))
    shares = (found * kept / found[kept].sum()).tolist()
    product = held.n_classes > 2 and len(probas) > 1
    index = held.to_device(thinned(positions, held.n_classes * (1 + product * len(probas))))
    scores = evidence([proba[index] for proba in probas], shares, held.prior, product)
    y, w = truth.y[index], truth.w[index]
    pool = fit_logit_blend(scores[:1], y, w, held.prior, fit_bias=False, least=LEAST_SHARPNESS)
    losses = _losses(pool.proba(scores[:1]), y, w)
    if product and (wider := _product(scores, depth <= depth[kept].max(), y, w, held.prior)):
        wider_losses = _losses(wider.proba(scores), y, w)
        if Gain.between(losses, wider_losses).is_clear():
            pool, losses = wider, wider_losses
    return shares, _doubted(pool, -held.prior[y] * w - losses, w)


def _doubted(pool: LogitBlend, savings: Array, w: Array) -> LogitBlend:
    """`pool` drawn back to the prior, the further the less of its rows' log loss it saves."""
    saved = max(0.0, float(savings.sum() / array_namespace(w).maximum(w.mean(), 1e-30)))
    sure = max(saved / (saved + LUCKY_NATS), LEAST_SHARPNESS / sum(pool.weights))
    return LogitBlend([sure * weight for weight in pool.weights], pool.bias)


def _product(
    scores: list[Array], allowed: np.ndarray, y: Array, w: Array, prior: Array
) -> LogitBlend | None:
    """The pool of the blend and those `allowed` members that matter, or None if none does."""

    def fitted(used: np.ndarray) -> np.ndarray:
        weights, some = np.zeros(len(scores)), [scores[i] for i in used]
        weights[used] = fit_logit_blend(some, y, w, prior, fit_bias=False).weights
        return weights

    weights = fitted(np.flatnonzero(np.r_[True, allowed]))
    used = np.flatnonzero(weights > LEAST_SHARE * weights.sum())
    return LogitBlend(fitted(used).tolist(), prior) if used.any() else None


def _by_evidence(own: np.ndarray, w: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The likeliest shares, to which each level moves those below only as far as its gain is sure.

    New rows get the mean of a level's fold models, which is better than out-of-fold values show.
    So what an upper level mends within the noise is seldom there to mend.
    """
    shares = np.zeros(len(own))
    for level in np.unique(depth):
        wider = np.zeros(len(own))
        wider[depth <= level] = likeliest_shares(own[depth <= level], w)
        sure = 1.0
        if shares.any():
            sure = Gain.between(-np.log(shares @ own) * w, -np.log(wider @ own) * w).credence
        shares += sure * (wider - shares)
    return shares


def spaced(positions: np.ndarray) -> np.ndarray:
    return positions[
        np.linspace(0, len(positions) - 1, min(len(positions), MAX_ROWS)).astype(np.int64)
    ]


def likeliest_shares(own: np.ndarray, w: np.ndarray) -> np.ndarray:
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


def blend_losses(held: HeldOut, probas: list[Array]) -> Array:
    """The weighted log loss of the best blend, on each of a sample of the held-out rows."""
    positions = spaced(np.arange(len(held.rows)))
    probas = [held.reweighted(proba) for proba in probas]
    shares, pool = fit_blend(held, probas, positions)
    index = held.to_device(positions)
    blend = blended([proba[index] for proba in probas], shares, pool)
    return _losses(blend, held.truth.y[index], held.truth.w[index])


def _losses(proba: Array, y: Array, w: Array) -> Array:
    xp = array_namespace(y)
    return (-xp.log(proba[xp.arange(len(y)), y] + FLOOR) * w).astype(np.float64)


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

    @property
    def credence(self) -> float:
        """The part of it to believe, by James and Stein's rule."""
        return 1 - (self.error / self.share) ** 2 if self.share > self.error else 0.0

    def is_clear(self, least: float = LEAST_GAIN) -> bool:
        """Whether it is large enough to matter, and beyond chance."""
        return self.share > max(least, 2 * self.error)

    def is_negligible(self) -> bool:
        """Whether it is too small to matter, even if chance hid some of it."""
        return self.share + self.error < LEAST_GAIN
