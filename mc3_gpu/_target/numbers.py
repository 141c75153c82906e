"""The target of regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host_together
from mc3_gpu._target import linear_blend
from mc3_gpu._target.base import Target, subsample_for_calibration
from mc3_gpu._target.linear_blend import LinearBlend
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._utils.serializable import serializable

LOSSES = {
    "mean_absolute_error": "absolute",
    "median_absolute_error": "absolute",
    "mean_squared_log_error": "log",
    "root_mean_squared_log_error": "log",
}
"""The metrics of scikit-learn that are not served with squared error."""
# These metrics refuse a prediction of 0, so none is below this fraction of the target's mean.
DEVIANCES, MIN_POSITIVE = ("mean_poisson_deviance", "mean_gamma_deviance"), 1e-2
N_STRATA, MIN_STRATUM_ROWS = 10, 10
# A target is piled up against its minimum if the lower quartile is within this many interquartile
# ranges of it. That is 0 with many zeros, 0.26 for an exponential and 0.5 for a uniform target.
PILED_UP = 1 / 3
# Target encodings, and the search for derived columns, clip this fraction of rows at each end.
CLIPPED = 0.005
# An offset is shrunk as if this many more rows had followed the model.
OFFSET_PRIOR_ROWS = 2.0


@serializable("numbers")
@dataclass(frozen=True)
class Numbers(Target):
    """`y` is the standardised target in float32, and a prediction (n, 1) estimates it.

    The strata are quantile bins, and the link is the identity. `Target` documents the methods.
    """

    loss: str = "squared"
    """One of "squared", "absolute" and "log": the squared error of log(1 + target)."""
    centre: float = 0.0
    scale: float = 1.0
    """`y` is (target - centre) / scale, where the target is log(1 + target) under "log"."""
    edges: tuple[float, ...] = ()
    """The values of `y` that separate the strata."""
    lowest: float | None = None
    """The least prediction in the user's unit, if the target has an evident lower limit."""

    n_outputs = 1
    blend_type = LinearBlend
    needs_every_stratum = False
    has_private_labels = True

    @classmethod
    def fit(cls, values: np.ndarray, weights: np.ndarray | None, scoring: Any) -> Numbers:
        """Choose the loss for `scoring`, and fit the scale of `values` (n,) in the user's unit.

        Raises ValueError for values that cannot be learnt, such as a constant.
        """
        metric = get_metric_name(scoring)
        target = cls(LOSSES.get(metric, "squared"))
        target.check(values)
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
        least = float(values.min())
        if least == values.max():
            rows = "it has 1 sample" if len(values) == 1 else f"every row has {least:g}"
            raise ValueError(
                f"y is constant ({rows}), so there is nothing to learn. Check the target column."
            )
        low, high = np.quantile(values, [0.25, 0.75])
        floor = float(np.partition(values, 1)[:2].mean())  # not the private value of a single row
        limits = [floor] * bool(low - least <= PILED_UP * (high - low) * (1 + 1e-6))
        limits += [0.0] * (target.loss == "log")
        limits += [MIN_POSITIVE * float(values.mean())] * (metric in DEVIANCES)
        return replace(target._fit_scale(values, weights), lowest=max(limits, default=None))

    def _fit_scale(self, values: np.ndarray, weights: np.ndarray | None) -> Numbers:
        """Return a target under which the best constant is 0 and has a mean loss of 1."""
        own = np.log1p(values) if self.loss == "log" else values
        centre = self._fit_constant(own, weights)
        largest = float(np.abs(own - centre).max()) or 1.0  # so that no square overflows
        loss = np.average(np.abs((own - centre) / largest) ** self.power, weights=weights)
        scale = largest * float(loss ** (1 / self.power)) or 1.0
        target = replace(self, centre=centre, scale=scale)
        bins = min(N_STRATA, max(2, len(values) // MIN_STRATUM_ROWS))
        edges = np.quantile(target.encode(values), np.arange(1, bins) / bins, method="lower")
        return replace(target, edges=tuple(np.unique(edges).tolist()))

    def check(self, values: np.ndarray) -> None:
        """Raise if any of `values` is missing or infinite, or negative under log error."""
        problems = {
            "missing (NaN)": (np.isnan(values), "Drop those rows."),
            "infinite": (np.isinf(values), "Drop those rows, or correct them."),
            "negative": (
                (values < 0) & (self.loss == "log"),
                "Log error needs values of 0 or more: correct them, or choose another `scoring`.",
            ),
        }
        for kind, (found, remedy) in problems.items():
            if found.any():
                raise ValueError(
                    f"y is {kind} in {found.sum():,} of {len(values):,} rows, first at position "
                    f"{found.argmax()}. {remedy}"
                )

    @property
    def power(self) -> int:
        """The loss is the absolute error of `y` to this power."""
        return 1 if self.loss == "absolute" else 2

    @property
    def score_names(self) -> tuple[str, ...]:
        """RMSE, MAE and R², preceded by RMSLE under log error."""
        return ("rmsle",) * (self.loss == "log") + ("rmse", "mae", "r2")

    @property
    def loss_name(self) -> str:
        """The name of the metric that the loss stands for: "rmse", "mae" or "rmsle"."""
        return {"squared": "rmse", "absolute": "mae", "log": "rmsle"}[self.loss]

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Standardise numbers in the user's unit to float32, after log1p under log error."""
        values = np.asarray(labels, np.float64)
        values = np.log1p(values) if self.loss == "log" else values
        return ((values - self.centre) / self.scale).astype(np.float32)

    def decode(self, prediction: Array) -> Array:
        """Convert a prediction to float64 in the user's unit, and no lower than any `lowest`."""
        values = self.decode_labels(prediction)
        return values if self.lowest is None else values.clip(self.lowest, None)

    def decode_labels(self, y: Array) -> Array:
        """Invert `encode`, in float64. Unlike `decode`, this has no lower limit."""
        xp, values = array_namespace(y), y.astype(np.float64) * self.scale + self.centre
        if self.loss == "log":
            values = xp.expm1(xp.minimum(values, 700.0))  # more would overflow
        # Rounding must not turn a zero into a small negative number, which some metrics refuse.
        return xp.where(xp.abs(values) < 2e-7 * abs(self.centre), 0.0, values)

    @property
    def n_strata(self) -> int:
        return N_STRATA

    def stratify(self, y: np.ndarray) -> np.ndarray:
        """Return each row's quantile bin of the encoded target `y`."""
        return np.searchsorted(np.array(self.edges, np.float32), y).astype(np.int32)

    def predict_strata(self, prediction: Array) -> Array:
        """Bin the predictions by their own quantiles, since they spread less than the target."""
        xp, values = array_namespace(prediction), prediction[:, 0]
        edges = xp.sort(values)[xp.arange(1, N_STRATA) * (len(values) - 1) // N_STRATA]
        return xp.searchsorted(edges, values).astype(np.int32)

    def to_raw_scores(self, prediction: Array, /) -> Array:
        """Return `prediction` unchanged: the link is the identity."""
        return prediction

    def to_prediction(self, raw_scores: Array) -> Array:
        """Return `raw_scores` unchanged: the link is the identity."""
        return raw_scores

    def fit_prior(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the weighted mean (1,) of `y`, or under absolute error its median."""
        return np.array([self._fit_constant(y, weights)], np.float32)

    def _fit_constant(self, values: np.ndarray, weights: np.ndarray | None) -> float:
        """Return the weighted mean of `values`, or under absolute error their weighted median."""
        values = values.astype(np.float64)
        weights = weights.astype(np.float64) if weights is not None and weights.any() else None
        if self.loss == "absolute":
            return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
        return float(np.average(values, weights=weights))

    @property
    def placeholder(self) -> float:
        """The encoded target's centre, 0, which fills the rows that have no prediction."""
        return 0.0

    def row_losses(self, prediction: Array, /, y: Array, w: Array) -> Array:
        """Return each row's squared or absolute error times its weight, as float64 (n,)."""
        return abs(prediction[:, 0].astype(np.float64) - y) ** self.power * w

    def leaderboard_scores(self, prediction: Array, rows: EvaluationSet, /) -> dict[str, float]:
        """Compute the metrics in `score_names`, in the user's unit."""
        xp = array_namespace(prediction)
        predicted, actual = self.decode(prediction[:, 0]), self.decode_labels(rows.y)
        errors = predicted - actual
        parts = [errors**2, abs(errors), (actual - rows.mean(actual)) ** 2]
        if self.loss == "log":
            parts.append((xp.log1p(predicted) - xp.log1p(actual)) ** 2)
        squared, absolute, variance, *log = rows.means(xp.stack(parts))
        r2 = 1 - squared / variance if variance else 0.0
        scores = [*(each**0.5 for each in log), squared**0.5, absolute, r2]
        return dict(zip(self.score_names, scores, strict=True))

    def disagreement(self, predictions: list[Array]) -> Array:
        """Return the standard deviation of the members' predictions."""
        return array_namespace(predictions[0]).stack([p[:, 0] for p in predictions]).std(axis=0)

    def fit_calibration(
        self, scores: list[Array], y: Array, w: Array, base: Array, *, fit_bias: bool
    ) -> LinearBlend:
        """Regress `y - base` linearly on `scores`, with an intercept if `fit_bias`."""
        xp = array_namespace(y)
        stack, y, w, base = to_host_together([xp.stack([s[:, 0] for s in scores]), y, w, base])
        *weights, bias = linear_blend.fit_linear(stack, y - base, w, self.power, fit_bias).tolist()
        return LinearBlend(weights, to_device((base + bias).astype(np.float32), xp))

    def mixture_terms(self, predictions: list[Array], rows: Array, y: Array) -> Array:
        """Return each member's error in each row, shape (members, rows)."""
        return array_namespace(y).stack([each[rows, 0] for each in predictions]) - y

    def mixture_losses(self, terms: np.ndarray) -> np.ndarray:
        """Return each row's squared or absolute error, from its signed error in `terms`."""
        return np.abs(terms) ** self.power

    def fit_mixture(self, terms: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Return the members' convex weights with the least loss, from their errors `terms`."""
        return linear_blend.fit_convex_weights(terms, w, self.power)

    def fit_final_map(
        self,
        predictions: list[Array],
        weights: list[float],
        eligible: np.ndarray,
        rows: np.ndarray,
        evaluation: EvaluationSet,
        prior: Array,
    ) -> LinearBlend:
        """Fit a slope and a shift for the weighted average of `predictions`, on `rows`."""
        index = to_device(subsample_for_calibration(rows, N_STRATA), array_namespace(prior))
        mixture = sum(w * each[index, 0] for each, w in zip(predictions, weights, strict=True) if w)
        sample = [mixture - prior, evaluation.y[index] - prior, evaluation.w[index]]
        mixture, y, w = to_host_together(sample)
        slope, shift = linear_blend.fit_final_line(mixture, y, w, self.power)
        return LinearBlend([slope], prior, shift)

    def meta_features(self, predictions: list[Array]) -> Array:
        """Return the members' predictions side by side."""
        return array_namespace(predictions[0]).concatenate(predictions, axis=1)

    @property
    def meta_feature_names(self) -> list[str]:
        return ["prediction"]

    def scale_meta_features(self, meta: Array) -> None:
        """Leave the predictions as they are, since `y` is standardised."""

    def coarsen(self, y: np.ndarray, rows: np.ndarray) -> tuple[Target, np.ndarray]:
        """Clip the extremes of `y`, so that no few rows decide a mean, and use squared error."""
        known = y[rows].astype(np.float64)
        median = np.median(known)
        varied = np.r_[known[known != median], median]  # where most rows are 0, some must stay
        low, high = np.quantile(varied, [CLIPPED, 1 - CLIPPED])
        limits = min(low, median), max(high, median)
        target = Numbers()._fit_scale(known.clip(*limits), None)
        return target, target.encode(y.astype(np.float64).clip(*limits))

    def restrict(self, y: np.ndarray) -> tuple[Target, np.ndarray]:
        """Return this target and `y` unchanged: no sample can lack the single output."""
        return self, y

    def encoding_targets(self, y: np.ndarray) -> np.ndarray:
        """Return `y` as the only row (1, n) whose means a target encoding holds."""
        return y[None]

    def encoding_residuals(self, y: np.ndarray, raw_scores: np.ndarray) -> np.ndarray:
        """Return `y` less the predictions `raw_scores`, of shape (1, n)."""
        return y - raw_scores.T

    def encoding_variance(self, values: Array, w: Array, mean: Array) -> Array:
        """Return the weighted variance of `values` about `mean`."""
        return ((values - mean) ** 2 * w).sum() / w.sum()

    def bias_z_score(self, prediction: np.ndarray, y: np.ndarray, w: np.ndarray) -> float:
        """Return the z-score of the mean error or, under absolute error, of the mean sign."""
        errors = y - prediction[:, 0]
        slopes = w * (np.sign(errors) if self.loss == "absolute" else errors)
        return float(abs(slopes.sum()) / np.sqrt(slopes @ slopes + 1e-30))

    def fit_offset(self, prediction: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Return the mean or median error (1,), shrunk towards 0 if the rows are few."""
        return self.fit_prior(y - prediction[:, 0], w) * len(y) / (len(y) + OFFSET_PRIOR_ROWS)

    def apply_offset(self, prediction: Array, offset: Array) -> Array:
        """Add `offset` to every row of `prediction`."""
        return prediction + offset


def get_metric_name(scoring: Any) -> str:
    """Return the name of the metric behind a scorer or a scorer's name, such as "r2"."""
    if isinstance(scoring, str):
        return scoring.removeprefix("neg_")
    return getattr(getattr(scoring, "_score_func", None), "__name__", "")  # there is no public way
