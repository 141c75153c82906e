"""The arguments of `fit`, checked, and cut down to the rows that count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._tables import as_table, encode_labels
from mc3_gpu._tables.inputs import take_rows
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import encode_groups, is_lazy, normalize_sample_weight, to_numpy


@dataclass
class TrainingRows:
    """Rows of weight 0 are left out of all but `splitting`, so that they cannot shape the model."""

    table: Any
    classes: np.ndarray
    labels: np.ndarray
    """Positions in `classes`."""
    weights: np.ndarray | None
    weight_scale: float
    groups: np.ndarray | None
    splitting: Splitting

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, groups: Any) -> TrainingRows:
        if is_lazy(X):
            raise TypeError("fit needs the table in memory. Call .compute() on X and y first.")
        table = as_table(X)
        n_rows = table.shape[0]
        classes, labels = encode_labels(y, n_rows)
        weights, scale = normalize_sample_weight(sample_weight, n_rows)
        codes = encode_groups(groups, n_rows)
        check_order(X, y=y, sample_weight=sample_weight, groups=groups)
        if weights is None or weights.all():
            return cls(
                table, classes, labels, weights, scale, codes, Splitting(table, labels, codes)
            )
        used = np.flatnonzero(weights)
        weights, scale = normalize_sample_weight(to_numpy(sample_weight)[used], len(used))
        splitting = Splitting(table, labels, codes, used)
        codes = None if codes is None else np.unique(codes[used], return_inverse=True)[1]
        return cls(take_rows(table, used), classes, labels[used], weights, scale, codes, splitting)
