"""What a default GPU fit asks of the host, counted on the CuPy stand-in. No GPU is involved.

    python -m bench.counts [FILE.parquet] [--rows N] [--light] [--cpu] [--detail]

It fits the file's rows, or generated ones of SUSY's shape. It prints the launches (array operations
and our own kernels), the waits for the device, and the CPU seconds of the host's own work, uploads
included. The seconds of launching our kernels stand apart: the stand-in cannot time CuPy's alike.
`--light` brings a million rows within the stand-in's reach, for the host's seconds alone.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import mc3_gpu
from bench.datasets import read_table
from bench.synthetic import generate
from mc3_gpu._learners.boosting import BoostedTrees
from mc3_gpu._learners.native import knn, mlp
from mc3_gpu._learners.native.network import fit_piecewise_linear
from mc3_gpu._method.presets import presets
from mc3_gpu._method.running import threads
from mc3_gpu.ops import _neighbours, _trees
from tests.gpu_support.standin import installed

PACKAGE = str(Path(mc3_gpu.__file__).parent) + os.sep
SAMPLE_SECONDS = 0.002


def _place(frame: FrameType | None) -> tuple[str, str]:
    """The learner at work, or else "cascade", and the package's innermost function."""
    part, function = "cascade", ""
    while frame is not None:
        code, frame = frame.f_code, frame.f_back
        if not code.co_filename.startswith(PACKAGE):
            continue
        folder, file = code.co_filename.removesuffix(".py").split(os.sep)[-2:]
        if not function and folder != "_device" and code.co_name not in ("index", "<listcomp>"):
            function = f"{file}.{code.co_name}"
        if folder == "native" and code.co_name == "fit":
            part = file
    return part, function


def _is_host_work(frame: FrameType | None) -> bool:
    """Neither the stand-in's work for the device, nor this file's."""
    while frame is not None:
        code, frame = frame.f_code, frame.f_back
        if "gpu_support" in code.co_filename:
            return code.co_name == "upload"
        if code.co_filename == __file__:
            return code.co_name in ("measure", "submit")
    return False


def _is_launching(frame: FrameType | None) -> bool:
    folders = tuple(PACKAGE + name for name in ("ops", os.path.join("_device", "kernels")))
    while frame is not None and not frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return frame is not None


def _on_host(value: Any) -> Any:
    return getattr(value, "_host", value)


def _answered_by_numpy(owner: Any, name: str, answer: Callable[..., None]) -> Any:
    """Patch a function to make its launches while `answer` computes: emulating it is slow."""
    launching = getattr(owner, name)

    def both(*arguments: Any) -> None:
        with mock.patch("tests.gpu_support.emulator.run"):
            launching(*arguments)
        answer(*map(_on_host, arguments))

    return mock.patch.object(owner, name, both)


def _reference(launcher: Any) -> _trees.TreeGrower:
    g = launcher.grower
    return _trees.TreeGrower(g.bins._host, g.kinds, g.n_rows, g.root_rows, g.n_outputs, g.settings)


class _Inline(ThreadPoolExecutor):
    """Runs the host's learners in the calling thread, which is the one that is sampled."""

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        (future := Future[Any]()).set_result(function(*args, **kwargs))
        return future


@contextmanager
def answering_with_numpy() -> Iterator[None]:
    with (
        _answered_by_numpy(_neighbours, "_search_with_kernels", _neighbours._search_with_arrays),
        _answered_by_numpy(_trees._Launcher, "grow", lambda s, *a: _reference(s).grow(*a)),
        _answered_by_numpy(_trees._Launcher, "add", lambda s, *a: _reference(s).add(*a)),
        mock.patch.object(threads, "ThreadPoolExecutor", _Inline),
    ):
        yield


@contextmanager
def _light() -> Iterator[None]:
    """Less work for the device, around the same rows, folds, samples and batches."""
    search, narrow = knn.Knn.search, (4,)
    with (
        mock.patch.object(knn.Knn, "search", lambda self, q, r, k: search(self, q, r[: 2 * k], k)),
        mock.patch.object(
            mlp,
            "fit_table_encoding",
            lambda features, _: fit_piecewise_linear(features.table_scaled, 0),
        ),
        mock.patch.object(presets, "_network", lambda *_, **__: {"hidden_layer_sizes": narrow}),
        mock.patch.dict(mlp.Mlp.defaults, max_iter=5),
        mock.patch.dict(BoostedTrees.defaults, max_iter=16),
        mock.patch.dict(mlp.Mlp.upper_grid, hidden_layer_sizes=[narrow]),
    ):
        yield


@contextmanager
def _sampling(seconds: Counter[Any], launching: Counter[Any]) -> Iterator[None]:
    """Python handles a signal once compiled code returns, so a sample gets all the time since."""
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        now = time.process_time()
        spent, last = max(0, now - last), now
        if _is_host_work(frame):
            (launching if _is_launching(frame) else seconds)[_place(frame)] += spent

    before = signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _charging(count: Callable[..., None], total: Callable[[], int], books: Counter[Any]) -> Any:
    def charged(*args: Any) -> None:
        before = total()
        count(*args)
        if total() > before:
            books[_place(sys._getframe())] += total() - before

    return charged


def measure(X: Any, y: Any, light: bool = False, learners: Any = "default") -> pd.DataFrame:
    """A line for each part of the fit and function."""
    options = {"device": "cuda", "engine": "native", "n_jobs": 1, "random_state": 0}
    model = mc3_gpu.MC3RClassifier(learners, **options)
    launches, waits, seconds, launching = (Counter[Any]() for _ in range(4))
    with installed() as cupy:
        books = cupy.counters
        model.fit(*generate("susy", 100))  # the checks before first use belong to a process
        books.reset()
        books.count_operation = _charging(books.count_operation, books.operations.total, launches)
        books.count_launch = _charging(books.count_launch, books.launches.total, launches)
        books.count_sync = _charging(books.count_sync, lambda: books.syncs, waits)
        books.count_download = _charging(books.count_download, lambda: books.syncs, waits)
        with (
            _light() if light else nullcontext(),
            answering_with_numpy(),
            _sampling(seconds, launching),
        ):
            model.fit(X, y)
    print(f"{len(y):,} rows, {model.n_levels_} levels, out-of-fold score {model.oof_score_:.5f}")
    columns = {"launches": launches, "waits": waits, "host_s": seconds, "launching_s": launching}
    table = pd.DataFrame(columns, dtype=float).fillna(0)
    return table.astype({"launches": int, "waits": int}).rename_axis(["part", "function"])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="a table with a column `target`")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--light", action="store_true", help="tiny networks, searches and boosting")
    parser.add_argument("--detail", action="store_true", help="list the costliest functions")
    parser.add_argument("--cpu", action="store_true", help="then time the same fit on the CPU")
    args = parser.parse_args(argv)
    X, y = read_table(args.file) if args.file else generate("susy", args.rows)
    if args.file:
        rows = np.random.default_rng(0).permutation(len(y))[: args.rows]
        X, y = X.drop(columns="is_test", errors="ignore").iloc[rows], y[rows]
    table = measure(X, y, args.light)
    for column in table.columns if args.detail else []:
        print(table.nlargest(20, column).round(3).to_string(), end="\n\n")
    parts = table.groupby("part").sum()
    total = parts.sum().to_frame("total").T.astype(parts.dtypes)
    print(pd.concat([parts, total]).round(2).to_string(), flush=True)
    if args.cpu:
        start = time.process_time()
        mc3_gpu.MC3RClassifier(device="cpu", n_jobs=1, random_state=0).fit(X, y)
        seconds = time.process_time() - start
        print(
            f"The CPU's fit: {seconds:.1f} s. The host's work: {parts.host_s.sum() / seconds:.1%}"
        )


if __name__ == "__main__":
    main()
