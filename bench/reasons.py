"""`explain`: its speed beside another version's, and its top reasons beside near-exact ones.

    python -m bench.reasons [--baseline FOLDER] [--flagged N] [--walks N] FILE

The reference walks through the model alone, from `--walks` training rows drawn anew for each row,
each along its own order of the columns and back. `--baseline` names a folder with another version
of the package, which fits its own default model; its time is scaled up from `--baseline-rows`.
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


def reference(clf: Any, rows: pd.DataFrame, train: pd.DataFrame, walks: int) -> np.ndarray:
    """(2, rows, columns) shares in the predicted class, from each half of the walks."""
    rng, width = np.random.default_rng(1), train.shape[1]
    cells, steps = pd.concat([train, rows], ignore_index=True), np.arange(2 * width)[:, None]
    ranked = np.argsort(clf.predict_proba(train)[:, -1])
    found = np.zeros((2, len(rows), width))
    for i, k in enumerate(clf.predict_proba(rows).argmax(axis=1)):
        others = ranked[((np.arange(walks) + rng.random(walks)) * len(train) / walks).astype(int)]
        turns = rng.random((walks, width)).argsort(axis=1)
        known = (turns[:, None] < steps) & (steps <= turns[:, None] + width)
        sources = np.where(known, len(train) + i, others[:, None, None]).reshape(-1, width)
        mixed = {name: cells[name].array.take(sources[:, j]) for j, name in enumerate(cells)}
        path = clf.predict_proba(pd.DataFrame(mixed))[:, k].reshape(walks, -1)
        changes = np.roll(path, -1, axis=1) - path
        joins, leaves = (np.take_along_axis(changes, turns + at, 1) for at in (0, width))
        found[:, i] = [(joins - leaves)[half::2].mean(axis=0) / 2 for half in (0, 1)]
    return found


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
    parser.add_argument("--walks", type=int, default=400)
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
        ours, halves = (
            shares[flagged, :, called[flagged]],
            reference(clf, new.iloc[flagged], X, args.walks),
        )
        exact, tops = halves.mean(axis=0), halves.argmax(axis=2)
        same = np.mean(ours.argmax(axis=1) == exact.argmax(axis=1))
        print(f"The same top reason for {same:.1%} of {len(flagged)} flagged rows")
        print(f"The reference's halves agree for {np.mean(tops[0] == tops[1]):.1%}")
        print(f"Root mean square difference: {np.sqrt(np.mean((ours - exact) ** 2)):.4f}")


if __name__ == "__main__":
    main()
