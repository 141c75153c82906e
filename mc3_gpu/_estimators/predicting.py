"""Predicts large tables: in chunks on threads, or lazily over a Dask collection."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import (
    Array,
    array_namespace,
    cupy_overrides,
    retry_with_smaller_chunks,
    row_chunks,
    to_host,
)
from mc3_gpu._learners.budget import resolve_n_jobs
from mc3_gpu._learners.pretrained.base import ROWS_AT_ONCE, use_prediction_threads
from mc3_gpu._learners.trees import host_threads
from mc3_gpu._method.cascade.model import Key
from mc3_gpu._method.running.threads import limit_threads
from mc3_gpu._tables.features.features import TypedColumns
from mc3_gpu._tables.inputs import Table
from mc3_gpu.ops._selfcheck import require_kernels

KeepOutputs: TypeAlias = Callable[[Array, dict[Key, Array]], list[Array]]
"""Given a chunk's combined outputs and each learner's, returns the arrays to keep."""


def keep_all_outputs(combined: Array, by_learner: dict[Key, Array]) -> list[Array]:
    """Return the combined outputs, followed by each learner's."""
    return [combined, *by_learner.values()]


def run_cascade(
    state: EnsembleState,
    table: Table,
    encoded: Array,
    keep: KeepOutputs,
    all_learners: bool,
    n_jobs: int | None,
) -> list[Array]:
    """Predict `table` in chunks of rows, and concatenate what `keep` returns for each chunk.

    `encoded` is the table as the state's encoder transforms it, on the model's device. With
    `all_learners`, those that have no part in the result run too.
    """
    keys = state.cascade.keys if all_learners else state.cascade.used

    def predict(rows: Array, typed: TypedColumns | None) -> list[Array]:
        combined, by_learner = state.cascade.run(rows, typed, keys)
        if state.recalibration is not None:
            combined = state.recalibration.transform(combined)
        return keep(combined, by_learner)

    return map_chunks(state, table, encoded, predict, keys, n_jobs)


def map_chunks(
    state: EnsembleState,
    table: Table,
    encoded: Array,
    predict: Callable[[Array, TypedColumns | None], list[Array]],
    keys: list[Key],
    n_jobs: int | None,
) -> list[Array]:
    """Call `predict`, which runs the members `keys`, on chunks of rows, and join its results."""
    cascade, xp, encoded = state.cascade, array_namespace(encoded), state.encoder.impute(encoded)
    reader = cascade.reader
    row_bytes = 16 * cascade.scaler.width + 64 * len(keys) * cascade.target.n_outputs
    typed = None if reader is None else reader.make_chunk_reader(table, state.encoder)
    # PyTorch has threads of its own, and does best on large chunks.
    uses_torch, max_threads = cascade.runs_torch(keys), resolve_n_jobs(n_jobs)
    min_rows = ROWS_AT_ONCE if uses_torch else 2048

    def run_chunk(rows: slice) -> list[Array]:
        with limit_threads(1), use_prediction_threads(max_threads):
            return predict(encoded[rows], typed and typed(rows))

    def run_all_chunks() -> list[list[Array]]:
        chunks = list(row_chunks(xp, len(encoded), row_bytes, at_least=min_rows))
        n_threads = min(len(chunks), max_threads) if xp is np and not uses_torch else 1
        if n_threads == 1:
            return [run_chunk(rows) for rows in chunks]
        with ThreadPoolExecutor(n_threads) as pool:
            return list(pool.map(run_chunk, chunks))

    def run_on_gpu() -> list[list[Array]]:
        require_kernels()  # a pickle may have brought the model to another machine
        host_threads.set(max_threads)
        return retry_with_smaller_chunks(run_all_chunks)

    with cupy_overrides:
        if xp is np:
            results = retry_with_smaller_chunks(run_all_chunks)
        else:
            results = copy_context().run(run_on_gpu)
    return [xp.concatenate(parts) for parts in zip(*results, strict=True)]


class DaskCollection(Protocol):
    """A Dask array or DataFrame, for type checkers."""

    def __dask_graph__(self) -> Any: ...


def predict_lazily(
    model: Any, method: str, X: Any, empty: np.ndarray, columns: Any = None, **options: Any
) -> Any:
    """Apply a method of `model`, with `options`, to each block of a Dask collection, lazily.

    `empty` is the method's result for no rows, and `columns` names its columns if it has any. An
    array gives a Dask array, and a DataFrame gives a Series or DataFrame with the same index.
    """
    from dask import delayed

    # One entry in the graph, so that the model travels to each worker once.
    shared = delayed(model, name=f"mc3-model-{uuid.uuid4().hex}", traverse=False)
    predict = partial(_predict_block, method=method, empty=empty, **options)
    if hasattr(X, "map_partitions"):
        predict = partial(_predict_partition, predict_block=predict, columns=columns)
        return X.map_partitions(predict, shared, meta=predict(X._meta, model))
    if X.ndim != 2:
        raise ValueError(f"X has {X.ndim} dimensions. Reshape your data to (rows, columns).")
    X = X.rechunk({1: -1})
    if empty.ndim == 1:
        return X.map_blocks(predict, shared, drop_axis=1, meta=empty)
    return X.map_blocks(predict, shared, chunks=(X.chunks[0], empty.shape[1:]), meta=empty)


def _predict_block(
    block: Any, model: Any, method: str, empty: np.ndarray, **options: Any
) -> np.ndarray:
    """Apply a method of `model` to one block of rows, or return `empty` if there are none."""
    return to_host(getattr(model, method)(block, **options)) if block.shape[0] else empty


def _predict_partition(frame: Any, model: Any, predict_block: Any, columns: Any) -> Any:
    """Like `_predict_block` for a DataFrame, whose index the resulting Series or frame keeps."""
    values = predict_block(frame, model)
    index = frame.index.to_pandas() if hasattr(frame.index, "to_pandas") else frame.index
    if values.ndim == 2:
        return pd.DataFrame(values, index=index, columns=columns)
    return pd.Series(values, index=index, dtype=object if values.dtype.kind in "OU" else None)
