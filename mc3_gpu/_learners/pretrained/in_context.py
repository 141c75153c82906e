"""The "tabicl" learner. TabICL learns in context, so a fitted model is its training rows."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

from mc3_gpu._device import Array, to_device, to_host
from mc3_gpu._learners.base import FoldFit, Grid, GridFits, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import OnView
from mc3_gpu._learners.pretrained.base import (
    ROWS_AT_ONCE,
    Pretrained,
    prediction_threads,
    torch_device,
)
from mc3_gpu._learners.pretrained.weights import SOURCES, Weights, WeightsError
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._utils.serializable import serializable

# Version 2 was pretrained on up to 48,000 rows and 100 columns. Its time grows with the square
# of the rows, so a CPU gets fewer.
GPU_ROWS, CPU_ROWS, MAX_COLUMNS = 48_000, 5_000, 100
# TabICL only assigns codes to categories, and warns of a column with more. Ours have codes already.
MAX_CATEGORIES = 40
# Each TabICL estimator holds 128 values per cell, and about as many temporary ones.
VALUES_PER_CELL = 256
# It also holds 512 values per row, plus the keys, queries and hidden layer computed from them.
VALUES_PER_ROW = 8 * 512


@serializable("tabicl")
@dataclass(eq=False)
class InContext:
    """The training rows that TabICL reads at each prediction.

    `rows` holds only the `columns` of `Features.raw`; `categorical` indexes the columns of `rows`.
    """

    stays_on_host = True

    weights: Weights
    n_estimators: int
    columns: np.ndarray
    categorical: list[int]
    rows: np.ndarray
    labels: np.ndarray
    n_classes: int

    def predict(self, features: Features) -> Array:
        """Run TabICL on the stored rows and the new ones, and return class probabilities."""
        return self.predict_proba(features, prediction_threads.get())

    def predict_proba(self, features: Features, threads: int) -> Array:
        """Return probabilities (n_rows, n_classes): the prior if labels or columns are constant."""
        new, present = to_host(features.raw)[:, self.columns], np.unique(self.labels)
        proba = np.zeros((len(new), self.n_classes), np.float32)
        if len(present) == 1 or not (np.fmax.reduce(self.rows) > np.fmin.reduce(self.rows)).any():
            proba += np.bincount(self.labels, minlength=self.n_classes) / len(self.labels)
        else:
            path = self.weights.path()
            with torch_device(features.xp, threads) as device:
                proba[:, present] = self._run_tabicl(new, path, device)
        return to_device(proba, features.xp)

    def _run_tabicl(self, new: np.ndarray, path: Path, device: str) -> np.ndarray:
        """Fit TabICL, predict `new` and discard it, as its cache would take gigabytes per fold."""
        from tabicl import TabICLClassifier

        estimator = TabICLClassifier(
            self.n_estimators, model_path=path, allow_auto_download=False, device=device
        ).fit(self._to_frame(self.rows), self.labels)
        parts = np.array_split(new, -(-len(new) // ROWS_AT_ONCE))
        return np.concatenate([estimator.predict_proba(self._to_frame(part)) for part in parts])

    def _to_frame(self, values: np.ndarray) -> pd.DataFrame:
        """Return `values` as a DataFrame whose categorical columns have that dtype."""
        dtypes = dict.fromkeys(self.categorical, "category")
        return pd.DataFrame(values, dtype=np.float64).astype(dtypes)


@serializable("sampled_view")
@dataclass(eq=False)
class Sampled:
    """A view that changes nothing, and tells the leaderboard that the model used a subsample."""

    notes: list[str]

    def transform(self, features: Features) -> Features:
        return features

    def describe(self, sources: list[str]) -> list[str]:
        """Return the leaderboard's notes on how many rows and columns were used."""
        return self.notes


class TabIcl(Pretrained):
    name = "tabicl"
    defaults = {
        "model": SOURCES["tabicl"].model,
        "n_estimators": 8,
        "max_rows": None,
        "max_columns": MAX_COLUMNS,
    }
    representation = "raw"
    takes_weights = False
    cost = 30.0

    def prepare(self, grid: Grid, device: str) -> None:
        """Raise ValueError for a count in `grid` that is no whole number; then locate weights."""
        for params in self.fill_defaults(grid):
            for name in ("n_estimators", "max_rows", "max_columns"):
                value = params[name]
                is_count = isinstance(value, Integral) and int(value) >= 1
                if value is not self.defaults[name] and not is_count:
                    raise ValueError(
                        f"`tune` sets {name}={value!r} for 'tabicl'. Use a whole number from 1."
                    )
        super().prepare(grid, device)

    def check_loads(self, weights: Weights) -> None:
        """Raise `WeightsError` unless TabICL can predict a tiny table with these weights."""
        from tabicl import TabICLClassifier

        path = weights.path()
        try:
            estimator = TabICLClassifier(
                1, model_path=path, allow_auto_download=False, device="cpu"
            )
            estimator.fit(np.eye(4), [0, 1, 0, 1]).predict_proba(np.eye(4))
        except MemoryError:
            raise
        except Exception as error:
            raise WeightsError(
                f"{str(path)!r} is no checkpoint of a TabICL classifier ({type(error).__name__}). "
                f"Download it again from {SOURCES[self.name].model} on the Hugging Face hub."
            ) from error

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Estimate one fold's GPU memory in float32 values, or return 0 on the CPU."""
        return 0 if self.on_host else self._estimate_fold_bytes(shape, self.defaults) // 4

    def estimate_host_bytes(self, shape: Shape, params: Params, n_folds: int) -> int:
        """Estimate the host memory of the folds that run at the same time."""
        return min(self.threads, n_folds) * self._estimate_fold_bytes(shape, self.defaults | params)

    def _estimate_fold_bytes(self, shape: Shape, params: Params) -> int:
        """Estimate the least memory that one fold needs. TabICL adapts its batches to the rest."""
        rows = min(shape.n_rows, self._max_rows(params) + ROWS_AT_ONCE)
        # On a GPU, TabICL offloads the per-cell values to the host if it has to.
        columns = min(shape.n_columns, params["max_columns"]) if self.on_host else 0
        return 2 * self.measure_weight_bytes() + 4 * rows * (
            VALUES_PER_ROW + columns * VALUES_PER_CELL
        )

    def _max_rows(self, params: Params) -> int:
        """Return the most training rows for one fold: `max_rows`, or this device's default."""
        return params["max_rows"] or (CPU_ROWS if self.on_host else GPU_ROWS)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """Make each fold a task of its own."""
        return [[fold] for fold in folds]

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Store a sample of each fold's training rows, and let TabICL predict its test rows."""
        grid = self.fill_defaults(grid)
        return [[self._fit_fold(data, fold, params, budget) for fold in folds] for params in grid]

    def _fit_fold(self, data: TrainingSet, fold: Fold, params: Params, budget: Budget) -> FoldFit:
        """Subsample one fold's rows and columns to TabICL's limits, and predict its test rows."""
        budget.check()
        seed, features = data.fold_seed(fold), data.features
        rows = subsample(fold.train, data.strata, self._max_rows(params), seed)
        X, labels = to_host(features.raw[data.to_device(rows)]), data.host_y[rows]
        columns = _select_informative_columns(X, labels, params["max_columns"], seed)
        counts = dict(enumerate(features.table_categories))
        model = InContext(
            self.get_weights(params),
            int(params["n_estimators"]),
            columns,
            [i for i, c in enumerate(columns.tolist()) if 0 < counts.get(c, 0) <= MAX_CATEGORIES],
            X[:, columns],
            labels,
            data.n_classes,
        )
        held_out = model.predict_proba(features.take(data.to_device(fold.test)), budget.threads)
        notes = [f"a sample of {self._max_rows(params):,} rows"] * (len(rows) < len(fold.train))
        notes += [f"{len(columns)} of {X.shape[1]:,} columns"] * (len(columns) < X.shape[1])
        return FoldFit(OnView(Sampled(notes), model) if notes else model, held_out)


def _select_informative_columns(
    X: np.ndarray, labels: np.ndarray, limit: int, seed: int
) -> np.ndarray:
    """Return the sorted indices of the `limit` columns, at most, that extra trees rank highest."""
    if X.shape[1] <= limit:
        return np.arange(X.shape[1])
    rows = subsample(np.arange(len(X)), labels, CPU_ROWS, seed)
    forest = ExtraTreesClassifier(50, min_samples_leaf=5, max_features=0.1, random_state=seed)
    forest.fit(X[rows], labels[rows])
    return np.sort(np.argsort(-forest.feature_importances_, kind="stable")[:limit])
