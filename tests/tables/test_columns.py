"""How each kind of column is read."""

import datetime
import json
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.text import TfIdf
from mc3_gpu._tables.spelling import parse_number
from tests.helpers import quick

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


@pytest.mark.parametrize("pair", [("3.1", "3.10"), ("38", "038"), ("True", "true"), (None, "NA")])
def test_declared_categories_stay_apart(pair):
    column = Fitted(pd.Categorical([*["other"] * 4, *[pair[1]] * 3, *[pair[0]] * 2]))
    assert_array_equal(column([*pair, "other"])[:, 0], [2 if pair[0] else nan, 1, 0])


def test_ordered_categories_give_their_rank():
    order = ["never", "rarely", "unused", "often", "always"]
    column = Fitted(pd.Categorical(["often", "never", "always", "rarely"] * 2, order, ordered=True))
    assert_array_equal(column([*order, "other", None])[:, -1], [0, 1, 2, 3, 4, nan, nan])


def test_a_gap_where_training_had_none_takes_the_median():
    X = pd.DataFrame({"whole": 1000 + np.arange(201.0), "gappy": [nan, *NOISE]})
    clf = quick(["boosting"]).fit(X, X["whole"] < 1050)
    asked = pd.DataFrame({"whole": [nan, 1100, 0], "gappy": nan})
    gap, median, zero = clf.predict_proba(asked)[:, 1]
    assert gap == median < 0.5 < zero
    assert np.isnan(clf._encoder.impute(clf._encoder.transform(asked))[:, 1]).all()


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
    origin = pd.Timestamp(column.encoder.used[0].readings[0].origin, unit="s")
    assert pd.Timedelta(0) < TIMES.min() - origin < (TIMES.max() - TIMES.min()) / 16
    trend = (TIMES - origin) / pd.Timedelta(days=1)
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
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y-%m-%d %H:%M:%S,000 CET",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%dT%H%M%S",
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
        with pytest.raises(ValueError, match=r"no time zone in training.*tz_localize\(None\)"):
            column(values)
        assert_array_equal(Fitted(TIMES.tz_localize("UTC"))(values), column.result)
    assert_array_equal(column(TIMES.date), column(TIMES.normalize()))
    assert_array_equal(column(TIMES.to_period("D")), column(TIMES.normalize()))
    assert np.isnan(column([nan, nan])).all()
    assert_array_equal(Fitted(pd.to_timedelta([1, 2], "min")).result[:, 0], [60, 120])


@pytest.mark.parametrize("serials", [[45_114.25, 36_526], ["45114,25", "2000-01-01"]])
def test_a_spreadsheets_count_of_days_is_a_date(serials):
    column = Fitted(TIMES)
    with pytest.warns(UserWarning, match="count of days"):
        assert_array_equal(column(serials), column(["2023-07-07 06:00", "2000-01-01"]))
    with pytest.warns(UserWarning, match="read as missing"):
        assert np.isnan(column([2023])).all()


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_milliseconds_of_json_are_a_date(zone):
    column, time = Fitted(TIMES.tz_localize(zone)), pd.Timestamp("2023-07-07 06:00", tz=zone)
    with pytest.warns(UserWarning, match="milliseconds since 1970"):
        assert_array_equal(column([int(time.timestamp() * 1000)]), column([time]))


def test_times_that_lost_their_zone_are_refused_unless_they_are_few():
    zoned = TIMES.tz_localize("Asia/Tokyo")
    column = Fitted(zoned)
    for values in (TIMES, TIMES.astype(str)):
        with pytest.raises(ValueError, match=r"tz_localize\('Asia/Tokyo'\)"):
            column(values)
    with pytest.warns(UserWarning, match="read in Asia/Tokyo"):
        assert_array_equal(column([str(TIMES[0]), *zoned[1:].astype(str)]), column.result)


@pytest.mark.parametrize("text", ["02.11.2024", "02/11/2024"])
def test_an_order_that_training_did_not_show_is_never_guessed(text):
    column = Fitted(TIMES)
    with pytest.raises(ValueError, match="neither it nor training shows the month"):
        column([text])
    with pytest.warns(UserWarning, match=text):
        result = column([text, *TIMES.astype(str)])
    assert np.isnan(result[0]).all()
    assert_array_equal(result[1:], column.result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%m.%d.%Y", "%a %d-%m-%Y 00:00"])
def test_dates_that_prove_their_order_are_read(form):
    column = Fitted(TIMES.normalize())
    assert_array_equal(column(TIMES.strftime(form)), column.result)


@pytest.mark.parametrize(("trained", "year"), [("%m/%d/%Y", 2024), ("%Y-%m-%d", 24)])
def test_a_proof_against_training_or_with_a_short_year_is_reported(trained, year):
    with pytest.warns(UserWarning, match="read day first"):
        result = Fitted(TIMES.strftime(trained))([f"01/02/{year}", f"13/02/{year}"])
    assert_array_equal(result[:, 1:3], [[2, 1], [2, 13]])


def test_the_order_of_day_and_month_is_kept_from_training():
    assert_array_equal(Fitted(TIMES.strftime("%d/%m/%Y"))(["01/02/2024"])[0, 1:3], [2, 1])
    with pytest.raises(ValueError, match="month first, but holds '13/02/2024'"):
        Fitted(TIMES)(["02/13/2024", "13/02/2024"])


@pytest.mark.parametrize(
    "texts",
    [
        ["01/02/2024", "03/04/2024"],
        pd.date_range("2022-01-01", periods=24, freq="MS").strftime("%d.%m.%Y"),
        pd.date_range("2022-01-01", periods=700).strftime("%y/%m/%d"),
        [*TIMES[:120].strftime("%d/%m/%Y"), *TIMES[120:].strftime("%m/%d/%Y")],
    ],
    ids=["two days", "months", "year first", "both orders"],
)
def test_training_dates_of_no_clear_order_are_refused(texts):
    with pytest.raises(ValueError, match=r"Column 'x' .*YYYY-MM-DD"):
        Fitted(texts)


def test_one_date_in_the_other_order_is_a_missing_value():
    result = Fitted([*TIMES.strftime("%d/%m/%Y"), "12/31/2000"]).result
    assert_array_equal(result[:, 1], [*TIMES.month, nan])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PassengerId", range(200)),
        ("passengerid", range(200)),
        ("row.names", range(1, 201)),
        ("user_id", np.argsort(NOISE) * 7),
        ("uuid", [str(uuid.uuid5(uuid.NAMESPACE_OID, str(i))) for i in range(200)]),
        ("id", [f"ID_{i:05d}" for i in range(200)]),
    ],
)
def test_identifiers_are_dropped(name, values, recwarn):
    column = Fitted(values, name)
    assert (column.kind, column.categories) == ("identifier", ())
    assert not recwarn


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        ([f"#{hash(value) % 2**24:06x}" for value in NOISE], "is left out"),
        ([[{"size": k, "colour": "red" * (k % 3)}] for k in range(200)], "json_normalize"),
        (TIMES.strftime("%d/%b/%Y:%H:%M:%S +0100"), "If these are times"),
    ],
)
def test_a_column_whose_meaning_is_lost_is_named(values, warning):
    with pytest.warns(UserWarning, match=f"'x'.*{warning}"):
        Fitted(values)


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


@pytest.mark.parametrize("form", ["{}/{}", "${}K-${}K"])
def test_a_pair_of_quantities_gives_both(form):
    pairs = np.random.default_rng(0).integers(50, 200, (200, 2))
    assert_array_equal(Fitted([form.format(*pair) for pair in pairs]).result[:, -2:], pairs)


@pytest.mark.parametrize("forms", [("{} kg", "{} kg", "{} g"), ("{}", "{}", "<{}")])
def test_amounts_give_their_number_and_their_unit(forms):
    result = Fitted([forms[k % 3].format(k + 0.5) for k in range(90)]).result
    assert_array_equal(result, [[k + 0.5, k % 3 == 2] for k in range(90)])


def test_only_the_shared_part_of_an_identifier_is_kept():
    rows = np.arange(300)
    assert_array_equal(Fitted([f"{i // 3:04}_{i % 3:02}" for i in rows]).result.T, [rows % 3])


def test_free_text_gives_its_length_and_frequent_words():
    texts = [f"Order {i}: {'sadly BROKEN' if i % 3 else 'fine'} on arrival" for i in range(90)]
    column = Fitted(texts)
    assert column.kind == "text"
    assert_allclose(np.exp(column.result[:, 0]), list(map(len, texts)), rtol=1e-5)
    assert_array_equal(column(["broken, not fine", "nothing known"])[:, 2:], [[1, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("joint", "key", "words"),
    [
        ("", "满意", "商店 包装 价格 颜色 快递 今天"),
        ("", "ดี", "สินค้า ราคา ร้าน ส่ง เร็ว มาก"),
        (" ", "अच्छा", "किताब दुकान सामान कीमत बहुत नहीं"),
    ],
)
def test_text_in_any_script_gives_its_words(joint, key, words):
    rng = np.random.default_rng(0)
    cells = [rng.permutation([key] * (k % 2) + words.split()) for k in range(200)]
    column = Fitted(list(map(joint.join, cells)))
    assert column.kind == "text"
    assert (np.arange(200) % 2).tolist() in column.result.T.tolist()


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, json.dumps, *(s.join for s in ("|", ", ", "#"))]
)
def test_tags_give_their_count_and_a_flag_each(form):
    rng, tags = np.random.default_rng(0), ["red", "dark blue", "green", "grey", "pink", "tan"]
    cells = [rng.choice(tags, rng.integers(1, 5), replace=False).tolist() for _ in range(200)]
    column = Fitted(list(map(form, cells)))
    found = column.result.T.tolist()
    assert column.kind == "tags" and list(map(len, cells)) in found
    assert all([tag in cell for cell in cells] in found for tag in tags)


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, lambda pair: "POINT ({} {})".format(*pair)]
)
def test_lists_of_one_length_give_their_numbers(form):
    pairs = NOISE.reshape(-1, 2)
    column = Fitted(list(map(form, pairs)))
    assert_allclose(column.result, pairs, rtol=1e-6)
    with pytest.warns(UserWarning, match="length 2 in training.*length 3"):
        assert np.isnan(column([[1.5, 2, 3]])).all()


def test_lists_of_any_length_are_summed_up():
    column = Fitted([NOISE[k : k + 1 + k % 4].tolist() for k in range(100)])
    assert_array_equal(column([[4, 1, 7, 2], []]), [[4, 3.5, 1, 7, 4, 2], [0] + [nan] * 5])


def test_words_among_lists_of_any_length_are_reported():
    column = Fitted([NOISE[k : k + 1 + k % 4].tolist() for k in range(100)])
    with pytest.warns(UserWarning, match="'timed out', which is read as missing"):
        assert np.isnan(column(["timed out"])).all()


@pytest.mark.parametrize(("separator", "n_pairs"), [(",", 150), (", ", 0), (";", 0), ("|", 0)])
def test_a_few_lists_of_ticks_show_that_the_numbers_are_tags(separator, n_pairs):
    rng = np.random.default_rng(0)
    sizes = [1] * 300 + [2] * n_pairs + [3] * 4
    cells = [rng.choice(9, size, replace=False) + 1 for size in sizes]
    column = Fitted([separator.join(map(str, cell)) for cell in cells])
    assert column.kind == "tags"
    assert all([k in cell for cell in cells] in column.result.T.tolist() for k in range(1, 10))


def test_one_slip_does_not_make_tags_of_decimals():
    column = Fitted([f"{k // 10},{k % 10}" for k in range(100)] + ["2,5,9"])
    assert_allclose(column.result[:, 0], [*np.arange(100) / 10, nan], rtol=1e-6)


SIGNED = [
    (":)", ":("),
    (";-)", ":-/"),
    ("HER2+", "HER2-"),
    ("C++", "C#"),
    ("-5", "5"),
    (">9", "<9"),
]


@pytest.mark.parametrize("pair", SIGNED)
def test_texts_keep_their_signs(pair):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    words = ["the", "well-known", "result", "came", "back", "late", "today,", "sadly"]
    texts = [" ".join(rng.permutation([*rng.choice(words, 6), pair[k]])) for k in y]
    found = Fitted(texts).result.T.tolist()
    assert y.tolist() in found or (1 - y).tolist() in found
    model, _ = TfIdf.fit(np.array(texts, object), np.ones(120))
    one, other = (model.transform(np.array([f"it is {end}"], object)) for end in pair)
    assert (one != other).nnz > 0
    earlier = TfIdf(model.hashes, model.idf)
    one, other = (earlier.transform(np.array([f"it is {end}"], object)) for end in pair)
    assert (one != other).nnz == 0


def test_codes_keep_their_signs():
    rows = np.arange(300)
    result = Fitted([f"{'AB'[i % 2]}{i}{'++-'[i % 3]}" for i in rows]).result
    assert_array_equal(result[:, -1], rows % 3 == 2)


def test_a_cell_that_is_nested_too_deeply_is_refused():
    cell = []
    for _ in range(100_000):
        cell = [cell]
    with pytest.raises(ValueError, match="'x' holds a cell that is nested"):
        Fitted(pd.Series([cell, [1]]))


def test_unhashable_cells_are_read_as_text():
    assert_array_equal(Fitted([[1], [1], [1], {"a": 2}, {"a": 2}]).result[:, 0], [0, 0, 0, 1, 1])
