"""Each kernel beside its NumPy twin, the same formula in plain CuPy, and the card's limits.

    python -m bench.kernels [--quick] [--out DIR]

GPU times are medians between device events. Host times are medians of the wall clock, with the
CPU time beside them. Every result is checked before it is timed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.special

from bench import plain_formulas as plain
from bench.synthetic import SHAPES
from bench.timing import machine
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
    traffic_bytes: int  # For each memory-bound case: several times any card's L2 cache.
    gram_flops: float
    repeats: int
    matrix_side: int  # For the card's matrix rate.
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


def run(quick: bool = False) -> list[dict[str, Any]]:
    """One row for each kernel and shape, and a last one for `fwlc_fit`."""
    effort = QUICK if quick else FULL
    cupy = None if gpu_problem() else namespace("cuda")
    peaks = card_peaks(cupy, effort) if cupy else {}
    rows = []
    for shape, (n_features, n_classes) in SHAPES.items():
        for case in cases(n_features, n_classes, effort, 1 if cupy else CPU_ONLY_SHRINK):
            row = {"kernel": case.name, "shape": shape, "rows": len(case.args[0])}
            expected = case.ours(*case.args)
            _check(case.name, expected, case.formula(*case.args))
            row |= _time_on_host("numpy", case.ours, case.args, effort.repeats)
            row |= _time_on_host("plain_numpy", case.formula, case.args, effort.repeats)
            if cupy:
                row |= _gpu_columns(cupy, case, expected, peaks[case.bound], effort.repeats)
            rows.append(row)
    return [*rows, _fit_row(cupy, effort)]


def _inputs(n_rows: int, n_features: int, n_classes: int) -> tuple[Array, Array, Array]:
    """Correlated learners, FWLC's features (original, meta and constant), and the true classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    common = rng.normal(size=(n_rows, 1, n_classes)) + 2.5 * np.eye(n_classes)[y][:, None]
    logits = 2 * common + rng.normal(size=(n_rows, N_LEARNERS, n_classes))
    proba = scipy.special.softmax(logits, axis=2).astype(np.float32)
    features = np.hstack([rng.normal(size=(n_rows, n_features)), ops.meta_features(proba)])
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    return proba, np.hstack([features, np.ones((n_rows, 1))]).astype(np.float32), y


def cases(n_features: int, n_classes: int, effort: Effort, shrink: int) -> Iterator[Case]:
    proba, features, y = _inputs(DISTINCT_ROWS, n_features, n_classes)
    labels = proba.argmax(axis=2).astype(np.int32)
    width = features.shape[1]
    v = np.random.default_rng(1).normal(size=(N_LEARNERS, width)).astype(np.float32)

    def sized(total: float, per_row: int, *arrays: Array) -> tuple[tuple[Array, ...], int]:
        n_rows = max(1, int(total / shrink / per_row))
        return tuple(np.resize(a, (n_rows, *a.shape[1:])) for a in arrays), n_rows * per_row

    traffic = effort.traffic_bytes
    args, work = sized(traffic, 4 * N_LEARNERS * (3 * n_classes + 1), proba)
    yield Case("meta_features", compute_meta_features, plain.meta_features, args, work)
    args, work = sized(traffic, 4 * N_LEARNERS, labels)
    yield Case("contingency", contingency_tables, plain.contingency, (*args, n_classes), work)
    yield Case("pairwise_nmi", lambda *a: pair_scores(*a)[0], plain.nmi, (*args, n_classes), work)
    args, work = sized(traffic, 4 * ((N_LEARNERS + 1) * n_classes + width), proba, features)
    yield Case("fwlc_scores", fwlc_scores, plain.fwlc_scores, (*args, v), work)
    flops = N_LEARNERS * (N_LEARNERS + 1) * width**2
    args, work = sized(effort.gram_flops, flops, proba, features, y)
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
    """The check that comes first is the warm-up."""
    wall, cpu = [], []
    for _ in range(repeats):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        function(*args)
        wall.append(1000 * (time.perf_counter() - wall_start))
        cpu.append(1000 * (time.process_time() - cpu_start))
    return {f"{label}_ms": statistics.median(wall), f"{label}_cpu_ms": statistics.median(cpu)}


def device_ms(cupy: Any, function: Callable[..., Any], args: Any, repeats: int) -> float:
    times = []
    for _ in range(2 + 3 * repeats):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        function(*args)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end))
    return statistics.median(times[2:])


def card_peaks(cupy: Any, effort: Effort) -> dict[str, float]:
    """Bytes read plus written in a copy, and operations in a float32 product, per millisecond."""
    source = cupy.ones(effort.traffic_bytes // 8, dtype=np.float32)
    copy_ms = device_ms(cupy, cupy.copyto, (cupy.empty_like(source), source), effort.repeats)
    matrix = cupy.ones((effort.matrix_side,) * 2, dtype=np.float32)
    product_ms = device_ms(cupy, cupy.matmul, (matrix, matrix), effort.repeats)
    return {"copy": 2 * source.nbytes / copy_ms, "matrix": 2 * effort.matrix_side**3 / product_ms}


def _gpu_columns(
    cupy: Any, case: Case, expected: Array, peak: float, repeats: int
) -> dict[str, Any]:
    args = [cupy.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in case.args]
    _check(f"{case.name} on the GPU", case.ours(*args), expected)
    _check(f"{case.name} in plain CuPy", case.formula(*args), expected)
    kernel_ms = device_ms(cupy, case.ours, args, repeats)
    return {
        "kernel_ms": kernel_ms,
        "cupy_ms": device_ms(cupy, case.formula, args, repeats),
        "rate": case.work / kernel_ms / 1e6,
        "peak": peak / 1e6,
        "unit": "GB/s" if case.bound == "copy" else "GFLOP/s",
        "share_of_peak": case.work / kernel_ms / peak,
    }


def _explicit_fit(proba: Array, features: Array, y: Array) -> tuple[Array, float, float]:
    """v at ridge 1, and the CPU seconds for the normal equations and for their solution.

    The design matrix is built in float32 and a chunk at a time, which flatters it.
    """
    n_classes, size = proba.shape[2], proba.shape[1] * features.shape[1]
    start = time.process_time()
    gram, right = np.eye(size), np.zeros(size)
    for first, last in itertools.pairwise([*range(0, len(y), EXPLICIT_CHUNK_ROWS), len(y)]):
        by_class = np.ascontiguousarray(proba[first:last].transpose(0, 2, 1))
        design = (by_class[..., None] * features[first:last, None, None]).reshape(-1, size)
        gram += design.T @ design
        right += np.eye(n_classes, dtype=np.float32)[y[first:last]].ravel() @ design
    built = time.process_time()
    v = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), right)
    return v.reshape(proba.shape[1], -1), built - start, time.process_time() - built


def _fit_row(cupy: Any, effort: Effort) -> dict[str, Any]:
    data = proba, features, y = _inputs(*FIT_SHAPE)
    subset = [array[: effort.explicit_rows] for array in data]
    explicit, building, solving = _explicit_fit(*subset)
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
        row["gpu_ms"] = device_ms(cupy, ops.fwlc_fit, on_device, effort.repeats)
    return row


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="smaller inputs, fewer repeats")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write kernels.json here")
    options = parser.parse_args(argv)

    described = machine()
    print(", ".join(f"{key}: {value}" for key, value in described.items()))
    if problem := gpu_problem():
        print(f"No GPU ({problem}): only the CPU columns are measured.")
    *kernels, fit = rows = run(options.quick)
    print(pd.DataFrame(kernels).to_string(index=False, float_format="{:.3f}".format))
    print()
    print(pd.DataFrame([fit]).to_string(index=False, float_format="{:.1f}".format))
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        report = json.dumps({"machine": described, "rows": rows}, indent=1)
        (options.out / "kernels.json").write_text(report + "\n")


if __name__ == "__main__":
    main()
