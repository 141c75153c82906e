"""Columns that changed since training are refused, while a few bad rows are accepted."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._tables import TableEncoder, as_table, encode_labels
from tests.helpers import quick, reloaded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG, N = np.random.default_rng(0), 300
COLOURS = ["red", "green", "blue", "grey", "pink", "tan"]
TABLE = pd.DataFrame(
    {
        "price": RNG.integers(1000, 9000, N),
        "weight": [f"{value:.1f} kg" for value in RNG.uniform(1, 90, N)],
        "member": RNG.random(N) < 0.5,
        "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(RNG.integers(900, size=N), "D"),
        "smoker": RNG.choice(["yes", "no"], N),
        "colour": RNG.choice(COLOURS, N),
        "tags": ["|".join(RNG.choice(COLOURS, 2 + k % 3, replace=False)) for k in range(N)],
        "point": RNG.normal(size=(N, 3)).tolist(),
        "vector": list(RNG.normal(size=(N, 64))),
        "marks": [{"oral": a, "lab": b} for a, b in RNG.normal(size=(N, 2)).tolist()],
    }
)
CHANGES = [
    ("price", lambda value: f"{value} USD"),
    ("price", lambda value: f"{value / 1000}k" if value > 7000 else value),
    ("price", lambda value: "high" if value > 5000 else "low"),
    ("weight", lambda text: text.replace("kg", "lb")),
    ("member", lambda flag: "Y" if flag else "N"),
    ("day", lambda day: int(day.timestamp())),
    ("day", lambda day: int(day.timestamp() / 86_400)),
    ("smoker", lambda text: text[0].upper()),
    ("colour", COLOURS.index),
    ("tags", lambda text: text.replace("|", ";")),
    ("point", lambda values: [*values, 0.5]),
    ("vector", lambda values: values[:48]),
    ("vector", lambda values: np.array2string(values, threshold=10)),
    ("marks", lambda marks: {key.upper(): value for key, value in marks.items()}),
    ("marks", lambda marks: marks | {"oral": f"{marks['oral']} points"}),
]


@pytest.fixture(scope="module")
def model():
    return reloaded(quick(["lda"], max_levels=1).fit(TABLE, TABLE["price"] > 5000))


@pytest.mark.parametrize(("column", "change"), CHANGES)
def test_a_changed_column_is_refused_and_one_bad_row_is_accepted(model, column, change):
    changed = TABLE.assign(**{column: [change(cell) for cell in TABLE[column]]})
    with pytest.raises(ValueError, match=f"Column '{column}'.*as in training"):
        model.predict(changed)
    assert len(model.drift(changed)) == TABLE.shape[1]
    odd = changed.iloc[[TABLE["price"].argmax()]]
    assert len(model.predict(odd)) == 1
    batch = pd.concat([TABLE[:3].astype(object), odd.astype(object)])
    assert_allclose(model.predict_proba(batch)[:3], model.predict_proba(TABLE[:3]), atol=1e-6)


@pytest.mark.parametrize(
    "cells",
    [
        {"price": np.nan, "smoker": None, "vector": None, "marks": None, "tags": ""},
        {"price": TABLE["price"].astype(object).mask(TABLE["member"] & (TABLE.index < 200), "n/k")},
        {"smoker": "former"},
        {"colour": ["navy", "teal"] * (N // 2)},
        {"smoker": TABLE["smoker"].str.upper()},
    ],
)
def test_missing_values_and_new_segments_are_accepted(model, cells):
    assert len(model.predict(TABLE.assign(**cells))) == N


def test_new_values_are_expected_where_training_had_many_rare_ones():
    names = pd.DataFrame({"x": ["ann", "bob"] * 5 + list("abcdefghijklmnopqrst")})
    encoder, new = TableEncoder.fit(names), pd.DataFrame({"x": list("uvwxyz")})
    encoder.check_readable(new, raw := encoder.transform(new))
    assert_array_equal(raw[:, 0], 2)


def test_another_decimal_mark_is_refused_where_it_changes_a_value(model):
    with pytest.raises(ValueError, match=r"'1\.250' is ambiguous"):
        model.predict(TABLE[:3].assign(price=["1.250", "999,5", "1.300,25"]))


def test_a_dict_with_lists_is_one_row(model):
    row = TABLE.iloc[7].to_dict()
    assert_allclose(model.predict_proba(row), model.predict_proba(TABLE[7:8]), atol=1e-6)
    assert as_table({"point": [1, 2, 3], "tags": ["red"]}).shape == (1, 2)
    assert as_table({"a": [1, 2, 3], "b": [4, 5, 6]}).shape == (3, 2)
    with pytest.raises(ValueError, match=r"'price'.*pass a DataFrame"):
        model.predict(row | {"price": [1000, 2000]})


def encode(cells, new=None):
    encoder = TableEncoder.fit(pd.DataFrame({"x": cells}))
    return encoder.transform(pd.DataFrame({"x": cells if new is None else new}))


@pytest.mark.parametrize("write", [dict, json.dumps, str])
def test_dicts_are_read_by_key(write):
    cells = [{"size": k / 2, "shop": {"open": k % 3 == 0, "town": "ab"[k % 2]}} for k in range(40)]
    expected = [[k % 3 == 0, k % 2, k / 2] for k in range(40)]
    assert_array_equal(encode(list(map(write, cells))), expected)
    assert_array_equal(encode(cells, [write(dict(reversed(c.items()))) for c in cells]), expected)


def test_dicts_as_python_prints_them():
    cells = [{"a": np.float64(k), "b": np.bool_(k % 2), "c": k or np.nan} for k in range(9)]
    assert_array_equal(encode(list(map(str, cells))), [[k, k % 2, k or np.nan] for k in range(9)])


def test_a_wrapped_date_is_a_date():
    wrapped = [{"$date": f"{day.isoformat()}Z"} for day in TABLE["day"]]
    assert_array_equal(encode(wrapped), encode(TABLE["day"]))


@pytest.mark.parametrize("size", [3, 96])
def test_integer_arrays_as_numpy_prints_them(size):
    vectors = RNG.integers(-127, 127, (50, size))
    assert_array_equal(encode(list(map(str, vectors))), vectors)


@pytest.mark.parametrize("write", [str, repr, lambda v: f"[{v[0]}, {v[1]}, ...]"])
@pytest.mark.parametrize("dtype", [int, float])
def test_truncated_arrays_are_refused(write, dtype):
    with pytest.raises(ValueError, match=r"cut short.*Parquet"):
        encode([write(row) for row in (99 * RNG.normal(size=(20, 1536))).astype(dtype)])


def test_spreadsheet_errors_among_numbers_are_missing_values():
    cells = ["0.5", "#DIV/0!", "0.25", "#VALUE!", "#REF!"]
    assert_array_equal(encode(cells)[:, 0], [0.5, np.nan, 0.25, np.nan, np.nan])


WORDS = ["a", "b", None, "a", "b", "c"] * 10


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (WORDS, pa.string_view()),
        ([[word, "z"] if word else None for word in WORDS], pa.large_list(pa.string_view())),
        ([[k / 2, 1.5 * k] for k in range(9)], pa.list_view(pa.float64())),
        ([{"a": k, "b": -k} for k in range(9)], pa.map_(pa.string(), pa.int64())),
    ],
    ids=str,
)
def test_newer_arrow_types(values, dtype):
    table = pa.table({"x": pa.array(values, dtype)})
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_array_equal(TableEncoder.fit(X).transform(X), encode(values))


def test_labels_of_arrow_views():
    y = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["b", "a"], pa.string_view())))
    assert encode_labels(y, 2)[1].tolist() == [1, 0]


def test_polars_128_bit_integers():
    pl = pytest.importorskip("polars")
    X = pl.DataFrame({"x": pl.Series([10**20, None, 0], dtype=pl.Int128), "z": [1, 2, 3]})
    plain = pd.DataFrame({"x": [1e20, None, 0], "z": [1, 2, 3]})
    assert_array_equal(TableEncoder.fit(X).transform(X), TableEncoder.fit(plain).transform(plain))
    assert encode_labels(pl.Series([7, 5], dtype=pl.Int128), 2)[0].tolist() == [5, 7]
