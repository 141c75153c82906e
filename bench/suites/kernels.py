"""Time each kernel beside its NumPy reference, the same formula in CuPy, and the GPU's limits.

GPU times are medians between device events. Host times are medians of the wall clock, with the
CPU time beside them. Every result is checked before it is timed. It writes kernels.json.
`--quick` takes smaller inputs and fewer repeats.
"""

import itertools
import json
import statistics
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.special

from bench import OUT
from bench import plain_formulas as plain
from bench.synthetic import SHAPES
from bench.timing import describe_machine, timed
from mc3_gpu import ops
from mc3_gpu._device import Array, gpu_problem, namespace, to_host
from mc3_gpu.ops._contingency import contingency_tables, pair_scores
from mc3_gpu.ops._fwlc import fwlc_scores
from mc3_gpu.ops._fwlc_problem import FwlcProblem
from mc3_gpu.ops._meta import compute_meta_features

N_LEARNERS = 7
FIT_SHAPE = (20_000, 16, 26)  # Letter's rows, features and classes.
DISTINCT_ROWS = 20_000  # Larger inputs repeat these rows.
EXPLICIT_CHUNK_ROWS = 500
CPU_ONLY_SHRINK = 8


@dataclass(frozen=True)
class Effort:
    traffic_bytes: int  # For each memory-bound case: several times any GPU's L2 cache.
    gram_flops: float
    repeats: int
    matrix_side: int  # For the GPU's matrix rate.
    explicit_rows: int  # The explicit design matrix is timed on these, and scaled to all rows.


QUICK = Effort(256 << 20, 1e11, repeats=3, matrix_side=4096, explicit_rows=1000)
FULL = Effort(1 << 30, 4e11, repeats=7, matrix_side=8192, explicit_rows=FIT_SHAPE[0])


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[..., Array]
    formula: Callable[..., Array]
    args: tuple[Any, ...]
    work: int  # The bytes that must move, or the floating-point operations of a matrix product.
    bound: str = "copy"


def measure(quick: bool) -> list[dict[str, Any]]:
    """Return a row for each kernel and shape, and a last one for `fwlc_fit`."""
    effort = QUICK if quick else FULL
    cupy = None if gpu_problem() else namespace("cuda")
    peaks = measure_peaks(cupy, effort) if cupy else {}
    rows = []
    for shape, (n_features, n_classes) in SHAPES.items():
        for case in make_cases(n_features, n_classes, effort, 1 if cupy else CPU_ONLY_SHRINK):
            row = {"kernel": case.name, "shape": shape, "rows": len(case.args[0])}
            expected = case.ours(*case.args)
            _check(case.name, expected, case.formula(*case.args))
            row |= _time_on_host("numpy", case.ours, case.args, effort.repeats)
            row |= _time_on_host("plain_numpy", case.formula, case.args, effort.repeats)
            if cupy:
                row |= _measure_on_gpu(cupy, case, expected, peaks[case.bound], effort.repeats)
            rows.append(row)
    return [*rows, _time_fwlc_fit(cupy, effort)]


def _make_inputs(n_rows: int, n_features: int, n_classes: int) -> tuple[Array, Array, Array]:
    """Return correlated probabilities (rows, learners, classes), FWLC's features, and labels."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    common = rng.normal(size=(n_rows, 1, n_classes)) + 2.5 * np.eye(n_classes)[y][:, None]
    logits = 2 * common + rng.normal(size=(n_rows, N_LEARNERS, n_classes))
    proba = scipy.special.softmax(logits, axis=2).astype(np.float32)
    features = np.hstack([rng.normal(size=(n_rows, n_features)), ops.meta_features(proba)])
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    return proba, np.hstack([features, np.ones((n_rows, 1))]).astype(np.float32), y


def make_cases(n_features: int, n_classes: int, effort: Effort, shrink: int) -> Iterator[Case]:
    proba, features, y = _make_inputs(DISTINCT_ROWS, n_features, n_classes)
    labels = proba.argmax(axis=2).astype(np.int32)
    width = features.shape[1]
    v = np.random.default_rng(1).normal(size=(N_LEARNERS, width)).astype(np.float32)

    def resize(total: float, per_row: int, *arrays: Array) -> tuple[tuple[Array, ...], int]:
        n_rows = max(1, int(total / shrink / per_row))
        return tuple(np.resize(a, (n_rows, *a.shape[1:])) for a in arrays), n_rows * per_row

    traffic = effort.traffic_bytes
    args, work = resize(traffic, 4 * N_LEARNERS * (3 * n_classes + 1), proba)
    yield Case("meta_features", compute_meta_features, plain.meta_features, args, work)
    args, work = resize(traffic, 4 * N_LEARNERS, labels)
    yield Case("contingency", contingency_tables, plain.contingency, (*args, n_classes), work)
    yield Case("pairwise_nmi", lambda *a: pair_scores(*a)[0], plain.nmi, (*args, n_classes), work)
    args, work = resize(traffic, 4 * ((N_LEARNERS + 1) * n_classes + width), proba, features)
    yield Case("fwlc_scores", fwlc_scores, plain.fwlc_scores, (*args, v), work)
    flops = N_LEARNERS * (N_LEARNERS + 1) * width**2
    args, work = resize(effort.gram_flops, flops, proba, features, y)
    yield Case("fwlc_gram", _gram, plain.fwlc_gram, args, work, bound="matrix")


def _gram(proba: Array, features: Array, y: Array) -> Array:
    return FwlcProblem.build(proba, features, y, None, False).gram()


def _check(name: str, actual: Array, expected: Array, tolerance: float = 1e-3) -> None:
    actual, expected = to_host(actual), to_host(expected)
    allowed = 0 if expected.dtype.kind == "i" else tolerance * np.abs(expected).max()
    if actual.shape != expected.shape or not np.abs(actual - expected).max() <= allowed:
        raise RuntimeError(f"{name} disagrees with its reference, so its time would mean nothing.")


def _time_on_host(
    label: str, function: Callable[..., Any], args: tuple[Any, ...], repeats: int
) -> dict[str, float]:
    """Return a call's median milliseconds. The check that comes before has warmed it up."""
    wall, cpu = 1000 * np.median([timed(function, *args)[1:] for _ in range(repeats)], axis=0)
    return {f"{label}_ms": wall, f"{label}_cpu_ms": cpu}


def time_on_gpu(cupy: Any, function: Callable[..., Any], args: Any, repeats: int) -> float:
    """Return the median milliseconds of a call on the GPU, after two calls that warm up."""
    times = []
    for _ in range(2 + 3 * repeats):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        function(*args)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end))
    return statistics.median(times[2:])


def measure_peaks(cupy: Any, effort: Effort) -> dict[str, float]:
    """Return the bytes that a copy moves, and the operations of a float32 product, per ms."""
    source = cupy.ones(effort.traffic_bytes // 8, dtype=np.float32)
    copy_ms = time_on_gpu(cupy, cupy.copyto, (cupy.empty_like(source), source), effort.repeats)
    matrix = cupy.ones((effort.matrix_side,) * 2, dtype=np.float32)
    product_ms = time_on_gpu(cupy, cupy.matmul, (matrix, matrix), effort.repeats)
    return {"copy": 2 * source.nbytes / copy_ms, "matrix": 2 * effort.matrix_side**3 / product_ms}


def _measure_on_gpu(
    cupy: Any, case: Case, expected: Array, peak: float, repeats: int
) -> dict[str, Any]:
    args = [cupy.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in case.args]
    _check(f"{case.name} on the GPU", case.ours(*args), expected)
    _check(f"{case.name} in plain CuPy", case.formula(*args), expected)
    kernel_ms = time_on_gpu(cupy, case.ours, args, repeats)
    return {
        "kernel_ms": kernel_ms,
        "cupy_ms": time_on_gpu(cupy, case.formula, args, repeats),
        "rate": case.work / kernel_ms / 1e6,
        "peak": peak / 1e6,
        "unit": "GB/s" if case.bound == "copy" else "GFLOP/s",
        "fraction_of_peak": case.work / kernel_ms / peak,
    }


def _fit_explicitly(proba: Array, features: Array, y: Array) -> tuple[Array, float, float]:
    """Return FWLC's weights at ridge 1, and the CPU seconds to build and to solve its equations.

    The design matrix is built in float32 and a chunk at a time, which flatters it.
    """
    n_classes, size = proba.shape[2], proba.shape[1] * features.shape[1]
    gram, right = np.eye(size), np.zeros(size)

    def add_chunk(first: int, last: int) -> None:
        nonlocal gram, right
        by_class = np.ascontiguousarray(proba[first:last].transpose(0, 2, 1))
        design = (by_class[..., None] * features[first:last, None, None]).reshape(-1, size)
        gram += design.T @ design
        right += np.eye(n_classes, dtype=np.float32)[y[first:last]].ravel() @ design

    chunks = itertools.pairwise([*range(0, len(y), EXPLICIT_CHUNK_ROWS), len(y)])
    building = sum(timed(add_chunk, *chunk).cpu for chunk in chunks)
    v, _, solving = timed(lambda: scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), right))
    return v.reshape(proba.shape[1], -1), building, solving


def _time_fwlc_fit(cupy: Any, effort: Effort) -> dict[str, Any]:
    data = proba, features, y = _make_inputs(*FIT_SHAPE)
    subset = [array[: effort.explicit_rows] for array in data]
    explicit, building, solving = _fit_explicitly(*subset)
    explicit_ms = 1000 * (building * len(y) / len(subset[2]) + solving)
    _check("fwlc_fit", ops.fwlc_fit(*subset), explicit, tolerance=1e-2)

    tracemalloc.start()
    v = ops.fwlc_fit(*data)
    peak_bytes = tracemalloc.get_traced_memory()[1] + proba.nbytes + features.nbytes
    tracemalloc.stop()
    row: dict[str, Any] = {"kernel": "fwlc_fit", "shape": "letter", "rows": len(y)}
    row |= _time_on_host("numpy", ops.fwlc_fit, data, effort.repeats)
    row |= {
        "explicit_cpu_ms": explicit_ms,
        "explicit_extrapolated": effort.explicit_rows < len(y),
        "speedup": explicit_ms / max(row["numpy_cpu_ms"], 1e-3),
        "peak_mib": peak_bytes / 2**20,
    }
    if cupy:
        on_device = [cupy.asarray(array) for array in data]
        _check("fwlc_fit on the GPU", ops.fwlc_fit(*on_device), v, tolerance=1e-2)
        row["gpu_ms"] = time_on_gpu(cupy, ops.fwlc_fit, on_device, effort.repeats)
    return row


def run(quick: bool = False, out: Path = OUT) -> pd.DataFrame:
    print(machine := describe_machine())
    if problem := gpu_problem():
        print(f"No GPU ({problem}): only the CPU columns are measured.")
    *kernels, fit = rows = measure(quick)
    out.mkdir(parents=True, exist_ok=True)
    (out / "kernels.json").write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    print(pd.Series(fit).to_string(), end="\n\n")
    return pd.DataFrame(kernels)
