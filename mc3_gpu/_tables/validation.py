"""Checks the arguments that come with a table: labels, weights, groups and counts."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import Table, as_table
from mc3_gpu._tables.labels import check_order, match_labels


def to_numpy(values: Any) -> np.ndarray:
    """Convert a list, or a pandas, Polars, cuDF or CuPy container, to a NumPy array."""
    return to_host(values.to_pandas() if hasattr(values, "to_pandas") else values)


def _check_column(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Return the argument `name` as a NumPy array, which must have shape (n_rows,)."""
    column = to_numpy(values)
    if column.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {column.shape}, but X has {n_rows} rows. Pass one value for each."
        )
    return column


def _check_weights(values: np.ndarray, name: str) -> np.ndarray:
    """Return the argument `name` as float64, which must be finite, from 0, and not all zero."""
    try:
        weights = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"{name} holds a negative, NaN or infinite value. Use numbers from 0.")
    if not weights.any():
        raise ValueError(f"{name} is all zero. At least one weight must be non-zero.")
    return weights


def normalize_sample_weight(values: Any, n_rows: int) -> tuple[np.ndarray | None, float]:
    """Return the weights as float32 of mean 1, or None, and the mean that they had."""
    if values is None:
        return None, 1.0
    weights = _check_weights(_check_column(values, "sample_weight", n_rows), "sample_weight")
    return (weights / weights.mean()).astype(np.float32), float(weights.mean())


def check_sample_weight(values: Any, n_rows: int) -> np.ndarray | None:
    """Return the weights in the user's own scale, as float64 of shape (n_rows,), or None."""
    weights, scale = normalize_sample_weight(values, n_rows)
    return None if weights is None else weights.astype(np.float64) * scale


def find_class_positions(y: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the position in `classes` of each label in `y`. An unknown one raises ValueError."""
    labels = _check_column(y, "y", n_rows)
    positions = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    if (positions < 0).any():
        unknown = labels[positions < 0].tolist()[0]
        raise ValueError(f"y holds {unknown!r}, which is not in classes_. Leave those rows out.")
    return positions


def check_count(name: str, value: object, minimum: int) -> None:
    """Raise ValueError unless the argument `name` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or value < minimum:
        raise ValueError(f"{name}={value!r} is not a whole number of at least {minimum}.")


def encode_groups(values: Any, n_rows: int) -> np.ndarray | None:
    """Convert the `groups` argument to codes from 0, of shape (n_rows,), or return None.

    A missing group raises ValueError.
    """
    if values is None:
        return None
    codes, _ = pd.factorize(_check_column(values, "groups", n_rows), sort=True)
    if (codes < 0).any():
        raise ValueError("groups holds NaN or None. Give every row a group.")
    return codes.astype(np.int32)


def compute_class_weights(
    option: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Convert a `class_weight` option to a factor for each class, or return None.

    The factors are scaled so that they keep the total weight of the rows. Raises ValueError if the
    option is invalid, or leaves no row any weight.
    """
    if option is None:
        return None
    counts = np.bincount(labels, weights, minlength=len(classes))
    if isinstance(option, str) and option == "balanced":
        values = np.divide(1.0, counts, out=np.zeros(len(counts)), where=counts > 0)
    elif isinstance(option, Mapping):
        known = classes.tolist()
        unknown = [key for key in option if key not in known]
        # A class can be missing from one fold of an outer search, so extra keys alone are fine.
        if unknown and any(label not in option for label in known):
            raise ValueError(f"class_weight names {unknown}, but the classes are {known}.")
        values = _check_weights(
            np.array([option.get(label, 1.0) for label in known]), "class_weight"
        )
    else:
        raise ValueError(
            f'class_weight={option!r} is not valid. Use None, "balanced" or {{label: weight}}.'
        )
    if not values @ counts:
        raise ValueError("class_weight and sample_weight leave no row with a weight above zero.")
    return (values * counts.sum() / (values @ counts)).astype(np.float32)


def is_lazy(X: object) -> bool:
    """Return whether `X` is a Dask collection."""
    return hasattr(X, "__dask_graph__")


def as_table_in_memory(X: Any) -> Table:
    """Return `X` as a table, and raise TypeError for a Dask collection."""
    if is_lazy(X):
        raise TypeError("This needs the table in memory. Call .compute() on X, or on a sample.")
    return as_table(X)


def compute_accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Return the accuracy of `model.predict(X)`, for labels of any type that `fit` takes."""
    check_order(X, y=y, sample_weight=sample_weight)
    predicted = pd.Index(to_host(model.predict(X)), dtype=object)
    weights, _ = normalize_sample_weight(sample_weight, len(predicted))
    positions = pd.Index(model.classes_, dtype=object).get_indexer(predicted)
    right = match_labels(y, model.classes_, len(predicted)) == positions
    return float(np.average(right, weights=None if weights is None else weights.astype(np.float64)))
