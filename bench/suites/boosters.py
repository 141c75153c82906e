"""Compare XGBoost's rounds and test log loss with LightGBM's, from the same parameters.

Each trains one fold of five with the default preset's parameters, and holds out the rest.
Without a GPU the real XGBoost runs on the CPU, behind the stand-in. `card` compares their times.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from sklearn.metrics import log_loss

from bench.catalogue import read_split
from bench.datasets import find_table, holdout_split
from bench.synthetic import TASKS
from bench.timing import gpu_or_stand_ins
from mc3_gpu._device import namespace, to_host
from mc3_gpu._learners import cuml_engine, lightgbm_engine
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import softmax
from mc3_gpu._method.presets.presets import PRESETS
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes

TEST_ROWS = 50_000
ENGINES = {"cpu": lightgbm_engine.Boosting(), "cuda": cuml_engine.Boosting()}


def _fit_scale(logits: np.ndarray, y: np.ndarray) -> float:
    """Return the scale of the raw scores with the least log loss, as a fit's calibration would."""
    own = np.arange(len(y)), y
    return minimize_scalar(lambda s: -np.log(softmax(s * logits)[own]).mean(), bounds=(0.2, 5)).x


def measure(name: str, rows: int, seeds: int) -> dict[str, Any]:
    """Return each library's rounds and test log loss on one table, as means over the seeds."""
    if name in TASKS:
        split = holdout_split(name, rows, TEST_ROWS)
    else:
        split = read_split(find_table(name), 0)
    X, y, X_test, y_test = split.X_train[:rows], split.y_train[:rows], split.X_test, split.y_test
    encoder, n_classes = TableEncoder.fit(X), int(y.max()) + 1
    members = PRESETS["default"](Shape(len(y), len(encoder.categories), n_classes))
    grid = [next(member.fixed for member in members if member.name == "boosting")]
    row: dict[str, Any] = {"data": split.dataset, "rows": len(y)}
    for device, learner in ENGINES.items():
        raws = (encoder.transform(table, namespace(device)) for table in (X, X_test))
        train, test = (Features(raw, raw, encoder.categories) for raw in raws)
        found = []
        for seed in range(seeds):
            held = np.random.default_rng(seed).permutation(len(y)) % 5 == 0
            fold = Fold(0, np.flatnonzero(~held), np.flatnonzero(held))
            data = TrainingSet(train, y.astype(np.int32), Classes(n_classes), seed=seed)
            [[fit]] = learner.fit(data, [fold], grid, Budget())
            rounds = fit.model.as_treelite().num_tree / (1 if n_classes == 2 else n_classes)
            scale = _fit_scale(to_host(fit.held_out), y[held])
            proba = softmax(scale * to_host(fit.model.predict(test)).astype(np.float64))
            found.append((rounds, log_loss(y_test, proba, labels=range(n_classes))))
        row[f"{learner.engine}_rounds"], row[f"{learner.engine}_loss"] = np.mean(found, axis=0)
    return row | {
        f"{kind}_ratio": row[f"xgboost_{kind}"] / row[f"lightgbm_{kind}"]
        for kind in ("rounds", "loss")
    }


def run(
    sets: Sequence[str] = ("generated_susy",), rows: int = 100_000, seeds: int = 3
) -> pd.DataFrame:
    with gpu_or_stand_ins():
        return pd.DataFrame([measure(name, rows, seeds) for name in sets])
