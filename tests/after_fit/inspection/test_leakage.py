"""The warning from `fit` about columns that give the label away."""

import warnings

import numpy as np
import pandas as pd
import pytest

from tests.helpers import customers, quick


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


def shops(rng, n, n_shops=600, first=0):
    codes = first + rng.integers(n_shops, size=n)
    return ["".join(chr(97 + k // 26**p % 26) for p in range(4)) for k in codes]


@pytest.mark.parametrize("form", [str, int])
def test_a_leak_among_many_categories_but_not_among_copies(form):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    codes = rng.permutation(400)[2 * rng.integers(200, size=1500) + y]
    names = np.array(sorted(set(shops(rng, 9000))))
    X = pd.DataFrame({"x": rng.normal(size=1500), "why": names[codes] if form is str else codes})
    with pytest.warns(UserWarning, match="^Column 'why' gives the label away"):
        quick().fit(X, y)
    copies = np.arange(1500) // 5
    with warnings.catch_warnings(record=True, action="always") as seen:
        quick().fit(X.iloc[copies], rng.permutation(y)[copies])
    assert not [warning for warning in seen if "label away" in str(warning.message)]
