"""Fit real tables with device="cuda", save each model, and open it where CuPy cannot be imported.

Without a GPU it uses the stand-ins, with the kernels emulated. The exit status is 1 if any
probability moves by more than 1e-3. `--engine cuml` sends boosting to XGBoost.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

from bench.card.steps import MAX_SAVED_DIFFERENCE
from bench.datasets import holdout_split
from bench.timing import gpu_or_stand_ins, in_fresh_process
from mc3_gpu import MC3RClassifier, load


def predict_without_cupy(path: Path, X: Any) -> np.ndarray:
    sys.modules.update(dict.fromkeys(("cupy", "cuml", "xgboost")))  # their imports now fail
    return load(path).predict_proba(X)


def measure_difference(name: str, rows: int, preset: str, engine: str) -> float:
    split = holdout_split(name, rows, test_rows=rows // 3)
    model = MC3RClassifier.preset(preset, device="cuda", engine=engine, random_state=0)
    expected = model.fit(split.X_train, split.y_train).predict_proba(split.X_test)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.mc3"))
        found = float(
            np.abs(in_fresh_process(predict_without_cupy, path, split.X_test) - expected).max()
        )
    print(
        f"{split.dataset}: {len(split.y_train):,} training rows on "
        f"{sorted(set(model.leaderboard()[:-1]['engine']))}, test log loss "
        f"{log_loss(split.y_test, expected, labels=model.classes_):.4f}, "
        f"largest difference {found:.1e}",
        flush=True,
    )
    return found


def run(
    sets: Sequence[str], rows: int = 1_500, preset: str = "default", engine: str = "auto"
) -> int:
    with gpu_or_stand_ins():
        differences = [measure_difference(name, rows, preset, engine) for name in sets]
    return int(not all(found <= MAX_SAVED_DIFFERENCE for found in differences))
