"""The speed and sharing suites run from end to end, on tiny tables. Nothing is timed."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn

from bench import timing
from bench.suites import sharing, speed
from bench.synthetic import SHAPES, generate

PRIOR_LOSS = np.log(2)


@pytest.fixture
def table(tmp_path):
    X, y = generate("susy", 400)
    path = tmp_path / "table.parquet"
    pd.DataFrame(X[:, :4]).add_prefix("x").assign(target=y).to_parquet(path)
    return path


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(speed, "in_fresh_process", lambda function, *args: function(*args))


@pytest.mark.parametrize("shape", SHAPES)
def test_generated_tables_have_their_shape(shape):
    X, y = generate(shape, 5000)
    assert (X.shape[1], len(np.unique(y))) == SHAPES[shape]
    assert np.array_equal(X, generate(shape, 5000)[0])
    assert not np.array_equal(X, generate(shape, 5000, seed=1)[0])


@pytest.mark.skipif(sys.platform != "linux", reason="Peak memory is read from /proc.")
@pytest.mark.slow
def test_a_fresh_process_has_its_own_peak_memory():
    ballast = np.ones(1 << 27)
    row = timing.in_fresh_process(speed.measure, "generated_susy", 200, "MC3-R native", "cpu")
    assert 0 < row["host_gib"] < ballast.nbytes / timing.GIB


@pytest.mark.slow
def test_without_a_gpu_it_reports_the_cpu(table, tmp_path, in_process, monkeypatch, capsys):
    monkeypatch.setattr(speed, "gpu_problem", lambda: "there is no driver")
    speed.fits([str(table)], methods=["MC3-R default", "LightGBM"], out=tmp_path)
    assert "No GPU, so only the CPU is measured" in capsys.readouterr().out
    fits = json.loads((tmp_path / "speed.json").read_text())["fits"]
    assert [fit["device"] for fit in fits] == ["cpu"] * 2
    assert all(fit["log_loss"] < PRIOR_LOSS for fit in fits)
    assert {"encoding", "level 1", "level 2", "combiner"} <= set(fits[0]["stages"])


@pytest.mark.slow
def test_gpu_cases_run_on_the_device(cupy):
    assert ("MC3-R native", "cuda") in speed.list_methods()
    row = speed.measure("generated_susy", 300, "MC3-R native", "cuda")
    assert {learner["device"] for learner in row["learners"]} == {"cuda"}
    assert row["log_loss"] < PRIOR_LOSS
    assert "pool_gib" in row
    assert timing.describe_machine()["gpu"]


@pytest.mark.slow
def test_stacking_takes_cuml_learners(table, monkeypatch):
    """cuML's classes have the names and parameters of scikit-learn's, which stand in."""
    monkeypatch.setattr(
        "bench.stacking.cuml_class", lambda module, name: getattr(getattr(sklearn, module), name)
    )
    row = timing.profile_fit(speed.build("stacking cuml", "cuda"), speed.load(str(table), 300))
    assert row["log_loss"] < PRIOR_LOSS


def test_both_sides_of_one_level_fit_the_same_models(table):
    row = sharing.level([str(table)]).iloc[0]
    for name in ("logistic", "svm"):
        assert row[f"{name}_loss_ratio"] == pytest.approx(1, abs=0.02)
    assert 0.8 < row["knn_loss_ratio"] < 1.01  # the two searches may pick different k


def test_every_limit_on_rows_exists_and_lifting_one_changes_the_model(monkeypatch):
    for constant in speed.ROW_LIMITS.values():
        monkeypatch.setattr(constant, 50)
    monkeypatch.setattr(speed, "ROW_LIMITS", {"knn": speed.ROW_LIMITS["knn"]})
    limited, unlimited = speed.subsampling(600)["log_loss"]
    assert unlimited < limited
