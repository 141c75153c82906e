"""What surrounds the growth of boosted trees: binning, integer gradients and prediction.

Arrays with a `stride` list each fold's training rows, then its held-out rows, then padding.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels
from mc3_gpu.ops._linear_loss import SMOOTHING
from mc3_gpu.ops._trees import FINISHED, mix

MAX_INTEGER = 32767
LOSS_UNITS = 2**20
"""Held-out losses are added up as integers, with so many units to 1."""
TEMPERATURES = (0.6, 0.8, 1.0, 1.25)
"""Early stopping takes the least log loss over these factors on the scores."""
MISSING_GOES_FIRST, EQUALS = 1, 2
"""The flags in the two lowest bits of a saved split's column."""


class BoostingLoss(enum.IntEnum):
    LOG_LOSS = 0
    """Logistic with one output, and softmax with several. Targets are class numbers."""
    SQUARED_ERROR = 1
    ABSOLUTE_ERROR = 2
    """The squared error, reweighted by `weigh_residuals`."""


def weigh_residuals(residuals: Array, spread: float) -> Array:
    """Return the weights under which a least-squares step lowers a smoothed absolute error.

    That error is sqrt(r^2 + SMOOTHING^2), for the residual r in units of `spread`.
    """
    return 1 / array_namespace(residuals).sqrt((residuals / spread) ** 2 + SMOOTHING**2)


def bin_rows(X: Array, rows: Array, edges: Array) -> Array:
    """Return uint8 bins (folds, columns, stride) for the `rows` (folds, stride) of `X`.

    A missing value has bin 0. Any other has 1 plus the number of its column's `edges` below it.
    """
    xp = array_namespace(X)
    bins = xp.empty((len(rows), X.shape[1], rows.shape[1]), np.uint8)
    if xp is not np:
        sizes = np.int64(rows.shape[1]), *map(np.int32, (len(rows), *edges.shape))
        arrays = kernels.dense("f4 i4 f4", X, rows, edges)
        _launch("bins", rows.size, *arrays, bins, *sizes)
        return bins
    for column, own in enumerate(edges):
        values = X[rows, column]
        bins[:, column] = np.where(np.isnan(values), 0, 1 + np.searchsorted(own, values))
    return bins


@dataclass(eq=False)
class Objective:
    """A loss over the rows of several folds, whose derivatives are rounded to 16-bit integers.

    `targets` and `weights` are float32 of shape (folds, stride). `sizes` is int32 of shape
    (folds, 2): where each fold's training rows end, and where its held-out rows end.
    """

    loss: BoostingLoss
    targets: Array
    weights: Array
    sizes: Array
    gradient_scale: float
    hessian_scale: float
    subsample: float
    spread: float = 1.0
    """The scale of the residuals, which only the absolute error uses."""

    def __post_init__(self) -> None:
        self._temperatures = array_namespace(self.targets).asarray(TEMPERATURES, np.float32)

    def differentiate(
        self, scores: Array, gradients: Array, slots: Array, seed: int, losses: Array | None
    ) -> None:
        """Fill `gradients` and `slots` for `TreeGrower.grow` from `scores`, all (trees, stride).

        The held-out rows' weighted loss at each of `TEMPERATURES` is added to the int64 `losses`.
        """
        n_folds, stride = self.targets.shape
        if array_namespace(scores) is np:
            by_fold = (array.reshape(n_folds, -1, stride) for array in (scores, gradients, slots))
            self._differentiate_on_host(*by_fold, seed=seed, losses=losses)
            return
        sums = array_namespace(scores).empty(0, np.int64) if losses is None else losses
        _launch(
            *("gradients", self.targets.size, scores, self.targets, self.weights, self.sizes),
            *(self._temperatures, gradients, slots, sums, np.int64(stride)),
            *map(np.int32, (n_folds, len(scores) // n_folds, self.loss)),
            *map(np.float32, (self.gradient_scale, self.hessian_scale, self.subsample)),
            *map(np.float32, (self.spread, SMOOTHING)),
            *(np.int32(losses is not None), np.uint32(seed)),
        )

    def _differentiate_on_host(self, *arrays: np.ndarray, seed: int, losses: Array | None) -> None:
        """The NumPy reference of `differentiate`, for `arrays` of (folds, outputs, stride)."""
        scores, gradients, slots = arrays
        (n_folds, n_outputs, stride), f4 = scores.shape, np.float32
        targets, weights = self.targets[:, None], self.weights[:, None]
        trains = (np.arange(stride) < self.sizes[:, :1])[:, None]
        keys = mix(seed + np.arange(n_folds * stride)).reshape(n_folds, 1, stride)
        drawn = trains & ((keys >> 8).astype(f4) < f4(self.subsample) * f4(2**24))
        if self.loss == BoostingLoss.LOG_LOSS:
            logits = scores if n_outputs > 1 else np.concatenate([0 * scores, scores], axis=1)
            logits = np.maximum(logits - logits.max(axis=1, keepdims=True), f4(-60))
            is_target = np.arange(logits.shape[1])[:, None] == targets
            proba = np.exp(logits)
            proba = (proba / proba.sum(axis=1, keepdims=True))[:, -n_outputs:]
            gradient = proba - is_target[:, -n_outputs:]
            hessian = proba * (1 - proba) * f4(n_outputs / max(1, n_outputs - 1))
        else:
            residuals, hessian = scores - targets, np.ones_like(scores)
            if self.loss == BoostingLoss.ABSOLUTE_ERROR:
                hessian = weigh_residuals(residuals, self.spread)
            gradient = residuals * hessian

        def round_at_random(values: np.ndarray, bits: np.ndarray) -> np.ndarray:
            """Round the weighted `values` up or down by the random `bits`, without bias."""
            raised = np.floor(values * weights + bits.astype(f4) / f4(65536))
            return raised.clip(-MAX_INTEGER, MAX_INTEGER).astype(np.int32)

        noise = mix(keys + np.arange(1, n_outputs + 1)[:, None])
        packed = round_at_random(gradient * f4(self.gradient_scale), noise >> 16) * 65536
        packed += round_at_random(hessian * f4(self.hessian_scale), noise & 0xFFFF)
        gradients[...], slots[...] = packed * drawn, np.where(drawn, 0, FINISHED)
        if losses is None:
            return
        held_out = ~trains[:, 0] & (np.arange(stride) < self.sizes[:, 1:])
        for position, factor in enumerate(self._temperatures):
            if self.loss == BoostingLoss.LOG_LOSS:
                own = (logits * is_target).sum(axis=1)
                values = np.log(np.exp(factor * logits).sum(axis=1)) - factor * own
            else:
                power = 2 if self.loss == BoostingLoss.SQUARED_ERROR else 1
                values = np.abs(residuals[:, 0]) ** power
            units = (values * self.weights)[held_out] * f4(LOSS_UNITS) + f4(0.5)
            losses[position] += units.astype(np.int64).sum()


def predict_trees(X: Array, splits: Array, leaves: Array, roots: Array, intercept: Array) -> Array:
    """Return float32 scores (rows, outputs): `intercept`, plus the trees at `roots`.

    `roots` has the shape (rounds, outputs). A row of the int32 `splits` holds 4 * column + flags,
    the bits of a float32 threshold, and two children. A row of `X` goes to the first child if its
    value is at most the threshold or, with EQUALS, equals it. A negative child c is `leaves[~c]`.
    """
    xp = array_namespace(X)
    scores = xp.empty((len(X), len(intercept)), np.float32)
    if xp is not np:
        arrays = kernels.dense("f4 i4 f4 i4 f4", X, splits, leaves, roots, intercept)
        sizes = np.int64(len(X)), *map(np.int32, (X.shape[1], *roots.shape))
        _launch("predict", scores.size, *arrays, scores, *sizes)
        return scores
    scores[...] = intercept
    for own_roots in roots:
        nodes = np.tile(own_roots, (len(X), 1))
        while (inner := nodes >= 0).any():
            rule, bits, first, second = splits[nodes[inner]].T
            values, thresholds = X[np.nonzero(inner)[0], rule >> 2], bits.view(np.float32)
            goes_first = np.where(rule & EQUALS, values == thresholds, values <= thresholds)
            goes_first |= np.isnan(values) & (rule & MISSING_GOES_FIRST > 0)
            nodes[inner] = np.where(goes_first, first, second)
        scores += leaves[~nodes]
    return scores


def _launch(name: str, n_items: int, *arguments: Array) -> None:
    kernels.launch("boosting", f"boosting_{name}", kernels.blocks_for(n_items), *arguments)
