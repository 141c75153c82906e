"""Wherever test rows are asked for, training rows are refused or predicted out of fold."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import load, plot
from tests.after_fit.saving.make_fixture import rich_table, with_outside
from tests.helpers import customers, quick, reloaded

X, Y = customers(400)
NEW, NEW_Y = customers(400, seed=1)
REFUSED = "training rows, on which it looks better"


@pytest.fixture(scope="module")
def clf():
    return reloaded(quick().fit(X, Y))


@pytest.mark.parametrize("rows", ["all", "some", "mixed", "from a file"])
def test_training_rows_are_recognised(clf, rows):
    table, y = {
        "all": (X, Y),
        "some": (X[::-16], Y[::-16]),
        "mixed": (pd.concat([NEW, X[:150]]), np.r_[NEW_Y, Y[:150]]),
        "from a file": (pd.read_csv(io.StringIO(X[::2].iloc[:, ::-1].to_csv())), Y[::2]),
    }[rows]
    before = clf.predict_proba(NEW)
    for method in (clf.recalibrate, clf.leaderboard):
        with pytest.raises(ValueError, match=REFUSED):
            method(table, y)
    np.testing.assert_array_equal(clf.predict_proba(NEW), before)


def test_reports_plots_and_distilled_models_refuse_them(clf, tmp_path):
    pytest.importorskip("jinja2")
    small = clf.distill(X, n_rows=200)
    for call in (
        lambda: clf.report(tmp_path / "report.html", X, Y),
        lambda: clf.importances(X[:100], Y[:100]),
        lambda: plot.calibration(clf, Y, X=X),
        lambda: plot.thresholds(clf, Y, X=X),
        lambda: small.recalibrate(X, Y),
        lambda: small.importances(X, Y),
    ):
        with pytest.raises(ValueError, match=REFUSED):
            call()


def test_a_sample_of_a_large_table_is_enough(monkeypatch):
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.seen_rows.MAX_ROWS", 100)
    model = quick().fit(X, Y).recalibrate(NEW, NEW_Y)
    with pytest.raises(ValueError, match=f"About 100% .* {REFUSED}"):
        model.recalibrate(X[::2], Y[::2])


def test_a_released_file_recognises_its_training_table():
    table, y = rich_table()
    model = load(Path(__file__).parents[1] / "saving/fixtures/v3-rich-adjusted.mc3")
    with pytest.raises(ValueError, match=REFUSED):
        model.recalibrate(with_outside(table)[:120], y[:120] == "a")


@pytest.mark.parametrize("n_columns", [1, 3, 5, 8])
@pytest.mark.parametrize("deduplicated", [False, True])
def test_new_rows_that_equal_training_rows_by_chance_are_taken(n_columns, deduplicated):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abc"), (3000, n_columns), p=[0.6, 0.3, 0.1]))
    y = pd.Series((table[0] == "a") + rng.logistic(size=3000) > 0.5)
    rows = table.assign(y=y)[:1000].drop_duplicates().index if deduplicated else range(1000)
    model = quick(["lda"], cv=2).fit(table.loc[rows], y[rows])
    for size in (30, 200, 2000):
        assert model.recalibrate(table[-size:], y[-size:]) is model


def test_importances_on_the_training_table_are_out_of_fold():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1200, 3))
    y = table[:, 0] + rng.logistic(size=1200) > 0
    weights = np.arange(600) % 20 > 0
    forest = quick(["forest"], tune={"forest": {"n_estimators": [30], "min_samples_leaf": [1]}})
    forest.fit(table[:600], y[:600], sample_weight=weights)
    trained, new = (
        forest.importances(table[rows], y[rows], scoring="accuracy").sort_values("column")
        for rows in (slice(600), slice(600, None))
    )
    np.testing.assert_allclose(trained["importance"], new["importance"], atol=0.05)
    assert trained["importance"].iloc[1:].max() < 0.04
    with pytest.raises(ValueError, match=REFUSED):
        quick(refit=True).fit(table, y).importances(table, y)
