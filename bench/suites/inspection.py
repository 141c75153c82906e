"""Time `report` and `explain` on a default model, and check the top reasons of `explain`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shap  # noqa: F401  (so that its import is not timed)

from bench import ONE_THREAD
from bench.datasets import holdout_split
from bench.timing import timed
from mc3_gpu import MC3RClassifier

EXPLAINED_ROWS = 1000
ROUNDS = (40, 160, 400, 1000, 2400)


def find_top_reason(clf: Any, row: pd.DataFrame, train: pd.DataFrame, ranked: np.ndarray) -> int:
    """Return the column with the largest Shapley value for the predicted class of one row.

    It samples up to 4,000 training rows, each with its own permutation of the columns, and drops a
    column once another leads it by three standard errors. `ranked` orders `train` by its
    predictions, so that each round can draw a stratified sample.
    """
    rng, width = np.random.default_rng(row.index[0]), train.shape[1]
    cells, k = pd.concat([train, row], ignore_index=True), clf.predict_proba(row).argmax()
    candidates, gains = np.arange(width), np.zeros((width, 0))
    for count in ROUNDS:
        others = ranked[((np.arange(count) + rng.random(count)) * len(train) / count).astype(int)]
        order = rng.random((count, width))
        own = order.T[candidates][:, :, None]
        known = np.stack([order <= own, order < own, order >= own, order > own])
        sources = np.where(known, len(train), others[:, None]).reshape(-1, width)
        mixed = {name: cells[name].array.take(sources[:, j]) for j, name in enumerate(cells)}
        p = clf.predict_proba(pd.DataFrame(mixed))[:, k].reshape(4, len(candidates), count)
        gains = np.hstack([gains, (p[0] - p[1] + p[2] - p[3]) / 2])
        behind = gains[gains.mean(axis=1).argmax()] - gains
        close = behind.mean(axis=1) <= 3 * behind.std(axis=1) / gains.shape[1] ** 0.5
        candidates, gains = candidates[close], gains[close]
        if len(candidates) == 1:
            break
    return int(candidates[gains.mean(axis=1).argmax()])


def report(sets: Sequence[str], rows: int = 6000, segments: Sequence[str] = ()) -> pd.DataFrame:
    """Time the fit and its report, with a third as many test rows as training rows."""
    found = {}
    for name in sets:
        split = holdout_split(name, rows, rows // 3)
        clf, _, fit = timed(MC3RClassifier(**ONE_THREAD).fit, split.X_train, split.y_train)
        present = [column for column in segments if column in split.X_test]
        with tempfile.TemporaryDirectory() as folder:
            page = timed(clf.report, Path(folder, "page.html"), split.X_test, split.y_test, present)
        found[name] = {"rows": len(split.y_train), "fit_s": fit, "report_s": page.cpu}
    return pd.DataFrame.from_dict(found, orient="index")


def explain(data_set: str, rows: int = 6000, flagged: int = 100) -> None:
    """Time `explain`, and compare it with near-exact Shapley values on `--flagged` positives."""
    split = holdout_split(data_set, rows, rows // 3)
    X, new = split.X_train, split.X_test[:EXPLAINED_ROWS]
    clf = MC3RClassifier(**ONE_THREAD).fit(X, split.y_train)
    explanation, _, seconds = timed(clf.explain, new)
    print(f"{seconds:.2f} CPU seconds for {len(new):,} rows")
    predicted = clf.predict_proba(new).argmax(axis=1)
    if len(chosen := np.flatnonzero(predicted > 0)[:flagged]):
        ranked = np.argsort(clf.predict_proba(X)[:, -1])
        exact = [find_top_reason(clf, new.iloc[[i]], X, ranked) for i in chosen]
        same = np.mean(explanation.values[chosen, :, predicted[chosen]].argmax(axis=1) == exact)
        print(f"The same top reason for {same:.1%} of {len(chosen)} flagged rows")


PARTS = (report, explain)
