"""Trees as plain arrays, as version 0.2.0 saved them without Treelite. They are only read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, row_chunks, to_device
from mc3_gpu._learners.models import both_classes
from mc3_gpu._tables.features.features import Features
from mc3_gpu._utils.serializable import serializable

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
        X = features.host_form(self.view)
        out = np.empty((len(X), len(self.base)), np.float32)
        for rows in row_chunks(np, len(X), len(self.roots) * (48 + 4 * self.values.shape[1])):
            part = X[rows]
            values = self.values[self.children[self._leaves(part), 0]]
            out[rows] = self.base + values.reshape(len(part), -1, len(self.base)).sum(axis=1)
        return to_device(both_classes(out) if self.margins else out, features.xp)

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
