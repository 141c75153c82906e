"""CuPy and cuDF input gives what host input gives, and stays on the device."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu import MC3SClassifier
from mc3_gpu._tables import TableEncoder, decode_labels, encode_labels, on_device
from tests.gpu_support.cudf_standin import cudf_for

N = 257
ROWS = np.arange(N)
NOISE = np.random.default_rng(0).normal(size=N)
MATRIX = np.c_[NOISE, np.where(ROWS % 7, NOISE, np.nan), np.ones(N), 1.7e9 + NOISE, NOISE * 1e300]
TIMES = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(ROWS * 31, "h")).where(ROWS % 9 > 0)
FRAME = pd.DataFrame(
    {
        "row_id": ROWS,
        "size": MATRIX[:, 1],
        "count": pd.Series(ROWS % 5, dtype="Int64").where(ROWS % 11 > 0),
        "flag": pd.Series(ROWS % 2 == 0, dtype="boolean").where(ROWS % 13 > 0),
        "colour": np.array(["red", "green", None])[ROWS % 3],
        "grade": pd.Categorical(ROWS % 4),
        "seat": [f"{'AB'[i % 2]}/{i % 128}" for i in ROWS],
        "price": [f"{i % 50}.5" for i in ROWS],
        "time": TIMES,
        "zoned": TIMES.dt.tz_localize("UTC"),
        "wait": TIMES - TIMES.min(),
    }
)


@pytest.fixture
def cudf(cupy):
    return cudf_for(cupy) or pytest.skip("cuDF is not installed.")


def on_host(table):
    return TableEncoder.fit(table).transform(table)


@pytest.mark.parametrize("values", [MATRIX, MATRIX[:, :2].astype(np.float32), MATRIX[:, :1] > 0])
def test_cupy_input(cupy, values):
    table = cupy.asarray(values)
    encoder = TableEncoder.fit(table)
    assert on_device(table) and not on_device(values)
    assert_allclose(encoder.transform(table, cupy).get(), on_host(values), rtol=1e-6)
    assert_allclose(encoder.transform(table, np), on_host(values), rtol=1e-6)


def test_cudf_input(cupy, cudf):
    table = cudf.DataFrame(FRAME)
    encoder = TableEncoder.fit(table)
    assert on_device(table)
    assert encoder.describe().equals(TableEncoder.fit(FRAME).describe())
    assert_allclose(encoder.transform(table, cupy).get(), on_host(FRAME), rtol=1e-6)


def test_device_numbers_where_training_had_categories(cupy):
    encoder = TableEncoder.fit(pd.DataFrame({0: pd.Categorical([5, 5, 5, 8, 8])}))
    result = encoder.transform(cupy.asarray([[8.0], [5.0], [np.nan], [9.0]]), cupy)
    assert_array_equal(result.get()[:, 0], [1, 0, np.nan, 2])


def test_infinity_on_the_device(cupy):
    bad = cupy.asarray(np.c_[NOISE, np.where(ROWS, NOISE, np.inf)])
    for call in (TableEncoder.fit, TableEncoder.fit(MATRIX[:, :2]).transform):
        with pytest.raises(ValueError, match="Column 1 contains infinity"):
            call(bad)


def test_no_column_leaves_the_device(standin):
    for table in (standin.asarray(MATRIX), cudf_for(standin).DataFrame(FRAME)):
        standin.counters.reset()
        TableEncoder.fit(table).transform(table, standin)
        transfers = standin.counters.downloads + standin.counters.uploads
        assert max(max(shape, default=0) for shape in transfers) < N / 2 + 1


def test_host_input_is_uploaded_once(standin):
    result = TableEncoder.fit(FRAME).transform(FRAME, standin)
    assert standin.counters.uploads == [result.shape]


def test_device_labels(cupy, cudf):
    classes, codes = encode_labels(cupy.asarray([7, -1, 7]), 3)
    assert decode_labels(classes, cupy.asarray(codes)).get().tolist() == [7, -1, 7]
    classes, codes = encode_labels(cudf.Series(pd.Series(["b", "a", "b"])), 3)
    assert decode_labels(classes, cupy.asarray(codes)).tolist() == ["b", "a", "b"]


def test_a_classifier_fits_cudf_and_answers_on_the_device(cupy, cudf):
    y = pd.Series((NOISE > 0) * 5)
    params = {"learners": ["logistic"], "tune": False, "engine": "native", "random_state": 0}
    clf = MC3SClassifier(**params).fit(cudf.DataFrame(FRAME), cudf.Series(y))
    expected = MC3SClassifier(device="cpu", **params).fit(FRAME, y).predict_proba(FRAME)
    assert clf.device_ == "cuda"
    assert_allclose(clf.predict_proba(cudf.DataFrame(FRAME)).get(), expected, atol=0.02)
    assert set(clf.predict(cudf.DataFrame(FRAME)).get()) == {0, 5}
