"""The training loss of a target, as the linear, network and boosting learners each need it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._target import Classes, Target
from mc3_gpu.ops._boosting import TEMPERATURES, BoostingLoss
from mc3_gpu.ops._linear_loss import Loss
from mc3_gpu.ops._network import softmax_gradient


class HeldOutLoss:
    """Computes the weighted log loss for the labels `y`, at the best of a few temperatures.

    Raw scores are calibrated later, so mere overconfidence is no reason to stop.
    """

    def __init__(self, y: Array, weights: Array | None) -> None:
        xp = array_namespace(y)
        self._true_class = (y, xp.arange(len(y)))
        weights = xp.ones(len(y), np.float32) if weights is None else weights
        self._weights = weights / xp.maximum(weights.sum(), 1e-30)
        self._scales = xp.asarray(TEMPERATURES, dtype=np.float32)[:, None, None]

    def __call__(self, logits: Array) -> float:
        """Return the loss of logits of shape (rows, classes)."""
        xp = array_namespace(logits)
        by_class = xp.ascontiguousarray(logits.T)
        by_class = xp.maximum(by_class - by_class.max(axis=0), -60.0)
        losses = xp.log(xp.exp(self._scales * by_class).sum(axis=1))
        losses -= self._scales[:, 0] * by_class[self._true_class]
        return float((losses @ self._weights).min())


class LogLoss:
    """The training loss for `Classes`.

    Linear models and trees fit `n_scores` raw scores per row: one for each class, but a single
    log-odds for two classes. The `y` and `weights` of the methods are one fold's, on the host.
    """

    linear_loss, boosting_loss = Loss.CROSS_ENTROPY, BoostingLoss.LOG_LOSS
    max_gradient, max_hessian = 1.0, 0.5
    network_gradient = staticmethod(softmax_gradient)
    held_out_loss = HeldOutLoss

    def __init__(self, n_classes: int) -> None:
        self.n_classes, self.is_binary = n_classes, n_classes == 2
        self.n_scores = 1 if self.is_binary else n_classes
        self.typical_hessian = 0.5 / n_classes
        # XGBoost's softmax has the hessian 2p(1 - p), and LightGBM's p(1 - p) k / (k - 1).
        self.xgboost_rate_factor = 2 * (n_classes - 1) / n_classes

    def reduce_scores(self, scores: Array) -> Array:
        """Reduce raw scores (n_rows, n_outputs) to `n_scores` columns, or to 1-D if that is one."""
        return scores[:, 1] - scores[:, 0] if self.is_binary else scores

    def fit_tree_intercept(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the raw scores (n_scores,) of the class prior, from which boosting starts."""
        counts = np.bincount(y, weights, self.n_classes)
        return self.reduce_scores(np.log(np.maximum(counts / counts.sum(), 1e-7))[None]).ravel()

    def fit_network_bias(self, y: np.ndarray) -> np.ndarray:
        """Return a network's initial output bias (n_outputs,): the smoothed log prior."""
        counts = np.bincount(y, minlength=self.n_classes)
        return np.log((counts + 0.5) / (counts.max() + 0.5))

    def make_lightgbm_params(self) -> dict[str, Any]:
        """Return the LightGBM parameters that select this loss."""
        objective = "binary" if self.is_binary else "multiclass"
        return {"objective": objective, "num_class": self.n_scores}

    def convert_lightgbm_output(self, proba: np.ndarray) -> np.ndarray:
        """Convert the predictions of LightGBM's objective to raw scores (n_rows, n_outputs)."""
        proba = np.column_stack([1 - proba, proba]) if self.is_binary else proba
        return np.log(proba.astype(np.float32) + np.float32(1e-30))

    def make_xgboost_params(
        self, y: np.ndarray, weights: np.ndarray | None, fit_intercept: bool
    ) -> dict[str, Any]:
        """Return XGBoost's objective and `base_score`, whose default differs between releases."""
        if not self.is_binary:
            return {"objective": "multi:softprob", "num_class": self.n_classes, "base_score": 0}
        weights = np.ones(len(y)) if weights is None else weights
        rate = float((weights @ y + 0.5) / (weights.sum() + 1)) if fit_intercept else 0.5
        return {"objective": "binary:logistic", "base_score": rate}


LOSSES: dict[type[Target], type[LogLoss]] = {Classes: LogLoss}


def get_loss(target: Target) -> LogLoss:
    """Return the training loss for this kind of target."""
    return LOSSES[type(target)](target.n_outputs)
