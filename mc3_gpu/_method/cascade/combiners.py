"""The combiners, which turn the members' predictions into the model's.

The weighted average serves any target. The paper's majority vote and its feature-weighted linear
combination (FWLC) are defined for classes only.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks
from mc3_gpu._method.cascade.model import Combiner, Key
from mc3_gpu._method.crossfit.blending import fit_weighted_average
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target import ScoreBlend
from mc3_gpu._target.base import subsample_for_calibration
from mc3_gpu._target.logit_blend import MIN_INVERSE_TEMPERATURE, LogitBlend, fit_logit_blend
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._meta import compute_meta_features

RIDGES_PER_ROW = (1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class FittedCombiner:
    """A combiner, with its own cross-fitted predictions and their score."""

    name: str
    combiner: Combiner
    oof: Array
    score: float


def fit_combiner(
    name: str, predictions: dict[Key, Array], held: HeldOut, table: Array = None
) -> FittedCombiner:
    """Fit the named combiner on the members' out-of-fold `predictions`, or with "auto" the best.

    "weighted" takes all levels, whereas a vote and FWLC take the last. Only FWLC needs `table`, the
    scaled table of the held-out rows.
    """
    if name == "auto":
        options = (fit_combiner(n, predictions, held, table) for n in ("weighted", "fwlc", "vote"))
        return max(options, key=lambda option: option.score)
    last = {key: each for key, each in predictions.items() if key[0] == max(predictions)[0]}
    combiner: Combiner
    if name == "vote":
        combiner = Vote(list(last))
        oof = combiner.predict(last, table)
    elif name == "weighted":
        combiner, oof = _fit_weighted_combiner(predictions, held)
    else:
        combiner, oof = _fit_fwlc(last, held, table, as_printed=name == "fwlc_paper")
    return FittedCombiner(name, combiner, oof, held.objective.scorer(oof, held.evaluation))


@serializable("weighted")
@dataclass(eq=False)
class Weighted:
    """A weighted average of the members, followed by a calibration."""

    inputs: list[Key]
    shares: list[float]
    """The weights of the average."""
    temperature: ScoreBlend
    """The calibration, from `Target.fit_final_map`."""

    def drop_unused(self) -> Weighted:
        """Return the same average without the members that contribute nothing."""
        first, *own = self.temperature.weights
        used = np.flatnonzero(self.contributions)
        shares = [self.shares[i] if first else 1 / len(used) for i in used]
        final = replace(self.temperature, weights=[first, *(own[i] for i in used if own)])
        return Weighted([self.inputs[i] for i in used], shares, final)

    @property
    def contributions(self) -> list[float]:
        """Each member's fraction of the total weight, in the average and in the calibration."""
        first, *own = self.temperature.weights
        if not own:
            return self.shares
        return [(first * s + w) / (first + sum(own)) for s, w in zip(self.shares, own, strict=True)]

    def predict(self, predictions: dict[Key, Array], table: Array) -> Array:
        """Return the calibrated weighted average of `predictions`. `table` is not used."""
        return self.temperature.predict_mixture([predictions[k] for k in self.inputs], self.shares)


def _fit_weighted_combiner(predictions: dict[Key, Array], held: HeldOut) -> tuple[Weighted, Array]:
    """Fit a calibrated weighted average of the members' out-of-fold `predictions`.

    Returns the combiner fitted on all held-out rows, and predictions (n, n_outputs) for those rows,
    each from a combiner that was fitted without it.
    """
    keys, levels = list(predictions), [level for level, _ in predictions]

    def fit_on(positions: np.ndarray) -> Weighted:
        """Fit the weights and calibration on these positions of the out-of-fold predictions."""
        positions = positions[held.representative[positions]]
        if len(positions) == 0:  # the first fold in time order has nothing earlier to learn from
            uncalibrated = held.target.blend_type([1.0], held.prior)
            return Weighted(keys, [1 / len(keys)] * len(keys), uncalibrated)
        weights, final = fit_weighted_average(held, list(predictions.values()), positions, levels)
        return Weighted(keys, weights, final).drop_unused()

    outputs = []
    for train, test in held.splits:
        combiner, index = fit_on(train), held.to_device(test)
        inputs = {key: predictions[key][index] for key in combiner.inputs}
        outputs.append(combiner.predict(inputs, None))
    return fit_on(np.arange(len(held.rows))), held.gather(outputs)


@serializable("vote")
@dataclass(eq=False)
class Vote:
    """A majority vote. The mean probability counts as one more voter, which only breaks ties."""

    inputs: list[Key]

    @property
    def contributions(self) -> list[float]:
        """An equal weight for each voter."""
        return [1 / len(self.inputs)] * len(self.inputs)

    def predict(self, predictions: dict[Key, Array], table: Array) -> Array:
        """Return each class's fraction of the votes (n, classes). `table` is not used."""
        voters = [predictions[key] for key in self.inputs]
        classes = array_namespace(voters[0]).arange(voters[0].shape[1])
        total = sum(voters) / len(voters)
        for proba in voters:
            total += proba.argmax(axis=1)[:, None] == classes
        return total / (len(voters) + 1)


@serializable("fwlc")
@dataclass(eq=False)
class Fwlc:
    """Weighs each member's probabilities by a linear function, `v`, of the row's features.

    `mean` and `spread` standardise those features. `link` turns the resulting scores into
    probabilities; it rises with them, so it keeps the predicted class.
    """

    inputs: list[Key]
    mean: Array
    spread: Array
    v: Array
    link: LogitBlend

    @property
    def contributions(self) -> list[float]:
        """NaN for each member, since its weight differs from row to row."""
        return [np.nan] * len(self.inputs)  # they differ from row to row

    def predict(self, predictions: dict[Key, Array], table: Array) -> Array:
        """Return calibrated probabilities, under member weights that vary with `table`."""
        xp = array_namespace(table)
        stack = xp.stack([predictions[key] for key in self.inputs], axis=1)
        scores = xp.empty((len(table), stack.shape[2]), np.float32)
        for rows in row_chunks(xp, len(table), 12 * len(self.mean), at_least=1024):
            features = (_build_fwlc_features(stack[rows], table[rows]) - self.mean) / self.spread
            scores[rows] = fwlc_scores(stack[rows], features, self.v)
        return self.link.predict(_with_logarithms(scores))


def _build_fwlc_features(stack: Array, table: Array) -> Array:
    """Join a constant, the table, and the meta-features of probabilities (n, members, classes)."""
    xp = array_namespace(table)
    ones = xp.ones((len(table), 1), np.float32)
    return xp.concatenate([ones, table, compute_meta_features(stack)], axis=1)


def _with_logarithms(scores: Array) -> list[Array]:
    """Return FWLC's scores and their logarithms, which are the inputs of its link."""
    xp = array_namespace(scores)
    return [scores, xp.log(xp.clip(scores, 1e-3, 1.0))]


def _fit_fwlc(
    probas: dict[Key, Array], held: HeldOut, table: Array, as_printed: bool
) -> tuple[Fwlc, Array]:
    """Return FWLC fitted on all held-out rows, and its cross-fitted probabilities for them.

    The ridge penalty is the one with the least cross-fitted squared error. `as_printed` follows
    the paper's formula, without penalty, constant or standardisation.
    """
    xp, evaluation, every = held.xp, held.evaluation, np.arange(len(held.rows))
    stack = xp.stack(list(probas.values()), axis=1)
    features = _build_fwlc_features(stack, table)
    mean, spread = xp.zeros_like(features[0]), xp.ones_like(features[0])
    if as_printed:
        features[:, 0], spread[0] = 0.0, np.inf
    else:
        sample = features[held.to_device(subsample_for_calibration(every, len(mean)))][:, 1:]
        # A large constant feature is penalised little, so a large ridge leaves plain stacking.
        mean[1:], spread[0], spread[1:] = sample.mean(axis=0), 0.1, sample.std(axis=0) + 1e-3
        for rows in row_chunks(xp, len(features), 8 * len(mean)):
            features[rows] = (features[rows] - mean) / spread
    per_row = (0.0,) if as_printed else RIDGES_PER_ROW

    def solve(positions: np.ndarray, strengths: tuple[float, ...]) -> list[Array]:
        """Fit FWLC's coefficients on these positions, once for each ridge strength per row."""
        index = held.to_device(positions)
        y, w = evaluation.y[index], evaluation.w[index]
        ridges = [strength * float(w.sum()) for strength in strengths]
        return fwlc_solve(stack[index], features[index], y, ridges, w, as_printed)

    by_fold = []
    for train, positions in held.splits:
        test = held.to_device(positions)
        if len(train) == 0:
            by_fold.append([stack[test].mean(axis=1)] * len(per_row))
        else:
            by_fold.append(
                [fwlc_scores(stack[test], features[test], v) for v in solve(train, per_row)]
            )
    options = [held.gather(list(parts)) for parts in zip(*by_fold, strict=True)]
    errors = [evaluation.mean((s * s).sum(axis=1) - 2 * evaluation.own_class(s)) for s in options]
    best = int(np.argmin(errors))
    index = held.to_device(subsample_for_calibration(every, 2 * held.target.n_outputs))
    sample, base = _with_logarithms(options[best][index]), xp.zeros_like(held.prior)
    y, w = evaluation.y[index], evaluation.w[index]
    link = fit_logit_blend(sample, y, w, base, fit_bias=False, least=MIN_INVERSE_TEMPERATURE)
    (v,) = solve(every, (per_row[best],))
    return Fwlc(list(probas), mean, spread, v, link), link.predict(_with_logarithms(options[best]))
