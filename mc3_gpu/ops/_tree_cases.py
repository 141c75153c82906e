"""Small inputs on which the self-check compares the trees' kernels with their references."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu.ops._boosting import EQUALS, BoostingLoss, Objective, bin_rows, predict_trees
from mc3_gpu.ops._trees import FINISHED, TreeGrower, TreeSettings, as_splits

SETTINGS = TreeSettings(20, 5, 5, 4, False, 10.0, 100.0, 200.0, 4.5, 2.0, 0.1)
KINDS = np.array([[40, 0], [6, 1], [3, 0], [256, 0], [20, 0], [20, 1]], np.int32)


def tree_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[..., Array], Any]]:
    """Yield each kernel's name, a function that runs it, and that function's arguments."""
    bins = rng.integers(KINDS[:, :1], size=(1, len(KINDS), 400)).astype(np.uint8)
    packed = rng.integers(-999, 999, (2, 400)) * 65536 + rng.integers(999, size=(2, 400))
    columns = np.array([rng.permutation(len(KINDS))[:5] for _ in packed], np.int32)
    for settings in (SETTINGS, replace(SETTINGS, random_thresholds=True)):
        yield "trees", _grow_and_add, (bins, packed.astype(np.int32), columns, settings)

    X = rng.standard_normal((70, 3), np.float32).round()
    X[rng.random(X.shape) < 0.1] = np.nan
    edges = np.sort(rng.standard_normal((3, 5), np.float32).round(), axis=1)
    yield "boosting_bins", _bin, (X, rng.integers(70, size=(2, 200), dtype=np.int32), edges)
    for loss, n_outputs in ((0, 1), (0, 3), (1, 1)):
        scores = rng.standard_normal((2 * n_outputs, 200), np.float32)
        targets = rng.integers(max(2, n_outputs), size=(2, 200)).astype(np.float32)
        rows = targets, rng.random((2, 200), np.float32), np.array([[150, 190], [99, 200]], "i4")
        yield "boosting_gradients", _differentiate, (BoostingLoss(loss), scores, *rows)
    one = np.float32(1).view(np.int32)
    splits = np.array([[1, 0, 1, ~0], [4 + EQUALS, one, ~1, ~2], [8, one, ~3, ~4]], np.int32)
    trees = splits, rng.random(5, np.float32), np.array([[0, 2], [2, 0]], np.int32)
    yield "boosting_predict", predict_trees, (X, *trees, rng.random(2, np.float32))


def _grow_and_add(bins: Array, gradients: Array, columns: Array, settings: TreeSettings) -> Array:
    xp, slots = array_namespace(bins), np.zeros(gradients.shape, np.uint8)
    slots[:, 350:] = FINISHED
    grower = TreeGrower(bins, KINDS, 350, np.array([350]), len(gradients), settings)
    [trees], scores = grower.allocate(1), xp.zeros(gradients.shape, np.float32)
    grower.grow(gradients, xp.asarray(slots), columns, 7, trees)
    grower.add(trees, scores)
    fields = [as_splits(trees)[name] for name in ("column", "low", "high", "child")]
    return _relative(to_host(scores), *fields)


def _bin(X: Array, rows: Array, edges: Array) -> Array:
    return _relative(to_host(bin_rows(X, rows, edges)))


def _differentiate(loss: BoostingLoss, scores: Array, *rows: Array) -> Array:
    xp, (targets, weights, sizes) = array_namespace(scores), rows
    gradients, slots = xp.empty(scores.shape, np.int32), xp.empty(scores.shape, np.uint8)
    objective = Objective(loss, targets, weights, sizes, 30_000, 100_000, 0.8)
    objective.differentiate(scores, gradients, slots, 7, losses := xp.zeros(4, np.int64))
    packed = to_host(gradients)
    return _relative(packed >> 16, packed & 0xFFFF, to_host(slots), to_host(losses))


def _relative(*arrays: np.ndarray) -> np.ndarray:
    """Join host arrays, each over its largest value, and add that, so that no error is hidden."""
    largest = [float(np.abs(array).max()) or 1.0 for array in arrays]
    parts = (array.ravel() / size for array, size in zip(arrays, largest, strict=True))
    return np.concatenate(list(itertools.chain(parts, [np.log(largest) / 20])))
