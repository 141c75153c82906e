import runpy
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.slow
def test_from_a_raw_file_through_an_outside_model_to_a_submission(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["outside_model.py", str(tmp_path)])
    made = runpy.run_path(str(Path(__file__).parents[2] / "examples/outside_model.py"))
    assert made["after"] < 0.98 * made["before"]
    written, test = (pd.read_csv(tmp_path / name) for name in ("submission.csv", "test.csv"))
    assert written["PartId"].equals(test["PartId"]) and written["Failed"].between(0, 1).all()
