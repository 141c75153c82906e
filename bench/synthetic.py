"""Generated tables in the shapes of SUSY, Sensorless and Letter."""

from __future__ import annotations

import numpy as np

SHAPES = {"susy": (18, 2), "sensorless": (48, 11), "letter": (16, 26)}  # features, classes
HIDDEN_UNITS = 24
CHUNK_ROWS = 100_000


def generate(shape: str, n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Labels drawn from a fixed random network, so that the task is curved and noisy.

    Every seed gives new rows of the same task.
    """
    n_features, n_classes = SHAPES[shape]
    task, rng = np.random.default_rng(1234), np.random.default_rng(seed)
    relevance = 0.85 ** np.arange(n_features)[:, None]
    first = (task.normal(size=(n_features, HIDDEN_UNITS)) * relevance).astype(np.float32)
    second = task.normal(size=(HIDDEN_UNITS, n_classes)).astype(np.float32)
    X, y = np.empty((n_rows, n_features), np.float32), np.empty(n_rows, np.int32)
    for start in range(0, n_rows, CHUNK_ROWS):
        part = X[start : start + CHUNK_ROWS]
        rng.standard_normal(dtype=np.float32, out=part)
        logits = np.tanh(part @ first) @ second * (0.3 * np.log2(2 * n_classes))
        y[start : start + CHUNK_ROWS] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        part[:, ::3] = np.exp(part[:, ::3])  # skewed columns, as measured quantities have
    return X, y
