"""`mc3 doctor`: reports the libraries, the GPU and each learner's engine, and tests them."""

from __future__ import annotations

import platform
import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from mc3_gpu._device import gpu_problem, namespace
from mc3_gpu._device.context import map_on_gpu
from mc3_gpu._learners import catalogue, cuml_engine
from mc3_gpu._learners.catalogue import get_built_in, resolve_learner
from mc3_gpu._learners.pretrained.base import has_cuda
from mc3_gpu._learners.pretrained.weights import (
    FOLDER_VARIABLE,
    SOURCES,
    find_local_weights,
    missing_packages,
)
from mc3_gpu._learners.self_test import run_self_test
from mc3_gpu._target import Numbers
from mc3_gpu._version import __version__
from mc3_gpu.ops._selfcheck import check_kernels

LIBRARIES = (
    *("numpy", "scipy", "scikit-learn", "pandas", "lightgbm", "treelite"),
    *("cupy", "cuml", "cudf", "xgboost", "distributed"),
    *("torch", "sentence-transformers", "tabicl"),
)
# One library comes under several package names.
PACKAGE_SUFFIXES = ("", "-cuda12x", "-cuda13x", "-cu12", "-cu13", "-cpu")


def run() -> int:
    """Print the report. The status is 1 if a check failed; having no GPU is no failure."""
    problem = gpu_problem()
    _print_section("Libraries", _list_library_versions())
    _print_section("Pretrained weights", [(name, _describe_weights(name)) for name in SOURCES])
    _print_section("Device", _describe_gpu() if problem is None else [("GPU", f"none: {problem}")])
    if problem is not None:
        _print_section('Learners, with device="auto" and engine="auto"', _list_engines("cpu"))
        print("No GPU checks ran. To use a GPU, see docs/gpu.md.")
        return 0
    results = checks()
    _print_section('Learners, with device="cuda" and engine="auto"', _list_engines("cuda"))
    _print_section("Checks against the CPU", results)
    failed = sum(result.startswith("FAILED") for _, result in results)
    if failed:
        print(
            f"Failed checks: {failed}. A library's learner that failed takes its next engine. If a "
            'kernel or a native learner failed, device="auto" uses the CPU. See '
            '"Troubleshooting" in docs/gpu.md.'
        )
    else:
        print("No check failed.")
    return int(failed > 0)


def _print_section(title: str, rows: Sequence[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in rows)
    print(title)
    for name, text in rows:
        print(f"  {name:{width}}  {text.splitlines()[0]}")
    print()
    sys.stdout.flush()  # a broken driver can end the process in the next step


def _list_library_versions() -> list[tuple[str, str]]:
    """Return (library, version) pairs from package metadata, which a broken library has too."""
    rows = [("python", platform.python_version()), ("mc3_gpu", __version__)]
    for library in LIBRARIES:
        found = [
            package.version + (f" ({library}{suffix})" if suffix else "")
            for suffix in PACKAGE_SUFFIXES
            for package in list(metadata.distributions(name=library + suffix))[:1]
        ]
        rows.append((library, ", ".join(found) or "not installed"))
    return rows


def _describe_weights(learner: str) -> str:
    """Say where a pretrained learner's weights are, without a download or importing PyTorch."""
    if missing := missing_packages(learner):
        return f"needs the extra pretrained, for {', '.join(missing)}"
    path = find_local_weights(learner)
    where = f"at {path}" if path else f"not here yet; `fit` asks the hub, or set {FOLDER_VARIABLE}"
    return f"{SOURCES[learner].model}: {where}"


def _describe_gpu() -> list[tuple[str, str]]:
    """Return (label, text) rows on the current GPU's model, memory and CUDA versions."""
    runtime = namespace("cuda").cuda.runtime
    gpu = runtime.getDeviceProperties(runtime.getDevice())
    free, total = runtime.memGetInfo()
    driver, toolkit = (
        f"{version // 1000}.{version % 1000 // 10}"
        for version in (runtime.driverGetVersion(), runtime.runtimeGetVersion())
    )
    return [
        ("GPU", f"{gpu['name'].decode()} ({runtime.getDeviceCount()} visible)"),
        ("capability", f"{gpu['major']}.{gpu['minor']}"),
        ("memory", f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free"),
        ("CUDA", f"runtime {toolkit}, driver supports {driver}"),
        *([("PyTorch", "uses it" if has_cuda() else "CPU only")] if find_spec("torch") else []),
    ]


def _list_engines(device: str) -> list[tuple[str, str]]:
    """Return each built-in learner's name with the engine and device that it would use."""
    rows = []
    for target in (None, Numbers()):
        for name in get_built_in(target):
            learner = resolve_learner(name, "auto", device, target=target)
            place = "cpu" if learner.on_host else device
            rows.append((_name_learner(learner), f"{learner.engine:8}  {place}"))
    return rows


def checks() -> list[tuple[str, str]]:
    """Test each kernel and learner on the GPU; return (name, "ok", failure or skip) pairs."""
    kernels = check_kernels(namespace("cuda"))
    rows = [(f"kernel {name}", _format_result(problem)) for name, problem in kernels.items()]
    classes: list[Any] = [*catalogue.NATIVE, *catalogue.GPU_ONLY.values()]
    classes += [*catalogue.NATIVE_REGRESSORS, *catalogue.GPU_ONLY_REGRESSORS.values()]
    learners = [cls() for cls in classes]
    problems = zip(learners, map_on_gpu(run_self_test, learners), strict=True)
    rows += [(f"native {_name_learner(each)}", _format_result(found)) for each, found in problems]
    on_libraries = [(cls, cuml_engine.learner_problem) for cls in cuml_engine.LEARNERS.values()]
    on_libraries += [(c, cuml_engine.regressor_problem) for c, _ in cuml_engine.REGRESSORS.values()]
    for learner, find_problem in on_libraries:
        problem = cuml_engine.library_problem(learner.name)
        if isinstance(problem, cuml_engine.Absent):
            result = f"skipped: {problem}"
        else:
            result = _format_result(find_problem(learner.name))
        rows.append((f"{learner.engine} {_name_learner(learner)}", result))
    return rows


def _name_learner(learner: Any) -> str:
    return learner.name + " regressor" * learner.regression


def _format_result(problem: str | None) -> str:
    return "ok" if problem is None else f"FAILED: {problem}"
