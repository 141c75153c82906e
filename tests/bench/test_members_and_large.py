"""`python -m bench members` and `python -m bench large`, on small files."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles

from bench.datasets import DATA_VARIABLE
from bench.suites import large, members


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch):
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))
    X, y = make_circles(600, noise=0.1, factor=0.5, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(target=y)
    (tmp_path / "large").mkdir()
    frame.to_parquet(tmp_path / "large" / "unsplit.parquet")
    frame.assign(is_test=np.arange(600) >= 400).to_parquet(tmp_path / "large" / "rings.parquet")


def test_the_blend_misses_only_the_member_that_can_learn_the_rule():
    params = {"learners": ["logistic", "knn"], "max_levels": 1}
    found = members.run("large", params=params, sets=["rings"])
    assert found["loss without it"]["knn"] > 3
    assert found["loss without it"]["logistic"] == pytest.approx(1, abs=0.05)
    assert 0 < found["part of the time"].sum() < 1


def test_large_takes_the_tables_with_test_rows_and_draws_them(tmp_path):
    found = large.run(["prior", "lightgbm"], results=tmp_path, out=tmp_path)["log_loss"]
    assert list(found.index) == ["rings"]
    assert found["lightgbm"]["rings"] < found["prior"]["rings"] == pytest.approx(0.69, abs=0.02)
    assert (tmp_path / "large.png").read_bytes().startswith(b"\x89PNG")
