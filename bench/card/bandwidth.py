"""Each kernel's rate, as a fraction of the GPU's copy bandwidth or of its float32 matrix rate."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.card import boosters
from bench.card.isolation import Outcome
from bench.suites import kernels
from bench.synthetic import SHAPES
from mc3_gpu._device import Array, namespace
from mc3_gpu.ops import _neighbours, _network
from mc3_gpu.ops._adam import Adam
from mc3_gpu.ops._lbfgs import HISTORY, BatchedLbfgs
from mc3_gpu.ops._linear_loss import Loss, linear_loss
from mc3_gpu.ops._softmax import softmax

EFFORT = kernels.QUICK
BOOSTED_ROWS = 1_000_000
FOLDS, UNITS, BINS, NEIGHBOURS, REFERENCES, VARIABLES = 5, 128, 8, 15, 32_768, 4096

Case = tuple[str, Callable[[], Any], int, str]
"""A name, a call, its bytes or floating-point operations, and "copy" or "matrix"."""


def measure() -> Outcome:
    xp = namespace("cuda")
    peaks, rows = kernels.measure_peaks(xp, EFFORT), []
    by_shape = {
        name: itertools.chain(_cascade_cases(xp, *shape), _learner_cases(xp, *shape))
        for name, shape in SHAPES.items()
    }
    for shape, cases in (by_shape | {"any": _shapeless_cases(xp)}).items():
        for name, call, work, bound in cases:
            ms = kernels.time_on_gpu(xp, call, (), EFFORT.repeats)
            row = {"kernel": name, "shape": shape, "ms": ms, "bound": bound}
            rows.append(row | {"share": work / ms / peaks[bound]})
    for name, ms, work in boosters.time_kernels(xp, BOOSTED_ROWS):
        row = {"kernel": name, "shape": "susy", "ms": ms, "bound": "copy"}
        rows.append(row | {"share": work / ms / peaks["copy"]})
    rates = {"copy_gb_s": peaks["copy"] / 1e6, "matrix_gflop_s": peaks["matrix"] / 1e6}
    return rates | {"kernels": rows}


def _cascade_cases(xp: Any, n_features: int, n_classes: int) -> Iterator[Case]:
    for case in kernels.make_cases(n_features, n_classes, EFFORT, shrink=1):
        args = [xp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in case.args]
        yield case.name, partial(case.ours, *args), case.work, case.bound


def _draw_normal(xp: Any, *shape: int) -> Array:
    """Return normal values that repeat, since drawing them all would outlast the timings."""
    values = np.random.default_rng(shape).standard_normal(1_000_003, np.float32)
    return xp.asarray(np.resize(values, shape))


def _fill_traffic(bytes_each: int) -> tuple[int, int]:
    """Return how many items of this size make up a case's memory traffic, and their bytes."""
    count = max(1, EFFORT.traffic_bytes // bytes_each)
    return count, count * bytes_each


def _learner_cases(xp: Any, d: int, n_classes: int) -> Iterator[Case]:
    normal = partial(_draw_normal, xp)
    n, work = _fill_traffic(8 + 4 * d + 4 * (d + BINS * d + 1))
    inputs = normal(n, d), xp.arange(n)[None], normal(BINS, d), normal(BINS, d)
    yield "network_inputs", partial(_network.input_layer, *inputs), work, "copy"

    n, work = _fill_traffic(16 + 8 * n_classes)
    labels, weights = (xp.arange(n) % n_classes).astype(np.int32), xp.ones(n, np.float32)
    batch = normal(1, n_classes, n), xp.arange(n)[None], None, labels, weights
    yield "network_softmax_gradient", partial(_network.softmax_gradient, *batch), work, "copy"

    n, work = _fill_traffic(8 * n_classes)
    yield "softmax", partial(softmax, normal(n, n_classes)), work, "copy"

    k = 1 if n_classes == 2 else n_classes
    n, work = _fill_traffic(4 + FOLDS * (4 + 8 * k))
    batch = normal(FOLDS, k, n), labels[:n], xp.ones((FOLDS, n), np.float32), xp.arange(FOLDS)
    yield "linear_loss", partial(linear_loss, Loss.CROSS_ENTROPY, *batch), work, "copy"

    flops = 3 * REFERENCES * d
    references, queries = normal(REFERENCES, d), normal(max(1, int(EFFORT.gram_flops / flops)), d)
    search = partial(_neighbours.find_neighbours, queries, references, NEIGHBOURS)
    yield "neighbours_search", search, len(queries) * flops, "matrix"

    n, work = _fill_traffic(8 * NEIGHBOURS + 4 * n_classes)
    positions = (xp.arange(n * NEIGHBOURS) * 7919 % REFERENCES).astype(np.int32).reshape(n, -1)
    voters = (xp.arange(REFERENCES) % n_classes).astype(np.int32), xp.ones(REFERENCES, np.float32)
    arguments = normal(n, NEIGHBOURS), positions, *voters, n_classes, NEIGHBOURS, True
    yield "neighbours_vote", partial(_neighbours.vote, *arguments), work, "copy"


def _shapeless_cases(xp: Any) -> Iterator[Case]:
    """Yield the cases that do not depend on the table's shape.

    The network's two include their matrix product, which is made thin so that it only writes.
    """
    normal = partial(_draw_normal, xp)
    n, work = _fill_traffic(16 * UNITS)
    layer = normal(1, UNITS, 2), normal(1, 2, n)
    yield "network_gelu", partial(_network.gelu_layer, *layer), work, "copy"

    n, work = _fill_traffic(20 * UNITS)
    layer = normal(1, n, 2), normal(1, 2, UNITS + 1), normal(1, UNITS + 1, n), normal(1, UNITS, n)
    yield "network_gelu_gradient", partial(_network.gelu_gradient, *layer), work, "copy"

    n, work = _fill_traffic(28)
    yield "adam", partial(Adam(normal(n)).step, normal(n), 1e-3), work, "copy"

    n, work = _fill_traffic(4 * VARIABLES * (2 * HISTORY + 7))
    point = xp.ones(n), normal(n, VARIABLES)
    yield "lbfgs", partial(BatchedLbfgs(point[1], *point).step, *point), work, "copy"
