"""Compare MC3Regressor with LightGBM, CatBoost and AutoGluon on the data folder's regression/.

Each table has its own test rows. A method is "lightgbm", "catboost" or one of our presets, and is
trained for the `--loss` that it is scored by. AutoGluon's errors come from published.csv.
Every third table in alphabetical order was set aside before any tuning, and is reported apart.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import lightgbm
import numpy as np
import pandas as pd
from sklearn import metrics
from threadpoolctl import threadpool_limits

from bench import ONE_THREAD, RESULTS, UsageError
from bench.datasets import Split, find_table, list_tables, read_frame
from bench.records import Records, mean_by_set
from bench.suites.arena import ANCHOR
from bench.timing import timed

METRICS = {
    "squared": "root_mean_squared_error",
    "absolute": "mean_absolute_error",
    "log": "root_mean_squared_log_error",
}
PEERS = ("lightgbm", "catboost")
# Absolute and log error are measured on targets without negative values and above this skew.
MIN_SKEW = 1.0
COVERAGE = 0.9


def run(
    methods: Sequence[str] = (*PEERS, "default"),
    loss: Literal["squared", "absolute", "log"] = "squared",
    sets: Sequence[str] = (),
    redo: bool = False,
    results: Path = RESULTS,
) -> pd.DataFrame:
    paths, records = list_tables("regression"), Records(results / f"regression/{loss}.jsonl")
    if not paths:
        raise UsageError("the data folder has no regression/*.parquet (see --data)")
    chosen = [path for path in paths if not sets or path.stem in sets]
    if redo:
        records.forget([path.stem for path in chosen], methods)
    for split in map(read_split, chosen):
        if loss == "squared" or is_skewed(split.y_train):
            for method in (m for m in methods if not records.has(split.dataset, 0, m)):
                records.add(split, method, evaluate(method, loss, split))
    return summarise(pd.DataFrame(records.rows), loss, [path.stem for path in paths[2::3]])


def read_split(path: Path) -> Split:
    X = read_frame(path)
    y, test = X.pop("target").to_numpy(float), X.pop("is_test").to_numpy(bool)
    return Split(path.stem, 0, X[~test], y[~test], X[test], y[test])


def is_skewed(y: np.ndarray) -> bool:
    return bool(y.min() >= 0 and pd.Series(y).skew() > MIN_SKEW)


def evaluate(method: str, loss: str, split: Split) -> dict[str, Any]:
    """Fit and test a method on one thread. Ours also report their intervals' coverage."""
    from mc3_gpu import MC3Regressor

    metric = getattr(metrics, METRICS[loss])
    with threadpool_limits(1):
        if method in PEERS:
            predicted, _, seconds = timed(predict_with_peer, method, loss, split)
            return {"error": metric(split.y_test, predicted), "cpu_seconds": seconds}
        model = MC3Regressor.preset(method, scoring=f"neg_{METRICS[loss]}", **ONE_THREAD)
        seconds = timed(model.fit, split.X_train, split.y_train).cpu
        predicted = model.predict(split.X_test)
        lower, upper = model.predict_interval(split.X_test, COVERAGE).T
    covered = (lower <= split.y_test) & (split.y_test <= upper)
    thirds = np.array_split(covered[np.argsort(predicted, kind="stable")], 3)
    return {
        "error": metric(split.y_test, predicted),
        "cpu_seconds": seconds,
        "coverage": float(covered.mean()),
        "worst_third": float(min(third.mean() for third in thirds)),
    }


def predict_with_peer(method: str, loss: str, split: Split) -> np.ndarray:
    """Fit LightGBM or CatBoost with its defaults for `loss`, and predict the test rows."""
    X, n = pd.concat([split.X_train, split.X_test]), len(split.y_train)
    text = list(X.select_dtypes(exclude=["number", "bool"]))
    X = X.assign(**{name: X[name].astype("category") for name in text})
    if method == "lightgbm":
        objective = "l1" if loss == "absolute" else "l2"
        model = lightgbm.LGBMRegressor(objective=objective, n_jobs=1, verbosity=-1)
    else:
        import catboost

        X = X.assign(**{name: X[name].cat.codes for name in text})
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        objective = "MAE" if loss == "absolute" else "RMSE"
        model = catboost.CatBoostRegressor(loss_function=objective, cat_features=text, **quiet)
    y = np.log1p(split.y_train) if loss == "log" else split.y_train
    predicted = model.fit(X.iloc[:n], y).predict(X.iloc[n:])
    return np.expm1(predicted).clip(0) if loss == "log" else predicted


def summarise(rows: pd.DataFrame, loss: str, set_aside: list[str]) -> pd.DataFrame:
    """Print each table's errors over its reference, and return their mean, median and worst.

    The reference is AutoGluon where its error is published, and else the better of the peers.
    """
    errors = mean_by_set(rows, "error")
    reference = errors.reindex(columns=PEERS).min(axis=1)
    against = pd.Series("peers", errors.index)
    if loss == "squared":
        published = pd.read_csv(find_table("regression/published"))
        published = published[published["method"] == ANCHOR]
        known = published.set_index("dataset")["metric_error"].reindex(errors.index).dropna()
        reference[known.index], against[known.index] = known, "AutoGluon"
    ratios = errors.div(reference, axis=0)
    coverage = rows[rows["method"] == "default"].set_index("dataset")
    coverage = coverage.reindex(columns=["cpu_seconds", "coverage", "worst_third"])
    print(ratios.join(coverage).to_string(float_format="%.3f"), end="\n\n")
    rows = rows.assign(
        ratio=rows["error"] / rows["dataset"].map(reference),
        against=rows["dataset"].map(against),
        tables=np.where(rows["dataset"].isin(set_aside), "set aside", "tuned on"),
    )
    both = pd.concat([rows, rows.assign(tables="all")]).groupby(["against", "tables", "method"])
    summary = both["ratio"].agg(sets="count", mean="mean", median="median", worst="max")
    return summary.assign(**{"median s": both["cpu_seconds"].median()})
