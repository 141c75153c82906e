"""Fits one set on one thread, and keeps the scores and every member's predictions."""

from __future__ import annotations

import time
import warnings
from pathlib import Path
from typing import Any

import lightgbm  # noqa: F401  (so that loading it is not charged to the first fit)
import numpy as np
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


def run(split: Split, preset: str, params: dict[str, Any], cache: Path) -> dict[str, Any]:
    params = COMMON | params
    plain = preset == "default"  # which also suits a release without presets
    model = MC3RClassifier(**params) if plain else MC3RClassifier.preset(preset, **params)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        model.fit(split.X_train, split.y_train)
        fitted = time.process_time()
        proba = model.predict_proba(split.X_test)
        times = {"cpu_seconds": fitted - start, "predict_seconds": time.process_time() - fitted}
        members = model.learner_proba(split.X_test)
    board = model.leaderboard().set_index(["level", "learner"])
    arrays = {"y_train": split.y_train, "y_test": split.y_test, "folds": model.folds_}
    for (level, name), test in members.items():
        arrays[f"oof/{level}/{name}"] = model.oof_learner_proba_[level, name]
        arrays[f"test/{level}/{name}"] = test
        arrays[f"seconds/{level}/{name}"] = board["seconds"][level, name]
    cache.parent.mkdir(parents=True, exist_ok=True)
    np.savez(cache, **arrays)
    return {
        "classes": proba.shape[1],
        "error": error(split.y_test, proba),
        **{name: scores(split.y_test, proba)[name] for name in ("log_loss", "accuracy")},
        **times,
        "levels_fitted": model.n_levels_,
        "levels_used": int(max(level for level, _ in board.index[board["weight"] != 0])),
    }
