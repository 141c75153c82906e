"""Maps from scores to probabilities, fitted on out-of-fold scores."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target.base import subsample_for_calibration
from mc3_gpu._target.logit_blend import (
    LogitBlend,
    fit_logit_blend,
    log_prior,
)


def held_out_blend(held: HeldOut, scores: list[Array], fit_bias: bool) -> LogitBlend:
    """The pool of out-of-fold `scores`, for the classes as they are, without class weights."""
    positions = subsample_for_calibration(
        np.flatnonzero(held.representative), len(scores) * held.n_classes
    )
    index, base = held.to_device(positions), np.zeros(held.n_classes, np.float32)
    if fit_bias:
        base = log_prior(held.labels, held.weights, held.n_classes)
    y, w = held.truth.y[index], held.xp.ones(len(positions), np.float32)
    if held.weights is not None:
        w = held.to_device(held.weights[held.rows[positions]])
    sample = [part[index] for part in scores]
    return fit_logit_blend(sample, y, w, held.to_device(base), fit_bias=fit_bias)


def calibrated(
    held: HeldOut, outputs: list[Array], margins: bool
) -> tuple[Array, LogitBlend | None]:
    """The folds' outputs as out-of-fold probabilities, and the map that margins took to them."""
    values = held.gather(outputs)
    if not margins:
        return values, None
    calibration = held_out_blend(held, [values], fit_bias=True)
    return calibration.predict([values]), calibration
