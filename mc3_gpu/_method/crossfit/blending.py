"""Calibrated weighted averages (blends) of out-of-fold predictions, and who improves them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mc3_gpu._device import Array, to_host
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target import ScoreBlend, Target
from mc3_gpu._target.base import MIN_BLEND_WEIGHT
from mc3_gpu._target.metrics import MIN_GAIN, Gain

# This is enough to detect a gain of a few parts in a thousand.
MAX_BLEND_ROWS = 50_000


def fit_weighted_average(
    held: HeldOut, predictions: list[Array], positions: np.ndarray, levels: Sequence[int] = ()
) -> tuple[list[float], ScoreBlend]:
    """Fit convex weights for out-of-fold `predictions`, and the calibration of their average.

    Only `positions` are learnt from. `levels` has each member's level, by default the same for all.
    Members with a tiny weight get 0.
    """
    target, evaluation = held.target, held.evaluation
    index = held.to_device(subsample_evenly(positions))
    terms = target.mixture_terms(predictions, index, evaluation.y[index])
    terms, w = _download(held, terms, index)
    depth = np.array(levels or [1] * len(predictions))
    found = _fit_level_by_level(target, terms, w / max(w.mean(), np.float32(1e-30)), depth)
    kept = found >= min(MIN_BLEND_WEIGHT, 0.5 / len(found))
    weights = (found * kept / found[kept].sum()).tolist()
    eligible = depth <= depth[kept].max()
    final = target.fit_final_map(predictions, weights, eligible, positions, evaluation, held.prior)
    return weights, final


def _download(held: HeldOut, terms: Array, index: Array) -> tuple[np.ndarray, np.ndarray]:
    """Bring `terms` (members, n) and the weights of the positions `index` to the host together."""
    both = to_host(held.xp.concatenate([terms, held.evaluation.w[index][None]]))
    return both[:-1], both[-1]


def _fit_level_by_level(
    target: Target, terms: np.ndarray, w: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Fit mixture weights (members,) by adding one level's members at a time.

    Each level changes the weights only in proportion to how certain its gain is. New rows get the
    mean of the fold models, which errs less than the out-of-fold predictions do. An upper level's
    small correction of those errors therefore seldom carries over.
    """
    weights = np.zeros(len(terms))
    for level in np.unique(levels):
        wider = np.zeros(len(terms))
        wider[levels <= level] = target.fit_mixture(terms[levels <= level], w)
        step = 1.0
        if weights.any():
            before, after = (target.mixture_losses(each @ terms) * w for each in (weights, wider))
            step = Gain.between(before, after).shrinkage_factor
        weights += step * (wider - weights)
    return weights


def subsample_evenly(positions: np.ndarray) -> np.ndarray:
    """Return at most `MAX_BLEND_ROWS` of `positions`, at equal distances."""
    count = min(len(positions), MAX_BLEND_ROWS)
    return positions[np.linspace(0, len(positions) - 1, count).astype(np.int64)]


def compute_combined_losses(held: HeldOut, predictions: list[Array]) -> Array:
    """Fit a calibrated weighted average of `predictions`; return a sample's weighted losses."""
    positions = subsample_evenly(np.arange(len(held.rows)))
    predictions = [held.reweight(prediction) for prediction in predictions]
    weights, final = fit_weighted_average(held, predictions, positions)
    index = held.to_device(positions)
    blend = final.predict_mixture([prediction[index] for prediction in predictions], weights)
    return held.target.row_losses(blend, held.evaluation.y[index], held.evaluation.w[index])


def screen_candidates(
    candidates: dict[str, Array], baselines: list[Array], held: HeldOut
) -> list[str]:
    """Return the names of the `candidates` whose predictions may improve a blend of `baselines`.

    All are out-of-fold arrays of `held`. Candidates are dropped in turn wherever the blend is as
    good without them, so list the slowest first. Of two equal candidates, the later one stays.
    """
    target, index = held.target, held.to_device(subsample_evenly(np.arange(len(held.rows))))
    samples = [held.reweight(each[index]) for each in (*candidates.values(), *baselines)]
    terms = target.mixture_terms(samples, held.xp.arange(len(index)), held.evaluation.y[index])
    terms, w = _download(held, terms, index)

    def compute_losses(members: list[int]) -> np.ndarray:
        weights = target.fit_mixture(terms[members], w / w.mean())
        return target.mixture_losses(weights @ terms[members]) * w

    kept = list(range(len(terms)))
    # Fitting one more weight lowers the loss by chance, by about one part in the number of rows.
    best, least = compute_losses(kept), MIN_GAIN + 1 / len(w)
    for dropped in range(len(candidates)):
        rest = [i for i in kept if i != dropped]
        if rest and Gain.between(without := compute_losses(rest), best).is_negligible(least):
            kept, best = rest, without
    return [name for i, name in enumerate(candidates) if i in kept]
