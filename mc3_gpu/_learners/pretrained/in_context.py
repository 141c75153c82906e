"""TabICL, which learns from the training rows while it predicts: a fold's model is those rows."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

from mc3_gpu._device import Array, to_device, to_host
from mc3_gpu._learners.base import FoldFit, Params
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
# The library only numbers categories, and warns of a column with more. Ours come numbered.
MAX_CATEGORIES = 40
# One of its estimators holds 128 numbers for each cell, and about as many again on the way.
VALUES_PER_CELL = 256
# And 512 for each row, with the keys, queries and hidden layer that are made of them.
VALUES_PER_ROW = 8 * 512


@serializable("tabicl")
@dataclass(eq=False)
class InContext:
    """`rows` have the `columns` of the raw features, and `categorical` counts among those."""

    stays_on_host = True

    weights: Weights
    n_estimators: int
    columns: np.ndarray
    categorical: list[int]
    rows: np.ndarray
    labels: np.ndarray
    n_classes: int

    def predict(self, features: Features) -> Array:
        return self.output(features, prediction_threads.get())

    def output(self, features: Features, threads: int) -> Array:
        new, present = to_host(features.raw)[:, self.columns], np.unique(self.labels)
        proba = np.zeros((len(new), self.n_classes), np.float32)
        if len(present) == 1 or not (np.fmax.reduce(self.rows) > np.fmin.reduce(self.rows)).any():
            proba += np.bincount(self.labels, minlength=self.n_classes) / len(self.labels)
        else:
            path = self.weights.path()
            with torch_device(features.xp, threads) as device:
                proba[:, present] = self._by_library(new, path, device)
        return to_device(proba, features.xp)

    def _by_library(self, new: np.ndarray, path: Path, device: str) -> np.ndarray:
        """Nothing of it outlives the call. Its cache would take gigabytes for each fold."""
        from tabicl import TabICLClassifier

        estimator = TabICLClassifier(
            self.n_estimators, model_path=path, allow_auto_download=False, device=device
        ).fit(self._frame(self.rows), self.labels)
        parts = np.array_split(new, -(-len(new) // ROWS_AT_ONCE))
        return np.concatenate([estimator.predict_proba(self._frame(part)) for part in parts])

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, dtype=np.float64).astype(
            dict.fromkeys(self.categorical, "category")
        )


@serializable("sampled_view")
@dataclass(eq=False)
class Sampled:
    """The features as they are, and a word for the leaderboard on what the model left out."""

    notes: list[str]

    def transform(self, features: Features) -> Features:
        return features

    def describe(self, sources: list[str]) -> list[str]:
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

    def prepare(self, grid: list[Params], device: str) -> None:
        for params in self.fill_defaults(grid):
            for name in ("n_estimators", "max_rows", "max_columns"):
                value = params[name]
                if value is not self.defaults[name] and not _counts(value):
                    raise ValueError(
                        f"`tune` sets {name}={value!r} for 'tabicl'. Use a whole number from 1."
                    )
        super().prepare(grid, device)

    def check(self, weights: Weights) -> None:
        from tabicl import TabICLClassifier

        path = weights.path()
        try:
            trial = TabICLClassifier(1, model_path=path, allow_auto_download=False, device="cpu")
            trial.fit(np.eye(4), [0, 1, 0, 1]).predict_proba(np.eye(4))
        except MemoryError:
            raise
        except Exception as error:
            raise WeightsError(
                f"{str(path)!r} is no checkpoint of a TabICL classifier ({type(error).__name__}). "
                f"Download it again from {SOURCES[self.name].model} on the Hugging Face hub."
            ) from error

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        return 0 if self.on_host else self._bytes(shape, self.defaults) // 4

    def estimate_host_bytes(self, shape: Shape, params: Params, n_folds: int) -> int:
        return min(self.threads, n_folds) * self._bytes(shape, self.defaults | params)

    def _bytes(self, shape: Shape, params: Params) -> int:
        """The least that one fold needs. The library fits its batches into what is free."""
        rows = min(shape.n_rows, self._max_rows(params) + ROWS_AT_ONCE)
        # From a card, the library moves the cells' numbers to the host if it has to.
        columns = min(shape.n_columns, params["max_columns"]) if self.on_host else 0
        return 2 * self.weight_bytes() + 4 * rows * (VALUES_PER_ROW + columns * VALUES_PER_CELL)

    def _max_rows(self, params: Params) -> int:
        return params["max_rows"] or (CPU_ROWS if self.on_host else GPU_ROWS)

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        return [[fold] for fold in folds]

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        return [
            [self._fit_one(data, f, p, budget) for f in folds] for p in self.fill_defaults(grid)
        ]

    def _fit_one(self, data: TrainingSet, fold: Fold, params: Params, budget: Budget) -> FoldFit:
        budget.check()
        seed, features = data.fold_seed(fold), data.features
        rows = subsample(fold.train, data.strata, self._max_rows(params), seed)
        X, labels = to_host(features.raw[data.to_device(rows)]), data.host_y[rows]
        columns = _telling(X, labels, params["max_columns"], seed)
        counts = dict(enumerate(features.table_categories))
        model = InContext(
            self.weights(params),
            int(params["n_estimators"]),
            columns,
            [i for i, c in enumerate(columns.tolist()) if 0 < counts.get(c, 0) <= MAX_CATEGORIES],
            X[:, columns],
            labels,
            data.n_classes,
        )
        held_out = model.output(features.take(data.to_device(fold.test)), budget.threads)
        notes = [f"a sample of {self._max_rows(params):,} rows"] * (len(rows) < len(fold.train))
        notes += [f"{len(columns)} of {X.shape[1]:,} columns"] * (len(columns) < X.shape[1])
        return FoldFit(OnView(Sampled(notes), model) if notes else model, held_out)


def _counts(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _telling(X: np.ndarray, labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The positions of all columns, or of the `most` that a forest makes most use of."""
    if X.shape[1] <= most:
        return np.arange(X.shape[1])
    rows = subsample(np.arange(len(X)), labels, CPU_ROWS, seed)
    forest = ExtraTreesClassifier(50, min_samples_leaf=5, max_features=0.1, random_state=seed)
    forest.fit(X[rows], labels[rows])
    return np.sort(np.argsort(-forest.feature_importances_, kind="stable")[:most])
