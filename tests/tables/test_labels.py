import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import DataConversionWarning

from mc3_gpu._after_fit.saving.frames import decode_label, encode_label
from mc3_gpu._tables import decode_labels, encode_labels
from mc3_gpu._tables.labels import match_labels


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (["b", "a", "b", "c"], "U"),
        ([4, -3, 4, 0], "i"),
        ([True, False, True, True], "b"),
        ([2.0, 1.0, 2.0, 2.0], "f"),
        (np.array([10, 9, 10, 2], dtype=object), "i"),
        (pd.Series(["b", "a", "b", "c"], index=[3, 1, 2, 0], dtype="string"), "O"),
        (pd.Categorical(["b", "a", "b", "b"], categories=["z", "b", "a"]), "O"),
        (pd.Series([7, 5, 7, 7], dtype="category"), "i"),
        (pd.Series([7, 5, 7, 7], dtype="Int64"), "i"),
        (pd.Series([True, False, True, True], dtype="boolean"), "b"),
    ],
)
def test_labels_come_back_as_given(y, kind):
    classes, codes = encode_labels(y, 4)
    assert classes.tolist() == sorted(set(y))
    assert (classes.dtype.kind, codes.dtype) == (kind, np.int32)
    assert decode_labels(classes, codes).tolist() == list(y)


def test_numbers_mixed_with_text_keep_their_types():
    assert decode_labels(*encode_labels([1, "2", "a", 1], 4)).tolist() == [1, "2", "a", 1]


def test_text_that_may_be_a_class_is_one():
    assert encode_labels(["NA", "EU"], 2)[0].tolist() == ["EU", "NA"]
    assert encode_labels(pd.Categorical(["?", "!"]), 2)[0].tolist() == ["!", "?"]


def test_test_labels_are_matched_to_the_classes():
    classes = np.array([decimal.Decimal(0), decimal.Decimal(2)])
    assert match_labels([decimal.Decimal(2), 0, 7], classes, 3).tolist() == [1, 0, -1]
    for y, message in [
        (["0", "2"], "type and spelling"),
        (["a", "b"], "as they were"),
        ([0, "?"], "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            match_labels(y, classes, 2)


def test_polars_labels():
    pl = pytest.importorskip("polars")
    y = pl.Series(["b", "a", "b"], dtype=pl.Categorical)
    assert decode_labels(*encode_labels(y, 3)).tolist() == ["b", "a", "b"]


def test_a_column_vector_warns():
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert encode_labels(pd.DataFrame({"y": [5, 3]}), 2)[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "the target y is None"),
        ([1, 1, 1], "one class"),
        ([0, np.nan, 1], "NaN.*position 1"),
        (["a", "b", np.nan], "NaN.*position 2"),
        (["a", None, "b"], "None"),
        (pd.array([1, None, 0], "Int64"), "NaN"),
        (["a", "b", " "], "' ', which stands for a missing label"),
        (["a", "b", "?"], "missing label"),
        (np.array([0, 1, np.nan]).astype(str), "'nan', which stands for a missing label"),
        ([0, 1, "1"], "both 1 and '1'"),
        ([0, 1, "1.0"], "both 1 and '1.0'"),
        ([False, True, "TRUE"], "both True and 'TRUE'"),
        (["no", "yes", "yes "], "both 'yes' and 'yes '"),
        ([0, 1, np.inf], "infinity"),
        ([0, 1], "X has 3 rows and y has 2"),
        ([0, 1, 0.5], "continuous"),
        (np.array([0, 1, 0.5], dtype=object), "continuous"),
        (np.eye(3), "1d array"),
        ([1j, 2j, 1j], "Complex"),
        (pd.Series([[1], [1, 2], [3]]), "Unknown label type"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(y, 3)


def test_the_limit_on_classes():
    assert len(encode_labels(np.arange(1000), 1000)[0]) == 1000
    with pytest.raises(ValueError, match="1,001 classes"):
        encode_labels(np.arange(1001), 1001)


LABELS = [
    pd.Interval(0.5, 2.0),
    pd.Interval(0, 5, "left"),
    pd.Interval(pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")),
    pd.Period("2024Q1"),
    pd.Timestamp("2024-01-01", tz="Asia/Tokyo"),
    pd.Timedelta("1h"),
    datetime.date(2024, 1, 1),
    datetime.datetime(2024, 1, 1, 8),
    datetime.time(8, 30),
    datetime.timedelta(days=2),
    decimal.Decimal("1.50"),
]


@pytest.mark.parametrize("label", LABELS, ids=repr)
def test_labels_that_json_lacks_come_back_as_they_were(label):
    assert repr(decode_label(encode_label(label))) == repr(label)


def test_a_label_that_arrow_would_change_is_not_stored():
    assert encode_label(decimal.Decimal("1e99")) is None
