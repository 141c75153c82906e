"""Prediction over Dask arrays and DataFrames, a block at a time and only on demand."""

from __future__ import annotations

import uuid
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mc3_gpu._device import to_host


class Lazy(Protocol):
    """A Dask collection."""

    def __dask_graph__(self) -> Any: ...


def map_lazily(model: Any, method: str, X: Any) -> Any:
    """A Dask array for an array; a Series or DataFrame with the same index for a DataFrame."""
    from dask import delayed

    # One entry in the graph, so that the model travels to each worker once.
    shared = delayed(model, name=f"mc3-model-{uuid.uuid4().hex}", traverse=False)
    sample = _empty(model, method)
    if hasattr(X, "map_partitions"):
        meta = _labelled(sample, X._meta.index, model.classes_)
        return X.map_partitions(_on_frame, shared, method, meta=meta)
    if X.ndim != 2:
        raise ValueError(f"X has {X.ndim} dimensions. Reshape your data to (rows, columns).")
    X = X.rechunk({1: -1})
    if sample.ndim == 1:
        return X.map_blocks(_on_block, shared, method, drop_axis=1, meta=sample)
    chunks = (X.chunks[0], sample.shape[1:])
    return X.map_blocks(_on_block, shared, method, chunks=chunks, meta=sample)


def _empty(model: Any, method: str) -> np.ndarray:
    if method == "predict":
        return model.classes_[:0]
    return np.empty((0, len(model.classes_)), np.float32)


def _on_block(block: Any, model: Any, method: str) -> np.ndarray:
    return to_host(getattr(model, method)(block)) if block.shape[0] else _empty(model, method)


def _on_frame(frame: Any, model: Any, method: str) -> Any:
    return _labelled(_on_block(frame, model, method), frame.index, model.classes_)


def _labelled(values: np.ndarray, index: Any, classes: np.ndarray) -> Any:
    index = index.to_pandas() if hasattr(index, "to_pandas") else index
    if values.ndim == 2:
        return pd.DataFrame(values, index=index, columns=classes)
    return pd.Series(values, index=index, dtype=object if values.dtype.kind in "OU" else None)
