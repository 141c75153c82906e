"""What the report says of a regressor: its errors, the coverage of its intervals, and segments."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mc3_gpu._after_fit.inspection.synthetic import MIN_ROWS
from mc3_gpu._after_fit.report.scores import Estimate, Metric, ScoredRows
from mc3_gpu._after_fit.report.tables import N_MISTAKES, Records
from mc3_gpu._device import to_host
from mc3_gpu._target import Numbers
from mc3_gpu._utils.warn import ignore_warnings

COVERAGES, MAIN_COVERAGE = (0.5, 0.8, 0.9, 0.95), 0.9
THIRDS = ("Lowest third", "Middle third", "Highest third")


@dataclass(eq=False, kw_only=True)
class PredictedRows(ScoredRows):
    """Rows whose one output and whose labels are numbers in the user's unit.

    Test rows have prediction intervals (rows, 2) by coverage, as `bounds`. Out-of-fold rows have
    none, since the intervals were fitted to cover those, and neither has a distilled model.
    """

    target: Numbers
    bounds: dict[float, np.ndarray] = field(default_factory=dict)

    template = "numbers.html"
    output_name, stratum_name = "prediction", "decile"

    @classmethod
    def from_model(cls, model: Any, table: Any, **fields: Any) -> Self:
        """Build from `fields`, and add the prediction intervals that the model can give."""
        rows = cls(**fields, target=model._state.target)
        if table is not None and hasattr(model, "predict_interval"):
            # The page has a section on drift. A fit on very few rows refuses a high coverage.
            with ignore_warnings(), suppress(ValueError):
                for coverage in COVERAGES:
                    rows.bounds[coverage] = to_host(model.predict_interval(table, coverage))
        return rows

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), bounds={c: b[rows] for c, b in self.bounds.items()})

    def make_baseline(self, model: Any, training: Self | None) -> Self:
        """Return these rows as predicted by the training target's best constant."""
        return replace(self, outputs=self.target.decode(np.zeros(self.outputs.shape)), bounds={})

    @property
    def errors(self) -> np.ndarray:
        """Each row's prediction minus its actual value."""
        return self.outputs[:, 0] - self.labels

    @property
    def loss_name(self) -> str:
        return self.target.loss_name.upper()

    def row_losses(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's squared, absolute or squared log error under `outputs`."""
        pair = np.stack([outputs[:, 0], self.labels])
        predicted, actual = np.log1p(pair) if self.target.loss == "log" else pair
        return np.abs(predicted - actual) ** self.target.power

    def scale_loss(self, mean: Any) -> Any:
        """Convert a mean of `row_losses` to its metric, taking the root of squared errors."""
        return np.maximum(mean, 0) ** (1 / self.target.power)

    @staticmethod
    def measure_change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return each row's absolute difference between two predictions (n, 1)."""
        return np.abs(after - before)[:, 0]

    def compute_scores(
        self, only: Collection[str] = (), intervals: bool = True
    ) -> dict[str, Estimate]:
        """Return the regression metrics by name, or `only` some, with any `intervals`."""
        errors, losses = self.errors, self.row_losses(self.outputs)
        centred = self.labels - np.average(self.labels, weights=self.weights)

        def r2(w: np.ndarray) -> float:
            total = w @ (centred - w @ centred / w.sum()) ** 2
            return 1 - w @ errors**2 / total if np.ptp(self.labels[w > 0]) else np.nan

        own: dict[str, Metric] = {self.loss_name: lambda w: self.scale_loss(w @ losses / w.sum())}
        metrics = own | {
            "RMSE": lambda w: np.sqrt(w @ errors**2 / w.sum()),
            "MAE": lambda w: w @ np.abs(errors) / w.sum(),
            "R²": r2,
            "Mean error": lambda w: w @ errors / w.sum(),
        }
        limits = {"R²": (-np.inf, 1.0), "Mean error": (-np.inf, np.inf)}
        return {
            name: self.bootstrap(each, self.n_resamples * intervals, limits.get(name, (0, np.inf)))
            for name, each in metrics.items()
            if not only or name in only
        }

    def score_intervals(self, coverage: float = MAIN_COVERAGE) -> dict[str, Any]:
        """Return how many rows the intervals of that `coverage` hold, and their mean width."""
        low, high = self.bounds[coverage].T
        covered = self.estimate_proportion((low <= self.labels) & (self.labels <= high))
        return {"coverage": coverage, "covered": covered, "width": (high - low).mean()}

    def describe(
        self, model: Any, baseline: Self, segments: dict[Any, dict[str, np.ndarray]]
    ) -> dict[str, Any]:
        """Return the template's variables on intervals, segments and the largest errors."""
        order = np.argsort(self.outputs[:, 0], kind="stable")
        thirds = zip(THIRDS, np.array_split(order, len(THIRDS)), strict=True)
        worst = np.argsort(-self.row_losses(self.outputs), kind="stable")[:N_MISTAKES]
        return {
            "constant": baseline.outputs[0, 0],
            "intervals": {coverage: self.score_intervals(coverage) for coverage in self.bounds},
            "thirds": tabulate_segments(self, {name: rows for name, rows in thirds if len(rows)}),
            "segments": {name: tabulate_segments(self, each) for name, each in segments.items()},
            "mistakes": [
                {"position": i, "row": self.names[i], "error": error, "cells": []}
                | {"actual": self.labels[i], "predicted": self.outputs[i, 0]}
                for i, error in zip(worst, self.errors[worst], strict=True)
                if error
            ],
        }


def tabulate_segments(rows: PredictedRows, segments: dict[str, np.ndarray]) -> Records:
    """Return the means, errors and coverage in each segment, and its `weakness`.

    The `baseline` is the error of the segment's own best constant. `weakness` is how far the error
    lies above that of all rows, in lengths of its interval's lower half. For privacy, a segment of
    very few rows shows no actual mean.
    """
    records = []
    overall = rows.compute_scores(only=[rows.loss_name], intervals=False)[rows.loss_name].value
    for name, members in segments.items():
        part, record = rows.take(members), {"name": name, "rows": len(members)}
        target, hidden = part.target, np.nan if len(part) < MIN_ROWS else 0.0
        constant = target.decode(target.fit_prior(target.encode(part.labels), part.weights))
        losses = part.row_losses(np.tile(constant, (len(part), 1)))
        error = part.compute_scores(only=[part.loss_name])[part.loss_name]
        error = Estimate(np.nan) if np.isnan(hidden) else error
        margin = np.maximum(error.value - error.low, 1e-9 * overall or 1)
        record |= {"error": error, "weakness": (error.value - overall) / margin}
        record["baseline"] = part.scale_loss(np.average(losses, weights=part.weights)) + hidden
        record["actual"] = np.average(part.labels, weights=part.weights) + hidden
        record["predicted"] = np.average(part.outputs[:, 0], weights=part.weights)
        records.append(record | (part.score_intervals() if MAIN_COVERAGE in part.bounds else {}))
    return records
