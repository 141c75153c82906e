"""The distilled model against its ensemble and its ONNX graph: log loss, speed and cold start.

    python -m bench.distill [--rows N] [--baseline FOLDER] FILE ...

All run on one thread. The graph's `agreement` and largest `difference` are with the student.
A file is Parquet or CSV, with the label in `target` or else in its last column. `--baseline` names
a folder with another version of the package, whose default ensemble is measured too.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

# Nothing else of this repository is imported, since a worker may run beside an older version.
import mc3_gpu

TEST_ROWS = 4000
SINGLE_ROWS = 30
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def split(path: Path, rows: int) -> list[Any]:
    X = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    y = X.pop("target" if "target" in X else X.columns[-1]).astype(str).to_numpy(object)
    train = min(rows, int(0.7 * len(y)))
    test = min(TEST_ROWS, len(y) - train)
    return train_test_split(X, y, train_size=train, test_size=test, stratify=y, random_state=0)


def timed(function: Any, *args: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*args), time.process_time() - start


def served(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    """Times are CPU times. `load_ms` reaches from the file to the first answer."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.mc3")
        _, load = timed(lambda: mc3_gpu.load(path).predict_proba(X[:1]))
        kilobytes = path.stat().st_size / 1000
    batches = [timed(model.predict_proba, X) for _ in range(3)]
    singles = [timed(model.predict_proba, X[k : k + 1])[1] for k in range(SINGLE_ROWS)]
    return {
        "log_loss": log_loss(y, batches[0][0], labels=model.classes_),
        "batch_us": 1e6 * min(seconds for _, seconds in batches) / len(y),
        "one_row_ms": 1000 * float(np.median(singles)),
        "load_ms": 1000 * load,
        "kilobytes": kilobytes,
    }


def measure(path: Path, rows: int, baseline: bool) -> dict[str, dict[str, float]]:
    warnings.simplefilter("ignore")
    X, X_test, y, y_test = split(path, rows)
    clf, seconds = timed(mc3_gpu.MC3RClassifier(device="cpu", n_jobs=1, random_state=0).fit, X, y)
    ensemble = served(clf, X_test, y_test) | {"fit_s": seconds}
    if baseline:
        return {"baseline": ensemble}
    small, seconds = timed(clf.distill, X)
    agreement = float(np.mean(small.predict(X_test) == clf.predict(X_test)))
    student = served(small, X_test, y_test) | {"fit_s": seconds, "agreement": agreement}
    return {"ensemble": ensemble, "student": student} | in_onnx(small, X_test)


def in_onnx(small: Any, X: pd.DataFrame) -> dict[str, dict[str, float]]:
    """ONNX Runtime beside `predict_proba`, with gaps and new categories in a tenth of the cells."""
    import onnxruntime

    options, rng = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        try:
            small.to_onnx(path := Path(folder) / "model.onnx")
        except ValueError as error:
            print(error, file=sys.stderr)
            return {}
        session, load = timed(onnxruntime.InferenceSession, path, options)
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
    singles = [timed(session.run, None, row)[1] for row in rows]
    (labels, proba), seconds = timed(session.run, None, feed)
    figures = {
        "batch_us": 1e6 * seconds / len(X),
        "one_row_ms": 1000 * float(np.median(singles)),
        "load_ms": 1000 * (load + singles[0]),
        "kilobytes": kilobytes,
        "agreement": float(np.mean(labels == small.predict(X))),
        "difference": float(np.abs(proba - small.predict_proba(X)).max()),
    }
    return {"onnx": figures}


def in_worker(path: Path, rows: int, baseline: Path | None) -> dict[str, dict[str, float]]:
    package = baseline or Path(mc3_gpu.__file__).parents[1]
    role = "baseline" if baseline else "current"
    command = [sys.executable, "-P", __file__, str(path), f"--rows={rows}", f"--worker={role}"]
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(package)}
    return json.loads(subprocess.check_output(command, env=environment))


def ratios(table: pd.DataFrame, to: str) -> pd.DataFrame:
    """The student's figures over those of the model `to`."""
    each = (table.xs("student", level=1) / table.xs(to, level=1)).dropna(axis=1, how="all")
    summary = {"geometric mean": np.exp(np.log(each).mean()), "median": each.median()}
    return pd.concat([each, pd.DataFrame(summary | {"worst": each.max()}).T])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=3000, help="training rows, at most")
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    parser.add_argument("--worker", choices=("current", "baseline"), help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.worker:
        print(json.dumps(measure(args.files[0], args.rows, args.worker == "baseline")))
        return
    lines = {}
    for path in args.files:
        for folder in [None, args.baseline] if args.baseline else [None]:
            for model, figures in in_worker(path, args.rows, folder).items():
                lines[path.stem, model] = figures
                print(path.stem, model, *(f"{k}={v:.4g}" for k, v in figures.items()), flush=True)
    table = pd.DataFrame.from_dict(lines, orient="index")
    for model in ("ensemble", "baseline") if args.baseline else ("ensemble",):
        print(f"\nStudent over {model}\n{ratios(table, model).to_string(float_format='%.3f')}")


if __name__ == "__main__":
    main()
