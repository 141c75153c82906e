"""What sharing work across folds and grid points gains over scikit-learn, on one thread.

python -m bench.sharing {level,stacking} [--rows N] FILE.parquet ...
"""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path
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

from bench.datasets import Split, splits
from bench.stacking import SEARCHED, scikit_learners, stacking
from bench.timing import timed_fit
from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._tables.features.scaling import Scaler

OURS = {"device": "cpu", "n_jobs": 1, "random_state": 0}


def one_level(split: Split) -> dict[str, Any]:
    """Three learners, four grid points and five folds, on the same scaled table and folds."""
    raw, y = split.X_train.to_numpy(np.float32), split.y_train
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(raw, y))
    start = time.process_time()
    model = MC3RClassifier(list(SEARCHED), cv=folds, max_levels=1, **OURS).fit(raw, y)
    row = {"ours_s": time.process_time() - start, "theirs_s": 0.0}
    X = Scaler.fit(raw, (0,) * raw.shape[1]).transform(raw).astype(np.float64)
    for (name, scoring), loss in zip(
        SEARCHED.items(), model.leaderboard()[:-1]["log_loss"], strict=True
    ):
        start = time.process_time()
        learner = scikit_learners()[name]
        search = GridSearchCV(
            learner, BUILT_IN[name].grid, cv=folds, scoring=scoring, refit=False
        ).fit(X, y)
        method = "decision_function" if name == "svm" else "predict_proba"
        learner.set_params(**search.best_params_)
        output = cross_val_predict(learner, X, y, cv=folds, method=method)
        row["theirs_s"] += time.process_time() - start
        output = _calibrated(output, y) if name == "svm" else output
        row[f"{name}_loss_ratio"] = loss / log_loss(y, output.astype(np.float32))
    return row


def _calibrated(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One scale and a bias for each class, as ours has; not charged to scikit-learn's time."""
    if scores.ndim == 1:
        return LogisticRegression(C=1e9).fit(scores[:, None], y).predict_proba(scores[:, None])

    def logs(x: np.ndarray) -> np.ndarray:
        return log_softmax(x[0] * scores + x[1:], axis=1)

    best = minimize(lambda x: -logs(x)[np.arange(len(y)), y].mean(), np.ones(1 + scores.shape[1]))
    return np.exp(logs(best.x))


def against_stacking(split: Split) -> dict[str, Any]:
    data = (split.X_train, split.y_train, split.X_test, split.y_test)
    ours = timed_fit(MC3SClassifier(list(scikit_learners()), **OURS), *data)
    theirs = timed_fit(stacking(), *data)
    row = {"ours_s": ours["cpu_s"], "theirs_s": theirs["cpu_s"]}
    return row | {"loss_ratio": ours["log_loss"] / theirs["log_loss"]}


def main(argv: list[str] | None = None) -> None:
    parts = {"level": one_level, "stacking": against_stacking}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="+", type=Path, help="numeric tables with a column `target`")
    parser.add_argument("--rows", type=int, default=20_000, help="a quarter of them are held out")
    args = parser.parse_args(argv)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        rows = {p.stem: parts[args.part](next(splits(p, args.rows, 4, 1))) for p in args.files}
    table = pd.DataFrame(rows).T
    table["speed_up"] = table["theirs_s"] / table["ours_s"]
    table.loc["geometric mean"] = gmean(table)
    print(table.to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
