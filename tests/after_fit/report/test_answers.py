"""What a reviewer asks of a classifier's report: budgets, weak segments, confusions and trust."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.inspection import permutation_importance

from mc3_gpu._after_fit.report import classes, evaluation, numbers
from mc3_gpu._after_fit.short_names import measure_width, shorten_all
from tests.after_fit.report.test_page import numbers_in_row
from tests.after_fit.report.test_scores import random_rows
from tests.helpers import customers, quick, quick_regressor


def binary_rows(p, truth, seed=0):
    labels = (np.random.default_rng(seed).random(len(p)) < truth).astype(int)
    rows = random_rows(2, len(p))
    return replace(rows, outputs=np.c_[1 - p, p], labels=labels, predicted=(p > 0.5).astype(int))


def test_a_budget_flags_the_top_rows():
    p = np.random.default_rng(1).random(1000)
    rows = binary_rows(p, p)
    for record, count in zip(classes.tabulate_budgets(rows), (50, 100, 200, 300, 500), strict=True):
        top = np.isin(np.arange(1000), np.argsort(-p)[:count])
        assert np.array_equal(p > record["threshold"], top)
        assert record["precision"].value == pytest.approx(metrics.precision_score(rows.labels, top))
        assert record["recall"].value == pytest.approx(metrics.recall_score(rows.labels, top))
    tied = classes.tabulate_budgets(random_rows(2))
    assert all(record["flagged"] <= record["budget"] for record in tied)


@pytest.mark.parametrize(
    ("counts", "weakest"),
    [([(42, 94), (6, 18), (4, 13)], {1, 2}), ([(240, 400), (10, 50), (0, 1)], {1})],
    ids=["not a large one that is above average", "not one unlucky row"],
)
def test_the_weakest_segment(counts, weakest):
    found = np.concatenate([np.arange(positives) < hits for hits, positives in counts])
    members = np.split(np.arange(len(found)), np.cumsum([n for _, n in counts])[:-1])
    rows = binary_rows(np.where(found, 0.9, 0.1), truth=1)
    records = classes.tabulate_segments(rows, dict(zip("abc", members, strict=True)))
    assert np.argmax([record["weakness"] for record in records]) in weakest


def test_the_weakest_segment_of_a_number_is_worse_than_average():
    errors = np.r_[np.tile([0.8, -1.2], 200), np.zeros(18), 6, -6]  # RMSE 1, and 1.9 but unsure
    target = quick_regressor().fit(errors[:, None], errors)._state.target
    fields = {"source": "", "weights": np.ones(420), "names": np.arange(420), "target": target}
    rows = numbers.PredictedRows(outputs=np.zeros((420, 1)), labels=errors, **fields)
    large, small = numbers.tabulate_segments(rows, {"a": np.arange(400), "b": np.arange(400, 420)})
    assert small["error"].low < large["error"].low and small["weakness"] > 0 > large["weakness"]


def test_confused_pairs_come_by_their_counts():
    rows = random_rows(6)
    counts = Counter(zip(map(str, rows.labels), map(str, rows.predicted), strict=True))
    pairs = classes.tabulate_confused_pairs(rows, list("012345"))
    for pair in pairs:
        a, b = pair["first"], pair["second"]
        assert pair["forth"] == counts[a, b] >= pair["back"] == counts[b, a]
    totals = [counts[a, b] + counts[b, a] for a in "012345" for b in "012345" if a < b]
    assert [pair["forth"] + pair["back"] for pair in pairs] == sorted(totals)[::-1][:10]


@pytest.mark.parametrize(
    ("n", "top", "factor", "verdict"),
    [
        (2000, 1, 1, "good"),
        (2000, 1, 0.7, "poor"),
        (50_000, 0.02, 2, "poor"),
        (25, 1, 1, "unknown"),
    ],
)
def test_the_verdict_on_probabilities(n, top, factor, verdict):
    p = top * np.random.default_rng(1).random(n)
    assert classes.judge_calibration(binary_rows(p, factor * p))["verdict"] == verdict


@pytest.mark.parametrize("width", [16, 26, 60])
def test_long_names_stay_apart_and_fit(width):
    middle = "customer_account_total_payments_{}_over_the_last_twelve_months_in_euros"
    names = [middle.format(word) for word in ("card", "cash", "card_or_cash", "card_or_cheque")]
    names += [
        f"客户在过去十二个月{word}累计支付的全部服务费用总额" * 2 for word in ("线上", "线下")
    ]
    labels = shorten_all([*names, "age"], width)
    assert len(set(labels)) == 7 and max(map(measure_width, labels)) <= width
    assert labels[-1] == "age" and "cash" in labels[1]


def test_importances_are_scikit_learns_and_vary_between_samples_as_their_intervals_say():
    clf, tables = quick().fit(*customers(500)), []
    for seed in range(1, 21):
        X, y = customers(1000, seed)
        rows = evaluation.collect_test_rows(clf, X, y, np.arange(1000))
        found = evaluation.compute_importances(clf, X, rows)
        tables.append(found.table.set_index("column").loc[X.columns])
    values, errors = np.transpose(tables, (2, 0, 1)) / [[[1]], [[1.96]]]
    expected = permutation_importance(clf, X, y, scoring="neg_log_loss", random_state=0)
    assert found.n_rows == 1000
    assert (abs(values[-1] - expected.importances_mean) <= 3 * errors[-1] + 1e-9).all()
    assert values.std(axis=0).sum() == pytest.approx(errors.mean(axis=0).sum(), rel=0.3)


@pytest.mark.slow
def test_the_page_names_the_segment_where_nothing_is_found(tmp_path):
    (X, y), (new, new_y), path = customers(500), customers(900, 1), tmp_path / "report.html"
    new["contract"] = new["contract"].replace("biennial", "yearly")
    clf = quick().fit(X, y)
    clf.report(path, new, new_y, segments="contract")
    page, yearly = path.read_text("utf-8"), (new["contract"] == "yearly").to_numpy()
    left, flagged = new_y[yearly] == "left", clf.predict(new)[yearly] == "left"
    header = " ".join(page[: page.index("</header>")].split())
    assert f"is “yearly”: it finds {(left & flagged).sum()} of the {left.sum()} rows" in header
    assert round(1 - left.mean(), 3) in numbers_in_row(page, "yearly")
    assert all(f'id="{name}"' in page for name in ("scores", "segments", "budgets"))
    clf.report(path, segments=None)
    page = path.read_text("utf-8")
    assert 'href="#scores"' in page and "#segments" not in page
