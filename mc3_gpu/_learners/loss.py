"""The training loss of a target, as the linear, network and boosting learners each need it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._target import Numbers, Target
from mc3_gpu.ops._boosting import TEMPERATURES, BoostingLoss, weigh_residuals
from mc3_gpu.ops._linear_loss import SMOOTHING, Loss
from mc3_gpu.ops._network import error_gradient, softmax_gradient

Derivatives = Callable[[Array], tuple[Array, Array]]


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
    max_leaf_value = 10.0  # a rare class's first steps would be huge
    network_gradient = staticmethod(softmax_gradient)
    held_out_loss = HeldOutLoss
    least_hessian = 0.02  # of a typical row, late in boosting
    average = None

    def __init__(self, n_classes: int) -> None:
        self.n_classes, self.is_binary = n_classes, n_classes == 2
        self.n_scores = 1 if self.is_binary else n_classes
        self.typical_hessian = 0.5 / n_classes
        # XGBoost's softmax has the hessian 2p(1 - p), and LightGBM's p(1 - p) k / (k - 1).
        self.xgboost_rate_factor = 2 * (n_classes - 1) / n_classes

    def reduce_scores(self, scores: Array) -> Array:
        """Reduce raw scores (n_rows, n_outputs) to `n_scores` columns, or to 1-D if that is one."""
        return scores[:, 1] - scores[:, 0] if self.is_binary else scores

    def bound_derivatives(self, data: TrainingSet) -> tuple[float, float]:
        """Return the largest gradient and hessian of a row of weight 1, during boosting."""
        return 1.0, 0.5

    def summarize(self, mean_loss: np.ndarray) -> np.ndarray:
        """Convert the boosting kernel's mean loss to what `held_out_loss` would return."""
        return mean_loss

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


class SquaredError:
    """The training loss for `Numbers` that estimates the mean."""

    linear_loss, boosting_loss = Loss.SQUARED_ERROR, BoostingLoss.SQUARED_ERROR
    max_leaf_value = 1e6  # no bound: a leaf is never larger than its rows' residuals
    network_gradient = staticmethod(partial(error_gradient, absolute=False))
    n_scores = 1
    typical_hessian = least_hessian = xgboost_rate_factor = 1.0
    power, average = 2, "mean"

    def held_out_loss(self, y: Array, weights: Array | None) -> Callable[[Array], float]:
        """Return a function that scores predictions (rows, 1) of `y`, in the unit of `y`."""
        xp = array_namespace(y)
        w = xp.ones(len(y), np.float32) if weights is None else weights
        w = w / xp.maximum(w.sum(), 1e-30)
        return lambda scores: self.summarize(float(xp.abs(scores[:, 0] - y) ** self.power @ w))

    def summarize(self, mean_loss: Any) -> Any:
        """Return the `power`-th root of a mean loss, which has the unit of `y`."""
        # Early stopping ignores gains below a fixed size, which a small error's square would be.
        return mean_loss ** (1 / self.power)

    def reduce_scores(self, scores: Array) -> Array:
        """Return the only column of raw scores (n_rows, 1), as a 1-D array."""
        return scores[:, 0]

    def bound_derivatives(self, data: TrainingSet) -> tuple[float, float]:
        """Return boosting's largest gradient, the residuals' range, and largest hessian, 1."""
        # The rounding of gradients is unbiased, so a long tail adds only a little noise.
        return max(float(np.ptp(compute_residuals(data))), 1e-6), 1.0

    def fit_tree_intercept(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the weighted mean of `y`, of shape (1,), from which boosting starts."""
        return np.array([np.average(y.astype(np.float64), weights=weights)])

    def fit_network_bias(self, y: np.ndarray) -> np.ndarray:
        """Return a network's initial output bias (1,): the best constant for `y`."""
        return self.fit_tree_intercept(y, None)

    def make_lightgbm_params(self) -> dict[str, Any]:
        """Return the LightGBM parameters that select squared error."""
        return {"objective": "regression"}

    def convert_lightgbm_output(self, output: np.ndarray) -> np.ndarray:
        """Convert LightGBM's predictions (n_rows,) to float32 raw scores (n_rows, 1)."""
        return output.astype(np.float32)[:, None]

    def make_xgboost_params(
        self, y: np.ndarray, weights: np.ndarray | None, fit_intercept: bool
    ) -> dict[str, Any]:
        """Return XGBoost's objective, and as `base_score` the intercept or else 0."""
        start = float(self.fit_tree_intercept(y, weights)[0]) if fit_intercept else 0.0
        return {"objective": "reg:squarederror", "base_score": start}


class AbsoluteError(SquaredError):
    """The training loss for `Numbers` that estimates the median.

    Trees and linear models minimize sqrt(residual^2 + smoothing^2). Trees do so by iteratively
    reweighted least squares, on every engine: the libraries' own absolute error sets each leaf to
    a median afterwards, which breaks monotonic constraints.
    """

    linear_loss, boosting_loss = Loss.ABSOLUTE_ERROR, BoostingLoss.ABSOLUTE_ERROR
    network_gradient = staticmethod(partial(error_gradient, absolute=True))
    power, average = 1, "median"

    def bound_derivatives(self, data: TrainingSet) -> tuple[float, float]:
        """Return the largest gradient and hessian of the smoothed absolute error in boosting."""
        return measure_spread(data), 1 / SMOOTHING

    def fit_tree_intercept(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the weighted median of `y`, of shape (1,), from which boosting starts."""
        return np.quantile(y, [0.5], weights=weights, method="inverted_cdf").astype(np.float64)

    def make_lightgbm_params(self) -> dict[str, Any]:
        """Return the parameters that make LightGBM take the gradients of `make_derivatives`."""
        return {"objective": "custom"}

    def make_derivatives(self, data: TrainingSet, rows: np.ndarray, xp: Any) -> Derivatives:
        """Return the function from the scores of `rows` to their gradients and hessians."""
        spread, y = measure_spread(data), to_device(data.host_y[rows], xp)
        weights = 1 if data.weights is None else to_device(data.weights[rows], xp)

        def differentiate(scores: Array) -> tuple[Array, Array]:
            residuals = scores.astype(np.float32) - y
            hessians = weights * weigh_residuals(residuals, spread)
            return residuals * hessians, hessians

        return differentiate


def compute_residuals(data: TrainingSet) -> np.ndarray:
    """Return what is left to learn of a number: the centred `y`, less any initial scores."""
    if data.features.initial_scores is None:
        return data.host_y
    return data.host_y - data.features.get_on_host("initial_scores")[:, 0]


def measure_spread(data: TrainingSet, residuals: np.ndarray | None = None) -> float:
    """Return the mean absolute residual: the scale of a long-tailed target's typical errors."""
    residuals = compute_residuals(data) if residuals is None else residuals
    return max(float(np.average(np.abs(residuals), weights=data.weights)), 1e-6)


def is_regression(target: Target | None) -> bool:
    """Return whether `target` is a number. None stands for classes."""
    return isinstance(target, Numbers)


def get_loss(target: Target) -> LogLoss | SquaredError:
    """Return the training loss for this kind of target."""
    if not isinstance(target, Numbers):
        return LogLoss(target.n_outputs)
    return AbsoluteError() if target.loss == "absolute" else SquaredError()
