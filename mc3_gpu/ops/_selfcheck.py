"""The GPU self-test: compares every kernel with its NumPy reference on small inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, faults, namespace, to_device, to_host
from mc3_gpu._device.context import map_on_gpu
from mc3_gpu.ops import _neighbours, _network
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._boosting import EQUALS, BoostingLoss, Objective, bin_rows, predict_trees
from mc3_gpu.ops._contingency import contingency_tables, pair_scores
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._fwlc_problem import FwlcProblem
from mc3_gpu.ops._lbfgs import HISTORY, BatchedLbfgs
from mc3_gpu.ops._linear_loss import Loss, linear_loss
from mc3_gpu.ops._meta import compute_meta_features
from mc3_gpu.ops._softmax import softmax
from mc3_gpu.ops._trees import FINISHED, TreeGrower, TreeSettings, download_splits

# Rows, learners, classes and features: several blocks of each kernel, and no multiple of a tile.
SHAPES = ((1301, 3, 2, 5), (131, 9, 37, 11))
CLASSES_BEYOND_SHARED_MEMORY = 150
TOLERANCE = 1e-4
# Checked before any work on a GPU. The trees' kernels are checked by the learners that use them.
ESSENTIAL = (
    *("contingency", "pair_scores", "meta_features", "softmax", "fwlc"),
    *("network", "adam", "linear_loss", "lbfgs", "neighbours"),
)

Case = tuple[str, Callable[..., Array], tuple[Any, ...]]


TREE_SETTINGS = TreeSettings(20, 5, 5, 4, False, 10.0, 100.0, 200.0, 4.5, 2.0, 0.1)
COLUMN_KINDS = np.array([[40, 0], [6, 1], [3, 0], [256, 0], [20, 0], [20, 1]], np.int32)


def check_kernels(xp: Any, prefixes: tuple[str, ...] = ("",)) -> dict[str, str | None]:
    """Test the kernels whose names start with `prefixes`; map each name to its problem or None."""
    by_name: dict[str, list[Case]] = {}
    for case in _make_cases():
        if case[0].startswith(prefixes):
            by_name.setdefault(case[0], []).append(case)

    def find_first_problem(cases: list[Case]) -> str | None:
        return next(filter(None, (_compare_with_numpy(xp, *case[1:]) for case in cases)), None)

    return dict(zip(by_name, map_on_gpu(find_first_problem, by_name.values()), strict=True))


def require_kernels(prefixes: tuple[str, ...] = ESSENTIAL) -> None:
    """Raise `GpuFault` unless these kernels work on the current GPU. A pass is remembered."""

    def find_first_problem() -> str | None:
        problems = check_kernels(namespace("cuda"), prefixes).items()
        return next((f"the kernel {name} {text}" for name, text in problems if text), None)

    if prefixes:
        faults.require(f"kernels {prefixes}", find_first_problem)


def _make_cases() -> Iterator[Case]:
    """Yield each test case as (kernel name, function that launches it, NumPy arguments)."""
    rng = np.random.default_rng(0)
    for n_rows, n_learners, n_classes, n_features in SHAPES:
        labels = rng.integers(n_classes, size=(n_rows, n_learners), dtype=np.int32)
        yield "contingency_private", contingency_tables, (labels, n_classes)
        yield "contingency_global", contingency_tables, (labels, CLASSES_BEYOND_SHARED_MEMORY)
        yield "pair_scores", pair_scores, (labels, n_classes)
        for dtype in (np.float32, np.float64):
            proba = rng.dirichlet(np.full(n_classes, 0.3), labels.shape).astype(dtype)
            features = rng.normal(size=(n_rows, n_features)).astype(dtype)
            v = rng.normal(size=(n_learners, n_features)).astype(dtype)
            yield "meta_features", compute_meta_features, (proba,)
            yield "softmax", softmax, (20 * proba[:, 0],)
            yield "fwlc_expand", _compute_fwlc_gram, (proba, features, labels[:, 0])
            yield "fwlc_solve", _solve_fwlc, (proba, features, labels[:, 0])
            yield "fwlc_scores", fwlc_scores, (proba, features, v)
    yield from _make_learner_cases(rng)
    yield from _make_tree_cases(rng)


def _make_learner_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Yield the test cases of the neural network, linear model and neighbour kernels."""

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    rows, labels = rng.integers(50, size=(2, 35)), rng.integers(3, size=50, dtype=np.int32)
    yield "network_inputs", _network.input_layer, (normal(50, 5), rows, *normal(2, 4, 3))
    yield "network_gelu", _network.gelu_layer, (normal(2, 33, 9), normal(2, 9, 35))
    backward = normal(2, 35, 3), normal(2, 3, 34), normal(2, 34, 35), normal(2, 33, 35)
    yield "network_gelu_gradient", _network.gelu_gradient, backward
    for initial_logits in (None, normal(50, 3)):
        batch = 4 * normal(2, 3, 35), rows, initial_logits, labels, normal(50)
        yield "network_softmax_gradient", _network.softmax_gradient, batch
    for order in (None, rng.permutation(300)):
        yield "adam", _run_adam, (normal(300), normal(3, 300), order)
    for loss, k in itertools.product((Loss.CROSS_ENTROPY, Loss.SQUARED_HINGE, Loss.HINGE), (1, 3)):
        problems = 2 * normal(3, k, 50), labels % max(k, 2), normal(2, 50), np.array([1, 0, 1])
        yield "linear_loss", _sum_loss_and_gradient, (loss, *problems)
    yield "lbfgs", _run_lbfgs, (normal(2, 270), 0.1 + 3 * normal(2, 270) ** 2)
    queries, references = normal(35, 35), normal(100, 35)
    yield "neighbours_search", _neighbours.find_neighbours, (queries, references, 3)
    yield "neighbours_measure", _neighbours.sort_neighbours, (queries, references, rows.T)
    for by_distance in (False, True):
        arguments = normal(2, 35) ** 2, rows, labels, normal(50) ** 2, 3, 9, by_distance
        yield "neighbours_vote", _neighbours.vote, arguments
    for loss, initial in ((Loss.SQUARED_ERROR, None), (Loss.ABSOLUTE_ERROR, normal(50, 1))):
        problems = normal(3, 1, 50), normal(50), normal(2, 50), np.array([1, 0, 1])
        yield "linear_loss", _sum_loss_and_gradient, (loss, *problems)
        gradient = partial(_network.error_gradient, absolute=loss == Loss.ABSOLUTE_ERROR)
        yield "network_error_gradient", gradient, (normal(2, 1, 35), rows, initial, *normal(2, 50))


def _sum_loss_and_gradient(loss: Loss, scores: Array, *rest: Array) -> Array:
    """Run `linear_loss`, and add its two outputs so that one comparison covers both."""
    return linear_loss(loss, scores, *rest)[:, None, None] / scores.shape[2] + scores


def _run_lbfgs(x: Array, curvatures: Array) -> Array:
    """Return the point that L-BFGS reaches on a quadratic, after a backtrack and a full history."""

    def quadratic(x: Array) -> tuple[Array, Array]:
        return (curvatures * x * x).sum(axis=1, dtype=np.float64) / 2, curvatures * x

    lbfgs = BatchedLbfgs(x, *quadratic(x))
    for _ in range(HISTORY + 1):
        lbfgs.step(*quadratic(lbfgs.x + lbfgs.move))
    return lbfgs.x


def _run_adam(parameters: Array, gradients: Array, order: Array | None) -> Array:
    """Take three Adam steps, and return the parameters plus their moving average."""
    optimiser = Adam(parameters, order)
    for gradient, average_rate in zip(gradients, (0.5, 0.0, 0.25), strict=True):
        optimiser.step(gradient, 0.1, 1 - average_rate / 2, average_rate)
    return parameters + optimiser.average


def _compute_fwlc_gram(proba: Array, features: Array, y: Array) -> Array:
    return FwlcProblem.build(proba, features, y, None, False).gram()


def _solve_fwlc(proba: Array, features: Array, y: Array) -> Array:
    return fwlc_solve(proba, features, y, [1.0])[0]


def _compare_with_numpy(
    xp: Any, function: Callable[..., Array], args: tuple[Any, ...]
) -> str | None:
    """Run `function` on `xp` and on NumPy arrays; describe the disagreement, or return None."""

    def run(xp: Any) -> np.ndarray:  # on copies, since some operations overwrite their input
        copies = [to_device(a.copy(), xp) if isinstance(a, np.ndarray) else a for a in args]
        result = function(*copies)
        if isinstance(result, tuple):
            result = xp.concatenate([array.ravel() for array in result])
        return to_host(result)

    expected = run(np)
    try:
        actual = run(xp)
    except Exception as error:  # A report on a broken installation must not crash with it.
        return f"failed with {type(error).__name__}: {error}"
    if actual.shape != expected.shape:
        return f"gave the shape {actual.shape} instead of {expected.shape}"
    error_size = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error_size <= TOLERANCE:  # Written so that NaN fails.
        return f"differs from its NumPy reference by {error_size:.1e} of the largest value"
    return None


def _make_tree_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[..., Array], Any]]:
    """Yield the test cases of the gradient boosting kernels."""
    bins = rng.integers(COLUMN_KINDS[:, :1], size=(1, len(COLUMN_KINDS), 400)).astype(np.uint8)
    packed = rng.integers(-999, 999, (2, 400)) * 65536 + rng.integers(999, size=(2, 400))
    columns = np.array([rng.permutation(len(COLUMN_KINDS))[:5] for _ in packed], np.int32)
    for settings in (TREE_SETTINGS, replace(TREE_SETTINGS, random_thresholds=True)):
        yield "trees", _grow_and_add_trees, (bins, packed.astype(np.int32), columns, settings)

    X = rng.standard_normal((70, 3), np.float32).round()
    X[rng.random(X.shape) < 0.1] = np.nan
    edges = np.sort(rng.standard_normal((3, 5), np.float32).round(), axis=1)
    yield "boosting_bins", _run_binning, (X, rng.integers(70, size=(2, 200), dtype=np.int32), edges)
    for loss, n_outputs in ((0, 1), (0, 3), (1, 1), (2, 1)):
        scores = rng.standard_normal((2 * n_outputs, 200), np.float32)
        targets = rng.integers(max(2, n_outputs), size=(2, 200)).astype(np.float32)
        rows = targets, rng.random((2, 200), np.float32), np.array([[150, 190], [99, 200]], "i4")
        yield "boosting_gradients", _run_objective, (BoostingLoss(loss), scores, *rows)
    one = np.float32(1).view(np.int32)
    splits = np.array([[1, 0, 1, ~0], [4 + EQUALS, one, ~1, ~2], [8, one, ~3, ~4]], np.int32)
    trees = splits, rng.random(5, np.float32), np.array([[0, 2], [2, 0]], np.int32)
    yield "boosting_predict", predict_trees, (X, *trees, rng.random(2, np.float32))


def _grow_and_add_trees(
    bins: Array, gradients: Array, columns: Array, settings: TreeSettings
) -> Array:
    """Grow one round of trees, and return their scores and splits as one flat host array."""
    xp, slots = array_namespace(bins), np.zeros(gradients.shape, np.uint8)
    slots[:, 350:] = FINISHED
    grower = TreeGrower(bins, COLUMN_KINDS, 350, np.array([350]), len(gradients), settings)
    [trees], scores = grower.allocate(1), xp.zeros(gradients.shape, np.float32)
    grower.grow(gradients, xp.asarray(slots), columns, 7, trees)
    grower.add(trees, scores)
    fields = [download_splits(trees)[name] for name in ("column", "low", "high", "child")]
    return _concatenate_scaled(to_host(scores), *fields)


def _run_binning(X: Array, rows: Array, edges: Array) -> Array:
    return _concatenate_scaled(to_host(bin_rows(X, rows, edges)))


def _run_objective(loss: BoostingLoss, scores: Array, *rows: Array) -> Array:
    """Return boosting's gradients, hessians, row slots and losses as one flat host array."""
    xp, (targets, weights, sizes) = array_namespace(scores), rows
    gradients, slots = xp.empty(scores.shape, np.int32), xp.empty(scores.shape, np.uint8)
    objective = Objective(loss, targets, weights, sizes, 30_000, 100_000, 0.8, 0.1)
    objective.differentiate(scores, gradients, slots, 7, losses := xp.zeros(4, np.int64))
    packed = to_host(gradients)
    return _concatenate_scaled(packed >> 16, packed & 0xFFFF, to_host(slots), to_host(losses))


def _concatenate_scaled(*arrays: np.ndarray) -> np.ndarray:
    """Concatenate arrays scaled to a maximum of 1, and their scales, so that every error shows."""
    largest = [float(np.abs(array).max()) or 1.0 for array in arrays]
    parts = (array.ravel() / size for array, size in zip(arrays, largest, strict=True))
    return np.concatenate(list(itertools.chain(parts, [np.log(largest) / 20])))
