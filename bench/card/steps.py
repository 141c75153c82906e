"""The steps of `bench.card`, most valuable first."""

from __future__ import annotations

import cProfile
import io
import itertools
import os
import pstats
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from joblib import cpu_count

from bench.card import bandwidth, boosters
from bench.card.isolation import Outcome
from bench.suites import speed
from bench.synthetic import rules
from bench.timing import GIB, timed_fit
from mc3_gpu import load
from mc3_gpu._cli import doctor
from mc3_gpu._device import namespace
from mc3_gpu._learners.cuml_engine import cuml_problem
from mc3_gpu._version import __version__

MIN_ROWS = 200
FIRST_FIT_ROWS = 20_000
# Small enough for the CPU to fit too.
COMPARED_ROWS = {"susy": 5_000, "sensorless": 1_500}
MAX_LOSS_RATIO = 1.1  # the two devices use different libraries
MAX_SAVED_GAP = 1e-3
PROFILED_FUNCTIONS = 25


@dataclass(frozen=True)
class Step:
    title: str
    kind: str
    run: Callable[[], Outcome]


def in_order(sizes: list[int]) -> Iterator[Step]:
    """The first two steps say whether each kernel is right, and how fast it is."""

    def fit(rows: int, method: str, device: str = "cuda") -> Step:
        title = f"{method} on {device}, {rows:,} rows"
        return Step(title, "fit", partial(whole_fit, rows, method, device))

    yield Step("Kernels and learners against the CPU", "checks", checks)
    yield Step("Kernels against the card's limits", "kernels", bandwidth.measure)
    for shape, rows in COMPARED_ROWS.items():
        run = partial(agreement, shape, min(rows, sizes[0]))
        yield Step(f"A default fit against the CPU's, {shape}", "agreement", run)
    yield Step("Profile", "profile", partial(profile, sizes[0]))
    yield from (fit(rows, "MC3-R default") for rows in sizes)
    for rows, library in itertools.product(sizes[:2], boosters.ENGINES):
        yield Step(f"{library}, {rows:,} rows", "race", partial(boosters.race, rows, library))
    yield Step("A first fit", "first fit", partial(first_fit, min(sizes[0], FIRST_FIT_ROWS)))
    yield from (fit(sizes[0], "MC3-R rapids", device) for device in ("cuda", "cpu"))
    yield from (fit(sizes[0], method) for method in ("MC3-S cuml", "stacking cuml"))
    yield from (fit(rows, "MC3-R default", "cpu") for rows in sizes[:2])


def card() -> dict[str, Any]:
    runtime = namespace("cuda").cuda.runtime
    return {
        "gpu_gib": round(runtime.memGetInfo()[1] / GIB, 1),
        "cuda_driver": runtime.driverGetVersion(),
        "cuda_runtime": runtime.runtimeGetVersion(),
        "mc3_gpu": __version__,
    }


def checks() -> Outcome:
    results = dict(doctor.checks())
    failures = [f"{name} {text}" for name, text in results.items() if text.startswith("FAILED")]
    return _judged({"checks": results}, failures)


def agreement(shape: str, rows: int) -> Outcome:
    """The test log loss on either device, and the GPU's model saved and opened on the CPU."""
    data = speed.load(shape, rows)
    models = {device: speed.build("MC3-R default", device) for device in ("cuda", "cpu")}
    on_gpu, on_cpu = (timed_fit(model, *data)["log_loss"] for model in models.values())
    file, X_test = io.BytesIO(), data[2]
    models["cuda"].save(file)
    file.seek(0)
    gap = np.abs(load(file).predict_proba(X_test) - models["cuda"].predict_proba(X_test)).max()
    failures = []
    if not on_gpu <= MAX_LOSS_RATIO * on_cpu:
        failures.append(f"the log loss is {on_gpu:.3g} on the GPU and {on_cpu:.3g} on the CPU")
    if not gap <= MAX_SAVED_GAP:
        failures.append(f"the saved model's probabilities are off by {gap:.2g}")
    found = {"data": shape, "rows": rows, "gpu_loss": on_gpu, "cpu_loss": on_cpu}
    columns = ["level", "learner", "engine", "log_loss"]
    boards = {
        key: model.leaderboard()[:-1][columns].to_dict("records") for key, model in models.items()
    }
    return _judged(found | {"saved_gap": float(gap), "learners": boards}, failures)


def profile(rows: int) -> Outcome:
    """By stage and learner, and then, in a second fit, by the function that the host was in."""
    found = speed.measure(("susy", rows, "MC3-R default", "cuda"))
    X, y, *_ = speed.load("susy", rows)
    with cProfile.Profile() as profiler:
        speed.build("MC3-R default", "cuda").fit(X, y)
    lines = [
        {"function": f"{Path(file).name}:{name}", "calls": calls, "own_s": own, "total_s": total}
        for (file, _, name), (_, calls, own, total, _) in pstats.Stats(profiler).stats.items()
    ]
    lines.sort(key=lambda line: -line["own_s"])
    return found | {"functions": lines[:PROFILED_FUNCTIONS]}


def first_fit(rows: int) -> Outcome:
    """Time a default fit with an empty kernel cache on two cores, and then the same fit again."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    X, y = rules(rows)
    seconds = []
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, CUPY_CACHE_DIR=cache):
        for _ in range(2):
            start = time.perf_counter()
            speed.build("MC3-R default", "cuda").fit(X, y)
            seconds.append(time.perf_counter() - start)
        compiled = sum(path.is_file() for path in Path(cache).rglob("*"))
    times = dict(zip(("first_s", "second_s"), seconds, strict=True))
    return {"cores": cpu_count(), "compiled": compiled} | times


def whole_fit(rows: int, method: str, device: str) -> Outcome:
    if method.endswith("cuml") and (problem := cuml_problem()):
        return {"status": "skipped", "reason": str(problem)}
    return speed.measure(("susy", rows, method, device))


def _judged(found: Outcome, failures: list[str]) -> Outcome:
    return found | {"status": "failed", "reason": "; ".join(failures)} if failures else found
