"""Scores of one method on one split, kept as JSON lines so that a run resumes."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from bench.datasets import Split
from bench.timing import timed


def score(y: np.ndarray, proba: np.ndarray) -> dict[str, float]:
    """Score probabilities of shape (rows, classes). Both AUCs are one-vs-rest macro averages."""
    proba = np.asarray(proba, np.float64).clip(1e-7)
    proba /= proba.sum(axis=1, keepdims=True)
    predicted = proba.argmax(axis=1)
    present = np.unique(y)
    return {
        "log_loss": float(log_loss(y, proba, labels=np.arange(proba.shape[1]))),
        "accuracy": float(np.mean(predicted == y)),
        "auc": float(np.mean([roc_auc_score(y == k, proba[:, k]) for k in present])),
        "hard_auc": float(np.mean([roc_auc_score(y == k, predicted == k) for k in present])),
        "f_score": float(f1_score(y, predicted, average="macro")),
    }


def evaluate(model: Any, split: Split) -> tuple[dict[str, float], np.ndarray]:
    """Fit and test `model` on one thread. Return its scores and times, and its probabilities.

    `error` is TabArena's measure: 1 - AUC for two classes, and log loss for more.
    """
    with threadpool_limits(1):
        fit = timed(model.fit, split.X_train, split.y_train)
        proba, _, predict_seconds = timed(model.predict_proba, split.X_test)
    found = score(split.y_test, proba)
    found["error"] = 1 - found["auc"] if proba.shape[1] == 2 else found["log_loss"]
    times = {"seconds": fit.wall, "cpu_seconds": fit.cpu, "predict_seconds": predict_seconds}
    return found | times, proba


def mean_by_set(
    records: pd.DataFrame, column: str, methods: Iterable[str] | None = None
) -> pd.DataFrame:
    """Average `column` over folds, into shape (sets, methods). What has not run is NaN."""
    records = records.reindex(columns=["dataset", "method", column])
    table = records.groupby(["dataset", "method"])[column].mean().unstack()
    return table if methods is None else table.reindex(columns=list(methods))


class Records:
    """A file of results, keyed by data set, fold and method."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = self._read()

    def has(self, dataset: str, fold: int, method: str) -> bool:
        key = (dataset, fold, method)
        return any((row["dataset"], row["fold"], row["method"]) == key for row in self.rows)

    def add(self, split: Split, method: str, values: dict[str, Any]) -> None:
        row = {"dataset": split.dataset, "fold": split.fold, "method": method}
        row |= {"train_rows": len(split.y_train)}
        row |= {k: round(v, 6) if isinstance(v, float) else v for k, v in values.items()}
        self.rows.append(row)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(_to_json(row))

    def forget(self, datasets: Collection[str], methods: Collection[str]) -> None:
        rows = self._read()
        self.rows = [r for r in rows if r["dataset"] not in datasets or r["method"] not in methods]
        if len(self.rows) < len(rows):
            draft = self.path.with_suffix(".draft")
            draft.write_text("".join(map(_to_json, self.rows)))
            draft.replace(self.path)

    def _read(self) -> list[dict[str, Any]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]


def _to_json(row: dict[str, Any]) -> str:
    return json.dumps(row, separators=(",", ":")) + "\n"
