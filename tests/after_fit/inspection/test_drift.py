"""The drift table, and the warning about drift in prediction."""

import warnings

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import load
from tests.after_fit.saving.make_fixture import rich_table
from tests.after_fit.saving.test_store import FIXTURES
from tests.helpers import customers, quick, reloaded


@pytest.fixture(scope="module")
def clf():
    with warnings.catch_warnings(action="error"):
        return reloaded(quick().fit(*customers()))


@pytest.mark.parametrize(
    ("column", "change", "finding"),
    [
        ("contract", lambda values: values.mask(values != "yearly", "other"), "unseen categories"),
        ("charge", lambda values: values * np.nan, "is empty in 100%"),
        ("region", lambda values: None, "is empty in 100%"),
        ("charge", lambda values: values * 100, "far outside"),
        ("tenure", lambda values: 50, "stuck at one value"),
        ("charge", lambda values: values / 100, "far outside"),
        ("joined", lambda values: values - pd.Timedelta(days=50 * 365), "far outside"),
    ],
)
def test_a_gross_change_is_named(clf, column, change, finding):
    X, _ = customers(100, seed=1)
    X[column] = change(X[column])
    with pytest.warns(
        UserWarning, match=f": column '{column}' [^;]*{finding}[^;]*Predictions"
    ) as seen:
        clf.predict(X)
    assert len(seen) == 1 and seen[0].filename == __file__
    table = clf.drift(X)
    assert table["column"][0] == column and finding in table["finding"][0]
    assert sorted(table["column"]) == sorted(X) and not table["finding"][1:].any()


@pytest.mark.filterwarnings("error")
def test_ordinary_rows_give_no_warning(clf):
    X, _ = customers(2000, seed=1)
    later = X.assign(joined=X["joined"] + pd.Timedelta(days=1500), charge=X["charge"] * 1.2)
    for rows in (X, later, X[X["contract"] == "yearly"], X[:1].assign(contract="new"), X[:12]):
        clf.predict_proba(rows)
    assert clf.drift(X)["distance"].max() < 0.1


def test_distance_is_the_total_variation(clf):
    train, X = customers()[0], customers(seed=1)[0].query("contract != 'yearly'")
    frequencies = [frame["contract"].value_counts(normalize=True) for frame in (train, X)]
    found = clf.drift(X).set_index("column")
    expected = frequencies[0].sub(frequencies[1], fill_value=0).abs().sum() / 2
    assert found.loc["contract", "distance"] == pytest.approx(expected)
    assert found.loc["charge", "gaps"] == pytest.approx(X["charge"].isna().mean())


def shops(rng, n, n_shops=600, first=0):
    codes = first + rng.integers(n_shops, size=n)
    return ["".join(chr(97 + k // 26**p % 26) for p in range(4)) for k in codes]


def drift_of(clf, X, column):
    return clf.drift(X).set_index("column").loc[column]


def test_every_shop_is_known_however_rare():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": shops(rng, 2400), "x": rng.normal(size=2400)})
    clf = reloaded(quick().fit(X, rng.integers(2, size=2400)), keep_rows=True)
    rare = X[X["shop"].map(X["shop"].value_counts()) < 4]
    with warnings.catch_warnings(action="error"):
        clf.predict(rare)
    assert drift_of(clf, rare, "shop")[["unseen", "finding"]].tolist() == [0, ""]
    new = X[:500].assign(shop=[*X["shop"][:50], *shops(rng, 450, first=600)])
    found = drift_of(clf, new, "shop")
    assert found["unseen"] == 0.9 and found["distance"] > 0.85
    with pytest.warns(UserWarning, match="'shop' has unseen categories as 90%"):
        clf.predict(new)


def test_distance_tells_all_common_categories_apart():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": shops(rng, 1500, 50)})
    clf, new = quick().fit(X, rng.integers(2, size=1500)), X[X["shop"] > "m"]
    assert drift_of(clf, new, "shop")["distance"] == pytest.approx(1 - len(new) / len(X))


def test_shifts_are_found_behind_missing_values_and_zeros():
    rng = np.random.default_rng(0)
    amounts, few = rng.gamma(4, 9, (2, 3000)), rng.random((3, 3000)) < 0.1
    X = pd.DataFrame({"zeros": amounts[0] * few[0], "sparse": np.where(few[1], amounts[1], np.nan)})
    X["flag"], X["age"] = few[2], np.r_[0, 0, rng.integers(18, 80, 2998)]
    clf = quick().fit(X, rng.integers(2, size=3000))
    changes = {"zeros": X["zeros"] * 3, "sparse": X["sparse"] / 3, "flag": False, "age": 0}
    for column, values in changes.items():
        table = clf.drift(X.assign(**{column: values}))
        assert table["column"][table["finding"] != ""].tolist() == [column]
    assert table["unseen"][0] == 0 and "outside" not in table["finding"][0]


def test_dates_may_advance_but_not_go_back(clf):
    X, _ = customers(300, seed=1)
    year = pd.Timedelta(days=500)
    assert not drift_of(clf, X.assign(joined=X["joined"] + year), "joined")["finding"]
    assert "moved" in drift_of(clf, X.assign(joined=X["joined"] - year), "joined")["finding"]


def test_a_released_profile_finds_a_stuck_column_too():
    clf, (X, _) = load(next(p for p in FIXTURES if p.stem == "v2-rich-views")), rich_table()
    assert not clf.drift(X)["finding"].any()
    assert "stuck" in drift_of(clf, X.assign(assets=50.0), "assets")["finding"]
