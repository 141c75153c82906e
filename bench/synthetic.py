"""Generated tables: in the shapes of SUSY, Sensorless and Letter, and one that trees win."""

from functools import partial

import numpy as np
import pandas as pd

SHAPES = {"susy": (18, 2), "sensorless": (48, 11), "letter": (16, 26)}  # features, classes
HIDDEN_UNITS = 24
CHUNK_ROWS = 100_000


def generate(shape: str, n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Generate rows with nonlinear, noisy labels, drawn from a fixed random network.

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


def generate_rules(n_rows: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Generate two classes from 60 rules, each joining two or three thresholds or categories."""
    task, rng = np.random.default_rng(4321), np.random.default_rng(seed)
    sizes = [0] * 12 + [3, 5, 8, 12, 20, 30]  # of categories; 0 for a number
    columns = [
        rng.integers(size, size=n_rows) if size else rng.standard_normal(n_rows, np.float32)
        for size in sizes
    ]
    logits = np.zeros(n_rows)
    for _ in range(60):
        met = np.ones(n_rows, bool)
        for c in task.choice(len(sizes), task.integers(2, 4), replace=False):
            if sizes[c]:
                met &= (task.permutation(sizes[c]) < sizes[c] / 2)[columns[c]]
            else:
                met &= task.choice([-1, 1]) * columns[c] > task.uniform(-1, 1)
        logits += task.normal() * met
    table = {
        f"x{c}": pd.Categorical.from_codes(values, [f"k{k}" for k in range(size)])
        if size
        else values
        for c, (size, values) in enumerate(zip(sizes, columns, strict=True))
    }
    return pd.DataFrame(table), (logits + rng.logistic(size=n_rows) > 0).astype(np.int32)


# Wherever a suite takes a table's name, it also takes these. Each is a function of rows and seed.
TASKS = {f"generated_{shape}": partial(generate, shape) for shape in SHAPES}
TASKS["generated_rules"] = generate_rules
