"""Fits with device="cuda" on real tables, saved, and opened where CuPy cannot be imported.

    python -m bench.card.round_trip [--rows N] [--preset NAME] [--engine NAME] FILE.parquet ...

Without a card it uses the stand-ins, with the kernels emulated. The status is 1 if any probability
moves by more than 1e-3. `--engine cuml` sends boosting to XGBoost.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

from bench.card.steps import MAX_SAVED_GAP
from bench.datasets import splits
from bench.timing import in_fresh_process
from mc3_gpu import MC3RClassifier, load
from mc3_gpu._device import gpu_problem


def served(path: Path, X: Any) -> np.ndarray:
    sys.modules.update(dict.fromkeys(("cupy", "cuml", "xgboost")))  # their imports now fail
    return load(path).predict_proba(X)


def gap(table: Path, rows: int, preset: str, engine: str) -> float:
    split = next(splits(table, rows, n_folds=4, test_rows=1))
    model = MC3RClassifier.preset(preset, device="cuda", engine=engine, random_state=0)
    expected = model.fit(split.X_train, split.y_train).predict_proba(split.X_test)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.mc3"))
        found = float(np.abs(in_fresh_process(served, path, split.X_test) - expected).max())
    print(
        f"{table.stem}: {len(split.y_train):,} training rows on "
        f"{sorted(set(model.leaderboard()[:-1]['engine']))}, test log loss "
        f"{log_loss(split.y_test, expected, labels=model.classes_):.4f}, largest gap {found:.1e}",
        flush=True,
    )
    return found


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="Parquet files with a column `target`")
    parser.add_argument("--rows", type=int, default=2_000, help="a quarter of them are for testing")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--engine", default="auto")
    args = parser.parse_args(argv)
    with ExitStack() as stack:
        if gpu_problem() is not None:
            from tests.gpu_support import standin, xgboost_standin

            print("No card was found, so the stand-ins run.")
            stack.enter_context(standin.installed())
            stack.enter_context(xgboost_standin.installed())
        gaps = [gap(path, args.rows, args.preset, args.engine) for path in args.files]
    return int(not all(found <= MAX_SAVED_GAP for found in gaps))


if __name__ == "__main__":
    sys.exit(main())
