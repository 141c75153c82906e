"""Validates a target: numbers, or class labels of any type, which get integer codes."""

from __future__ import annotations

import warnings
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from mc3_gpu._device import Array, array_namespace, is_device_array, to_host
from mc3_gpu._tables.inputs import to_pandas
from mc3_gpu._tables.spelling import MISSING_LABELS, category_key

MAX_CLASSES = 1000


def encode_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index into them as int32 on the host."""
    classes, codes = _factorize_sorted(_read_labels(y, n_rows))
    if getattr(getattr(y, "dtype", None), "name", None) != "category":
        _check_spellings(classes)
    _check_classes(classes)
    return classes, codes.astype(np.int32)


def match_labels(y: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the position (n_rows,) of each test label in `classes`, or -1 for a new class.

    Raises ValueError if the labels seem to differ from the classes only in type or spelling.
    """
    distinct, codes = _factorize_sorted(_read_labels(y, n_rows))
    positions = pd.Index(classes, dtype=object).get_indexer(pd.Index(distinct, dtype=object))
    known = {_normalize_label(label): label for label in classes.tolist()}
    for label in distinct[positions < 0].tolist():
        if (key := _normalize_label(label)) in known:
            raise ValueError(
                f"y holds {label!r}, and the model's class is {known[key]!r}. Convert y "
                "to the type and spelling of classes_."
            )
    if (positions < 0).all() and isinstance(distinct[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y holds labels such as {distinct.tolist()[0]!r}, and the model's classes are such "
            f"as {classes.tolist()[0]!r}. Pass the labels as they were in training."
        )
    _check_spellings(distinct[positions < 0])
    return positions[codes]


def read_numbers(y: Any, n_rows: int) -> np.ndarray:
    """Return a regressor's target as finite float64 (n_rows,) on the host, or raise ValueError."""
    values = _read_labels(y, n_rows)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported. Fit one regressor for each part of y.")
    if values.dtype.kind in "mM":
        raise ValueError(
            "y holds dates or durations, and a regressor needs numbers. Convert them to a count, "
            "such as of days, with (y - y.min()) / pd.Timedelta(days=1)."
        )
    for value in [] if values.dtype.kind in "biuf" else values.tolist():
        if not isinstance(value, Number | np.bool_):
            raise ValueError(
                f"y holds {value!r:.40}, and a regressor needs numbers. Convert y with "
                "pd.to_numeric or, if these are classes, use MC3RClassifier."
            )
    values = values.astype(np.float64)
    if len(infinite := np.flatnonzero(np.isinf(values))):
        raise ValueError(
            f"Input y contains infinity in {len(infinite)} of {n_rows} rows, first at position "
            f"{infinite[0]}. Drop those rows, or give them a finite value."
        )
    return values


def _read_labels(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a host array (n_rows,). Raise for another length or a missing label."""
    labels = _as_label_array(y)
    if len(labels) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and y has {len(labels)}. Pass one label for each row."
        )
    missing = np.flatnonzero(pd.isna(labels))
    if len(missing):
        raise ValueError(
            f"Input y contains NaN or None in {len(missing)} of {n_rows} rows, first at position "
            f"{missing[0]}. Drop the rows that have no label."
        )
    return labels


def _normalize_label(label: Any) -> str:
    """Return the text that a label shares with its copies of other types: 1, 1.0 and "1"."""
    return label.strip() if isinstance(label, str) else category_key(str(label))


def _check_spellings(classes: np.ndarray) -> None:
    """Refuse text that stands for a missing label, and one class that is written in two ways."""
    labels = classes.tolist() if classes.dtype.kind in "OUT" else []
    numbers = {_normalize_label(label): label for label in labels if not isinstance(label, str)}
    texts: dict[str, str] = {}
    for label in (label for label in labels if isinstance(label, str)):
        if (text := label.strip()) in MISSING_LABELS:
            raise ValueError(
                f"y holds {label!r}, which stands for a missing label. Drop those rows. If it is "
                "a class, pass y as a pandas Categorical."
            )
        if (other := numbers.get(category_key(text), texts.setdefault(text, label))) != label:
            raise ValueError(
                f"y holds both {other!r} and {label!r}, which would be separate classes. Give "
                "them one type and spelling, for example with y.astype(str).str.strip()."
            )


def check_order(X: Any, **others: Any) -> None:
    """Raise if one of `others` has the index of `X` in another order: rows pair by position."""
    if not isinstance(X, pd.DataFrame):
        return
    for name, values in others.items():
        index = values.index if isinstance(values, pd.Series | pd.DataFrame) else X.index
        if not index.equals(X.index) and index.isin(X.index).all() and X.index.isin(index).all():
            raise ValueError(
                f"X and {name} have the same index in different orders, but rows are paired by "
                f"position. If the index is right, put {name} in the order of X; if the order is, "
                f"pass {name}.to_numpy()."
            )


def decode_labels(classes: np.ndarray, codes: Array) -> Array:
    """Return `classes[codes]`, on the GPU if `codes` is there and the classes are numeric."""
    if is_device_array(codes) and classes.dtype.kind in "biuf":
        return array_namespace(codes).asarray(classes)[codes]
    return classes[to_host(codes)]


def _as_label_array(y: Any) -> np.ndarray:
    """Return `y` as a 1-D host array. Warn of a column vector, and raise for other shapes."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("y is a sparse matrix. Pass a dense column with one label for each row.")
    labels = to_host(to_pandas(y))
    if isinstance(y, list | tuple) and labels.dtype.kind == "U":
        as_given = np.asarray(y, dtype=object)  # NumPy spells a NaN among strings as "nan"
        labels = labels if all(isinstance(v, str) for v in as_given.flat) else as_given
    if labels.ndim == 2 and labels.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        return labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y should be a 1d array, got shape {labels.shape}. Fit one model for each "
            "target, or turn one-hot labels into one column with argmax."
        )
    return labels


def _factorize_sorted(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct `labels`, and each label's index among them."""
    if labels.dtype != object:
        classes = np.unique(labels)
        return classes, np.searchsorted(classes, labels)
    try:
        codes, classes = pd.factorize(labels)
    except TypeError as error:
        raise ValueError(
            "Unknown label type: y holds lists or other containers. Pass one label for each row."
        ) from error
    if pd.api.types.infer_dtype(classes) in ("integer", "floating", "boolean"):
        classes = np.array(classes.tolist())
    try:
        order = np.argsort(classes)
    except TypeError:  # numbers mixed with text have no order of their own
        order = np.argsort([repr(value) for value in classes])
    return classes[order], np.argsort(order)[codes]


def _check_classes(classes: np.ndarray) -> None:
    """Raise unless the distinct labels are discrete and finite, and neither too few nor many."""
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported. Labels must be text, integers or booleans.")
    floats = classes
    if classes.dtype.kind != "f":
        objects = classes.tolist() if classes.dtype == object else []
        floats = np.array([value for value in objects if isinstance(value, float)])
    if np.isinf(floats).any():
        raise ValueError("Input y contains infinity. Drop those rows, or give them a class.")
    if len(fractions := floats[floats != np.floor(floats)]):
        raise ValueError(
            f"Unknown label type: continuous. The target has values such as {fractions[0]:g}, "
            "but a classifier needs classes. To predict a number, use MC3Regressor. If these are "
            "class names, pass them as text."
        )
    if len(classes) < 2:
        raise ValueError(
            f"The target has only one class, {classes.tolist()[0]!r}. Training needs rows of "
            "at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check "
            "that it is not an identifier, or merge the rare classes. To predict a quantity, use "
            "MC3Regressor."
        )
