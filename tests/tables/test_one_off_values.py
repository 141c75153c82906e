"""The encoder keeps no value that a single training row had."""

import pickle

import numpy as np
import pandas as pd
import pytest

from mc3_gpu._tables import TableEncoder

MARKER = "zqxmarker"
NUMBERS = [str(k / 4) for k in range(200)]
COLUMNS = {
    "remark among numbers": [*NUMBERS, MARKER],
    "remark among dates": [*pd.date_range("2024", periods=200).astype(str), MARKER],
    "remark in a dropped column": [*["7"] * 200, MARKER],
    "unit of one cell": [f"12 {MARKER}", None, None],
    "words of one list": [f"{MARKER} 1.5 2.5", None, None],
    "ordered": pd.Categorical([*"abc" * 9, MARKER], [*"abc", MARKER], ordered=True),
    "look-alike": pd.Categorical([*["38", "x"] * 9, "0000038"]),
    "key and value": [*({"a": "xy"[k % 2]} for k in range(20)), {"a": MARKER, MARKER: 1}],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", COLUMNS)
def test_no_text_of_one_row_is_kept(name):
    encoder = TableEncoder.fit(pd.DataFrame({"x": COLUMNS[name]}))
    content = pickle.dumps(encoder)
    assert MARKER.encode() not in content and b"0000038" not in content


def test_no_number_or_date_of_one_row_is_kept():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"phone": 4e9 + rng.normal(0, 1e3, 201), "pay": rng.normal(size=201)})
    seconds = rng.integers(10**9, size=201)
    encoder = TableEncoder.fit(X.assign(born=pd.to_datetime(seconds, unit="s")))
    phone, _, born = (column.readings[0] for column in encoder.used)
    assert phone.shift and phone.shift not in X["phone"].to_numpy()
    assert born.origin // 86_400 not in seconds // 86_400
    encoder.fit_imputation(
        raw := encoder.transform(X.assign(born=pd.to_datetime(seconds, unit="s")))
    )
    assert not (raw[:, :3] == encoder.usual[:3]).any()
    assert encoder.usual[1] == pytest.approx(X["pay"].median(), abs=0.05)
