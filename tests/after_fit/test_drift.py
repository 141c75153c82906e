import warnings

import numpy as np
import pandas as pd
import pytest

from tests.helpers import customers, quick, reloaded


@pytest.fixture(scope="module")
def clf():
    with warnings.catch_warnings(action="error"):
        return reloaded(quick().fit(*customers()))


@pytest.mark.parametrize(
    ("column", "change", "finding"),
    [
        ("contract", lambda values: values + " plan", "unseen categories as 100%"),
        ("contract", lambda values: values.mask(values != "yearly", "other"), "unseen categories"),
        ("charge", lambda values: values * np.nan, "is empty in 100%"),
        ("region", lambda values: None, "is empty in 100%"),
        ("charge", lambda values: values * 100, "far outside"),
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
    shares = [frame["contract"].value_counts(normalize=True) for frame in (train, X)]
    found = clf.drift(X).set_index("column")
    expected = shares[0].sub(shares[1], fill_value=0).abs().sum() / 2
    assert found.loc["contract", "distance"] == pytest.approx(expected)
    assert found.loc["charge", "gaps"] == pytest.approx(X["charge"].isna().mean())


@pytest.mark.parametrize(
    ("leak", "how"),
    [
        (lambda X, left: X["joined"].where(left), "filled almost only for class 'left'"),
        (lambda X, left: np.where(left, "moved away", None), "filled almost only for class 'left'"),
        (lambda X, left: X["joined"].where(left & (X.index % 3 == 0)), "only for class 'left'"),
        (lambda X, left: left * 100 + X["tenure"], "its value alone"),
        (lambda X, left: np.where(left, "closed", X["region"].astype(str)), "its value alone"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(leak, how):
    X, y = customers()
    X["cancelled"] = leak(X, y == "left")
    with pytest.warns(UserWarning, match="gives the label away") as seen:
        quick().fit(X, y)
    [message] = [str(warning.message) for warning in seen]
    assert message.count("Column") == 1 and "'cancelled'" in message
    assert how in message or "empty almost only for class 'kept'" in message


@pytest.mark.filterwarnings("error")
def test_rows_sorted_by_label_are_no_leak():
    X, y = customers()
    order = np.argsort(y)
    quick().fit(X.iloc[order], y[order])
