"""XGBoost's rounds and test log loss beside LightGBM's, from the same parameters.

    python -m bench.boosters [--rows N] [--seeds N] [SHAPE | FILE.parquet ...]

Each trains one fold of five with the default preset's parameters, and holds out the rest.
Without a card the real XGBoost runs on the CPU, behind the stand-in. `bench.card` compares times.
"""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from sklearn.metrics import log_loss

from bench.arena.runs import split_of
from bench.synthetic import SHAPES, generate, rules
from mc3_gpu._device import gpu_problem, namespace, to_host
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


def load(source: str, rows: int) -> tuple[Any, ...]:
    if source == "rules":
        return *rules(rows), *rules(TEST_ROWS, seed=1)
    if source in SHAPES:
        return *generate(source, rows), *generate(source, TEST_ROWS, seed=1)
    split = split_of(Path(source))
    return split.X_train[:rows], split.y_train[:rows], split.X_test, split.y_test


def _calibration(logits: np.ndarray, y: np.ndarray) -> float:
    """Boosting stops by its loss at the best temperature, since a fit calibrates its margins."""
    own = np.arange(len(y)), y
    return minimize_scalar(lambda s: -np.log(softmax(s * logits)[own]).mean(), bounds=(0.2, 5)).x


def measure(source: str, rows: int, seeds: int) -> dict[str, Any]:
    """Means over the seeds."""
    X, y, X_test, y_test = load(source, rows)
    encoder, n_classes = TableEncoder.fit(X), int(y.max()) + 1
    recipes = PRESETS["default"](Shape(len(y), len(encoder.categories), n_classes))
    grid = [next(recipe.fixed for recipe in recipes if recipe.name == "boosting")]
    line: dict[str, Any] = {"data": Path(source).stem, "rows": len(y)}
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
            scale = _calibration(to_host(fit.held_out), y[held])
            proba = softmax(scale * to_host(fit.model.predict(test)).astype(np.float64))
            found.append((rounds, log_loss(y_test, proba, labels=range(n_classes))))
        line[f"{learner.engine}_rounds"], line[f"{learner.engine}_loss"] = np.mean(found, axis=0)
    return line | {
        f"{kind}_ratio": line[f"xgboost_{kind}"] / line[f"lightgbm_{kind}"]
        for kind in ("rounds", "loss")
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "sources", nargs="*", default=["susy"], help=f"{[*SHAPES, 'rules']}, or files"
    )
    parser.add_argument("--rows", type=int, default=100_000, help="training rows, at most")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args(argv)
    with ExitStack() as stack:
        if gpu_problem() is not None:
            from tests.gpu_support import standin, xgboost_standin

            stack.enter_context(standin.installed())
            stack.enter_context(xgboost_standin.installed())
        lines = [measure(source, args.rows, args.seeds) for source in args.sources]
    print(pd.DataFrame(lines).to_string(index=False, float_format="%.4g"))


if __name__ == "__main__":
    main()
