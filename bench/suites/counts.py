"""Count what a default GPU fit asks of the host, on the CuPy stand-in. It needs no GPU.

It prints the launches (array operations and our own kernels), the waits for the device, and the CPU
seconds of the host's own work, uploads included. The seconds of launching our kernels stand apart,
since the stand-in cannot time CuPy's launches alike. `--light` shrinks networks, searches and
boosting, which brings a million rows within reach for the host's seconds alone. `--detail` lists
the costliest functions, and `--cpu` also times the same fit on the CPU.
"""

import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import mc3_gpu
from bench import ONE_THREAD
from bench.datasets import read_table
from bench.synthetic import TASKS, generate
from bench.timing import timed
from mc3_gpu._learners.boosting import BoostedTrees
from mc3_gpu._learners.native import knn, mlp
from mc3_gpu._learners.native.network import fit_piecewise_linear
from mc3_gpu._method.presets import presets
from mc3_gpu._method.running import threads
from mc3_gpu.ops import _neighbours, _trees
from tests.gpu_support import emulator
from tests.gpu_support.standin import installed

PACKAGE = str(Path(mc3_gpu.__file__).parent) + os.sep
SAMPLE_SECONDS = 0.002
_emulating = ContextVar("emulating", default=True)  # by thread: the self-tests run side by side


def _locate(frame: FrameType | None) -> tuple[str, str]:
    """Return the learner on this call stack, or else "cascade", and our innermost function."""
    part, function = "cascade", ""
    while frame is not None:
        current, code, frame = frame, frame.f_code, frame.f_back
        if not code.co_filename.startswith(PACKAGE):
            continue
        folder, file = code.co_filename.removesuffix(".py").split(os.sep)[-2:]
        if not function and folder != "_device" and code.co_name not in ("index", "<listcomp>"):
            function = f"{file}.{code.co_name}"
        if folder == "native" and code.co_name == "fit":
            part = getattr(current.f_locals.get("self"), "name", file)
    return part, function


def _is_host_work(frame: FrameType | None) -> bool:
    """Tell whether this call stack is neither the stand-in's work for the GPU nor this file's."""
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
    # The fallback to the CPU lies in `ops` too, but wraps the whole fit.
    return frame is not None and not frame.f_code.co_filename.endswith("_fallback.py")


def _on_host(value: Any) -> Any:
    return getattr(value, "_host", value)


def _patch_with_numpy(owner: Any, name: str, compute: Callable[..., None]) -> Any:
    """Patch a function to make its launches while `compute` gives its result."""
    launching = getattr(owner, name)

    def both(*arguments: Any) -> None:
        token = _emulating.set(False)
        launching(*arguments)
        _emulating.reset(token)
        compute(*map(_on_host, arguments))

    return mock.patch.object(owner, name, both)


def _numpy_grower(launcher: Any) -> _trees.TreeGrower:
    g = launcher.grower
    return _trees.TreeGrower(g.bins._host, g.kinds, g.n_rows, g.root_rows, g.n_outputs, g.settings)


class _Inline(ThreadPoolExecutor):
    """Runs the host's learners in the calling thread, which is the one that is sampled."""

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        (future := Future[Any]()).set_result(function(*args, **kwargs))
        return future


@contextmanager
def compute_with_numpy() -> Iterator[None]:
    """Count the launches of the slowest kernels, but take their results from NumPy."""
    emulate = emulator.run
    with (
        mock.patch.object(emulator, "run", lambda *a, **k: _emulating.get() and emulate(*a, **k)),
        _patch_with_numpy(_neighbours, "_search_with_kernels", _neighbours._search_with_arrays),
        _patch_with_numpy(_trees._Launcher, "grow", lambda s, *a: _numpy_grower(s).grow(*a)),
        _patch_with_numpy(_trees._Launcher, "add", lambda s, *a: _numpy_grower(s).add(*a)),
        mock.patch.object(threads, "ThreadPoolExecutor", _Inline),
    ):
        yield


@contextmanager
def _shrink_learners() -> Iterator[None]:
    """Give the device less work, with the same rows, folds, samples and batches."""
    search, narrow = knn.Knn.search, (4,)
    with (
        mock.patch.object(knn.Knn, "search", lambda self, q, r, k: search(self, q, r[: 2 * k], k)),
        mock.patch.object(
            mlp,
            "fit_table_encoding",
            lambda features, _: fit_piecewise_linear(features.table_scaled, 0),
        ),
        mock.patch.object(
            presets, "_network_params", lambda *_, **__: {"hidden_layer_sizes": narrow}
        ),
        mock.patch.dict(mlp.Mlp.defaults, max_iter=5),
        mock.patch.dict(BoostedTrees.defaults, max_iter=16),
        mock.patch.dict(mlp.Mlp.upper_grid, hidden_layer_sizes=[narrow]),
    ):
        yield


@contextmanager
def _sample_stack(seconds: Counter[Any], launching: Counter[Any]) -> Iterator[None]:
    """Profile by sampling the call stack, adding CPU seconds to `seconds` or to `launching`.

    Python handles a signal only once compiled code returns, so a sample gets all the time since.
    """
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        now = time.process_time()
        spent, last = max(0, now - last), now
        if _is_host_work(frame):
            (launching if _is_launching(frame) else seconds)[_locate(frame)] += spent

    before = signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _count_by_caller(
    count: Callable[..., None], total: Callable[[], int], by_caller: Counter[Any]
) -> Any:
    """Wrap `count`, so that what it adds to `total()` is also added under its caller's name."""

    def counting(*args: Any) -> None:
        before = total()
        count(*args)
        if total() > before:
            by_caller[_locate(sys._getframe())] += total() - before

    return counting


def measure(X: Any, y: Any, light: bool = False, learners: Any = "default") -> pd.DataFrame:
    """Fit on the stand-in, and return launches, waits and seconds by learner and function."""
    options = {"device": "cuda", "engine": "native", "n_jobs": 1, "random_state": 0}
    model = mc3_gpu.MC3RClassifier(learners, **options)
    launches, waits, seconds, launching = (Counter[Any]() for _ in range(4))
    with installed() as cupy:
        counters = cupy.counters
        model.fit(*generate("susy", 100))  # the self-tests run once in a process, so leave them out
        counters.reset()
        for name, total, by_caller in (
            ("count_operation", counters.operations.total, launches),
            ("count_launch", counters.launches.total, launches),
            ("count_sync", lambda: counters.syncs, waits),
            ("count_download", lambda: counters.syncs, waits),
        ):
            setattr(counters, name, _count_by_caller(getattr(counters, name), total, by_caller))
        with (
            _shrink_learners() if light else nullcontext(),
            compute_with_numpy(),
            _sample_stack(seconds, launching),
        ):
            model.fit(X, y)
    print(f"{len(y):,} rows, {model.n_levels_} levels, out-of-fold score {model.oof_score_:.5f}")
    columns = {"launches": launches, "waits": waits, "host_s": seconds, "launching_s": launching}
    table = pd.DataFrame(columns, dtype=float).fillna(0)
    return table.astype({"launches": int, "waits": int}).rename_axis(["part", "function"])


def run(
    data_set: str = "generated_susy",
    rows: int = 100_000,
    light: bool = False,
    detail: bool = False,
    cpu: bool = False,
) -> None:
    if data_set in TASKS:
        X, y = TASKS[data_set](rows)
    else:
        X, y = read_table(data_set)
        sample = np.random.default_rng(0).permutation(len(y))[:rows]
        X, y = X.iloc[sample], y[sample]
    table = measure(X, y, light)
    for column in table.columns if detail else []:
        print(table.nlargest(20, column).round(3).to_string(), end="\n\n")
    parts = table.groupby("part").sum()
    total = parts.sum().to_frame("total").T.astype(parts.dtypes)
    print(pd.concat([parts, total]).round(2).to_string(), flush=True)
    if cpu:
        seconds = timed(mc3_gpu.MC3RClassifier(**ONE_THREAD).fit, X, y).cpu
        print(f"On the CPU: {seconds:.1f} s. The host's work: {parts.host_s.sum() / seconds:.1%}")
