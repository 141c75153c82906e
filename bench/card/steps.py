"""The steps of `bench.card`, most valuable first."""

import cProfile
import io
import itertools
import os
import pstats
import tempfile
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
from bench.synthetic import generate_rules
from bench.timing import GIB, profile_fit, timed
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
MAX_SAVED_DIFFERENCE = 1e-3
PROFILED_FUNCTIONS = 25


@dataclass(frozen=True)
class Step:
    title: str
    kind: str
    run: Callable[[], Outcome]


def list_steps(sizes: list[int]) -> Iterator[Step]:
    """Yield the steps. The first two say whether each kernel is right, and how fast it is."""

    def fit(rows: int, method: str, device: str = "cuda") -> Step:
        title = f"{method} on {device}, {rows:,} rows"
        return Step(title, "fit", partial(time_fit, rows, method, device))

    yield Step("Kernels and learners against the CPU", "checks", run_self_tests)
    yield Step("Kernels against the GPU's limits", "kernels", bandwidth.measure)
    for shape, rows in COMPARED_ROWS.items():
        run = partial(compare_devices, shape, min(rows, sizes[0]))
        yield Step(f"A default fit against the CPU's, {shape}", "agreement", run)
    yield Step("Profile", "profile", partial(profile, sizes[0]))
    yield from (fit(rows, "MC3-R default") for rows in sizes)
    for rows, library in itertools.product(sizes[:2], boosters.ENGINES):
        yield Step(f"{library}, {rows:,} rows", "race", partial(boosters.time_round, rows, library))
    yield Step("A first fit", "first fit", partial(time_first_fit, min(sizes[0], FIRST_FIT_ROWS)))
    yield from (fit(sizes[0], "MC3-R rapids", device) for device in ("cuda", "cpu"))
    yield from (fit(sizes[0], method) for method in ("MC3-S cuml", "stacking cuml"))
    yield from (fit(rows, "MC3-R default", "cpu") for rows in sizes[:2])


def describe_gpu() -> dict[str, Any]:
    runtime = namespace("cuda").cuda.runtime
    return {
        "gpu_gib": round(runtime.memGetInfo()[1] / GIB, 1),
        "cuda_driver": runtime.driverGetVersion(),
        "cuda_runtime": runtime.runtimeGetVersion(),
        "mc3_gpu": __version__,
    }


def run_self_tests() -> Outcome:
    results = dict(doctor.checks())
    failures = [f"{name} {text}" for name, text in results.items() if text.startswith("FAILED")]
    return _add_failures({"checks": results}, failures)


def compare_devices(shape: str, rows: int) -> Outcome:
    """Compare the test log loss on both devices, and the GPU's model with its saved copy."""
    split = speed.load(f"generated_{shape}", rows)
    models = {device: speed.build("MC3-R default", device) for device in ("cuda", "cpu")}
    on_gpu, on_cpu = (profile_fit(model, split)["log_loss"] for model in models.values())
    file, X_test = io.BytesIO(), split.X_test
    models["cuda"].save(file)
    file.seek(0)
    difference = np.abs(
        load(file).predict_proba(X_test) - models["cuda"].predict_proba(X_test)
    ).max()
    failures = []
    if not on_gpu <= MAX_LOSS_RATIO * on_cpu:
        failures.append(f"the log loss is {on_gpu:.3g} on the GPU and {on_cpu:.3g} on the CPU")
    if not difference <= MAX_SAVED_DIFFERENCE:
        failures.append(f"the saved model's probabilities are off by {difference:.2g}")
    found = {"data": shape, "rows": rows, "gpu_loss": on_gpu, "cpu_loss": on_cpu}
    columns = ["level", "learner", "engine", "log_loss"]
    boards = {
        key: model.leaderboard()[:-1][columns].to_dict("records") for key, model in models.items()
    }
    return _add_failures(found | {"saved_gap": float(difference), "learners": boards}, failures)


def profile(rows: int) -> Outcome:
    """Time a default fit by stage and learner, and a second one by the host's Python function."""
    found = speed.measure("generated_susy", rows, "MC3-R default", "cuda")
    split = speed.load("generated_susy", rows)
    with cProfile.Profile() as profiler:
        speed.build("MC3-R default", "cuda").fit(split.X_train, split.y_train)
    functions = [
        {"function": f"{Path(file).name}:{name}", "calls": calls, "own_s": own, "total_s": total}
        for (file, _, name), (_, calls, own, total, _) in pstats.Stats(profiler).stats.items()
    ]
    functions.sort(key=lambda row: -row["own_s"])
    return found | {"functions": functions[:PROFILED_FUNCTIONS]}


def time_first_fit(rows: int) -> Outcome:
    """Time a default fit with an empty kernel cache on two cores, and then the same fit again."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    X, y = generate_rules(rows)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, CUPY_CACHE_DIR=cache):
        first, second = (timed(speed.build("MC3-R default", "cuda").fit, X, y) for _ in range(2))
        compiled = sum(path.is_file() for path in Path(cache).rglob("*"))
    return {
        "cores": cpu_count(),
        "compiled": compiled,
        "first_s": first.wall,
        "second_s": second.wall,
    }


def time_fit(rows: int, method: str, device: str) -> Outcome:
    if method.endswith("cuml") and (problem := cuml_problem()):
        return {"status": "skipped", "reason": str(problem)}
    return speed.measure("generated_susy", rows, method, device)


def _add_failures(found: Outcome, failures: list[str]) -> Outcome:
    return found | {"status": "failed", "reason": "; ".join(failures)} if failures else found
