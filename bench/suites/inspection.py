"""`explain`: its speed beside another version's, and its top reasons beside near-exact ones.

    python -m bench.reasons [--baseline FOLDER] [--flagged N] FILE

The reference asks the model alone. It samples up to 4,000 training rows for each flagged row, each
with its own order of the columns, until one column leads by three standard errors. `--baseline`
names a folder with another version of the package, which fits its own default model; its time is
scaled up from `--baseline-rows`.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shap  # noqa: F401  (so that its import is not timed)
from sklearn.model_selection import train_test_split

import mc3_gpu

ROWS = 1000
ROUNDS = (40, 160, 400, 1000, 2400)


def top_reason(clf: Any, row: pd.DataFrame, train: pd.DataFrame, ranked: np.ndarray) -> int:
    """The column with the largest Shapley value for the row's class, by a race among them.

    `ranked` orders `train` by its predictions, so that each round can draw evenly from it.
    """
    rng, width = np.random.default_rng(row.index[0]), train.shape[1]
    cells, k = pd.concat([train, row], ignore_index=True), clf.predict_proba(row).argmax()
    racing, gains = np.arange(width), np.zeros((width, 0))
    for count in ROUNDS:
        others = ranked[((np.arange(count) + rng.random(count)) * len(train) / count).astype(int)]
        turns = rng.random((count, width))
        own = turns.T[racing][:, :, None]
        known = np.stack([turns <= own, turns < own, turns >= own, turns > own])
        sources = np.where(known, len(train), others[:, None]).reshape(-1, width)
        mixed = {name: cells[name].array.take(sources[:, j]) for j, name in enumerate(cells)}
        p = clf.predict_proba(pd.DataFrame(mixed))[:, k].reshape(4, len(racing), count)
        gains = np.hstack([gains, (p[0] - p[1] + p[2] - p[3]) / 2])
        behind = gains[gains.mean(axis=1).argmax()] - gains
        close = behind.mean(axis=1) <= 3 * behind.std(axis=1) / gains.shape[1] ** 0.5
        racing, gains = racing[close], gains[close]
        if len(racing) == 1:
            break
    return int(racing[gains.mean(axis=1).argmax()])


def split(path: Path) -> list[Any]:
    X = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    y = X.pop("target" if "target" in X else X.columns[-1])
    return train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    parser.add_argument("--baseline-rows", type=int, default=50)
    parser.add_argument("--flagged", type=int, default=100)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    X, new, y, _ = split(args.file)
    clf = mc3_gpu.MC3RClassifier(device="cpu", n_jobs=1, random_state=0).fit(X, y)
    new, start = new[: args.baseline_rows if args.worker else ROWS], time.process_time()
    shares = clf.explain(new).values
    seconds = (time.process_time() - start) * ROWS / len(new)
    if args.worker:
        print(seconds)
        return
    print(f"{seconds:.2f} CPU seconds for {ROWS:,} rows")
    if args.baseline:
        command = [sys.executable, "-P", __file__, *sys.argv[1:], "--worker"]
        other = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": args.baseline})
        print(f"The baseline: {float(other):.1f}, or {float(other) / seconds:.1f} times as long")
    called = clf.predict_proba(new).argmax(axis=1)
    flagged = np.flatnonzero(called > 0)[: args.flagged]
    if len(flagged):
        ranked = np.argsort(clf.predict_proba(X)[:, -1])
        exact = [top_reason(clf, new.iloc[[i]], X, ranked) for i in flagged]
        same = np.mean(shares[flagged, :, called[flagged]].argmax(axis=1) == exact)
        print(f"The same top reason for {same:.1%} of {len(flagged)} flagged rows")


if __name__ == "__main__":
    main()
