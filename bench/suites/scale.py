"""How time and memory grow with rows, threads and workers, and what the bounds cost.

python -m bench.scale {rows,million,device,threads,workers,bounds} [--rows N]
python -m bench.scale file FILE.parquet
"""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from bench.datasets import read_table
from bench.suites.speed import NATIVE
from bench.synthetic import generate
from bench.timing import GIB, in_fresh_process, timed_fit
from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._device import memory

Rows = Iterator[dict[str, Any]]
COMMON = {"device": "cpu", "random_state": 0}
BOUNDS = {
    "knn": "mc3_gpu._learners.native.knn.MAX_REFERENCE_ROWS",
    "kernel": "mc3_gpu._learners.native.basis_expansion.MAX_KERNEL_ROWS",
    "forest": "mc3_gpu._learners.sklearn_engine.MAX_TREE_ROWS",
    "logistic": "mc3_gpu._method.crossfit.tasks.MAX_TUNING_ROWS",
}


def fit_susy(model: Any, n_rows: int) -> dict[str, Any]:
    result = timed_fit(model, *generate("susy", n_rows), *generate("susy", 20_000, seed=1))
    return {"rows": n_rows} | result


def rows(n_rows: int = 300_000) -> Rows:
    for size in (n_rows // 10, n_rows):
        yield in_fresh_process(fit_susy, MC3SClassifier(**COMMON), size)


def million(n_rows: int = 1_000_000) -> Rows:
    yield in_fresh_process(fit_susy, MC3RClassifier(NATIVE, **COMMON), n_rows)


def file(path: Path) -> Rows:
    X, y = read_table(path)
    yield {"rows": len(y)} | timed_fit(MC3RClassifier(**COMMON), X, y, X[::50], y[::50])


def threads(n_rows: int = 30_000) -> Rows:
    """On an idle machine, and then beside processes that keep every core busy."""
    for rivals, n_jobs in itertools.product((0, os.cpu_count() or 1), (1, 2)):
        model = MC3RClassifier(n_jobs=n_jobs, **COMMON)
        with ExitStack() as stack:
            for _ in range(rivals):
                rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.enter_context(rival)
                stack.callback(rival.kill)
            found = in_fresh_process(fit_susy, model, n_rows)
        yield {"busy": rivals > 0, "n_jobs": n_jobs} | found


def workers(n_rows: int = 100_000) -> Rows:
    from distributed import Client, LocalCluster

    for count in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
            yield {"workers": count} | fit_susy(MC3RClassifier(client=client, **COMMON), n_rows)


def bounds(n_rows: int = 200_000) -> Rows:
    """Each bounded learner alone at level 1, with its bound and without."""
    for name, constant in BOUNDS.items():
        model = MC3RClassifier([name], max_levels=1, cv=3, **COMMON)
        if name == "forest":
            model.set_params(tune={name: {"n_estimators": [8], "min_samples_leaf": [5]}})
        yield {"learner": name, "bounded": True} | fit_susy(model, n_rows)
        with mock.patch(constant, n_rows):
            yield {"learner": name, "bounded": False} | fit_susy(model, n_rows)


def device(n_rows: int = 120_000) -> Rows:
    """The CuPy stand-in's count of bytes, operations and waits. No card is involved.

    Scratch chunks and the kernel learner's sample have fixed sizes. They are made small here,
    so that the slope counts only what grows, and their full sizes are added to the last row.
    """
    from tests.gpu_support.standin import installed

    sizes, peaks = (n_rows // 2, n_rows), []
    for size in sizes:
        model = MC3RClassifier(NATIVE, selection="all", tol=0, device="cuda", random_state=0)
        with (
            installed() as cupy,
            mock.patch.object(memory, "DEVICE_CHUNK_BYTES", 8 << 20),
            mock.patch(BOUNDS["kernel"], 2_000),
            mock.patch(BOUNDS["knn"], 2_000),
            mock.patch("mc3_gpu._learners.native.knn.MAX_UPPER_REFERENCE_ROWS", 2_000),
        ):
            model.fit(*generate("susy", size))
            peaks.append(cupy.counters.peak_bytes / GIB)
        yield {"rows": size, "device_gib": peaks[-1]}
    fixed = (2 * memory.DEVICE_CHUNK_BYTES + 50_000 * 400 * 4) / GIB
    total = np.polyval(np.polyfit(sizes, peaks, 1), 5_000_000) + fixed
    yield {"rows": 5_000_000, "device_gib": total, "note": "extrapolated"}
    with installed() as cupy:
        model.set_params(selection="useful").fit(*generate("susy", n_rows // 6))
        work = cupy.counters.operations.total() + cupy.counters.launches.total()
        yield {"rows": n_rows // 6, "operations": work, "waits": cupy.counters.syncs}


def main(argv: list[str] | None = None) -> None:
    parts = {f.__name__: f for f in (rows, million, file, threads, workers, bounds, device)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--rows", type=int)
    args = parser.parse_args(argv)
    if (args.part == "file") != (args.file is not None):
        parser.error("the part `file`, and no other, takes a Parquet file")
    start, results = time.perf_counter(), []
    for row in parts[args.part](*filter(None, [args.file or args.rows])):
        if "learners" in row:
            learners = pd.DataFrame(row.pop("learners"))
            seconds = learners.pivot(index="level", columns="learner", values="seconds")
            print(row.pop("stages"), seconds.round(1), sep="\n", flush=True)
        results.append(row)
    print(pd.DataFrame(results).to_string(float_format="%.4g", na_rep="-", index=False))
    print(f"{time.perf_counter() - start:.0f} s in all")


if __name__ == "__main__":
    main()
