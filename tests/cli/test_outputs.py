"""Which files a command may replace, and which class its predictions are about."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import fbeta_score, make_scorer

from mc3_gpu import load
from mc3_gpu._cli import main
from mc3_gpu.margin import MarginBaggingClassifier
from tests.helpers import quick

FIT = "fit train.csv --target status --drop kind --learners lda --preset fast --n-jobs 1"
PREDICT = "predict model.mc3 test.csv --out out.csv"
KINDS = ["Dengue", "West Nile", "West Nile fever", "Zika"]


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train.csv", "test.csv"]):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
        noisy = X.to_numpy() + rng.normal(size=X.shape)
        status, kind = np.where(noisy[:, 0] > 1, "fraud", "ok"), np.array(KINDS)[noisy.argmax(1)]
        X.assign(status=status, kind=kind).to_csv(name, index=False)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr().err

    run(FIT)
    return run


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} --model",
        f"{FIT} --oof",
        "predict model.mc3 test.csv --out",
        "recalibrate model.mc3 test.csv --out",
        "importances model.mc3 test.csv --out",
        "drift model.mc3 test.csv --out",
        "distill model.mc3 test.csv --rows 100 --out",
        "mislabeled test.csv --target status --cv 2 --out",
        "cluster test.csv --clusters 2 --out",
        "cluster test.csv --clusters 2 --model",
        pytest.param("explain model.mc3 test.csv --rows 1 --out", marks=pytest.mark.slow),
        pytest.param("distill model.mc3 test.csv --rows 100 --onnx", marks=pytest.mark.slow),
        pytest.param("report model.mc3 test.csv --out", marks=pytest.mark.slow),
    ],
)
def test_a_command_replaces_its_own_output_and_other_files_only_by_force(mc3, line):
    mc3("fit train.csv --target kind --learners lda --preset fast --model other.mc3")
    Path("table.csv").write_bytes(Path("train.csv").read_bytes())
    Path("notes.txt").write_text("Dear reader,\nhello\n")
    os.link("train.csv" if line.startswith("fit") else "test.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for name in ("other.mc3", "table.csv", "notes.txt"):
        assert "--force" in mc3(f"{line} {name}", 1)
    assert "named twice" in mc3(f"{line} link.csv --force", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    mc3(f"{line} other.mc3 --force")
    mc3(f"{line} other.mc3")


def test_a_sample_submission_is_an_input(mc3):
    Path("out.csv").write_text("status\n" + "ok\n" * 120)
    assert "named twice" in mc3(f"{PREDICT} --like out.csv --force", 1)


def test_threshold_and_proba_are_about_the_positive_class(mc3):
    X = pd.read_csv("test.csv")
    fraud = load("model.mc3").predict_proba(X)[:, 0]
    mc3(f"{PREDICT} --threshold 0.2")
    np.testing.assert_array_equal(pd.read_csv("out.csv")["status"] == "fraud", fraud > 0.2)
    Path("sample.csv").write_text("status\n" + "0.5\n" * 120)
    for option in ("--proba", "--like sample.csv"):
        assert "probability of 'fraud'" in mc3(f"{PREDICT} {option}")
        np.testing.assert_allclose(pd.read_csv("out.csv")["status"], fraud, atol=1e-6)
    MarginBaggingClassifier(n_estimators=2, max_rounds=0).fit(X[["a"]], X["status"]).save("b.mc3")
    assert "probability of 'fraud'" in mc3("predict b.mc3 test.csv --proba --out b.csv")


@pytest.mark.parametrize(
    ("cell", "separator", "count"),
    [
        ("Dengue West Nile fever Zika", " ", 3),
        ("Zika Zika", " ", 2),
        ("West Nile|Zika|none", "|", 3),
        ("West Nile, Zika", ", ", 2),
        ("West Nile fever", "", 1),
    ],
)
def test_like_ranks_as_many_classes_as_the_sample(mc3, cell, separator, count):
    mc3("fit train.csv --target kind --learners lda --preset fast --force")
    pd.DataFrame({"id": range(120), "kind": cell}).to_csv("sample.csv", index=False)
    mc3(f"{PREDICT} --like sample.csv")
    order = np.argsort(-load("model.mc3").predict_proba(pd.read_csv("test.csv")), axis=1)
    expected = [separator.join(row[:count]) for row in np.array(KINDS)[order]]
    assert pd.read_csv("out.csv")["kind"].tolist() == expected


def test_recalibrate_names_a_remedy_for_a_scorer_that_was_not_saved(mc3):
    X = pd.read_csv("train.csv")
    scoring = make_scorer(lambda y, p: fbeta_score(y == "fraud", p == "fraud", beta=2))
    quick(scoring=scoring).fit(X[["a"]], X["status"]).save("model.mc3")
    line = "recalibrate model.mc3 test.csv --target status --out new.mc3"
    assert "--scoring" in mc3(line, 1)
    mc3(f"{line} --threshold 0.3")
    assert load("new.mc3").threshold_ == 0.3
    mc3(f"{line} --scoring balanced_accuracy")
    assert load("new.mc3").threshold_ == pytest.approx((X["status"] == "fraud").mean(), abs=0.1)
