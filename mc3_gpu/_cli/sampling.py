"""A random sample of a file's rows, drawn as its batches go by."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

ROWS_OF_EACH_CLASS = 10

Labelled = tuple[pd.DataFrame, np.ndarray]


def sample(
    batches: Iterable[Labelled], least_rows: int, most_bytes: int = 0, seed: int = 0
) -> Labelled:
    """All rows of a small file. Of a large one, those that drew the lowest random numbers: as many
    as fit into `most_bytes`, at least `least_rows`, and a few of each class."""
    rng = np.random.default_rng(seed)
    X, classes, draws = pd.DataFrame(), np.zeros(0, int), np.zeros(0)
    n_bytes = n_rows = 0
    for more, labels in batches:
        n_bytes, n_rows = n_bytes + more.memory_usage(deep=True).sum(), n_rows + len(more)
        X = pd.concat([X, more]) if len(X) else more
        classes, draws = np.append(classes, labels), np.append(draws, rng.random(len(more)))
        if len(X) > (size := max(least_rows, most_bytes * n_rows // n_bytes)):
            kept = draws < np.partition(draws, size)[size]
            kept |= pd.Series(draws).groupby(classes).rank().to_numpy() <= ROWS_OF_EACH_CLASS
            X, classes, draws = X[kept], classes[kept], draws[kept]
    return X, classes
