"""Helpers of the margin methods: fitting a learner, checking arguments and selecting rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from joblib import effective_n_jobs

from mc3_gpu._learners.base import FoldFit, Learner, LearnerError, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._tables import on_device
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu.ops._fallback import run_on_device

# No class is cut below this many rows: one for each fold of the usual cross-validation.
MIN_CLASS_ROWS = 5

T = TypeVar("T")


def run_for_table(table: Any, device: str, work: Callable[[str], T]) -> T:
    """Return `run_on_device(work, device)` for this table, which may warn and use the CPU."""
    cells = math.prod(table.shape)
    return run_on_device(work, device, cells=cells, input_on_device=on_device(table))


def fit_folds(
    learner: Learner,
    data: TrainingSet,
    folds: list[Fold],
    grid: list[Params],
    parameter: str,
    n_jobs: int | None,
) -> list[list[FoldFit]]:
    """Call `learner.fit`, and reword its errors to name the user's argument `parameter`."""
    try:
        return learner.fit(data, folds, grid, Budget(threads=effective_n_jobs(n_jobs)))
    except LearnerError as error:
        cause = error.__cause__ or error
        raise LearnerError(
            f"Fitting {learner.name!r} failed with {cause!r}. Correct `{parameter}`."
        ) from cause


def check_informative(categories: tuple[int, ...]) -> None:
    """Raise a ValueError if the table encoder's `categories`, one per feature, are empty."""
    if not categories:
        raise ValueError(
            "No column of X can predict anything: each is constant, empty or an identifier. "
            "Pass columns that vary."
        )


def check_fraction(name: str, value: object) -> None:
    """Raise ValueError unless the parameter `name` lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name}={value!r} is not a number between 0 and 1.")


def rank_within_class(codes: np.ndarray) -> np.ndarray:
    """Return, for each class code, how many earlier entries have the same class."""
    return pd.Series(codes).groupby(codes).cumcount().to_numpy()


def select_removable(ranked: np.ndarray, codes: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Return the rows of `ranked` that can be removed in order, leaving each class five rows."""
    labels = codes[ranked]
    return ranked[rank_within_class(labels) < class_sizes[labels] - MIN_CLASS_ROWS]


def split_stratified(
    codes: np.ndarray, fraction: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return training and validation rows, stratified so that each class keeps a training row.

    Raises ValueError if that leaves no row to validate on.
    """
    order = rng.permutation(len(codes))
    sizes = np.bincount(codes)
    quota = np.minimum(np.ceil(fraction * sizes - 1e-9), sizes - 1)
    held = rank_within_class(codes[order]) < quota[codes[order]]
    if not held.any():
        raise ValueError("Every class has one row, so none can validate. Pass more rows.")
    return np.sort(order[~held]), np.sort(order[held])
