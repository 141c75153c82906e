"""`examples/churn.py`, from start to end."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_from_a_raw_file_to_decisions_reasons_and_drift(tmp_path, monkeypatch):
    pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.setattr("sys.argv", ["churn.py", str(tmp_path)])
    made = runpy.run_path(str(Path(__file__).parents[2] / "examples/churn.py"))
    pyplot.close(made["figure"])
    assert made["clf"].threshold_ < 0.4 and made["f1"] > 0.45
    assert set(made["importances"]["column"][:2]) == {"Contract", "Tenure"}
    assert set(made["reasons"].mean().nlargest(2).index) == {"Contract", "Tenure"}
    assert made["drift"].query("finding != ''")["column"].tolist() == ["Contract"]
    assert (tmp_path / "churn.png").stat().st_size > 10_000
