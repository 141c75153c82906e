"""Fitted trees, held by their own library in memory and as portable Treelite data when saved."""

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
"""The number of threads that trees predict with. During GPU work the cores are otherwise idle."""


@cache
def _get_openmp_controller() -> ThreadpoolController:
    """Return the controller of the OpenMP libraries in this process, LightGBM's included."""
    import lightgbm  # noqa: F401  (which loads its OpenMP)

    return ThreadpoolController().select(user_api="openmp")


def limit_lightgbm(threads: int) -> AbstractContextManager[Any]:
    """Limit the LightGBM calls of the calling thread, from now until the context is left.

    LightGBM's own `num_threads` is one number for the process, and it overruns buffers if another
    thread raises that number meanwhile. So it is left at 0, which defers to this limit.
    """
    return _get_openmp_controller().limit(limits=threads)


def predict_lightgbm_scores(booster: Any, X: np.ndarray) -> np.ndarray:
    """Return a LightGBM booster's raw scores for the rows of `X`."""

    def predict(rows: np.ndarray) -> np.ndarray:
        with limit_lightgbm(1):
            return booster.predict(rows, raw_score=True, num_threads=0)

    return predict_in_threads(predict, X)


def predict_in_threads(predict: Callable[[np.ndarray], Any], X: np.ndarray) -> np.ndarray:
    """Return `predict(X)`, with the rows divided among `host_threads` threads."""
    threads = min(host_threads.get(), len(X) // ROWS_PER_THREAD)
    if threads <= 1:
        return predict(X)
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(predict, np.array_split(X, threads))))


@serializable("trees")
@dataclass(eq=False)
class TreeliteTrees:
    """A serialized Treelite model, which predicts on the host.

    `view` names the representation of `Features` that it reads, and `margins` says that it returns
    raw scores.
    """

    stays_on_host = True

    trees: bytes
    view: str
    margins: bool
    regression: bool = False
    _model: Any = field(default=None, init=False, repr=False)
    _count: int = field(default=1, init=False, repr=False)
    """The number of concatenated models, by which the summed output is divided."""

    def get_model(self) -> Any:
        """Return the `treelite.Model`, deserializing it on first use."""
        import treelite

        if self._model is None:
            self._model = treelite.Model.deserialize_bytes(self.trees)
        return self._model

    def predict(self, features: Features) -> Array:
        """Return raw scores if `margins`, and otherwise probabilities: (n_rows, n_outputs)."""
        import treelite

        model = self.get_model()
        X = np.ascontiguousarray(features.get_on_host(self.view), model.input_type)
        predict = partial(treelite.gtil.predict, model, pred_margin=self.margins, nthread=1)
        output = predict_in_threads(predict, X)
        output /= self._count
        output = output.reshape(len(X), -1).astype(np.float32)
        if self.margins:
            output = expand_binary_scores(output, self.regression)
        elif output.shape[1] == 1:
            output = np.hstack([1 - output, output])
        return to_device(output, features.xp)

    def __reduce__(self) -> tuple[type, tuple[bytes, str, bool, bool]]:
        return TreeliteTrees, (self.trees, self.view, self.margins, self.regression)

    @staticmethod
    def mean_of(models: list[TreeliteTrees]) -> Mean:
        """Return a model that averages `models`, and is quick on few rows."""
        return _MeanOfTrees(models)


class _MeanOfTrees(Mean):
    """The average of Treelite models. Few rows go through one concatenated model, in one call.

    Many rows are faster model by model, because each then fits the CPU cache.
    """

    @cached_property
    def _concatenated(self) -> TreeliteTrees | None:
        """All trees as one model, or None if the models are not plain sums of trees."""
        import treelite

        first, parts = self.models[0], [model.get_model() for model in self.models]
        headers = [part.get_header_accessor() for part in parts]
        fields = ("base_scores", "average_tree_output")
        if not first.margins or any(h.get_field(name).any() for h in headers for name in fields):
            return None
        whole = TreeliteTrees(b"", first.view, margins=True, regression=first.regression)
        whole._model, whole._count = treelite.Model.concatenate(parts), len(parts)
        return whole

    def predict(self, features: Features) -> Array:
        """Return the models' mean output, from the concatenated trees if the rows are few."""
        if len(features) <= FEW_ROWS and self._concatenated is not None:
            return self._concatenated.predict(features)
        return super().predict(features)


class LiveTrees(ABC):
    """Trees that are still the `fitted` object of their library. See `TreeliteTrees`."""

    def __init__(self, fitted: Any, view: str, margins: bool, regression: bool = False) -> None:
        self.fitted = fitted
        self.view = view
        self.margins = margins
        self.regression = regression

    @abstractmethod
    def predict(self, features: Features) -> Array:
        """Return raw scores if `margins`, and otherwise probabilities: (n_rows, n_outputs)."""

    @abstractmethod
    def as_treelite(self) -> Any:
        """Convert the trees to a `treelite.Model`."""

    def to_serializable(self) -> TreeliteTrees:
        """Convert the trees to `TreeliteTrees`, which predict without their library."""
        trees = bytes(self.as_treelite().serialize_bytes())
        return TreeliteTrees(trees, self.view, self.margins, self.regression)


LEAF = -1
CODES = 1 << 32


@serializable("tree_arrays")
@dataclass(eq=False)
class TreeArrays:
    """Trees as arrays of nodes, which only model files of version 0.2.0 contain.

    Each node follows its parent. A row takes a node's second child if its value exceeds the
    threshold or, where the threshold is NaN, if `node * CODES + category` is in `categories`. A
    missing value follows `gap_takes_second`. A leaf's column is LEAF, and its first child is its
    row of `values`. Each tree adds to all of `base`, or to its next entry in turn.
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
        """Return `base` plus the values of the leaves that each row reaches."""
        X = features.get_on_host(self.view)
        out = np.empty((len(X), len(self.base)), np.float32)
        for rows in row_chunks(np, len(X), len(self.roots) * (48 + 4 * self.values.shape[1])):
            part = X[rows]
            values = self.values[self.children[self._find_leaves(part), 0]]
            out[rows] = self.base + values.reshape(len(part), -1, len(self.base)).sum(axis=1)
        return to_device(expand_binary_scores(out) if self.margins else out, features.xp)

    def _find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, flattened from (n_rows, n_trees)."""
        reached = np.tile(self.roots, len(X))
        moving = np.arange(len(reached))
        while len(moving := moving[self.columns[reached[moving]] != LEAF]):
            nodes = reached[moving]
            x = X[moving // len(self.roots), self.columns[nodes]]
            thresholds = self.thresholds[nodes]
            second, missing = x > thresholds, np.isnan(x)
            if len(self.categories):
                categorical = np.isnan(thresholds) & ~missing
                keys = nodes[categorical] * CODES + x[categorical].astype(np.int64)
                second[categorical] = np.isin(keys, self.categories, kind="sort")
            second[missing] = self.gap_takes_second[nodes[missing]]
            reached[moving] = self.children[nodes, second.view(np.int8)]
        return reached
