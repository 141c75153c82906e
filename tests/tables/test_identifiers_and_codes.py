"""Identifiers, which are dropped, and structured codes, which are split into parts."""

import uuid

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.tables.fitted_column import NOISE, TIMES, FittedColumn, nan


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
    column = FittedColumn(values, name)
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
        FittedColumn(values)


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
    assert_allclose(FittedColumn(values, name).result[:, 0], values, rtol=1e-6)


def test_codes_are_split_into_parts():
    rows = np.arange(300)
    column = FittedColumn([f"{'AAB'[i % 3]}/{i // 2}/{'PS'[i // 200]}" for i in rows])
    assert column.kind == "code"
    assert_array_equal(column.result[:, -3:], np.c_[rows % 3 == 2, rows // 2, rows // 200])
    assert_array_equal(column(["Z/7", None])[:, -3:], [[2, 7, nan], [nan] * 3])


@pytest.mark.parametrize("form", ["{}/{}", "${}K-${}K"])
def test_a_pair_of_quantities_gives_both(form):
    pairs = np.random.default_rng(0).integers(50, 200, (200, 2))
    assert_array_equal(FittedColumn([form.format(*pair) for pair in pairs]).result[:, -2:], pairs)


@pytest.mark.parametrize("forms", [("{} kg", "{} kg", "{} g"), ("{}", "{}", "<{}")])
def test_amounts_give_their_number_and_their_unit(forms):
    result = FittedColumn([forms[k % 3].format(k + 0.5) for k in range(90)]).result
    assert_array_equal(result, [[k + 0.5, k % 3 == 2] for k in range(90)])


def test_only_the_shared_part_of_an_identifier_is_kept():
    rows = np.arange(300)
    assert_array_equal(FittedColumn([f"{i // 3:04}_{i % 3:02}" for i in rows]).result.T, [rows % 3])


def test_codes_keep_their_signs():
    rows = np.arange(300)
    result = FittedColumn([f"{'AB'[i % 2]}{i}{'++-'[i % 3]}" for i in rows]).result
    assert_array_equal(result[:, -1], rows % 3 == 2)
