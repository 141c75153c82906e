"""Times a round of boosting on five folds: our kernels against XGBoost and LightGBM."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
from joblib import cpu_count
from sklearn.metrics import log_loss

from bench.card.isolation import Outcome
from bench.synthetic import generate
from bench.timing import timed
from mc3_gpu._device import kernels, namespace, to_host
from mc3_gpu._learners.base import TRAINING_LENGTH
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.cuml_engine import learner_problem
from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.boosting import BinnedFolds, Booster, Boosting
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes

ENGINES = {"Native": "native", "XGBoost": "cuml", "LightGBM": "sklearn"}
# The default's trees on a large table.
PARAMS = {"max_leaf_nodes": 64, "max_features": 0.3, "learning_rate": 0.2}
FOLDS, ROUNDS = 5, (8, 72)


def _make_folds(rows: int, xp: Any) -> tuple[TrainingSet, list[Fold]]:
    X, y = generate("susy", rows)
    X, index = xp.asarray(X), np.arange(rows, dtype=np.int32)
    folds = [Fold(k, index[index % FOLDS != k], index[k::FOLDS]) for k in range(FOLDS)]
    return TrainingSet(Features(X, X, (0,) * X.shape[1]), y, Classes(2)), folds


def time_round(rows: int, library: str) -> Outcome:
    """Time a round as the difference between a short fit and a long one, which leaves out binning.

    Each library has a step of its own, so a slow one cannot take another's result with it.
    """
    if library == "XGBoost" and (problem := learner_problem("boosting")):
        return {"status": "skipped", "reason": str(problem)}
    learner = resolve_learner("boosting", ENGINES[library], "cuda")
    data, folds = _make_folds(rows, np if learner.on_host else namespace("cuda"))

    def fit(rounds: int) -> np.ndarray:
        [fits] = learner.fit(
            data, folds, [PARAMS | {TRAINING_LENGTH: rounds}], Budget(threads=cpu_count())
        )
        return softmax(to_host(fits[0].held_out).astype(np.float64))

    _, short, long = (timed(fit, rounds) for rounds in (ROUNDS[0], *ROUNDS))  # the first warms up
    return {
        "library": library,
        "engine": learner.engine,
        "rows": rows,
        "round_ms": 1000 * (long.wall - short.wall) / (ROUNDS[1] - ROUNDS[0]),
        "fit_s": long.wall,
        "log_loss": log_loss(data.host_y[folds[0].test], long.result),
    }


def time_kernels(xp: Any, rows: int) -> Iterator[tuple[str, float, int]]:
    """Yield each kernel's name, milliseconds and bytes, for one round of all folds.

    The bytes are those that the design must move, in cache or not; see docs/kernels.md.
    """
    data, folds = _make_folds(rows, xp)
    events, launch = defaultdict(list), kernels.launch

    def launch_with_events(source: str, name: str, *args: Any, **options: Any) -> None:
        events[name].append((start := xp.cuda.Event(), end := xp.cuda.Event()))
        start.record()
        launch(source, name, *args, **options)
        end.record()

    def grow_trees() -> Booster:
        booster = Booster(BinnedFolds(data, folds), Boosting.defaults | PARAMS, seed=0)
        booster.queue_rounds(ROUNDS[0])
        return booster

    [[fit]] = Boosting().fit(data, folds[:1], [PARAMS | {TRAINING_LENGTH: ROUNDS[0]}], Budget())
    with mock.patch.object(kernels, "launch", launch_with_events):
        settings = grow_trees().grower.settings
        fit.model.predict(data.features)
    xp.cuda.Device().synchronize()
    columns, depth, n_train = settings.tree_columns, settings.max_depth, len(folds[0].train)
    width = data.features.raw.shape[1]
    per_launch = {
        "boosting_bins": (1, FOLDS * rows * (4 + 5 * width)),
        "boosting_gradients": (1, FOLDS * rows * 17),
        "trees_histograms": (depth, FOLDS * n_train * (columns + 5 * -(-columns // 4))),
        "trees_splits": (depth, FOLDS * 2 * settings.max_leaves * columns * 256 * 32 // depth),
        "trees_routing": (depth, FOLDS * n_train * 3),
        "trees_add": (1, FOLDS * rows * (8 + 6)),
        "boosting_predict": (1, rows * 4 * (width + 1)),
    }
    for name, (launches, size) in per_launch.items():
        mean = np.mean([xp.cuda.get_elapsed_time(*pair) for pair in events[name]])
        yield name, float(launches * mean), launches * size
