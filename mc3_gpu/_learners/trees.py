"""Fitted trees: the library's own predictor while in memory, and portable data when saved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from mc3_gpu._device import Array, row_chunks, to_device
from mc3_gpu._learners.models import Mean, expand_binary_scores
from mc3_gpu._tables.features.features import Features
from mc3_gpu._utils.serializable import serializable

FEW_ROWS = 16
ROWS_PER_THREAD = 2048

host_threads: ContextVar[int] = ContextVar("host_threads", default=1)
"""The threads that trees may predict with. Beside a GPU, nothing else uses the cores."""


@cache
def _openmp() -> ThreadpoolController:
    import lightgbm  # noqa: F401  (which loads its OpenMP)

    return ThreadpoolController().select(user_api="openmp")


def limit_lightgbm(threads: int) -> AbstractContextManager[Any]:
    """Limit the LightGBM calls of the calling thread, from now until the context is left.

    LightGBM's own `num_threads` is one number for the process, and it overruns buffers if another
    thread raises that number meanwhile. So it is left at 0, which defers to this limit.
    """
    return _openmp().limit(limits=threads)


def lightgbm_scores(booster: Any, X: np.ndarray) -> np.ndarray:
    """Return a LightGBM booster's raw scores for the rows of `X`."""

    def predict(rows: np.ndarray) -> np.ndarray:
        with limit_lightgbm(1):
            return booster.predict(rows, raw_score=True, num_threads=0)

    return by_rows(predict, X)


def by_rows(predict: Callable[[np.ndarray], Any], X: np.ndarray) -> np.ndarray:
    """`predict(X)`, with the rows shared among `host_threads`, which changes no result."""
    threads = min(host_threads.get(), len(X) // ROWS_PER_THREAD)
    if threads <= 1:
        return predict(X)
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(predict, np.array_split(X, threads))))


@serializable("trees")
@dataclass(eq=False)
class TreeliteTrees:
    """Serialised Treelite trees over the view `view` of the features. They predict on the host."""

    stays_on_host = True

    trees: bytes
    view: str
    margins: bool
    _model: Any = field(default=None, init=False, repr=False)
    _count: int = field(default=1, init=False, repr=False)
    """How many models' outputs the trees add up to."""

    def model(self) -> Any:
        import treelite

        if self._model is None:
            self._model = treelite.Model.deserialize_bytes(self.trees)
        return self._model

    def predict(self, features: Features) -> Array:
        import treelite

        model = self.model()
        X = np.ascontiguousarray(features.get_on_host(self.view), model.input_type)
        output = by_rows(
            partial(treelite.gtil.predict, model, pred_margin=self.margins, nthread=1), X
        )
        output /= self._count
        output = output.reshape(len(X), -1).astype(np.float32)
        if self.margins:
            output = expand_binary_scores(output)
        elif output.shape[1] == 1:
            output = np.hstack([1 - output, output])
        return to_device(output, features.xp)

    def __reduce__(self) -> tuple[type, tuple[bytes, str, bool]]:
        return TreeliteTrees, (self.trees, self.view, self.margins)

    @staticmethod
    def mean_of(models: list[TreeliteTrees]) -> Mean:
        return _MeanOfTrees(models)


class _MeanOfTrees(Mean):
    """Few rows go through all trees in one call. Many go faster where the trees fit the cache."""

    @cached_property
    def _joined(self) -> TreeliteTrees | None:
        """None if the models are more than sums of trees."""
        import treelite

        first, parts = self.models[0], [model.model() for model in self.models]
        headers = [part.get_header_accessor() for part in parts]
        fields = ("base_scores", "average_tree_output")
        if not first.margins or any(h.get_field(name).any() for h in headers for name in fields):
            return None
        whole = TreeliteTrees(b"", first.view, margins=True)
        whole._model, whole._count = treelite.Model.concatenate(parts), len(parts)
        return whole

    def predict(self, features: Features) -> Array:
        if len(features) <= FEW_ROWS and self._joined is not None:
            return self._joined.predict(features)
        return super().predict(features)


class LiveTrees(ABC):
    """Trees still held by the library that grew them."""

    def __init__(self, fitted: Any, view: str, margins: bool) -> None:
        self.fitted = fitted
        self.view = view
        self.margins = margins

    @abstractmethod
    def predict(self, features: Features) -> Array: ...

    @abstractmethod
    def as_treelite(self) -> Any: ...

    def to_serializable(self) -> TreeliteTrees:
        return TreeliteTrees(bytes(self.as_treelite().serialize_bytes()), self.view, self.margins)


LEAF = -1
CODES = 1 << 32


@serializable("tree_arrays")
@dataclass(eq=False)
class TreeArrays:
    """All trees' nodes, each after its parent, over the view `view`. They predict on the host.

    A row takes a node's second child if its value exceeds the threshold. Where that is NaN, it does
    so if node * CODES + its category is in `categories`. A leaf's column is LEAF, and its first
    child is its line of `values`. Each tree adds to all of `base`, or to its next entry in turn.
    """

    stays_on_host = True

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    gap_takes_second: np.ndarray
    categories: np.ndarray
    values: np.ndarray
    base: np.ndarray
    view: str
    margins: bool

    def __post_init__(self) -> None:
        inner = np.flatnonzero(self.columns != LEAF)
        if (self.children[inner] <= inner[:, None]).any():
            raise ValueError("a tree leads back to one of its own nodes")

    def predict(self, features: Features) -> Array:
        X = features.get_on_host(self.view)
        out = np.empty((len(X), len(self.base)), np.float32)
        for rows in row_chunks(np, len(X), len(self.roots) * (48 + 4 * self.values.shape[1])):
            part = X[rows]
            values = self.values[self.children[self._leaves(part), 0]]
            out[rows] = self.base + values.reshape(len(part), -1, len(self.base)).sum(axis=1)
        return to_device(expand_binary_scores(out) if self.margins else out, features.xp)

    def _leaves(self, X: np.ndarray) -> np.ndarray:
        """The leaf of every row in every tree, flat."""
        reached = np.tile(self.roots, len(X))
        moving = np.arange(len(reached))
        while len(moving := moving[self.columns[reached[moving]] != LEAF]):
            nodes = reached[moving]
            x, thresholds = (
                X[moving // len(self.roots), self.columns[nodes]],
                self.thresholds[nodes],
            )
            second, gaps = x > thresholds, np.isnan(x)
            if len(self.categories):
                named = np.isnan(thresholds) & ~gaps
                keys = nodes[named] * CODES + x[named].astype(np.int64)
                second[named] = np.isin(keys, self.categories, kind="sort")
            second[gaps] = self.gap_takes_second[nodes[gaps]]
            reached[moving] = self.children[nodes, second.view(np.int8)]
        return reached
