"""Scores of one method on one split, kept as JSON lines so that a run resumes."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, log_loss, roc_auc_score

from bench.datasets import Split


def scores(y: np.ndarray, proba: np.ndarray) -> dict[str, float]:
    """Both AUCs are means over the classes, each against the rest."""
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


def measure(model: Any, split: Split) -> tuple[dict[str, float], np.ndarray]:
    """Fit and test `model`: its scores and fit times, and its test probabilities."""
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(split.X_train, split.y_train)
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    proba = model.predict_proba(split.X_test)
    return scores(split.y_test, proba) | times, proba


class Records:
    """An append-only file of results, keyed by data set, fold and method."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.rows: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def has(self, split: Split, method: str) -> bool:
        key = (split.dataset, split.fold, method)
        return any((row["dataset"], row["fold"], row["method"]) == key for row in self.rows)

    def add(self, split: Split, method: str, values: dict[str, Any]) -> None:
        row = {"dataset": split.dataset, "fold": split.fold, "method": method}
        row |= {"train_rows": len(split.y_train)}
        row |= {k: round(v, 6) if isinstance(v, float) else v for k, v in values.items()}
        self.rows.append(row)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)
