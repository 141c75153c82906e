"""Timing a fit, in this process or in a fresh one, and naming the machine."""

from __future__ import annotations

import logging
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from mc3_gpu._device import gpu_problem, namespace

LIBRARIES = ("numpy", "scipy", "scikit-learn", "lightgbm", "xgboost", "cupy", "cuml", "dask")
GIB = 2**30


class _Stages(logging.Handler):
    """The seconds between the fit's own log records, each of which ends a stage."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = {}
        self._last = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "stage"):
            self.seconds[record.stage] = round(record.created - self._last, 3)
            self._last = record.created


def timed_fit(model: Any, X: Any, y: np.ndarray, X_test: Any, y_test: np.ndarray) -> dict[str, Any]:
    """Host results come back from `fit` and `predict_proba`, so both wait for the device."""
    logger, stages = logging.getLogger("mc3_gpu"), _Stages()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(stages)
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        model.fit(X, y)
    finally:
        logger.removeHandler(stages)
        logger.setLevel(level)
    row: dict[str, Any] = {"fit_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu}
    wall = time.perf_counter()
    proba = np.asarray(model.predict_proba(X_test))
    row["predict_s"] = time.perf_counter() - wall
    row["log_loss"] = float(-np.log(proba[np.arange(len(y_test)), y_test].clip(1e-7)).mean())
    row["host_gib"] = _peak_bytes() / GIB
    if getattr(model, "device_", None) == "cuda":
        row["pool_gib"] = namespace("cuda").get_default_memory_pool().total_bytes() / GIB
    if hasattr(model, "leaderboard"):
        columns = ["level", "learner", "engine", "device", "seconds"]
        row |= {
            "stages": stages.seconds,
            "learners": model.leaderboard()[:-1][columns].to_dict("records"),
        }
    return row


def _peak_bytes() -> float:
    """NaN outside Linux. `getrusage` would count the parent process's peak too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text() if status.exists() else "")
    return int(found[1]) * 1024 if found else np.nan


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    """So that peak memory belongs to this call alone."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found = {"cpu": names[0] if names else platform.processor(), "cores": os.cpu_count()}
    found["gpu"] = None
    if gpu_problem() is None:
        found["gpu"] = namespace("cuda").cuda.runtime.getDeviceProperties(0)["name"].decode()
    found["python"] = platform.python_version()
    for package in metadata.distributions():
        if package.name.partition("-cu")[0].removesuffix("-cpu") in LIBRARIES:
            found[package.name] = package.version
    return found
