"""Columns of numbers and booleans, stored as such or as text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.spelling import parse_number
from tests.helpers import quick
from tests.tables.fitted_column import NOISE, FittedColumn, nan


def test_a_missing_value_where_training_had_none_takes_the_median():
    X = pd.DataFrame({"whole": 1000 + np.arange(201.0), "incomplete": [nan, *NOISE]})
    clf = quick(["boosting"]).fit(X, X["whole"] < 1050)
    asked = pd.DataFrame({"whole": [nan, 1100, 0], "incomplete": nan})
    missing, median, zero = clf.predict_proba(asked)[:, 1]
    assert missing == median < 0.5 < zero
    assert np.isnan(clf._state.encoder.impute(clf._state.encoder.transform(asked))[:, 1]).all()


@pytest.mark.parametrize(
    "values",
    [[True, None, False], pd.array([True, None, False], "boolean"), ["TRUE", "", "false"]],
)
def test_booleans_may_have_missing_values(values):
    column = FittedColumn(values)
    assert column.kind == "boolean"
    assert_array_equal(column.result[:, 0], [1, nan, 0])
    assert_array_equal(column([0, 1])[:, 0], column(["False", "True"])[:, 0])


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1.5", " ", "-2e3", "?", "-"], [1.5, nan, -2000, nan, nan]),
        (["$1,234.50", "(7)", "12%", "3-"], [1234.5, -7, 0.12, -3]),
        (["1,5", "1.234,5", "7"], [1.5, 1234.5, 7]),
        (["12.5 kg", "7kg", None], [12.5, 7, nan]),
        (["1,200 m²", "85 m²", "7.5"], [1200, 85, 7.5]),
        ([*(f"{k} years" for k in range(2, 9)), "1 year"], [*range(2, 9), 1]),
        ([f"USD {k}.40" for k in range(40)], np.arange(40) + 0.4),
        (
            [f"R$ 1.{k}00,50" for k in range(10)] + [f"R$ {k}" for k in range(30)],
            [*np.arange(10) * 100 + 1000.5, *range(30)],
        ),
        (["1 days 02:00:00", "0:00:30", "-1 days +23:00:00"], [93_600, 30, -3600]),
        ([*map(str, range(40)), "unknown", "unknown"], [*range(40), nan, nan]),
    ],
)
def test_numbers_stored_as_text(texts, values, recwarn):
    assert_allclose(FittedColumn(texts).result[:, 0], values, rtol=1e-6)
    assert not recwarn


@pytest.mark.parametrize("text", ["0001_01", "1,2,3", "1.2.3", "12,34", "(5", "-5-", "$", "e5"])
def test_near_numbers_are_not_numbers(text):
    assert np.isnan(parse_number(text))


def test_a_common_word_among_few_numbers_makes_categories():
    assert FittedColumn(["0", "1", "2", "3+"] * 10).categories == (5,)


def test_new_text_among_numbers_is_missing_with_a_warning():
    with pytest.warns(UserWarning, match="'x'.*'twelve'"):
        assert_array_equal(FittedColumn(NOISE)(["3", "twelve"])[:, 0], [3, nan])


@pytest.mark.parametrize(
    "values", [1.7e9 + NOISE, NOISE * 1e300, NOISE * 1e-300, 1e300 + NOISE * 1e290]
)
def test_values_beyond_float32_keep_their_differences(values):
    for result in (
        FittedColumn(values).result,
        TableEncoder.fit(values[:, None]).transform(values[:, None]),
    ):
        assert np.corrcoef(result[:, 0], NOISE)[0, 1] > 1 - 1e-9


def test_one_outlier_does_not_flatten_the_others():
    result = FittedColumn([*NOISE, 1e300]).result[:, 0]
    assert_array_equal(result[:-1], NOISE.astype(np.float32))
    assert 1e15 < result[-1] < np.inf
    assert len(np.unique(FittedColumn([0, *(1.7e9 + NOISE)]).result)) == 201
