"""`time` and `horizon`, splitters in time order, and what is new in the latest rows."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import main
from tests.helpers import Spy, quick, reloaded, spied

MONTHS = pd.date_range("2023-01-01", periods=10, freq="MS")


def monthly(n=400):
    """Rows in random order."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"month": rng.choice(MONTHS, n), "x": rng.normal(size=n)})
    return X, (2 * X["x"] + rng.logistic(size=n) > 0).to_numpy()


def fits(model, times, groups=None):
    y = np.arange(len(times)) % 2
    return spied(model.set_params(time=1), times, y, groups=groups)


@pytest.mark.parametrize("horizon", [0, 2, 2.5])
def test_folds_train_on_all_labels_known_at_their_start_and_no_others(horizon):
    times = np.random.default_rng(0).integers(12, size=240)
    model = quick([("spy", Spy())], horizon=horizon)
    *folds, refit = fits(model, times)
    assert len(folds) == 3 and len(refit["train"]) == 240
    for fold in folds:
        start = times[fold["test"]].min()
        assert_array_equal(fold["train"], np.flatnonzero(times + max(horizon, 1) <= start))
    assert (pd.Series(model.folds_).groupby(times).nunique() == 1).all()
    assert model.folds_[times == 11].min() == 2


def test_nested_folds_and_upper_levels_keep_to_the_horizon():
    times = np.random.default_rng(0).integers(30, size=300)
    options = {"tune": {"spy": {"C": [0.1, 1]}}, "tuning_cv": 2, "max_levels": 2, "tol": 0}
    calls = fits(quick([("spy", Spy())], horizon=3, refit=False, **options), times)
    assert len({call["width"] for call in calls}) == 2
    assert all(times[c["train"]].max() + 3 <= times[c["test"]].min() for c in calls)


@pytest.mark.parametrize("recurring", [True, False])
def test_with_groups_later_rows_of_other_groups_are_held_out(recurring):
    rows = np.arange(240)
    times, groups = rows // 30, rows % 30 if recurring else rows // 4
    *folds, _ = fits(quick([("spy", Spy())], horizon=2), times, groups)
    assert len(folds) == 3
    for fold in folds:
        assert times[fold["train"]].max() + 2 <= times[fold["test"]].min()
        assert not np.isin(groups[fold["test"]], groups[fold["train"]]).any()


@pytest.mark.parametrize(
    ("convert", "horizon"),
    [
        (lambda dates: dates, pd.Timedelta(days=45)),
        (lambda dates: dates.dt.strftime("%Y-%m-%d"), "45d"),
        (lambda dates: dates.dt.strftime("%Y-%m-%d").astype("category"), "45 days"),
        (lambda dates: dates.dt.to_period("M"), datetime.timedelta(45)),
        (lambda dates: dates.dt.tz_localize("Europe/Paris"), np.timedelta64(45, "D")),
        (lambda dates: dates.dt.month, 2),
    ],
)
def test_every_form_of_time_and_horizon_gives_the_same_folds_and_is_saved(convert, horizon):
    X, y = monthly()
    expected = quick(["lda"], time="month", horizon="45D").fit(X, y).folds_
    X = X.assign(month=convert(X["month"]))
    model = quick(["lda"], time="month", horizon=horizon).fit(X, y)
    assert_array_equal(model.folds_, expected)
    assert_array_equal(clone(reloaded(model)).fit(X, y).folds_, expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"time": "day"}, "not a column"),
        ({"time": None, "horizon": "90D"}, "Name that column as `time`"),
        ({"cv": TimeSeriesSplit(3)}, "both decide the folds"),
        ({"protocol": "halves"}, "train on the future"),
        ({"horizon": 90}, 'Write "90D"'),
        ({"horizon": "3M"}, "write them in days"),
        ({"horizon": "3m"}, "write them in days"),
        ({"horizon": "-5D"}, "a span from 0"),
        ({"horizon": "400D"}, "longer than the 273 days"),
        ({"time": "x", "horizon": "1D"}, "the time holds numbers"),
        ({"time": "partial"}, "missing or unreadable in row 3 "),
    ],
)
def test_unusable_times_and_horizons_are_refused(params, message):
    X, y = monthly()
    X["partial"] = X["month"].mask(X.index == 2)
    with pytest.raises(ValueError, match=message):
        quick(**{"time": "month"} | params).fit(X, y)


def test_a_splitter_is_refused_only_where_dates_contradict_the_row_order():
    X, y = monthly()
    model = quick(["lda"], cv=TimeSeriesSplit(3))
    with pytest.raises(ValueError, match="'month' run backwards"):
        model.fit(X.assign(month=np.sort(X["month"])[::-1]), y)
    with pytest.raises(ValueError, match="'month' start again"):
        model.fit(X.assign(month=np.tile(MONTHS, 40)), y)
    model.fit(X, y)  # such as dates of birth
    model.fit(X.assign(month=np.sort(X["month"]), born=np.sort(X["month"])[::-1]), y)


def test_extend_and_rows_without_weight_keep_the_time_order():
    X, y = monthly()
    weights, options = np.arange(400) % 4, {"time": "month", "horizon": "45D"}
    whole = quick(["lda", "boosting"], **options).fit(X, y, weights)
    later = quick(["lda"], **options).fit(X, y, weights).extend(["boosting"], X, y)
    assert_allclose(later.predict_proba(X), whole.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("values", [("old", "basic", "new"), (0, 0, 1)])
@pytest.mark.parametrize("params", [{"cv": TimeSeriesSplit(5)}, {"time": "period", "cv": 5}])
def test_a_plan_that_is_launched_in_the_last_period_is_learnt(params, values):
    rng, period = np.random.default_rng(1), np.arange(1200) // 200
    plan = rng.integers(2 + (period == 5))
    y = rng.random(1200) < np.where(plan == 2, 0.89, 0.2)
    X = pd.DataFrame({"plan": np.array(values)[plan], "x": rng.normal(size=1200), "period": period})
    model = quick(["logistic", "boosting"], **params).fit(X, y)
    proba = reloaded(model).predict_proba(X.assign(period=period + 6))[:, 1]
    assert proba[plan == 2].mean() == pytest.approx(y[plan == 2].mean(), abs=0.1)
    assert proba[plan < 2].mean() == pytest.approx(0.2, abs=0.08)
    assert not quick(**params).fit(X, rng.random(1200) < 0.2)._state.cascade.offsets


def test_a_class_that_starts_late_stays_out_of_the_other_classes_sets():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 3000, p=[0.45, 0.4, 0.15])
    y[:350] %= 2
    X = rng.normal(size=(3000, 3)) + 3 * np.eye(3)[y]
    model = quick(cv=TimeSeriesSplit(5)).fit(X[:900], y[:900])
    sets = reloaded(model).predict_set(X[900:], 0.9, by_class=True)
    assert sets[y[900:] < 2, 2].mean() < 0.05
    assert all(sets[y[900:] == k, k].mean() > 0.83 for k in range(3))


def test_recurring_customers_are_not_memorised_under_a_plain_splitter():
    rng, n = np.random.default_rng(0), 500
    orders = rng.poisson(rng.gamma(1, 0.3, (n, 1)), (n, 18))
    income, name = rng.uniform(1, 9, n).round(3), [f"c{k:x}z" for k in rng.permutation(n)]

    def snapshot(month):
        table = {"name": name, "income": income, "orders": orders[:, month - 4 : month].sum(1)}
        return pd.DataFrame(table).assign(y=orders[:, month : month + 3].sum(1) == 0)

    X, later = pd.concat(map(snapshot, range(4, 10)), ignore_index=True), snapshot(15)
    model = MC3RClassifier.preset("fast", cv=TimeSeriesSplit(5), n_jobs=1, random_state=0)
    with pytest.warns(UserWarning, match="seem to recur"):
        model.fit(X.drop(columns="y"), X["y"])
    found = roc_auc_score(later["y"], model.predict_proba(later)[:, 1])
    assert found > roc_auc_score(later["y"], -later["orders"]) - 0.03


def test_the_command_line_takes_time_horizon_groups_and_recurring_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = monthly()
    who = np.arange(400) // 4
    X.assign(y=y.astype(int), who=who).to_csv("train.csv", index=False)

    def folds(options):
        command = "fit train.csv --target y --preset fast --learners lda --n-jobs 1 --oof oof.csv"
        assert main(f"{command} {options} --force".split()) == 0
        return pd.read_csv("oof.csv")["fold"].fillna(-1)

    assert (folds("--id who").groupby(who).nunique() == 1).all()
    expected = quick(["lda"], time="month", horizon="45D").fit(X, y).folds_
    assert_array_equal(folds("--id who --time month --horizon 45D --drop month"), expected)
    assert_array_equal(folds("--id who --time month --horizon 45D"), expected)
    assert (load("model.mc3").time, load("model.mc3").horizon) == ("month", "45D")
    assert (folds("--groups who --time month --horizon 45D") >= 0).sum() < (expected >= 0).sum()
    assert main(["fit", "train.csv", "--target", "y", "--horizon", "45D"]) == 1
