"""How each kind of column is read."""

import datetime
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.spelling import parse_number

nan = np.nan
NOISE = np.random.default_rng(0).normal(size=200)
TIMES = pd.Timestamp("1969-01-01") + pd.to_timedelta(
    np.random.default_rng(0).integers(60 * 24 * 365 * 60, size=200), "min"
)


class Fitted:
    def __init__(self, values, name="x"):
        self.name = name
        self.encoder = TableEncoder.fit(pd.DataFrame({name: values}))
        self.kind = self.encoder.describe()["kind"][0]
        self.categories = self.encoder.categories
        self.result = self(values)

    def __call__(self, values):
        return self.encoder.transform(pd.DataFrame({self.name: values}))


def test_categories_are_coded_by_frequency():
    column = Fitted(["b"] * 3 + ["a"] * 2 + ["c"] * 4 + ["rare", None])
    assert column.categories == (4,)
    asked = ["c", "b", "a", "rare", "unseen", None, "", "NA", " A ", "b."]
    assert_array_equal(column(asked)[:, 0], [0, 1, 2, 3, 3, nan, nan, nan, 2, 1])


def test_frequent_values_that_differ_in_case_stay_apart():
    assert_array_equal(Fitted(["a", "a", "a", "A", "A"])(["a", "A"])[:, 0], [0, 1])


@pytest.mark.parametrize("asked", [[1, 2], [1.0, 2.0], ["1", "2.0"], pd.array([1, 2], "Int8")])
def test_a_category_survives_a_change_of_dtype(asked):
    for values in (pd.Categorical([2, 2, 2, 1, 1]), ["2", 2, 2.0, "1", 1, "many"]):
        assert_array_equal(Fitted(values)(asked)[:, 0], [1, 0])


def test_long_integer_categories_stay_apart():
    hashes = [2**62, 2**62, 2**62 + 1, 2**62 + 1]
    assert_array_equal(Fitted(pd.Categorical(hashes))(hashes)[:, 0], [0, 0, 1, 1])


def test_thousands_of_categories_give_bounded_codes_and_a_frequency():
    letters = str.maketrans("0123456789", "abcdefghij")
    draws = np.random.default_rng(0).zipf(1.1, 40_000) % 3000
    values = pd.Series(draws.astype(str)).str.translate(letters)
    column = Fitted(values)
    counts = values.map(values.value_counts())
    assert column.categories == (255, 0)
    assert (column.result[counts == counts.max(), 0] == 0).all()
    assert_allclose(column.result[:, 1], np.log(counts), rtol=1e-6)
    assert_array_equal(column(["unseen"]), [[254, 0]])


@pytest.mark.parametrize(
    "values",
    [[True, None, False], pd.array([True, None, False], "boolean"), ["TRUE", "", "false"]],
)
def test_booleans_with_gaps(values):
    column = Fitted(values)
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
        ([*map(str, range(40)), "unknown", "unknown"], [*range(40), nan, nan]),
    ],
)
def test_numbers_stored_as_text(texts, values, recwarn):
    assert_allclose(Fitted(texts).result[:, 0], values, rtol=1e-6)
    assert not recwarn


@pytest.mark.parametrize("text", ["0001_01", "1,2,3", "1.2.3", "12,34", "(5", "-5-", "$", "e5"])
def test_near_numbers_are_not_numbers(text):
    assert np.isnan(parse_number(text))


def test_a_common_word_among_few_numbers_makes_categories():
    assert Fitted(["0", "1", "2", "3+"] * 10).categories == (5,)


def test_new_text_among_numbers_is_a_gap_with_a_warning():
    with pytest.warns(UserWarning, match="'x'.*'twelve'"):
        assert_array_equal(Fitted(NOISE)(["3", "twelve"])[:, 0], [3, nan])


@pytest.mark.parametrize(
    "values", [1.7e9 + NOISE, NOISE * 1e300, NOISE * 1e-300, 1e300 + NOISE * 1e290]
)
def test_values_beyond_float32_keep_their_differences(values):
    for result in (
        Fitted(values).result,
        TableEncoder.fit(values[:, None]).transform(values[:, None]),
    ):
        assert np.corrcoef(result[:, 0], NOISE)[0, 1] > 1 - 1e-9


def test_one_wild_value_does_not_flatten_the_others():
    result = Fitted([*NOISE, 1e300]).result[:, 0]
    assert_array_equal(result[:-1], NOISE.astype(np.float32))
    assert 1e15 < result[-1] < np.inf
    assert len(np.unique(Fitted([0, *(1.7e9 + NOISE)]).result)) == 201


def test_dates_give_a_trend_and_the_calendar():
    column = Fitted([*TIMES, pd.NaT])
    trend = (TIMES - TIMES.min()) / pd.Timedelta(days=1)
    expected = np.c_[
        trend, TIMES.month, TIMES.day, TIMES.day_of_week, TIMES.hour + TIMES.minute / 60
    ]
    assert column.categories == (0, 0, 0, 7, 0)
    assert_allclose(column.result, [*expected, [nan] * 5], rtol=1e-6)
    leap_days = column(["2000-02-29", "1900-03-01", "2100-02-28"])
    assert_array_equal(leap_days[:, 1:3], [[2, 29], [3, 1], [2, 28]])


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_dates_as_text_equal_real_dates(form):
    real, written = Fitted(TIMES), Fitted(TIMES.strftime(form))
    assert_array_equal(written.result, real.result)
    assert_array_equal(written(TIMES), real.result)


def test_dates_of_other_types_and_zones():
    column = Fitted(TIMES)
    zoned = TIMES.tz_localize("UTC").tz_convert(datetime.timezone(datetime.timedelta(hours=-3.5)))
    for values in (zoned, zoned.astype(str), zoned.strftime("%d %b %Y %H:%M %z")):
        assert_array_equal(column(values), column.result)
    assert_array_equal(column(TIMES.date), column(TIMES.normalize()))
    assert_array_equal(column(TIMES.to_period("D")), column(TIMES.normalize()))
    assert np.isnan(column([nan, nan])).all()
    assert_array_equal(Fitted(pd.to_timedelta([1, 2], "min")).result[:, 0], [60, 120])


def test_the_order_of_day_and_month_is_kept_from_training():
    assert_array_equal(Fitted(TIMES.strftime("%d/%m/%Y"))(["01/02/2024"])[0, 1:3], [2, 1])
    with pytest.raises(ValueError, match="month first, but holds '13/02/2024'"):
        Fitted(TIMES)(["01/02/2024", "13/02/2024"])
    with pytest.warns(UserWarning, match="day first or month first"):
        Fitted(["01/02/2024", "03/04/2024"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PassengerId", range(200)),
        ("passengerid", range(200)),
        ("user_id", np.argsort(NOISE) * 7),
        ("x", [str(uuid.uuid5(uuid.NAMESPACE_OID, str(i))) for i in range(200)]),
        ("x", [f"ID_{i:05d}" for i in range(200)]),
    ],
)
def test_identifiers_are_dropped(name, values):
    column = Fitted(values, name)
    assert (column.kind, column.categories) == ("identifier", ())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", range(1800, 2000)),
        ("paid", np.argsort(NOISE)),
        ("id", NOISE),
        ("shop_id", np.arange(200) % 50),
    ],
)
def test_real_numbers_are_never_identifiers(name, values):
    assert_allclose(Fitted(values, name).result[:, 0], values, rtol=1e-6)


def test_codes_are_split_into_parts():
    rows = np.arange(300)
    column = Fitted([f"{'AAB'[i % 3]}/{i // 2}/{'PS'[i // 200]}" for i in rows])
    assert column.kind == "code"
    assert_array_equal(column.result[:, -3:], np.c_[rows % 3 == 2, rows // 2, rows // 200])
    assert_array_equal(column(["Z/7", None])[:, -3:], [[2, 7, nan], [nan] * 3])


def test_only_the_shared_part_of_an_identifier_is_kept():
    rows = np.arange(300)
    assert_array_equal(Fitted([f"{i // 3:04}_{i % 3:02}" for i in rows]).result.T, [rows % 3])


def test_free_text_gives_its_length_and_frequent_words():
    texts = [f"Order {i}: {'sadly BROKEN' if i % 3 else 'fine'} on arrival" for i in range(90)]
    column = Fitted(texts)
    assert column.kind == "text"
    assert_allclose(np.exp(column.result[:, 0]), list(map(len, texts)), rtol=1e-5)
    assert_array_equal(column(["broken, not fine", "nothing known"])[:, 2:], [[1, 1, 0], [0, 0, 0]])


def test_unhashable_cells_are_read_as_text():
    assert_array_equal(Fitted([[1], [1], [1], {"a": 2}, {"a": 2}]).result[:, 0], [0, 0, 0, 1, 1])
