"""The report's scores, intervals and segments, against scikit-learn and SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from mc3_gpu._after_fit.report.classes import ClassifiedRows, tabulate_segments
from mc3_gpu._after_fit.report.tables import split_into_segments

compute_scores = ClassifiedRows.compute_scores


def random_rows(n_classes, n=300, seed=0, weighted=False):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n)
    odds = rng.integers(1, 6, (n, n_classes)) + 2 * np.eye(n_classes)[labels]  # with ties
    proba, weights = odds / odds.sum(axis=1, keepdims=True), 1 + weighted * rng.gamma(1, size=n)
    predictions = {"outputs": proba, "predicted": proba.argmax(axis=1), "positive": 1}
    return ClassifiedRows(
        source="", weights=weights, names=np.arange(n), labels=labels, **predictions
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_scores_equal_scikit_learns(n_classes):
    rows = random_rows(n_classes, weighted=True)
    y, predicted, proba, by = (
        rows.labels,
        rows.predicted,
        rows.outputs,
        {"sample_weight": rows.weights},
    )
    expected = {
        "Accuracy": metrics.accuracy_score(y, predicted, **by),
        "Log loss": metrics.log_loss(y, proba, **by),
        "Balanced accuracy": metrics.balanced_accuracy_score(y, predicted, **by),
    }
    if n_classes == 2:
        expected["AUC"] = metrics.roc_auc_score(y, proba[:, 1], **by)
        expected["Average precision"] = metrics.average_precision_score(y, proba[:, 1], **by)
        for name in ("Precision", "Recall", "F1"):
            expected[name] = getattr(metrics, f"{name.lower()}_score")(y, predicted, **by)
    else:
        expected["AUC"] = metrics.roc_auc_score(y, proba, multi_class="ovr", **by)
        expected["Macro F1"] = metrics.f1_score(y, predicted, average="macro", **by)
    assert {name: found.value for name, found in compute_scores(rows).items()} == pytest.approx(
        expected
    )


def test_intervals_are_as_wide_as_scores_vary_between_samples():
    found = compute_scores(rows := random_rows(2))
    others = [compute_scores(random_rows(2, seed=seed), intervals=False) for seed in range(200)]
    for name, estimate in found.items():
        spread = np.std([other[name].value for other in others])
        assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * spread, rel=0.25), name
    wilson = stats.binomtest((rows.labels == rows.predicted).sum(), 300).proportion_ci(
        0.95, "wilson"
    )
    assert (found["Accuracy"].low, found["Accuracy"].high) == pytest.approx(wilson, abs=1e-4)


@pytest.mark.parametrize(
    ("cells", "first", "count"),
    [
        (np.where(np.arange(300) % 50, np.arange(300) // 2, np.nan), "0 to 30", 6),
        (np.arange(300) % 3 * 5, "0", 3),
        ([f"shop {min(k % 40, 30)}" for k in range(300)], "shop 30", 13),
        (pd.date_range("2020-01-01", periods=300), "2020-01 to 2020-02", 5),
        ([None] * 300, "(empty)", 1),
    ],
    ids=["numbers", "codes", "names", "dates", "empty"],
)
def test_segments_hold_each_row_once(cells, first, count):
    records = tabulate_segments(random_rows(2), split_into_segments(pd.Series(cells)))
    assert (records[0]["name"], len(records)) == (first, count)
    assert sum(record["rows"] for record in records) == 300


def test_copies_within_a_group_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    p, rows = rng.random(200), np.arange(200)
    labels = (rng.random(200) < p).astype(int)
    predictions = {"outputs": np.c_[1 - p, p], "predicted": (p > 0.5).astype(int), "positive": 1}
    once = ClassifiedRows(source="", weights=np.ones(200), names=rows, labels=labels, **predictions)
    grouped = compute_scores(replace(once.take(rows.repeat(9)), groups=rows.repeat(9)))
    for name, estimate in compute_scores(once).items():
        width = grouped[name].high - grouped[name].low
        assert width == pytest.approx(estimate.high - estimate.low, rel=0.02), name
