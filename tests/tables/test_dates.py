"""Columns of dates: formats, time zones, and the order of day and month."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.tables.fitted_column import TIMES, FittedColumn, nan


def test_dates_give_a_trend_and_the_calendar():
    column = FittedColumn([*TIMES, pd.NaT])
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
    real, written = FittedColumn(TIMES), FittedColumn(TIMES.strftime(form))
    assert_array_equal(written.result, real.result)
    assert_array_equal(written(TIMES), real.result)


def test_dates_of_other_types_and_zones():
    column = FittedColumn(TIMES)
    zoned = TIMES.tz_localize("UTC").tz_convert(datetime.timezone(datetime.timedelta(hours=-3.5)))
    for values in (zoned, zoned.astype(str), zoned.strftime("%d %b %Y %H:%M %z")):
        with pytest.raises(ValueError, match=r"no time zone in training.*tz_localize\(None\)"):
            column(values)
        assert_array_equal(FittedColumn(TIMES.tz_localize("UTC"))(values), column.result)
    assert_array_equal(column(TIMES.date), column(TIMES.normalize()))
    assert_array_equal(column(TIMES.to_period("D")), column(TIMES.normalize()))
    assert np.isnan(column([nan, nan])).all()
    assert_array_equal(FittedColumn(pd.to_timedelta([1, 2], "min")).result[:, 0], [60, 120])


@pytest.mark.parametrize("serials", [[45_114.25, 36_526], ["45114,25", "2000-01-01"]])
def test_a_spreadsheets_count_of_days_is_a_date(serials):
    column = FittedColumn(TIMES)
    with pytest.warns(UserWarning, match="count of days"):
        assert_array_equal(column(serials), column(["2023-07-07 06:00", "2000-01-01"]))
    with pytest.warns(UserWarning, match="read as missing"):
        assert np.isnan(column([2023])).all()


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_milliseconds_of_json_are_a_date(zone):
    column, time = FittedColumn(TIMES.tz_localize(zone)), pd.Timestamp("2023-07-07 06:00", tz=zone)
    with pytest.warns(UserWarning, match="milliseconds since 1970"):
        assert_array_equal(column([int(time.timestamp() * 1000)]), column([time]))


def test_times_that_lost_their_zone_are_refused_unless_they_are_few():
    zoned = TIMES.tz_localize("Asia/Tokyo")
    column = FittedColumn(zoned)
    for values in (TIMES, TIMES.astype(str)):
        with pytest.raises(ValueError, match=r"tz_localize\('Asia/Tokyo'\)"):
            column(values)
    with pytest.warns(UserWarning, match="read in Asia/Tokyo"):
        assert_array_equal(column([str(TIMES[0]), *zoned[1:].astype(str)]), column.result)


@pytest.mark.parametrize("text", ["02.11.2024", "02/11/2024"])
def test_an_order_that_training_did_not_show_is_never_guessed(text):
    column = FittedColumn(TIMES)
    with pytest.raises(ValueError, match="neither it nor training shows the month"):
        column([text])
    with pytest.warns(UserWarning, match=text):
        result = column([text, *TIMES.astype(str)])
    assert np.isnan(result[0]).all()
    assert_array_equal(result[1:], column.result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%m.%d.%Y", "%a %d-%m-%Y 00:00"])
def test_dates_that_prove_their_order_are_read(form):
    column = FittedColumn(TIMES.normalize())
    assert_array_equal(column(TIMES.strftime(form)), column.result)


@pytest.mark.parametrize(("trained", "year"), [("%m/%d/%Y", 2024), ("%Y-%m-%d", 24)])
def test_a_changed_date_order_or_a_two_digit_year_warns(trained, year):
    with pytest.warns(UserWarning, match="read day first"):
        result = FittedColumn(TIMES.strftime(trained))([f"01/02/{year}", f"13/02/{year}"])
    assert_array_equal(result[:, 1:3], [[2, 1], [2, 13]])


def test_the_order_of_day_and_month_is_kept_from_training():
    assert_array_equal(FittedColumn(TIMES.strftime("%d/%m/%Y"))(["01/02/2024"])[0, 1:3], [2, 1])
    with pytest.raises(ValueError, match="month first, but holds '13/02/2024'"):
        FittedColumn(TIMES)(["02/13/2024", "13/02/2024"])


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
        FittedColumn(texts)


def test_one_date_in_the_other_order_is_a_missing_value():
    result = FittedColumn([*TIMES.strftime("%d/%m/%Y"), "12/31/2000"]).result
    assert_array_equal(result[:, 1], [*TIMES.month, nan])
