"""What `refit`, `extend`, `predict_set` and `recalibrate` give, each beside its alternative.

python -m bench.living DATA [--parts refit extend sets recalibrate time] [--sets NAME ...]
"""

from __future__ import annotations

import argparse
import copy
import io
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from bench.datasets import Split, read_table
from mc3_gpu import MC3RClassifier, load

SETS = (
    *("ann_thyroid", "banana", "Bank_Customer_Churn", "cpu_act", "led24", "sick", "sleep"),
    *("space_ga", "students_dropout_and_academic_success", "wind"),
)
PARTS = ("refit", "extend", "sets", "recalibrate", "time")
MAX_TEST_ROWS, RECENT_ROWS, DRAWS = 3000, 500, 3
# The bank's rows are shuffled. The quarter's employment figure and the month restore their order.
QUARTERS = (5191.0, 5228.1, 5195.8, 5176.3, 5099.1, 5076.2, 5017.5, 5023.5, 5008.7, 4991.6, 4963.6)
MONTHS = ("mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

Line = dict[str, Any]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Processor seconds, which a busy machine disturbs less."""
    start = time.process_time()
    return work(), time.process_time() - start


def fitted(split: Split, *learners: str, **params: Any) -> MC3RClassifier:
    model = MC3RClassifier(["default", *learners], n_jobs=1, random_state=split.fold, **params)
    return model.fit(split.X_train, split.y_train)


def loss(model: Any, X: Any, y: np.ndarray) -> float:
    proba = model.predict_proba(X).astype(np.float64)
    return log_loss(y, proba / proba.sum(axis=1, keepdims=True), labels=model.classes_)


def saved(model: Any) -> bytes:
    model.save(stream := io.BytesIO())
    return stream.getvalue()


def refit(split: Split, folds: Any, _: float) -> Iterator[Line]:
    single, test = fitted(split, refit=True), (split.X_test, split.y_test)
    slow, fast = (
        min(timed(lambda m=m: m.predict_proba(test[0]))[1] for _ in range(2))
        for m in (folds, single)
    )
    yield {
        "log_loss": loss(single, *test) / loss(folds, *test),
        "faster": slow / fast,
        "size": len(saved(single)) / len(saved(folds)),
    }


def extend(split: Split, model: Any, fit_seconds: float) -> Iterator[Line]:
    model, test = load(io.BytesIO(saved(model))), (split.X_test, split.y_test)
    _, seconds = timed(lambda: model.extend(["forest"], split.X_train, split.y_train))
    alone = MC3RClassifier(["forest"], max_levels=1, n_jobs=1)
    _, again = timed(lambda: alone.fit(split.X_train, split.y_train))
    yield {
        "log_loss": loss(model, *test) / loss(fitted(split, "forest"), *test),
        "share_of_fit": seconds / fit_seconds,
        "beyond_learner": (seconds - again) / fit_seconds,
    }


def sets(split: Split, model: Any, _: float) -> Iterator[Line]:
    """`z` is the excess coverage in standard errors, which both sets of rows contribute to."""
    y, classes = split.y_test, model.classes_
    for coverage in (0.8, 0.9, 0.95):
        for by_class in (False, True):
            held = model.predict_set(split.X_test, coverage, by_class)[np.arange(len(y)), y]
            for part in [[k] for k in classes] if by_class else [classes]:
                new, old = np.isin(y, part), np.isin(split.y_train, part)
                error = np.sqrt(coverage * (1 - coverage) * (1 / new.sum() + 1 / old.sum()))
                excess = held[new].mean() - coverage
                yield {"case": f"{coverage} {by_class=}", "excess": excess, "z": excess / error}


def recalibrate(split: Split, model: Any, _: float) -> Iterator[Line]:
    """To move the shares, every other class keeps a quarter of its rows, the commonest first."""
    rng, y = np.random.default_rng(0), split.y_test
    thinned = np.isin(y, np.argsort(-np.bincount(y))[::2])
    for case, chance in (("unmoved", np.ones(len(y))), ("moved", np.where(thinned, 0.25, 1))):
        ratios = []
        for _ in range(DRAWS):
            pool = rng.permutation(len(y))[: 2 * len(y) // 3]
            recent = rng.choice(pool, RECENT_ROWS, p=chance[pool] / chance[pool].sum())
            rest = np.setdiff1d(np.arange(len(y)), pool)
            rows = (split.X_test.iloc[recent], y[recent])
            ours = copy.copy(model).recalibrate(*rows)
            theirs = CalibratedClassifierCV(FrozenEstimator(model), method="sigmoid", cv=2)
            losses = [
                log_loss(
                    y[rest], m.predict_proba(split.X_test.iloc[rest]), sample_weight=chance[rest]
                )
                for m in (ours, model, theirs.fit(*rows))
            ]
            ratios.append(np.divide(losses[0], losses[1:]))
        yield {"case": case} | dict(
            zip(("over_none", "over_sigmoid"), np.mean(ratios, 0), strict=True)
        )


def in_time_order(data: Path, seed: int) -> Iterator[Split]:
    """The last quarter of each table is the future."""
    X, y = read_table(data / "extra" / "bank_marketing.parquet")
    quarter = X["nr.employed"].round(1).map(QUARTERS.index)
    order = np.lexsort((X["month"].astype(str).map(MONTHS.index), quarter))
    tables = {
        "bank_marketing": (
            X.drop(columns=["duration", "is_test"], errors="ignore").iloc[order],
            y[order],
        )
    }
    rng, n = np.random.default_rng(seed), 4000
    X, when = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("abcdef")), np.arange(n) / n
    turning = 2 * (np.cos(1.5 * when) * X["a"] + np.sin(1.5 * when) * X["b"]) + X["c"] * X["d"]
    tables["turning"] = X, (turning + when + rng.logistic(size=n) > 1).to_numpy(int)
    plan = np.where((when > 0.63) & (rng.random(n) < 0.4), "new", rng.choice(["a", "b"], n))
    launch = X["a"] + np.abs(X["b"]) + 4 * (plan == "new") - 2.3
    tables["launch"] = X.assign(plan=plan), (launch + rng.logistic(size=n) > 0).to_numpy(int)
    for name, (X, y) in tables.items():
        cut = 3 * len(y) // 4
        yield Split(name, seed, X[:cut], y[:cut], X[cut:], y[cut:])


def future(split: Split) -> Line:
    ordered, ordinary = (
        loss(fitted(split, cv=cv), split.X_test, split.y_test) for cv in (TimeSeriesSplit(5), 5)
    )
    return {"ordinary": ordinary, "log_loss": ordered / ordinary}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.living", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds broad/, arena/ and extra/")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--rows", type=int, default=1200, help="to train on")
    parser.add_argument("--seed", type=int, default=0)
    args, found = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    measures = [f for f in (refit, extend, sets, recalibrate) if f.__name__ in args.parts]
    for name in args.sets if measures else []:
        X, y = read_table(next(args.data.glob(f"*/{name}.parquet")))
        X = X.drop(columns="is_test", errors="ignore")
        rows = np.arange(len(y))
        one, other = train_test_split(
            rows, train_size=args.rows, stratify=y, random_state=args.seed
        )
        other = other[:MAX_TEST_ROWS]
        split = Split(name, args.seed, X.iloc[one], y[one], X.iloc[other], y[other])
        model, seconds = timed(lambda split=split: fitted(split))
        for measure in measures:
            lines = [{"set": name[:20]} | line for line in measure(split, model, seconds)]
            found.setdefault(measure.__name__, []).extend(lines)
    if "time" in args.parts:
        found["time"] = [
            {"set": s.dataset} | future(s) for s in in_time_order(args.data, args.seed)
        ]
    for part, lines in found.items():
        table = pd.DataFrame(lines)
        if part != "sets":
            print(f"\n{part}\n{table.to_string(index=False, float_format='%.4f')}")
        else:
            print(f"\n{part}: beyond two standard errors\n{table[table['z'].abs() > 2]}")
        groups = table.drop(columns=["set", "case"], errors="ignore").groupby(
            table["case"] if "case" in table else np.full(len(table), part)
        )
        print(
            groups.agg(["count", "mean", "median", "min", "max"]).T.to_string(float_format="%.4f")
        )


if __name__ == "__main__":
    main()
