"""Columns of categories: their codes, ranks and frequencies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.tables.fitted_column import FittedColumn, nan


def test_categories_are_coded_by_frequency():
    column = FittedColumn(["b"] * 3 + ["a"] * 2 + ["c"] * 4 + ["rare", None])
    assert column.categories == (4,)
    asked = ["c", "b", "a", "rare", "unseen", None, "", "NA", " A ", "b."]
    assert_array_equal(column(asked)[:, 0], [0, 1, 2, 3, 3, nan, nan, nan, 2, 1])


def test_frequent_values_that_differ_in_case_stay_apart():
    assert_array_equal(FittedColumn(["a", "a", "a", "A", "A"])(["a", "A"])[:, 0], [0, 1])


@pytest.mark.parametrize("asked", [[1, 2], [1.0, 2.0], ["1", "2.0"], pd.array([1, 2], "Int8")])
def test_a_category_survives_a_change_of_dtype(asked):
    for values in (pd.Categorical([2, 2, 2, 1, 1]), ["2", 2, 2.0, "1", 1, "many"]):
        assert_array_equal(FittedColumn(values)(asked)[:, 0], [1, 0])


@pytest.mark.parametrize("pair", [("3.1", "3.10"), ("38", "038"), ("True", "true"), (None, "NA")])
def test_declared_categories_stay_apart(pair):
    column = FittedColumn(pd.Categorical([*["other"] * 4, *[pair[1]] * 3, *[pair[0]] * 2]))
    assert_array_equal(column([*pair, "other"])[:, 0], [2 if pair[0] else nan, 1, 0])


def test_ordered_categories_give_their_rank():
    order = ["never", "rarely", "unused", "often", "always"]
    column = FittedColumn(
        pd.Categorical(["often", "never", "always", "rarely"] * 2, order, ordered=True)
    )
    assert_array_equal(column([*order, "other", None])[:, -1], [0, 1, 2, 3, 4, nan, nan])


def test_long_integer_categories_stay_apart():
    hashes = [2**62, 2**62, 2**62 + 1, 2**62 + 1]
    assert_array_equal(FittedColumn(pd.Categorical(hashes))(hashes)[:, 0], [0, 0, 1, 1])


def test_thousands_of_categories_give_bounded_codes_and_a_frequency():
    letters = str.maketrans("0123456789", "abcdefghij")
    draws = np.random.default_rng(0).zipf(1.1, 40_000) % 3000
    values = pd.Series(draws.astype(str)).str.translate(letters)
    column = FittedColumn(values)
    counts = values.map(values.value_counts())
    assert column.categories == (255, 0)
    assert (column.result[counts == counts.max(), 0] == 0).all()
    assert_allclose(column.result[:, 1], np.log(counts), rtol=1e-6)
    assert_array_equal(column(["unseen"]), [[254, 0]])
