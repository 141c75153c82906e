"""Measure what sharing work across folds and grid points gains over scikit-learn, on one thread.

The tables must be numeric. A quarter of `--rows` is held out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from bench import ONE_THREAD
from bench.datasets import Split, fold_splits, read_table
from bench.stacking import SEARCHED, make_sklearn_learners, make_tuned_stacking
from bench.timing import profile_fit, timed
from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._tables.features.scaling import Scaler

SETS = [
    f"paper/{name}" for name in ("satimage", "magic", "letter", "segment", "spambase", "waveform")
]


def time_level(split: Split) -> dict[str, Any]:
    raw, y = split.X_train.to_numpy(np.float32), split.y_train
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(raw, y))
    model = MC3RClassifier(list(SEARCHED), cv=folds, max_levels=1, **ONE_THREAD)
    row = {"ours_s": timed(model.fit, raw, y).cpu, "theirs_s": 0.0}
    X = Scaler.fit(raw, (0,) * raw.shape[1]).transform(raw).astype(np.float64)

    def search_and_predict(name: str) -> np.ndarray:
        learner, grid = make_sklearn_learners()[name], BUILT_IN[name].grid
        search = GridSearchCV(learner, grid, cv=folds, scoring=SEARCHED[name], refit=False)
        learner.set_params(**search.fit(X, y).best_params_)
        method = "decision_function" if name == "svm" else "predict_proba"
        return cross_val_predict(learner, X, y, cv=folds, method=method)

    for name, loss in zip(SEARCHED, model.leaderboard()[:-1]["log_loss"], strict=True):
        output, _, seconds = timed(search_and_predict, name)
        row["theirs_s"] += seconds
        output = _calibrate(output, y) if name == "svm" else output
        row[f"{name}_loss_ratio"] = loss / log_loss(y, output.astype(np.float32))
    return row


def _calibrate(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Turn raw scores into probabilities as we do, with one scale and a bias for each class."""
    if scores.ndim == 1:
        return LogisticRegression(C=1e9).fit(scores[:, None], y).predict_proba(scores[:, None])

    def logs(x: np.ndarray) -> np.ndarray:
        return log_softmax(x[0] * scores + x[1:], axis=1)

    best = minimize(lambda x: -logs(x)[np.arange(len(y)), y].mean(), np.ones(1 + scores.shape[1]))
    return np.exp(logs(best.x))


def time_stacking(split: Split) -> dict[str, Any]:
    ours = profile_fit(MC3SClassifier(list(make_sklearn_learners()), **ONE_THREAD), split)
    theirs = profile_fit(make_tuned_stacking(), split)
    row = {"ours_s": ours["cpu_s"], "theirs_s": theirs["cpu_s"]}
    return row | {"loss_ratio": ours["log_loss"] / theirs["log_loss"]}


def tabulate(measure: Callable[[Split], Any], sets: Sequence[str], rows: int) -> pd.DataFrame:
    with threadpool_limits(1):
        found = {name: measure(next(fold_splits(name, *read_table(name), rows))) for name in sets}
    table = pd.DataFrame(found).T.eval("speed_up = theirs_s / ours_s")
    table.loc["geometric mean"] = gmean(table)
    return table


def level(sets: Sequence[str] = SETS[:3], rows: int = 20_000) -> pd.DataFrame:
    """Time three learners, four grid points and five folds, beside `GridSearchCV`."""
    return tabulate(time_level, sets, rows)


def stacking(sets: Sequence[str] = (*SETS, "digits"), rows: int = 20_000) -> pd.DataFrame:
    """Time `MC3SClassifier` beside `StackingClassifier`, with the same nine learners."""
    return tabulate(time_stacking, sets, rows)


PARTS = (level, stacking)
