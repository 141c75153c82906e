"""The `score` method of every classifier."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import to_host
from mc3_gpu._estimators.rows import sample_weights
from mc3_gpu._tables.labels import check_order, match_labels


def compute_accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Return the accuracy of `model.predict(X)`, for labels of any type that `fit` takes."""
    check_order(X, y=y, sample_weight=sample_weight)
    predicted = pd.Index(to_host(model.predict(X)), dtype=object)
    weights, _ = sample_weights(sample_weight, len(predicted))
    positions = pd.Index(model.classes_, dtype=object).get_indexer(predicted)
    right = match_labels(y, model.classes_, len(predicted)) == positions
    return float(np.average(right, weights=None if weights is None else weights.astype(np.float64)))
