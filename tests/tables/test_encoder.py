"""The encoder as a whole: the kinds of input, matching columns, and bad input."""

import dataclasses
import decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from mc3_gpu._tables import TableEncoder, as_table, fast_paths
from mc3_gpu._utils.serializable import TAGS, get_fields

X = np.random.default_rng(0).normal(size=(60, 4))


def encode(table):
    return TableEncoder.fit(table).transform(table)


def messy(n=120):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "colour": rng.choice(["red", "green", None], n),
            "seat": [f"{'ABC'[i % 3]}/{rng.integers(30)}" for i in range(n)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "note": [" ".join(rng.choice(["late", "fine", "lost", "box"], 6)) for _ in range(n)],
            "price": [f"{value:.2f}" for value in rng.random(n)],
            "stamp": 1.7e9 + rng.random(n),
        }
    )


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        np.ma.masked_invalid,
        sparse.csr_matrix,
        sparse.coo_array,
        sparse.lil_matrix,
        lambda x: x.astype(object),
        lambda x: x.astype(str),
        lambda x: x.astype(">f8"),
        lambda x: pd.DataFrame(x).astype("Float64"),
        lambda x: pd.DataFrame(x).astype("double[pyarrow]"),
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float)),
        lambda x: pd.DataFrame(x).map(decimal.Decimal),
        lambda x: dict(zip("abcd", x.T, strict=True)),
        lambda x: np.rec.fromarrays(x.T),
    ],
)
def test_numbers_pass_through_in_every_form(form):
    values = X.copy()
    values[::7, 1] = np.nan
    table = as_table(form(values))
    result = encode(table)
    assert as_table(table) is table
    assert result.dtype == np.float32 and result.flags.c_contiguous
    assert_array_equal(result, values.astype(np.float32))


def test_polars_gives_what_pandas_gives():
    pl = pytest.importorskip("polars")
    frame = messy()
    assert_array_equal(encode(pl.from_pandas(frame)), encode(frame))
    with pytest.raises(TypeError, match=r"collect\(\)"):
        as_table(pl.from_pandas(frame).lazy())


def test_the_input_is_neither_changed_nor_shared():
    values = X.astype(np.float32)
    values.flags.writeable = False
    assert not np.shares_memory(encode(values), values)
    frame = messy()
    encode(frame)
    pd.testing.assert_frame_equal(frame, messy())


def test_a_row_does_not_depend_on_the_others():
    frame = messy()
    encoder = TableEncoder.fit(frame)
    alone = [encoder.transform(pd.DataFrame([row])) for row in frame[:15].to_dict("records")]
    assert_array_equal(np.vstack(alone), encoder.transform(frame)[:15])


@pytest.mark.parametrize("index", [range(120), [f"row {i}" for i in range(120)]])
def test_one_row_may_be_a_dict_or_a_series(index):
    frame = messy().set_axis(index)
    encoder = TableEncoder.fit(frame)
    for position in range(10):
        row, expected = frame.iloc[position], encoder.transform(frame)[[position]]
        assert_array_equal(encoder.transform(row), expected)
        assert_array_equal(encoder.transform(row.to_dict()), expected)
    with pytest.raises(ValueError, match=r"to_frame\(\)"):
        encoder.transform(frame["size"])


def test_the_order_of_the_training_rows_does_not_matter():
    frame = messy()
    shuffled = TableEncoder.fit(frame.sample(frac=1, random_state=0))
    assert_array_equal(shuffled.transform(frame), encode(frame))


def test_rows_go_by_position_and_columns_by_name():
    frame = messy()
    encoder = TableEncoder.fit(frame)
    other = frame.iloc[:, ::-1].assign(extra=1).set_axis(np.arange(120)[::-1] % 7)
    assert_array_equal(encoder.transform(other), encoder.transform(frame))
    with pytest.raises(ValueError, match=r"missing.*'colour'.*'color'"):
        encoder.transform(frame.rename(columns={"colour": "color"}))
    with pytest.warns(UserWarning, match="valid feature names"):
        assert_array_equal(encoder.transform(frame.to_numpy()), encoder.transform(frame))


def test_constant_and_empty_columns_are_dropped():
    values = np.c_[np.ones(60), X[:, 0], np.full(60, np.nan), np.where(X[:, 1] > 0, 5, np.nan)]
    for table in (values, pd.DataFrame(values)):
        encoder = TableEncoder.fit(table)
        assert encoder.describe()["kind"].tolist() == ["constant", "number", "empty", "number"]
        assert_array_equal(encoder.transform(table), values[:, [1, 3]].astype(np.float32))
    assert encode(np.ones((5, 2))).shape == encode(sparse.csr_array((5, 2))).shape == (5, 0)


def test_a_nearly_empty_sparse_matrix_keeps_only_its_used_columns():
    wide = sparse.csr_array(([1.0, 2.0], ([3, 5], [7, 999_999])), shape=(60, 1_000_000))
    assert_array_equal(encode(wide), wide[:, [7, 999_999]].toarray())


def test_a_sparse_matrix_that_cannot_be_dense_is_refused(monkeypatch):
    monkeypatch.setattr(fast_paths, "free_bytes", lambda xp: 2**30)
    with pytest.raises(MemoryError, match=r"37\.3 GiB.*TruncatedSVD"):
        TableEncoder.fit(sparse.identity(100_000, format="csr"))


def test_many_numbers_are_inferred_together_as_they_are_one_by_one(monkeypatch):
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(120, 20)) * 10.0 ** np.arange(-20, 20, 2))
    frame = pd.concat([messy(), numbers.add_prefix("x")], axis=1).assign(
        id=np.arange(120),
        paid=rng.permutation(120),
        same=3,
        void=np.nan,
        nullable=pd.array([1, None, 5] * 40, "Int8"),
        flag=np.arange(120) % 2 == 0,
    )
    together = TableEncoder.fit(frame)
    with pytest.raises(ValueError, match="'x3' contains infinity"):
        TableEncoder.fit(frame.assign(x3=np.inf))
    monkeypatch.setattr("mc3_gpu._tables.encoder.MANY_NUMBERS", 1000)
    alone = TableEncoder.fit(frame)
    assert together.describe().equals(alone.describe())
    assert_array_equal(together.transform(frame), alone.transform(frame))


def test_blocks_of_rows_give_the_whole_table(monkeypatch):
    monkeypatch.setattr("mc3_gpu._device.memory.HOST_CHUNK_BYTES", 500)
    values = np.c_[X, np.arange(60) == 59, np.where(np.arange(60) == 0, np.nan, 1)]
    assert_array_equal(encode(values), values.astype(np.float32))


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, sparse.csr_array, lambda x: x.astype(str)]
)
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinity_names_its_column(form, value):
    bad = X.copy()
    bad[5, 2] = value
    with pytest.raises(ValueError, match="Column 2 contains infinity"):
        TableEncoder.fit(form(bad))
    with pytest.raises(ValueError, match="Column 2 contains infinity"):
        TableEncoder.fit(X).transform(form(bad))


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (X[0], ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        (X[None], ValueError, "3 dimensions"),
        ("train.csv", ValueError, "type str"),
        (X[:0], ValueError, "0 sample"),
        (X[:, :0], ValueError, r"0 feature\(s\) \(shape=\(60, 0\)\)"),
        (X * 1j, ValueError, "Complex data"),
        ((X * 1j).astype(object), ValueError, "Complex data"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        (pd.DataFrame(X, columns=list("abca")), ValueError, "named 'a'"),
        (pd.DataFrame(X, columns=["a", 1, 2, 3]), TypeError, r"astype\(str\)"),
    ],
)
def test_bad_tables_are_refused(table, error, message):
    with pytest.raises(error, match=message):
        TableEncoder.fit(table)


def test_a_wrong_width_names_the_estimator():
    with pytest.raises(ValueError, match="X has 1 features, but Model is expecting 4"):
        TableEncoder.fit(X).transform(X[:, :1], np, owner="Model")


def test_the_fitted_state_is_serializable():
    def leaves(value):
        if dataclasses.is_dataclass(value):
            assert type(value) in TAGS
            value = list(get_fields(value).values())
        if isinstance(value, list):
            return [leaf for item in value for leaf in leaves(item)]
        return [value.dtype.type if isinstance(value, np.ndarray) else type(value)]

    encoder = TableEncoder.fit(messy())
    encoder.fit_imputation(encoder.transform(messy()))
    assert set(leaves(encoder)) - {type(None)} == {int, float, str, bool, np.int64, np.float32}


def test_any_mixture_of_cells_gives_valid_features():
    hypothesis = pytest.importorskip("hypothesis")
    st = hypothesis.strategies
    cell = st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(allow_infinity=False),
        st.dates(),
        st.text("ab1209 /-.,:%$²٣", max_size=10),
    )

    @hypothesis.settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @hypothesis.given(st.lists(cell, min_size=1, max_size=50), st.lists(cell, min_size=1))
    def check(train, new):
        encoder = TableEncoder.fit([[value] for value in train * 2])
        result = encoder.transform([[value] for value in new])
        assert result.shape == (len(new), len(encoder.categories))
        assert not np.isinf(result).any()
        for values, codes in zip(result.T, encoder.categories, strict=True):
            assert codes == 0 or set(values[~np.isnan(values)]) <= set(range(codes))

    with pytest.warns(UserWarning, match="read as missing"):
        check()


@pytest.mark.parametrize("numbers", [0, 40])
def test_one_row_reads_as_in_a_batch_whatever_its_cells(numbers):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"n{k}": rng.normal(size=60) for k in range(numbers)}, range(60))
    X["late"] = 2**60 + rng.integers(10**9, size=60)
    X["small"] = rng.normal(size=60).astype(np.float32)
    X["word"] = rng.choice(["a", "b", "7"], 60)
    X["code"] = pd.Categorical(rng.choice([1, 2, 2**60 + 1], 60))
    X["flag"] = rng.random(60) < 0.5
    encoder = TableEncoder.fit(X)
    odd = X[:6].assign(
        small=[1e30, -1e300, np.nan, True, 3, "4.5"],
        word=[7, 7.0, " a", "A", None, "new"],
        code=[2**60, "2", 2.0, np.int8(1), True, pd.NA],
    )
    for table in (X[:6], odd):
        alone = [encoder.transform(table[k : k + 1])[0] for k in range(6)]
        np.testing.assert_array_equal(alone, encoder.transform(table))
    with pytest.raises(ValueError, match="'small' contains infinity"):
        encoder.transform(X[:1].assign(small=np.inf))
