"""Columns whose names are not text, or occur twice."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mc3_gpu._tables import TableEncoder
from tests.helpers import quick

VALUES = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
NAMES = [
    [2019, 2020, 2021],
    [0, 1, 2],
    pd.date_range("2024-01-01", periods=3),
    pd.MultiIndex.from_product([["sales"], ["min", "mean", "max"]]),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", NAMES)
def test_another_order_is_refused(names):
    X = pd.DataFrame(VALUES, columns=names)
    encoder = TableEncoder.fit(X)
    for same in (X, VALUES, pd.DataFrame(VALUES), X.rename(columns=str)):
        assert_array_equal(encoder.transform(same), VALUES)
    with pytest.raises(ValueError, match=r"is at position 0, and was at 2.*order of training"):
        encoder.transform(X.iloc[:, ::-1])


def test_shifted_numeric_column_names_need_an_array():
    encoder = TableEncoder.fit(pd.DataFrame(VALUES, columns=[2019, 2020, 2021]))
    later = pd.DataFrame(VALUES, columns=[2020, 2021, 2022])
    with pytest.raises(ValueError, match="Column 2020 is at position 0, and was at 1"):
        encoder.transform(later)
    assert_array_equal(encoder.transform(later.to_numpy()), VALUES)


def test_importances_take_numbered_columns():
    X, y = pd.DataFrame(VALUES, columns=[2, 0, 1]), VALUES[:, 0] + VALUES[:, 1] / 3 > 0
    assert quick(["logistic"]).fit(X, y).importances(X, y, n_repeats=1)["column"][0] == 0


def test_duplicate_columns_with_equal_values_count_as_one():
    X = pd.DataFrame(VALUES, columns=["a", "b", "c"]).assign(b=lambda X: X.b.where(X.b > 0))
    encoder = TableEncoder.fit(X[["a", "b", "b", "c"]])
    assert encoder.feature_names_in == ["a", "b", "c"]
    assert_array_equal(encoder.transform(X[["c", "c", "a", "b"]]), X)
    with pytest.raises(ValueError, match="Several columns are named 'a'"):
        encoder.transform(X[["a", "b", "c", "c"]].set_axis(["a", "b", "c", "a"], axis=1))
