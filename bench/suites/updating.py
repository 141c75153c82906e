"""Measure `refit`, `extend`, `predict_set` and `recalibrate`, each beside its alternative."""

import copy
import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

from bench.datasets import Split, holdout_split
from bench.timing import timed
from mc3_gpu import MC3RClassifier, load

SETS = (
    *("ann_thyroid", "banana", "Bank_Customer_Churn", "cpu_act", "led24", "sick", "sleep"),
    *("space_ga", "students_dropout_and_academic_success", "wind"),
)
MAX_TEST_ROWS, RECENT_ROWS, DRAWS = 3000, 500, 3

Row = dict[str, Any]


def fit_default(split: Split, *learners: str, **params: Any) -> MC3RClassifier:
    model = MC3RClassifier(["default", *learners], n_jobs=1, random_state=split.fold, **params)
    return model.fit(split.X_train, split.y_train)


def compute_loss(model: Any, X: Any, y: np.ndarray) -> float:
    proba = model.predict_proba(X).astype(np.float64)
    return log_loss(y, proba / proba.sum(axis=1, keepdims=True), labels=model.classes_)


def to_bytes(model: Any) -> bytes:
    model.save(stream := io.BytesIO())
    return stream.getvalue()


def measure_refit(split: Split, folds: Any, _: float) -> Iterator[Row]:
    single, test = fit_default(split, refit=True), (split.X_test, split.y_test)
    slow, fast = (
        min(timed(m.predict_proba, test[0]).cpu for _ in range(2)) for m in (folds, single)
    )
    yield {
        "log_loss": compute_loss(single, *test) / compute_loss(folds, *test),
        "faster": slow / fast,
        "size": len(to_bytes(single)) / len(to_bytes(folds)),
    }


def measure_extend(split: Split, model: Any, fit_seconds: float) -> Iterator[Row]:
    model, test = load(io.BytesIO(to_bytes(model))), (split.X_test, split.y_test)
    seconds = timed(model.extend, ["forest"], split.X_train, split.y_train).cpu
    alone = MC3RClassifier(["forest"], max_levels=1, n_jobs=1)
    again = timed(alone.fit, split.X_train, split.y_train).cpu
    yield {
        "log_loss": compute_loss(model, *test) / compute_loss(fit_default(split, "forest"), *test),
        "fraction_of_fit": seconds / fit_seconds,
        "beyond_learner": (seconds - again) / fit_seconds,
    }


def measure_coverage(split: Split, model: Any, _: float) -> Iterator[Row]:
    """Yield the excess coverage, and as `z` in standard errors from training and test rows."""
    y, classes = split.y_test, model.classes_
    for coverage in (0.8, 0.9, 0.95):
        for by_class in (False, True):
            held = model.predict_set(split.X_test, coverage, by_class)[np.arange(len(y)), y]
            for part in [[k] for k in classes] if by_class else [classes]:
                new, old = np.isin(y, part), np.isin(split.y_train, part)
                error = np.sqrt(coverage * (1 - coverage) * (1 / new.sum() + 1 / old.sum()))
                excess = held[new].mean() - coverage
                yield {"case": f"{coverage} {by_class=}", "excess": excess, "z": excess / error}


def measure_recalibration(split: Split, model: Any, _: float) -> Iterator[Row]:
    """Yield ratios of log loss after `recalibrate`, with the class frequencies unmoved and moved.

    To move them, every other class keeps a quarter of its rows, starting with the commonest.
    """
    rng, y = np.random.default_rng(0), split.y_test
    rarer = np.isin(y, np.argsort(-np.bincount(y))[::2])
    for case, chance in (("unmoved", np.ones(len(y))), ("moved", np.where(rarer, 0.25, 1))):
        ratios = []
        for _ in range(DRAWS):
            available = rng.permutation(len(y))[: 2 * len(y) // 3]
            recent = rng.choice(
                available, RECENT_ROWS, p=chance[available] / chance[available].sum()
            )
            rest = np.setdiff1d(np.arange(len(y)), available)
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
        over_none, over_sigmoid = np.mean(ratios, axis=0)
        yield {"case": case, "over_none": over_none, "over_sigmoid": over_sigmoid}


MEASURES = {
    "refit": measure_refit,
    "extend": measure_extend,
    "coverage": measure_coverage,
    "recalibrate": measure_recalibration,
}


def run(
    methods: Sequence[Literal[*MEASURES]] = tuple(MEASURES),
    sets: Sequence[str] = SETS,
    rows: int = 1200,
    seed: int = 0,
) -> None:
    found = {method: [] for method in methods}
    for name in sets:
        split = holdout_split(name, rows, MAX_TEST_ROWS, seed)
        model, _, seconds = timed(fit_default, split)
        for method, results in found.items():
            first = {"set": name, "case": method}
            results += [first | row for row in MEASURES[method](split, model, seconds)]
    for method, results in found.items():
        table = pd.DataFrame(results)
        shown = table[table["z"].abs() > 2] if method == "coverage" else table
        groups = table.drop(columns="set").groupby("case")
        for part in (shown, groups.agg(["count", "mean", "median", "min", "max"]).T):
            print(part.to_string(float_format="%.4f"), end="\n\n")
