"""`python -m bench compare`: its ratios, its collections, and the whole command on small files."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bench import ROOT, catalogue, peers
from bench.datasets import DATA_VARIABLE, holdout_split
from bench.records import evaluate
from bench.runner import main
from bench.suites import compare
from tests.helpers import blobs


@pytest.fixture(autouse=True)
def _data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))


@pytest.fixture
def command(tmp_path):
    """Write a set for tuning and one that is set aside, and return the command's common part."""
    (tmp_path / "broad").mkdir()
    for name in ("own", "wind"):
        X, y = blobs(300, 3)
        frame = pd.DataFrame(X).rename(columns=str).assign(target=y)
        frame.to_parquet(tmp_path / "broad" / f"{name}.parquet")
    return ["compare", "--splits", "0", "--results", str(tmp_path), "broad"]


def test_ratios_are_of_the_mean_losses_on_shared_splits_with_the_offset():
    rows = [("a", 0, "old", 0.18), ("a", 1, "old", 0.18), ("a", 2, "old", 9.0)]
    rows += [("a", 0, "new", 0.06), ("a", 1, "new", 0.10)]
    rows += [("b", 0, "old", 0.08), ("b", 0, "new", 0.105)]
    records = pd.DataFrame(rows, columns=["dataset", "fold", "method", "log_loss"])
    ratios = compare.ratios_by_set(
        records.assign(error=1.0, cpu_seconds=1.0, predict_seconds=1.0), "new", "old"
    )
    assert ratios["log_loss"].to_dict() == pytest.approx({"a": 0.5, "b": 1.25})
    found = compare.summarise(ratios)
    assert found["log_loss"] == pytest.approx(np.sqrt(0.5 * 1.25))
    assert (found["low"], found["high"]) == pytest.approx((0.5, 1.25))
    assert (found["wins"], found["losses"], found["worst_set"]) == (1, 1, "b")


def test_a_run_resumes_and_leaves_the_sets_aside_alone(command, tmp_path, capsys):
    main([*command, "prior", "--model", "prior"])
    params = json.dumps({"learners": ["logistic", "knn"], "max_levels": 1})
    for _ in range(2):
        main([*command, "new", "--params", params, "--against", "prior"])
    records = pd.read_json(tmp_path / "broad" / "broad.jsonl", lines=True).set_index("method")
    assert records["dataset"].to_dict() == {"prior": "own", "new": "own"} and len(records) == 2
    loss = records["log_loss"]
    assert loss["new"] < loss["prior"] == pytest.approx(np.log(3), abs=0.01)
    assert records["levels_fitted"]["new"] == 1
    assert f"{(loss['new'] + 0.02) / (loss['prior'] + 0.02):.4g}" in capsys.readouterr().out


def test_native_trees_take_the_place_of_lightgbm():
    model = peers.make_model("default", learners=["boosting"], cv=2, max_levels=1)
    with compare.use_native_trees():
        model.set_params(tune={"boosting": {"max_iter": [4]}}).fit(*blobs(60, 2))
    assert model.leaderboard()["engine"][0] == "native"


@pytest.mark.slow
def test_peers_need_no_mc3_gpu(command):
    code = "import sys; sys.modules['mc3_gpu'] = None; from bench.runner import main; main()"
    arguments = [sys.executable, "-c", code, *command, "peer", "--model", "lightgbm"]
    assert "own, split 0: log loss 0." in subprocess.check_output(arguments, cwd=ROOT, text=True)


@pytest.mark.filterwarnings("ignore:n_components > n_samples")
def test_stacking_learns_from_text_and_missing_values(tmp_path):
    y = np.arange(120) % 2
    table = {"x": np.tile([1.0, 2.0, np.nan], 40), "text": np.where(y, "a", "b"), "target": y}
    pd.DataFrame(table).to_csv(tmp_path / "table.csv", index=False)
    found, _ = evaluate(peers.make_model("stacking", cv=2), holdout_split("table", 90, 30))
    assert found["accuracy"] > 0.9


def test_a_competition_s_file_loses_its_id_and_gets_categories(tmp_path):
    (tmp_path / "raw").mkdir()
    text = "customerID,plan,total,Churn\na,x,1.5,Yes\nb,, ,No\n"
    (tmp_path / "raw" / "telco_churn.csv").write_text(text)
    frame = catalogue.read_held_out("telco")
    assert np.isnan(frame["plan"][1])  # scikit-learn's encoders refuse pd.NA
    types = frame.dtypes.astype(str).to_dict()
    assert types == {"plan": "category", "total": "float64", "target": "category"}
    wine = catalogue.list_held_out()["wine"]
    assert sum(len(wine(fold).y_test) for fold in range(4)) == 178 and wine(4) is None


def test_shuffled_labels_keep_their_frequencies_and_lose_their_meaning(tmp_path):
    (tmp_path / "broad").mkdir()
    x = np.arange(3000) % 4
    pd.DataFrame({"x": x, "target": x == 0}).to_parquet(tmp_path / "broad" / "own.parquet")
    split = catalogue.list_shuffled()["own"](2)
    assert len(split.X_train) == 400
    for X, y in ((split.X_train, split.y_train), (split.X_test, split.y_test)):
        assert y.mean() == pytest.approx(0.25, abs=0.07)
        assert abs(np.corrcoef(X["x"] == 0, y)[0, 1]) < 0.15
