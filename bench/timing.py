"""Timing a call or a fit, in this process or in a fresh one, and describing the machine."""

import logging
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.datasets import Split

LIBRARIES = ("numpy", "scipy", "scikit-learn", "lightgbm", "xgboost", "cupy", "cuml", "dask")
GIB = 2**30


class Timed(NamedTuple):
    result: Any
    wall: float
    cpu: float  # of all threads; a busy machine disturbs it less than the wall clock


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    """Call `function`, and return its result with the wall-clock and CPU seconds that it took."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*args, **kwargs)
    return Timed(result, time.perf_counter() - wall, time.process_time() - cpu)


class _Stages(logging.Handler):
    """Collects the seconds between a fit's log records, each of which ends a stage."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = {}
        self._last = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "stage"):
            self.seconds[record.stage] = round(record.created - self._last, 3)
            self._last = record.created


def profile_fit(model: Any, split: Split) -> dict[str, Any]:
    """Fit and test `model`, and return its log loss, peak memory, and times by stage and learner.

    `fit` and `predict_proba` return results on the host, so their times include the GPU's work.
    """
    logger, stages = logging.getLogger("mc3_gpu"), _Stages()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(stages)
    try:
        fit = timed(model.fit, split.X_train, split.y_train)
    finally:
        logger.removeHandler(stages)
        logger.setLevel(level)
    proba, predict_seconds, _ = timed(model.predict_proba, split.X_test)
    row: dict[str, Any] = {"fit_s": fit.wall, "cpu_s": fit.cpu, "predict_s": predict_seconds}
    of_label = np.asarray(proba)[np.arange(len(split.y_test)), split.y_test]
    row["log_loss"] = float(-np.log(of_label.clip(1e-7)).mean())
    row["host_gib"] = peak_bytes() / GIB
    if getattr(model, "device_", None) == "cuda":
        row["pool_gib"] = _cupy().get_default_memory_pool().total_bytes() / GIB
    if hasattr(model, "leaderboard"):
        columns = ["level", "learner", "engine", "device", "seconds"]
        row |= {
            "stages": stages.seconds,
            "learners": model.leaderboard()[:-1][columns].to_dict("records"),
        }
    return row


def peak_bytes() -> float:
    """Return this process's peak memory, or NaN outside Linux. `getrusage` counts a parent's."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text() if status.exists() else "")
    return int(found[1]) * 1024 if found else np.nan


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` in a new process, so that peak memory belongs to this call alone."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _cupy() -> Any:
    """Return CuPy, or None without a GPU. The import is late, since peers run without mc3_gpu."""
    from mc3_gpu._device import gpu_problem, namespace

    return None if gpu_problem() else namespace("cuda")


def describe_machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found = {"cpu": names[0] if names else platform.processor(), "cores": os.cpu_count()}
    found["gpu"] = None
    if cupy := _cupy():
        found["gpu"] = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    found["python"] = platform.python_version()
    for package in metadata.distributions():
        if package.name.partition("-cu")[0].removesuffix("-cpu") in LIBRARIES:
            found[package.name] = package.version
    return found


@contextmanager
def gpu_or_stand_ins() -> Iterator[None]:
    """Without a GPU, put the tests' stand-ins in the place of CuPy and of XGBoost's GPU build."""
    with ExitStack() as stack:
        if _cupy() is None:
            from tests.gpu_support import standin, xgboost_standin

            print("No GPU was found, so the stand-ins run.")
            stack.enter_context(standin.installed())
            stack.enter_context(xgboost_standin.installed())
        yield
