"""Whole fits and kernels, CPU against GPU. It needs no network and no files.

    python -m bench.speed [--quick] [--rows N] [--out DIR] [FILE.parquet ...]

Each fit runs in a fresh process, after a small one that loads libraries and compiles kernels.
"""

from __future__ import annotations

import argparse
import json
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import train_test_split

from bench.datasets import read_table
from bench.stacking import scikit_learners, stacking
from bench.suites import kernels
from bench.synthetic import SHAPES, generate
from bench.timing import in_fresh_process, machine, timed_fit
from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._device import gpu_problem
from mc3_gpu._learners.cuml_engine import cuml_problem
from mc3_gpu._tables import TableEncoder

NATIVE = ["logistic", "lda", "knn", "kernel", "mlp"]
QUICK_ROWS = {"susy": 20_000, "sensorless": 3_000, "letter": 3_000}
FULL_ROWS = {"susy": 200_000, "sensorless": 58_509, "letter": 20_000}
TEST_ROWS = 20_000

Case = tuple[str, int, str, str]
"""A shape or a file, training rows, a method and a device."""


def build(method: str, device: str) -> Any:
    """MC3-S rows share the stacking rows' nine learners, so the engines can be compared."""
    kind, _, option = method.partition(" ")
    if kind == "stacking":
        return stacking(n_jobs=-1, on_cuml=option == "cuml")
    if kind == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_jobs=-1, random_state=0, verbose=-1)
    if kind == "MC3-S":
        return MC3SClassifier(list(scikit_learners()), engine=option, device=device, random_state=0)
    if option == "native":
        return MC3RClassifier(NATIVE, engine="native", device=device, random_state=0)
    return MC3RClassifier.preset(option, device=device, random_state=0)


def load(source: str, rows: int) -> tuple[np.ndarray, ...]:
    if source in SHAPES:
        return *generate(source, rows), *generate(source, min(rows, TEST_ROWS), seed=1)
    frame, y = read_table(Path(source))
    X = np.nan_to_num(TableEncoder.fit(frame).transform(frame))  # the peers take numbers only
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    known = np.isin(y_test, y[:rows])
    classes, codes = np.unique(y[:rows], return_inverse=True)
    return X[:rows], codes, X_test[known], np.searchsorted(classes, y_test[known])


def warm_up(method: str, device: str) -> None:
    build(method, device).set_params(cv=2, tune=False).fit(*generate("susy", 200))


def measure(case: Case) -> dict[str, Any]:
    source, rows, method, device = case
    X, y, X_test, y_test = load(source, rows)
    warnings.simplefilter("ignore")
    if method.startswith("MC3"):
        warm_up(method, device)
    described = {"data": Path(source).stem, "rows": len(y), "method": method, "device": device}
    row = described | timed_fit(build(method, device), X, y, X_test, y_test)
    if method == "stacking sklearn":
        # This process could not end while its idle workers live, and does not count their use.
        get_reusable_executor(reuse=True).shutdown()
        del row["cpu_s"], row["host_gib"]
    return row


def cases(sizes: dict[str, int], large: bool) -> Iterator[Case]:
    gpu = gpu_problem() is None
    methods = [("MC3-R default", "cpu"), ("MC3-S native", "cpu"), ("MC3-S sklearn", "cpu")]
    methods.append(("stacking sklearn", "cpu"))
    if find_spec("lightgbm"):
        methods.append(("LightGBM default", "cpu"))
    if gpu:
        methods += [("MC3-R default", "cuda"), ("MC3-S native", "cuda")]
    if gpu and cuml_problem() is None:
        methods += [("MC3-S cuml", "cuda"), ("stacking cuml", "cuda")]
    if gpu and large:  # first, since these are the figures that only a card can give
        yield "susy", 5_000_000, "MC3-R native", "cuda"
        yield "susy", 1_000_000, "MC3-R native", "cuda"
        yield "susy", 1_000_000, "MC3-R native", "cpu"
    for source, rows in sizes.items():
        for method, device in methods:
            yield source, rows, method, device


def plot(table: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    groups = list(table.groupby(["data", "rows"], sort=False))
    figure = Figure((7, 0.8 * len(groups) + 0.25 * len(table)), layout="constrained")
    heights = [len(part) for _, part in groups]
    axes = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for ax, ((name, rows), part) in zip(axes, groups, strict=True):
        colours = np.where(part["device"] == "cuda", "tab:green", "tab:blue")
        bars = ax.barh(part["method"] + ", " + part["device"], part["fit_s"], color=colours)
        ax.bar_label(bars, fmt="%.1f", padding=2)
        ax.set_title(f"{name}, {rows:,} rows", loc="left")
        ax.margins(x=0.1)
        ax.invert_yaxis()
    axes[-1].set_xlabel("seconds to fit")
    figure.savefig(path, dpi=100)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="Parquet files with a column `target`")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--rows", type=int, help="training rows for every table")
    parser.add_argument("--out", type=Path, default=Path("bench/out"))
    args = parser.parse_args(argv)
    sizes = QUICK_ROWS if args.quick else FULL_ROWS
    if args.files:
        sizes = dict.fromkeys(args.files, sizes["susy"])
    if args.rows:
        sizes = dict.fromkeys(sizes, args.rows)
    if gpu_problem() is not None:
        print(f"No GPU, so only the CPU is measured: {gpu_problem()}.")
    results: dict[str, Any] = {"machine": machine(), "fits": []}
    print(results["machine"], flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    for case in cases(sizes, large=not args.files and not args.rows):
        results["fits"].append(in_fresh_process(measure, case))
        print(*case, f"{results['fits'][-1]['fit_s']:.1f} s", flush=True)
        (args.out / "speed.json").write_text(json.dumps(results, indent=1))
    results["kernels"] = kernels.run(quick=args.quick)
    (args.out / "speed.json").write_text(json.dumps(results, indent=1))
    fits = pd.DataFrame(results["fits"])
    table = fits.drop(columns=["stages", "learners"])
    ours = [fit for fit in results["fits"] if "stages" in fit]
    names = [f"{f['data']} {f['rows']} {f['method']} {f['device']}" for f in ours]
    by_learner = [pd.DataFrame(f["learners"]).groupby("learner")["seconds"].sum() for f in ours]
    parts = [
        table,
        pd.DataFrame([f["stages"] for f in ours], names),
        pd.DataFrame(by_learner, names),
    ]
    parts.append(pd.DataFrame(results["kernels"]))
    text = "\n\n".join(part.to_string(float_format="%.3g", na_rep="-") for part in parts)
    print(text)
    (args.out / "speed.txt").write_text(f"{results['machine']}\n\n{text}\n")
    try:
        plot(table, args.out / "speed.png")
    except ImportError:
        print("No plot: matplotlib is not installed. Draw it later from speed.json.")


if __name__ == "__main__":
    main()
