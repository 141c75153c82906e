"""Scores of one method on one split, kept as JSON lines so that a run resumes."""

from __future__ import annotations

import base64
import json
import time
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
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


def pack_hits(hits: np.ndarray) -> str:
    """Which test rows were right, as short text: all that McNemar's test needs."""
    return base64.b64encode(zlib.compress(np.packbits(hits).tobytes(), 9)).decode()


def unpack_hits(text: str) -> np.ndarray:
    """The reverse, padded with False to a multiple of 8 rows."""
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed).astype(bool)


class Records:
    """A file of results, keyed by data set, fold and method."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = self._read()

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
            file.write(_line(row))

    def forget(self, datasets: Collection[str], methods: Collection[str]) -> None:
        rows = self._read()
        self.rows = [r for r in rows if r["dataset"] not in datasets or r["method"] not in methods]
        if len(self.rows) < len(rows):
            draft = self.path.with_suffix(".draft")
            draft.write_text("".join(map(_line, self.rows)))
            draft.replace(self.path)

    def _read(self) -> list[dict[str, Any]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row, separators=(",", ":")) + "\n"
