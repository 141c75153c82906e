import json

import pytest

from bench.suites import kernels as bench


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setattr(bench, "SHAPES", {"two": (3, 2), "five": (2, 5)})
    monkeypatch.setattr(bench, "FIT_SHAPE", (300, 2, 3))
    monkeypatch.setattr(bench, "QUICK", bench.Effort(20_000, 1e6, 1, 32, explicit_rows=100))


def test_gpu_columns(tiny, cupy):
    *rows, fit = bench.measure(quick=True)
    assert len(rows) == 10
    for row in rows:
        assert min(row["numpy_ms"], row["kernel_ms"], row["cupy_ms"], row["fraction_of_peak"]) > 0
    assert fit["explicit_extrapolated"]
    assert fit["gpu_ms"] > 0


def test_without_a_gpu_it_says_so(tiny, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(bench, "gpu_problem", lambda: "there is no driver")
    bench.run(quick=True, out=tmp_path)
    assert "No GPU (there is no driver)" in capsys.readouterr().out
    rows = json.loads((tmp_path / "kernels.json").read_text())["rows"]
    assert all("numpy_ms" in row and "kernel_ms" not in row for row in rows)


def test_a_wrong_result_is_not_timed(tiny, monkeypatch):
    monkeypatch.setattr(bench, "gpu_problem", lambda: "there is no driver")
    correct = bench.compute_meta_features
    monkeypatch.setattr(bench, "compute_meta_features", lambda proba: correct(proba) * 1.01)
    with pytest.raises(RuntimeError, match="meta_features"):
        bench.measure(quick=True)
