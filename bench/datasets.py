"""The data folder, its tables and their seeded splits.

A table is a Parquet or CSV file with the label in `target`, or else in its last column. A Boolean
column `is_test` gives it a split of its own.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn.datasets
from sklearn.model_selection import StratifiedKFold, train_test_split

from bench import ROOT, UsageError, synthetic

DATA_VARIABLE = "MC3_BENCH_DATA"
BUNDLED = ("breast_cancer", "digits", "wine")  # these come with scikit-learn


@dataclass(frozen=True)
class Split:
    dataset: str
    fold: int
    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray


def data_folder() -> Path:
    return Path(os.environ.get(DATA_VARIABLE, ROOT / "bench" / "data"))


def find_table(name: str) -> Path:
    """Return the file `name`, or the data folder's table `NAME` or `SUBFOLDER/NAME`."""
    if Path(name).is_file() or Path(name).is_absolute():
        found = [path for path in [Path(name)] if path.is_file()]
    else:
        found = [
            p for suffix in ("parquet", "csv") for p in data_folder().rglob(f"{name}.{suffix}")
        ]
    if not found:
        raise UsageError(f"{name} is no file, and no table in {data_folder()} (see --data)")
    if len(found) > 1:
        raise UsageError(f"{name} could be {' or '.join(map(str, found))}; name its folder too")
    return found[0]


def list_tables(*subfolders: str) -> list[Path]:
    paths = [path for name in subfolders for path in (data_folder() / name).glob("*.parquet")]
    return sorted(paths, key=lambda path: path.stem.casefold())


def read_frame(name: str | Path) -> pd.DataFrame:
    if name in BUNDLED:
        return getattr(sklearn.datasets, f"load_{name}")(as_frame=True).frame
    path = find_table(str(name))
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


def pop_labels(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the features, and the labels as integer codes from 0."""
    X = frame.drop(columns="is_test", errors="ignore")
    labels = X.pop("target" if "target" in X else X.columns[-1])
    return X, np.unique(labels.astype(str), return_inverse=True)[1]


def read_table(name: str | Path) -> tuple[pd.DataFrame, np.ndarray]:
    return pop_labels(read_frame(name))


def holdout_split(name: str, rows: int, test_rows: int, seed: int = 0) -> Split:
    """Split a table at random, testing on at least a quarter, or generate rows of that name."""
    if name in synthetic.TASKS:
        make = synthetic.TASKS[name]
        return Split(name, seed, *make(rows, 2 * seed), *make(test_rows, 2 * seed + 1))
    X, y = read_table(name)
    train_size = min(rows, 3 * len(y) // 4)
    sizes = {"train_size": train_size, "test_size": min(test_rows, len(y) - train_size)}
    X, X_test, y, y_test = train_test_split(X, y, **sizes, stratify=y, random_state=seed)
    return Split(Path(name).stem, seed, X, y, X_test, y_test)


def fold_splits(
    name: str, X: pd.DataFrame, y: np.ndarray, max_rows: int, n_folds: int = 4, test_rows: int = 1
) -> Iterator[Split]:
    """Yield stratified folds of at most `max_rows` rows, until `test_rows` rows have been tested.

    Small tables thus get every fold, where one alone would be noisy, and large ones only one.
    """
    if len(y) > max_rows:
        X, _, y, _ = train_test_split(X, y, train_size=max_rows, stratify=y, random_state=0)
    tested = 0
    cv = StratifiedKFold(n_folds, shuffle=True, random_state=0)
    for fold, (train, test) in enumerate(cv.split(X, y)):
        X_train, X_test = (X.iloc[rows].reset_index(drop=True) for rows in (train, test))
        yield Split(name, fold, X_train, y[train], X_test, y[test])
        tested += len(test)
        if tested >= test_rows:
            return


def subsample(split: Split, n_rows: int, seed: int = 0) -> Split:
    """Keep a stratified sample of the training rows, and all test rows."""
    X, y = split.X_train, split.y_train
    if n_rows > len(y) - len(np.unique(y)):
        return split
    X, _, y, _ = train_test_split(X, y, train_size=n_rows, stratify=y, random_state=seed)
    return replace(split, X_train=X.reset_index(drop=True), y_train=y)
