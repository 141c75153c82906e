"""`save(keep_rows=False)`."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import load
from mc3_gpu.margin import MislabelFilterClassifier
from tests.helpers import quick


@pytest.mark.parametrize("kind", ["ensemble", "distilled", "nested"])
def test_a_file_holds_no_raw_cell(kind):
    rng = np.random.default_rng(0)
    phones = [f"{[212, 415, 312][i % 3]}-{100 + i}-{1000 + 7 * i}" for i in range(150)]
    notes = [
        f"asked about {' and '.join(rng.choice(list('abcdef'), 4))} on day {i}" for i in range(150)
    ]
    X = pd.DataFrame({"x": rng.normal(size=150), "phone": phones, "note": notes})
    model = quick(cv=2)
    model = MislabelFilterClassifier(model, random_state=0) if kind == "nested" else model
    model.fit(X, X["x"] + rng.normal(size=150) > 0)
    model = model.distill(X, n_rows=100) if kind == "distilled" else model

    def held(**options):
        model.save(stream := io.BytesIO(), **options)
        archive = zipfile.ZipFile(stream)
        content = b"".join(map(archive.read, archive.namelist()))
        copy = load(io.BytesIO(stream.getvalue()))
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        return sum(cell.encode() in content for cell in phones + notes)

    assert held() == 0 < held(keep_rows=True)
