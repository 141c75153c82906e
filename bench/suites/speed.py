"""Time whole fits: by method and device, by threads, by Dask workers, and without subsampling.

Each fit runs in a fresh process, after a small one that loads libraries and compiles kernels.
By default the tables are generated, so it needs no network and no files.
"""

import itertools
import json
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

from bench import ONE_THREAD, OUT
from bench.datasets import Split, holdout_split
from bench.stacking import make_sklearn_learners, make_tuned_stacking
from bench.synthetic import SHAPES, generate
from bench.timing import describe_machine, in_fresh_process, profile_fit, timed
from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._device import gpu_problem
from mc3_gpu._learners.cuml_engine import cuml_problem
from mc3_gpu._learners.native.mlp import Mlp, make_trainer
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes

NATIVE = ["logistic", "lda", "knn", "kernel", "mlp"]
GENERATED = [f"generated_{shape}" for shape in SHAPES]
TEST_ROWS = 20_000
# By learner, the constant that limits the rows on which it trains or is tuned.
ROW_LIMITS = {
    "knn": "mc3_gpu._learners.native.knn.MAX_REFERENCE_ROWS",
    "kernel": "mc3_gpu._learners.native.basis_expansion.MAX_KERNEL_ROWS",
    "forest": "mc3_gpu._learners.sklearn_engine.MAX_TREE_ROWS",
    "logistic": "mc3_gpu._method.crossfit.tasks.MAX_TUNING_ROWS",
}


def build(method: str, device: str) -> Any:
    """Return the model named "KIND OPTION". MC3-S and stacking have the same nine learners."""
    kind, _, option = method.partition(" ")
    if kind == "stacking":
        return make_tuned_stacking(n_jobs=-1, on_cuml=option == "cuml")
    if kind == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_jobs=-1, random_state=0, verbose=-1)
    if kind == "MC3-S":
        return MC3SClassifier(
            list(make_sklearn_learners()), engine=option, device=device, random_state=0
        )
    if option == "native":
        return MC3RClassifier(NATIVE, engine="native", device=device, random_state=0)
    return MC3RClassifier.preset(option, device=device, random_state=0)


def load(name: str, rows: int) -> Split:
    """Return a split with numbers only and no missing values, as the baselines need it."""
    split = holdout_split(name, rows, min(rows, TEST_ROWS))
    if not isinstance(split.X_train, pd.DataFrame):
        return split
    encoder = TableEncoder.fit(split.X_train)
    X_train, X_test = (np.nan_to_num(encoder.transform(X)) for X in (split.X_train, split.X_test))
    return replace(split, X_train=X_train, X_test=X_test)


def warm_up(method: str, device: str) -> None:
    build(method, device).set_params(cv=2, tune=False).fit(*generate("susy", 200))


def measure(name: str, rows: int, method: str, device: str, **params: Any) -> dict[str, Any]:
    split = load(name, rows)
    warnings.simplefilter("ignore")
    if method.startswith("MC3"):
        warm_up(method, device)
    row = {"data": split.dataset, "rows": len(split.y_train), "method": method, "device": device}
    row |= profile_fit(build(method, device).set_params(**params), split)
    if method == "stacking sklearn":
        # This process could not end while its idle workers live, and does not count their use.
        get_reusable_executor(reuse=True).shutdown()
        del row["cpu_s"], row["host_gib"]
    return row


def list_methods() -> list[tuple[str, str]]:
    """Return each method and device that this machine can run."""
    ours = ["MC3-R default", "MC3-R native", "MC3-S native"]
    on_cpu = [*ours, "MC3-S sklearn", "stacking sklearn", "LightGBM default"]
    on_gpu = []
    if problem := gpu_problem():
        print(f"No GPU, so only the CPU is measured: {problem}.")
    else:
        on_gpu = ours if cuml_problem() else [*ours, "MC3-S cuml", "stacking cuml"]
    return [(method, "cpu") for method in on_cpu] + [(method, "cuda") for method in on_gpu]


def tabulate(rows: Any) -> pd.DataFrame:
    return pd.DataFrame(rows).drop(columns=["stages", "learners"], errors="ignore")


def fits(
    sets: Sequence[str] = GENERATED,
    rows: int = 20_000,
    methods: Sequence[str] = (),
    out: Path = OUT,
) -> pd.DataFrame:
    """Time MC3 on each engine and device, beside stacking and LightGBM.

    `--methods` takes the beginnings of their names. speed.json has the times by stage and learner.
    """
    chosen = [case for case in list_methods() if case[0].startswith(tuple(methods) or "")]
    results: dict[str, Any] = {"machine": describe_machine(), "fits": []}
    out.mkdir(parents=True, exist_ok=True)
    for name, (method, device) in itertools.product(sets, chosen):
        results["fits"].append(in_fresh_process(measure, name, rows, method, device))
        print(name, method, device, f"{results['fits'][-1]['fit_s']:.1f} s", flush=True)
        (out / "speed.json").write_text(json.dumps(results, indent=1))
    return tabulate(results["fits"])


def threads(rows: int = 30_000, counts: Sequence[int] = (1, 2)) -> pd.DataFrame:
    """Time the default on the CPU with each value of `n_jobs`."""
    fit = partial(measure, GENERATED[0], rows, "MC3-R default", "cpu")
    return tabulate({"n_jobs": n} | in_fresh_process(partial(fit, n_jobs=n)) for n in counts)


def workers(rows: int = 100_000, counts: Sequence[int] = (1, 2)) -> pd.DataFrame:
    """Time the default on a local Dask cluster with each number of workers."""
    from distributed import Client, LocalCluster

    found, options = [], {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    for count in counts:
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
            row = measure(GENERATED[0], rows, "MC3-R default", "cpu", client=client)
        found.append({"workers": count} | row)
    return tabulate(found)


def subsampling(rows: int = 200_000) -> pd.DataFrame:
    """Fit each learner that subsamples a large table alone, with its limit on rows and without."""
    found, split = [], load(GENERATED[0], rows)
    for name, constant in ROW_LIMITS.items():
        model = MC3RClassifier([name], max_levels=1, cv=3, **ONE_THREAD)
        if name == "forest":
            model.set_params(tune={name: {"n_estimators": [8], "min_samples_leaf": [5]}})
        found.append({"learner": name, "limited": True} | profile_fit(model, split))
        with mock.patch(constant, rows):
            found.append({"learner": name, "limited": False} | profile_fit(model, split))
    return tabulate(found)


def network(columns: int = 30, steps: int = 64) -> pd.DataFrame:
    """Time the network's training step on one CPU thread, against a large matrix product's rate."""

    def find_fastest(work: Callable[[], Any]) -> float:
        return min(timed(work).cpu for _ in range(7))

    rng, found = np.random.default_rng(0), []
    square = rng.random((1024, 1024), np.float32)
    with threadpool_limits(1):
        peak = 2 * len(square) ** 3 / find_fastest(lambda: square @ square)
        for n_rows, n_folds, batch_rows in ((3_000, 5, 128), (100_000, 1, 1_250)):
            X, y = rng.standard_normal((n_rows, columns), np.float32), rng.integers(2, size=n_rows)
            data = TrainingSet(Features(X, X, (0,) * columns), y, Classes(2))
            folds = [Fold(0, np.arange(n_rows), np.arange(n_rows))] * n_folds
            params = Mlp.defaults | {"hidden_layer_sizes": (64, 64), "input_dropout": 0}
            trainer = make_trainer(data, folds, params, batch_rows, [rng] * n_folds)
            batches = rng.integers(n_rows, size=(steps, n_folds, batch_rows))
            seconds = find_fastest(partial(trainer.train, batches, lambda _: 1e-3, 0.1)) / steps
            # Each layer takes three products, but the first needs no gradient of its input.
            first, *others = map(math.prod, trainer.shapes)
            rate = 2 * batch_rows * (2 * first + 3 * sum(others)) / seconds
            sizes = {"rows": n_rows, "folds": n_folds, "batch": batch_rows, "ms": 1e3 * seconds}
            found.append(sizes | {"GFLOPS": rate / 1e9, "of a large product": rate / peak})
    return pd.DataFrame(found)


PARTS = (fits, threads, workers, subsampling, network)
