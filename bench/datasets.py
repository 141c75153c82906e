"""The benchmark's tables and their seeded splits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split


@dataclass(frozen=True)
class Split:
    dataset: str
    fold: int
    X_train: pd.DataFrame
    y_train: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def read_table(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Features, and the column `target` as codes from 0."""
    frame = pd.read_parquet(path)
    y = np.unique(frame.pop("target").astype(str), return_inverse=True)[1]
    return frame, y


def splits(path: Path, max_rows: int, n_folds: int, test_rows: int) -> Iterator[Split]:
    """Stratified folds of at most `max_rows` rows, until `test_rows` rows have been tested.

    Small tables thus get every fold, where one alone would be noisy, and large ones only one.
    """
    X, y = read_table(path)
    if len(y) > max_rows:
        X, _, y, _ = train_test_split(X, y, train_size=max_rows, stratify=y, random_state=0)
    tested = 0
    cv = StratifiedKFold(n_folds, shuffle=True, random_state=0)
    for fold, (train, test) in enumerate(cv.split(X, y)):
        X_train, X_test = (X.iloc[rows].reset_index(drop=True) for rows in (train, test))
        yield Split(path.stem, fold, X_train, y[train], X_test, y[test])
        tested += len(test)
        if tested >= test_rows:
            return
