"""Calibration and blending of class probabilities, by minimising the log loss."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

from mc3_gpu._device import Array, array_namespace, to_device, to_host, to_host_together
from mc3_gpu._target.base import MIN_BLEND_WEIGHT, ScoreBlend, subsample_for_calibration
from mc3_gpu._target.metrics import FLOOR, EvaluationSet, Gain
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._softmax import softmax

PROBABILITY_FLOOR = 1e-4
# Up to this many scores, an optimiser step on the host takes about as long as its GPU launches.
MAX_HOST_CELLS = 1 << 17
# The strength, in rows, of the prior belief in equal weights. It steadies a small table's blend.
PRIOR_ROWS = 2.0
NEWTON_STEPS = 30
# Some members always fit noise a little. A blend that saves only this much log loss, summed over
# all its rows, is shrunk halfway to the prior.
CHANCE_SAVING = 2.0
# With this floor, the order of the classes' scores always counts.
MIN_INVERSE_TEMPERATURE = 1e-2


@serializable("pool")
class LogitBlend(ScoreBlend):
    """The softmax of a weighted sum of scores, plus a bias for each class: a log-linear pool."""

    def predict(self, scores: list[Array]) -> Array:
        """Return probabilities (n, classes): the softmax of the weighted sum of `scores`."""
        return softmax(self.raw_scores(scores))

    def predict_mixture(self, predictions: list[Array], weights: list[float]) -> Array:
        """Average the probabilities `predictions` by `weights`, and calibrate the result."""
        return self.predict(_log_ratios(predictions, weights, self.bias, len(self.weights) > 1))


def log_proba(proba: Array) -> Array:
    """Return the logarithms of probabilities, kept finite by `PROBABILITY_FLOOR`."""
    return array_namespace(proba).log(proba + PROBABILITY_FLOOR)


def log_prior(y: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    """Return the logarithms of the weighted class frequencies, finite also for an absent class."""
    counts = np.bincount(y, weights, minlength=n_classes)
    counts = np.maximum(counts, 1e-3 * max(counts.sum(), 1e-30) / len(y))
    return np.log(counts / counts.sum()).astype(np.float32)


def weighted_log_losses(proba: Array, y: Array, w: Array) -> Array:
    """Return each row's log loss times its weight, as float64 of shape (n,)."""
    xp = array_namespace(y)
    return (-xp.log(proba[xp.arange(len(y)), y] + FLOOR) * w).astype(np.float64)


def fit_logit_blend(
    scores: list[Array], y: Array, w: Array, base: Array, *, fit_bias: bool, least: float = 0.0
) -> LogitBlend:
    """Fit the log-linear blend of `scores`, each (n, classes), with the least log loss, by L-BFGS.

    The bias is `base`, or with `fit_bias` is pulled towards it. Weights are at least `least`, and
    never negative: without signal, out-of-fold scores point slightly away from the true class,
    which new rows would not repeat. The labels are smoothed by one row's weight, so that separable
    scores still get finite weights.
    """
    xp = array_namespace(y)
    n, n_classes = scores[0].shape
    if xp is not np and len(scores) * n * n_classes <= MAX_HOST_CELLS:
        *scores, y, w, base = to_host_together([*scores, y, w, base])
        found = fit_logit_blend(scores, y, w, base, fit_bias=fit_bias, least=least)
        return LogitBlend(found.weights, to_device(found.bias, xp))
    stack = xp.stack([part.T for part in scores])
    stack = xp.ascontiguousarray(stack - stack.max(axis=1, keepdims=True))
    spread = xp.sqrt(xp.square(stack).mean(axis=(1, 2))) + 1e-6
    stack = (stack / spread[:, None, None]).reshape(len(scores), -1)
    w = w / xp.maximum(w.sum(), 1e-30)
    smoothed = ((y == xp.arange(n_classes)[:, None]) * np.float32(n) + softmax(base)[:, None]) * w
    smoothed = (smoothed / (n + 1)).astype(np.float32)
    count = len(scores)
    # Biases are stretched to about the weights' curvature, which saves the optimiser many steps.
    stretch = n_classes**0.5 if fit_bias else 0.0

    def loss_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = to_device(x.astype(np.float32), xp)
        logits = (point[:count] @ stack).reshape(n_classes, n)
        logits += (base + stretch * point[count:])[:, None]
        logits -= logits.max(axis=0)
        odds = xp.exp(xp.maximum(logits, -40.0))
        total = odds.sum(axis=0)
        loss = (xp.log(total) * w).sum(dtype=np.float64) - (logits * smoothed).sum(dtype=np.float64)
        odds *= w / total
        odds -= smoothed
        parts = [loss.reshape(1), stack @ odds.ravel(), stretch * odds.sum(axis=1)]
        values = to_host(xp.concatenate([part.astype(np.float64) for part in parts]))
        pull = np.r_[np.zeros(count), x[count:]] * stretch**2 / (4 * n)
        # Its logarithm makes the tolerances relative, so they suit a loss of any size.
        penalised = values[0] + pull @ x / 2 + 1e-30
        return np.log(penalised), (values[1:] + pull) / penalised

    scale = to_host(spread).astype(np.float64)
    x = np.r_[np.clip(scale, 1, 20) / count + least * scale, np.zeros(n_classes)]
    bounds = [(least * s, None) for s in scale] + [(None, None)] * n_classes
    options = {"maxfun": 60, "ftol": 1e-6, "gtol": 1e-4}  # float32 resolves no finer
    x = minimize(
        loss_and_gradient, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    bias = base + to_device((stretch * x[count:]).astype(np.float32), xp)
    return LogitBlend((x[:count] / scale).tolist(), bias)


def fit_mixture_weights(terms: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return the mixture weights (members,) of greatest posterior, by Newton's method.

    `terms` (members, n) holds each member's probability of each row's true class. With a Lagrange
    multiplier equal to the total row weight, the optimum sums to 1 by itself. The Dirichlet prior
    keeps the weights positive, so no constraints are needed.
    """
    m, root = len(terms), np.sqrt(w)
    pull, weights = PRIOR_ROWS / m, np.full(m, 1 / m)
    multiplier = w.sum(dtype=np.float64) + PRIOR_ROWS
    for _ in range(NEWTON_STEPS):
        parts = terms * (root / (weights.astype(np.float32) @ terms))
        slope = parts @ root + pull / weights - multiplier
        # A falling weight meets the prior's barrier sooner than the curvature here suggests.
        barrier = np.maximum(pull / weights, pull / weights - slope) / weights
        step = np.linalg.solve(parts @ parts.T + np.diag(barrier), slope)
        weights = np.maximum(weights + step, 0.1 * weights)
        weights /= weights.sum()
        if np.abs(step).max() < 1e-3:
            break
    return weights


def fit_final_map(
    predictions: list[Array],
    weights: list[float],
    eligible: np.ndarray,
    rows: np.ndarray,
    evaluation: EvaluationSet,
    prior: Array,
) -> LogitBlend:
    """Fit one temperature for the mixture of `predictions`; see `Target.fit_final_map`.

    A product of the members takes its place if that is clearly better. This needs more than two
    classes, where each member can rule out some that the others cannot. Either result is then
    shrunk towards the prior, since it may owe its gain to chance.
    """
    product = len(prior) > 2 and len(predictions) > 1
    rows = subsample_for_calibration(rows, len(prior) * (1 + product * len(predictions)))
    index = to_device(rows, array_namespace(prior))
    scores = _log_ratios([proba[index] for proba in predictions], weights, prior, product)
    y, w = evaluation.y[index], evaluation.w[index]
    blend = fit_logit_blend(scores[:1], y, w, prior, fit_bias=False, least=MIN_INVERSE_TEMPERATURE)
    losses = weighted_log_losses(blend.predict(scores[:1]), y, w)
    if product and (wider := _fit_product(scores, eligible, y, w, prior)):
        wider_losses = weighted_log_losses(wider.predict(scores), y, w)
        if Gain.between(losses, wider_losses).is_clear():
            blend, losses = wider, wider_losses
    savings = -prior[y] * w - losses
    saved = max(0.0, float(savings.sum() / array_namespace(w).maximum(w.mean(), 1e-30)))
    kept = max(saved / (saved + CHANCE_SAVING), MIN_INVERSE_TEMPERATURE / sum(blend.weights))
    return LogitBlend([kept * weight for weight in blend.weights], blend.bias)


def _log_ratios(
    probas: list[Array], weights: list[float], prior: Array, with_members: bool
) -> list[Array]:
    """Return log(p / prior) for the mixture of `probas` and then, if asked, for each of them."""
    mixture = sum(weight * proba for proba, weight in zip(probas, weights, strict=True) if weight)
    scores = [array_namespace(mixture).log(mixture + FLOOR) - prior]
    return scores + [log_proba(proba) - prior for proba in probas if with_members]


def _fit_product(
    scores: list[Array], eligible: np.ndarray, y: Array, w: Array, prior: Array
) -> LogitBlend | None:
    """Fit a log-linear blend of the mixture, `scores[0]`, and of the `eligible` members' scores.

    It is fitted again without the small weights. None means that no member keeps a weight.
    """

    def fit_weights(used: np.ndarray) -> np.ndarray:
        """Fit the blend of the scores at the positions `used`. The others get weight 0."""
        weights, some = np.zeros(len(scores)), [scores[i] for i in used]
        weights[used] = fit_logit_blend(some, y, w, prior, fit_bias=False).weights
        return weights

    weights = fit_weights(np.flatnonzero(np.r_[True, eligible]))
    used = np.flatnonzero(weights > MIN_BLEND_WEIGHT * weights.sum())
    return LogitBlend(fit_weights(used).tolist(), prior) if used.any() else None
