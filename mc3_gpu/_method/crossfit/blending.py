"""Blends of out-of-fold probabilities, and whether more members improve one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target.base import subsample_for_calibration
from mc3_gpu._target.logit_blend import (
    LogitBlend,
    fit_logit_blend,
    fit_mixture_weights,
    log_proba,
)
from mc3_gpu._target.metrics import FLOOR, Gain

# Some members always fit noise a little. A blend that saves only this much log loss on all its rows
# together is believed by half.
LUCKY_NATS = 2.0
# A member with less than this share, and less than half an equal one, is not worth running.
LEAST_SHARE = 0.03
# A floor on the inverse temperature, so that the order of the classes' scores always counts.
LEAST_SHARPNESS = 1e-2
# Enough to tell a gain of a few parts in a thousand.
MAX_BLEND_ROWS = 50_000


def evidence(probas: list[Array], shares: list[float], prior: Array, product: bool) -> list[Array]:
    """How far the convex blend's log-probabilities lie from the prior's; with `product`, also
    each member's."""
    blend = sum(share * proba for proba, share in zip(probas, shares, strict=True) if share)
    scores = [array_namespace(blend).log(blend + FLOOR) - prior]
    return scores + [log_proba(proba) - prior for proba in probas if product]


def blended(probas: list[Array], shares: list[float], pool: LogitBlend) -> Array:
    return pool.predict(evidence(probas, shares, pool.bias, product=len(pool.weights) > 1))


def fit_blend(
    held: HeldOut, probas: list[Array], positions: np.ndarray, depths: Sequence[int] = ()
) -> tuple[list[float], LogitBlend]:
    """Convex shares, and the pool of their `evidence`, fitted on the lines `positions` of `probas`.

    The pool is one temperature, unless a product of the members is clearly better. That takes
    more than two classes: there, each member can rule out some that the others cannot.
    Either is then doubted, since it may owe its gain to luck.
    """
    truth, xp = held.truth, held.xp
    index = held.to_device(subsample_evenly(positions))
    y = truth.y[index]
    lines = to_host(xp.stack([*(proba[index, y] for proba in probas), truth.w[index]]))
    own, w = lines[:-1] + np.float32(FLOOR), lines[-1] / max(lines[-1].mean(), np.float32(1e-30))
    depth = np.array(depths or [1] * len(probas))
    found = _by_evidence(own, w, depth)
    kept = found >= min(LEAST_SHARE, 0.5 / len(found))
    shares = (found * kept / found[kept].sum()).tolist()
    product = held.n_classes > 2 and len(probas) > 1
    index = held.to_device(
        subsample_for_calibration(positions, held.n_classes * (1 + product * len(probas)))
    )
    scores = evidence([proba[index] for proba in probas], shares, held.prior, product)
    y, w = truth.y[index], truth.w[index]
    pool = fit_logit_blend(scores[:1], y, w, held.prior, fit_bias=False, least=LEAST_SHARPNESS)
    losses = _losses(pool.predict(scores[:1]), y, w)
    if product and (wider := _product(scores, depth <= depth[kept].max(), y, w, held.prior)):
        wider_losses = _losses(wider.predict(scores), y, w)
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
        wider[depth <= level] = fit_mixture_weights(own[depth <= level], w)
        sure = 1.0
        if shares.any():
            sure = Gain.between(-np.log(shares @ own) * w, -np.log(wider @ own) * w).credence
        shares += sure * (wider - shares)
    return shares


def subsample_evenly(positions: np.ndarray) -> np.ndarray:
    return positions[
        np.linspace(0, len(positions) - 1, min(len(positions), MAX_BLEND_ROWS)).astype(np.int64)
    ]


def blend_losses(held: HeldOut, probas: list[Array]) -> Array:
    """The weighted log loss of the best blend, on each of a sample of the held-out rows."""
    positions = subsample_evenly(np.arange(len(held.rows)))
    probas = [held.reweighted(proba) for proba in probas]
    shares, pool = fit_blend(held, probas, positions)
    index = held.to_device(positions)
    blend = blended([proba[index] for proba in probas], shares, pool)
    return _losses(blend, held.truth.y[index], held.truth.w[index])


def _losses(proba: Array, y: Array, w: Array) -> Array:
    xp = array_namespace(y)
    return (-xp.log(proba[xp.arange(len(y)), y] + FLOOR) * w).astype(np.float64)


def screen_candidates(trials: dict[str, Array], rivals: list[Array], held: HeldOut) -> list[str]:
    """The names of those probabilities for the rows of `held` that may add to the `rivals`.

    They are left out in turn, so put the slowest first, wherever the blend is as good without them.
    Of two twins, one thus stays.
    """
    index, truth = held.to_device(subsample_evenly(np.arange(len(held.rows)))), held.truth
    probas = (held.reweighted(proba[index]) for proba in (*trials.values(), *rivals))
    own = [proba[held.xp.arange(len(index)), truth.y[index]] + FLOOR for proba in probas]
    *own, w = to_host(held.xp.stack([*own, truth.w[index]]))

    def losses(kept: list[int]) -> np.ndarray:
        lines = np.stack([own[i] for i in kept])
        return -np.log(fit_mixture_weights(lines, w / w.mean()) @ lines) * w

    kept = list(range(len(own)))
    best = losses(kept)
    for leaving in range(len(trials)):
        rest = [i for i in kept if i != leaving]
        if rest and Gain.between(without := losses(rest), best).is_negligible():
            kept, best = rest, without
    return [name for i, name in enumerate(trials) if i in kept]
