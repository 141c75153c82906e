"""Conformal prediction intervals for a number, from out-of-fold residuals.

Each residual is divided by its row's expected error, which small boosted trees learn from the table
and which grows where the members disagree. The quantiles of these ratios are kept for several bins
of the prediction, so intervals follow a skewed target and cover low and high predictions alike.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host, to_host_together
from mc3_gpu._learners.base import Model
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._method.crossfit.folds import draw_stratified
from mc3_gpu._method.views.formulas import bin_by_quantile, score_bins
from mc3_gpu._tables.features.features import Features, TypedColumns
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._target import Numbers
from mc3_gpu._utils.serializable import serializable

MAX_ROWS, MAX_CELLS, MAX_COLUMNS = 20_000, 10_000_000, 24
# With fewer rows, every row has the same expected error.
MIN_MODEL_ROWS, MODEL_FOLDS = 200, 3
SMALL_MODEL = {"max_iter": 150, "learning_rate": 0.1, "max_leaf_nodes": 8, "min_samples_leaf": 30}
# Residuals below this fraction of their mean size count alike, which keeps their logarithms finite.
SMALL_RESIDUAL = 0.03
# From so many rows there are so many bins. Each third of the predictions has bins of its own.
BINS = {0: 1, 600: 3, 2_400: 6, 3_600: 9}
TAIL_FRACTIONS = np.r_[np.arange(0.5, 0.1, -0.005), np.geomspace(0.1, 5e-4, 240), 0]


@serializable("error_model")
@dataclass(eq=False)
class ErrorModel:
    """Fold models of the logarithm of a residual's size, less `centre`."""

    columns: list[int]
    categories: tuple[int, ...]
    models: list[Model]
    centre: float

    @classmethod
    def fit(
        cls, data: TrainingSet, prediction: np.ndarray, residuals: np.ndarray
    ) -> tuple[ErrorModel, np.ndarray]:
        """Return the model, and each row's expected error (n,) from a fold that left it out."""
        sizes = np.log(np.abs(residuals) + SMALL_RESIDUAL * np.abs(residuals).mean() + 1e-12)
        y, features = (sizes - sizes.mean()).astype(np.float32), data.features
        model, held_out = cls([], (), [], float(sizes.mean())), np.zeros(len(y))
        parts = draw_stratified(MODEL_FOLDS, data.strata, data.groups, data.seed)
        if len(y) >= MIN_MODEL_ROWS and parts.any() and features.table_categories:
            strength = score_bins(bin_by_quantile(to_host(features.table_raw).T), y[None])
            model.columns = np.argsort(-strength, kind="stable")[:MAX_COLUMNS].tolist()
            counts = [features.table_categories[column] for column in model.columns]
            model.categories = (0, *(count * (count <= MAX_INDICATORS) for count in counts))
            own = model._build_features(features, data.to_device(prediction[:, None]))
            tests = [parts == number for number in np.unique(parts)]
            folds = [Fold(k, np.flatnonzero(~t), np.flatnonzero(t)) for k, t in enumerate(tests)]
            rows = TrainingSet(own, y, Numbers(), seed=data.seed)
            device = "cpu" if data.xp is np else "cuda"
            learner = resolve_learner("boosting", "auto", device, target=rows.target)
            for fold, fit in zip(
                folds, learner.fit(rows, folds, [SMALL_MODEL], Budget())[0], strict=True
            ):
                model.models.append(fit.model)
                held_out[fold.test] = to_host(fit.held_out)[:, 0]
        return model, np.exp(held_out + model.centre)

    def predict(self, features: Features, prediction: Array) -> Array:
        """Return the expected error (n,) of `prediction` (n, 1) for the rows of `features`."""
        own, sizes = self._build_features(features, prediction), features.xp.zeros(len(features))
        for model in self.models:
            sizes += model.predict(own)[:, 0] / len(self.models)
        return features.xp.exp(sizes + self.centre)

    def _build_features(self, features: Features, prediction: Array) -> Features:
        """Put the prediction before the chosen columns of the table."""
        columns = features.table_raw[:, to_device(np.array(self.columns, np.int64), features.xp)]
        raw = features.xp.concatenate([prediction.astype(np.float32), columns], axis=1)
        raw = features.xp.ascontiguousarray(raw)
        return Features(raw, raw[:, :0], self.categories)


@serializable("residual_quantiles")
@dataclass(eq=False)
class ResidualQuantiles:
    """Ever wider intervals for each bin of the prediction, in units of the expected error."""

    edges: np.ndarray
    """The predictions that separate the bins."""
    bounds: np.ndarray
    """The intervals' ends, shape (bins, intervals, 2)."""
    coverage: np.ndarray
    """What each interval covered out of fold, shape (bins, intervals)."""
    n_rows: float
    """How many rows of equal weight the held-out rows are worth."""

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(
        cls, prediction: np.ndarray, scale: np.ndarray, y: np.ndarray, w: np.ndarray, least: float
    ) -> ResidualQuantiles:
        """Collect the quantiles from arrays of shape (n,). No bound will be below `least`."""
        count = max(bins for rows, bins in BINS.items() if rows <= _count_rows(w))
        edges = np.unique(np.quantile(prediction, np.arange(1, count) / count, method="lower"))
        edges = edges[edges < prediction.max()]
        bins, ratios = np.searchsorted(edges, prediction), (y - prediction) / scale
        bounds, coverage = [], []
        for rows in (np.flatnonzero(bins == number) for number in range(len(edges) + 1)):
            own, weights, at_least = ratios[rows], w[rows], y[rows] <= least
            lower, upper = (
                sign
                * np.quantile(sign * own, TAIL_FRACTIONS, weights=weights, method="inverted_cdf")
                for sign in (1, -1)
            )
            # Where many rows are 0, an interval starts at 0 rather than just above it.
            lower[np.average(at_least, weights=weights) > TAIL_FRACTIONS] = -np.inf
            lower, upper = lower.clip(None, 0), upper.clip(0, None)  # it holds the prediction
            covered = (own >= lower[:, None]) & ((own <= upper[:, None]) | at_least)
            # The rows that mark the two ends are covered by construction; a new row may not be.
            n = _count_rows(weights)
            coverage.append((covered @ weights / weights.sum() * n - 1) / (n + 1))
            bounds.append(np.stack([lower, upper], axis=1))
        return cls(edges, np.array(bounds), np.array(coverage), _count_rows(w))

    def find_bounds(self, coverage: Any) -> np.ndarray:
        """Return each bin's narrowest interval that has this coverage, shape (bins, 2)."""
        if isinstance(coverage, bool) or not (
            isinstance(coverage, Real) and 0 < float(coverage) < 1
        ):
            raise ValueError(f"coverage={coverage!r} is not a fraction. Use one such as 0.9.")
        wanted = float(coverage)
        if (needed := math.ceil(round((1 + wanted) / (1 - wanted), 4))) > self.n_rows + 1e-6:
            raise ValueError(
                f"coverage={coverage} needs {needed:,} held-out rows, and the model has "
                f"{self.n_rows:,.0f}. Ask for less, or fit on more rows."
            )
        enough = self.coverage >= wanted
        own = self.bounds[np.arange(len(enough)), enough.argmax(axis=1)]
        widest = self.bounds[..., 0].min(), self.bounds[..., 1].max()  # for a bin with too few rows
        return np.where(enough.any(axis=1, keepdims=True), own, widest)


@serializable("intervals")
@dataclass(eq=False)
class Intervals:
    """What `predict_interval` needs beside the cascade that it was fitted for."""

    error_model: ErrorModel
    quantiles: ResidualQuantiles

    @classmethod
    def fit(cls, cascade: Cascade, report: Report, data: TrainingSet) -> Intervals:
        """Fit on the out-of-fold predictions in `report`, whose rows are those of `data`."""
        target, width = cascade.target, max(1, data.features.table_raw.shape[1])
        assert isinstance(target, Numbers)
        rows = np.flatnonzero(~np.isnan(to_host(report.oof)[:, 0]))
        rows = subsample(rows, data.strata, min(MAX_ROWS, MAX_CELLS // width), data.seed)
        index, sample = data.to_device(rows), data.take(rows)
        # Only level 1 predicts every held-out row.
        oofs = [report.learner_oof[1, member.name] for member in cascade.first_level_in_use]
        spread = target.disagreement([data.xp.asarray(oof)[index] for oof in oofs])
        prediction, disagreement = to_host_together([data.xp.asarray(report.oof)[index, 0], spread])
        y = sample.host_y.astype(np.float64)
        model, expected = ErrorModel.fit(sample, prediction, y - prediction)
        least = -np.inf if target.lowest is None else target.encode(np.array([target.lowest]))[0]
        w = np.ones(len(rows)) if sample.weights is None else sample.weights.astype(np.float64)
        scale = np.hypot(expected, disagreement)
        return cls(model, ResidualQuantiles.fit(prediction, scale, y, w + 1e-30, least))

    def predict(
        self, cascade: Cascade, encoded: Array, typed: TypedColumns | None, coverage: Any
    ) -> Array:
        """Return the lower and upper bounds (n, 2), in the user's unit, for encoded rows."""
        xp, bounds = array_namespace(encoded), self.quantiles.find_bounds(coverage)
        features = cascade.features(encoded, typed)
        prediction, _ = cascade.predict(features, cascade.used)
        expected = self.error_model.predict(features, prediction)
        # Means over the folds agree better than the out-of-fold predictions that set the quantiles,
        # and would make the intervals too narrow.
        members = [member.predict_with_one_fold(features) for member in cascade.first_level_in_use]
        scale = xp.hypot(expected, cascade.target.disagreement(members))
        bins = xp.searchsorted(to_device(self.quantiles.edges, xp), prediction[:, 0])
        return cascade.target.decode(prediction + scale[:, None] * to_device(bounds, xp)[bins])


def _count_rows(weights: np.ndarray) -> float:
    """Return Kish's effective sample size: how many rows of equal weight these are worth."""
    return float(weights.sum() ** 2 / (weights @ weights))
