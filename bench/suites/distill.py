"""Compare the distilled model with its ensemble and its ONNX graph: log loss, speed and cold start.

Times are CPU times on one thread. `load_ms` reaches from the file to the first prediction. The
graph's `agreement` and largest `difference` are with the distilled model.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import mc3_gpu
from bench import ONE_THREAD
from bench.datasets import Split, holdout_split
from bench.timing import timed

TEST_ROWS = 4000
SINGLE_ROWS = 30


def measure_serving(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.mc3")
        load = timed(lambda: mc3_gpu.load(path).predict_proba(X[:1])).cpu
        kilobytes = path.stat().st_size / 1000
    batches = [timed(model.predict_proba, X) for _ in range(3)]
    singles = [timed(model.predict_proba, X[k : k + 1]).cpu for k in range(SINGLE_ROWS)]
    return {
        "log_loss": log_loss(y, batches[0].result, labels=model.classes_),
        "batch_us": 1e6 * min(batch.cpu for batch in batches) / len(y),
        "one_row_ms": 1000 * float(np.median(singles)),
        "load_ms": 1000 * load,
        "kilobytes": kilobytes,
    }


def measure(split: Split) -> dict[str, dict[str, float]]:
    X, X_test, y_test = split.X_train, split.X_test, split.y_test
    clf, _, seconds = timed(mc3_gpu.MC3RClassifier(**ONE_THREAD).fit, X, split.y_train)
    ensemble = measure_serving(clf, X_test, y_test) | {"fit_s": seconds}
    small, _, seconds = timed(clf.distill, X)
    agreement = float(np.mean(small.predict(X_test) == clf.predict(X_test)))
    student = measure_serving(small, X_test, y_test) | {"fit_s": seconds, "agreement": agreement}
    return {"ensemble": ensemble, "distilled": student} | measure_onnx(small, X_test)


def measure_onnx(small: Any, X: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Measure the ONNX graph, with missing values and new categories in a tenth of the cells."""
    import onnxruntime

    options, rng = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        try:
            small.to_onnx(path := Path(folder) / "model.onnx")
        except ValueError as error:
            print(error, file=sys.stderr)
            return {}
        session, _, load = timed(onnxruntime.InferenceSession, path, options)
        kilobytes = path.stat().st_size / 1000
    X, feed = X.copy(), {}
    for given in session.get_inputs():
        name, draws = given.name, rng.random(len(X))
        if given.type == "tensor(string)":
            X[name] = X[name].astype(object).mask(draws < 0.1, "never seen").mask(draws < 0.05)
            feed[name] = X[[name]].fillna("").map(str).to_numpy(object)
        else:
            X[name] = pd.to_numeric(X[name], errors="coerce").astype(float).mask(draws < 0.05)
            feed[name] = X[[name]].to_numpy("f4" if given.type == "tensor(float)" else "f8")
    rows = [{name: cells[k : k + 1] for name, cells in feed.items()} for k in range(SINGLE_ROWS)]
    singles = [timed(session.run, None, row).cpu for row in rows]
    (labels, proba), _, seconds = timed(session.run, None, feed)
    figures = {
        "batch_us": 1e6 * seconds / len(X),
        "one_row_ms": 1000 * float(np.median(singles)),
        "load_ms": 1000 * (load + singles[0]),
        "kilobytes": kilobytes,
        "agreement": float(np.mean(labels == small.predict(X))),
        "difference": float(np.abs(proba - small.predict_proba(X)).max()),
    }
    return {"onnx": figures}


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """Return the median, least and largest value over the sets, for each model and measure."""
    ensemble = table["log_loss"].xs("ensemble", level=1)
    table = table.assign(log_loss_ratio=table["log_loss"].div(ensemble, level=0))
    return table.groupby(level=1, sort=False).agg(["median", "min", "max"]).T


def run(sets: Sequence[str], rows: int = 3000) -> pd.DataFrame:
    found = {}
    for name in sets:
        with threadpool_limits(1):
            for model, figures in measure(holdout_split(name, rows, TEST_ROWS)).items():
                found[name, model] = figures
                print(name, model, *(f"{k}={v:.4g}" for k, v in figures.items()), flush=True)
    return summarise(pd.DataFrame.from_dict(found, orient="index"))
