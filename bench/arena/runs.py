"""Fits one set on one thread, and keeps the scores and every member's predictions."""

from __future__ import annotations

import time
import warnings
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from bench.datasets import Split, read_table, splits
from bench.records import scores
from mc3_gpu import MC3RClassifier

COMMON = {"device": "cpu", "n_jobs": 1, "random_state": 0}
# For sets that come without a split of their own.
MAX_ROWS, FOLDS = 20_000, 4


def split_of(path: Path) -> Split:
    X, y = read_table(path)
    if "is_test" not in X:
        return next(splits(path, MAX_ROWS, FOLDS, 1))
    test = X.pop("is_test").to_numpy(bool)
    return Split(path.stem, 0, X[~test], y[~test], X[test], y[test])


def error(y: np.ndarray, proba: np.ndarray) -> float:
    """TabArena's measure: 1 - AUC for two classes, and log loss for more."""
    found = scores(y, proba)
    return 1 - found["auc"] if proba.shape[1] == 2 else found["log_loss"]


class StoppedLightGbm:
    """LightGBM as users run it: its defaults, stopped early on a tenth of the rows."""

    def fit(self, X: Any, y: np.ndarray) -> None:
        X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0)
        held = lightgbm.Dataset(X_held, y_held)
        many = {"objective": "multiclass", "num_class": int(max(y.max(), y_held.max())) + 1}
        params = many if many["num_class"] > 2 else {"objective": "binary"}
        self.booster = lightgbm.train(
            params | {"num_threads": 1, "verbosity": -1},
            lightgbm.Dataset(X, y),
            10_000,
            [held],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        proba = self.booster.predict(X, num_threads=1)
        return np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba


def run(split: Split, preset: str, params: dict[str, Any], cache: Path) -> dict[str, Any]:
    model: Any = StoppedLightGbm()
    if preset == "default":  # which also suits a release without presets
        model = MC3RClassifier(**COMMON | params)
    elif preset != "lightgbm":
        model = MC3RClassifier.preset(preset, **COMMON | params)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        model.fit(split.X_train, split.y_train)
        fitted = time.process_time()
        proba = model.predict_proba(split.X_test)
        times = {"cpu_seconds": fitted - start, "predict_seconds": time.process_time() - fitted}
        depth, members = ({}, {}) if preset == "lightgbm" else _members(model, split)
    cache.parent.mkdir(parents=True, exist_ok=True)
    np.savez(cache, y_train=split.y_train, y_test=split.y_test, proba=proba, **members)
    found = scores(split.y_test, proba)
    return {
        "classes": proba.shape[1],
        "error": error(split.y_test, proba),
        **{name: found[name] for name in ("log_loss", "accuracy")},
        **times,
        **depth,
    }


def _members(model: MC3RClassifier, split: Split) -> tuple[dict[str, int], dict[str, Any]]:
    """The model's depth, and each member's predictions and seconds."""
    board = model.leaderboard().set_index(["level", "learner"])
    arrays = {"folds": model.folds_}
    for (level, name), test in model.learner_proba(split.X_test).items():
        arrays[f"oof/{level}/{name}"] = model.oof_learner_proba_[level, name]
        arrays[f"test/{level}/{name}"] = test
        arrays[f"seconds/{level}/{name}"] = board["seconds"][level, name]
    used = int(max(level for level, _ in board.index[board["weight"] != 0]))
    return {"levels_fitted": model.n_levels_, "levels_used": used}, arrays
