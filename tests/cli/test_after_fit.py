"""`mc3 importances`, `explain`, `drift` and `distill`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import load
from mc3_gpu._cli import main
from mc3_gpu.cluster import LocallyWeightedClustering
from tests.helpers import customers, quick


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys):
    """Runs a command line beside model.mc3 and test.csv."""
    monkeypatch.chdir(tmp_path)
    for name, (X, y) in (("train.csv", customers()), ("test.csv", customers(200, seed=1))):
        X.assign(churn=y).rename(columns={"tenure": "=tenure"}).to_csv(name, index=False)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    run("fit train.csv --target churn --id id --learners logistic --cv 2")
    return run


def test_importances(mc3):
    lines = mc3("importances model.mc3 test.csv").out.splitlines()
    assert {line.split()[0] for line in lines[1:3]} == {"contract", "=tenure"}
    mc3("importances model.mc3 test.csv --scoring roc_auc --out out.csv")
    X = pd.read_csv("test.csv")
    expected = load("model.mc3").importances(X, X.pop("churn"), scoring="roc_auc")
    found = pd.read_csv("out.csv")
    np.testing.assert_allclose(found["importance"], expected["importance"], atol=1e-6)
    assert "'=tenure" in set(found["column"])


def test_explain(mc3):
    pytest.importorskip("shap")
    clf, X = load("model.mc3"), pd.read_csv("test.csv")[:4]
    pd.read_csv("test.csv").rename(columns={"id": "ID"}).to_csv("test.csv", index=False)
    mc3("explain model.mc3 test.csv --rows 4 --top 1 --class left --out out.csv --no-escape")
    found, shares = pd.read_csv("out.csv"), clf.explain(X)
    values = pd.DataFrame(shares.values[:, :, 1], columns=shares.feature_names)
    values = values.drop(columns="country")
    assert found["id"].tolist() == X["id"].tolist()
    assert found["column"].tolist() == values.idxmax(axis=1).tolist()
    np.testing.assert_allclose(found["share"], values.max(axis=1), atol=1e-5)
    np.testing.assert_allclose(found["probability"], clf.predict_proba(X)[:, 1], atol=1e-5)
    assert str(found["value"][0]) == str(X.loc[0, found["column"][0]])
    lines = mc3("explain model.mc3 test.csv --rows 4").out.splitlines()
    assert [line.split()[2] for line in lines[1::3]] == clf.predict(X).tolist()
    assert "'kept', 'left'" in mc3("explain model.mc3 test.csv --class gone", 1).err


def test_drift(mc3):
    assert "contract" in mc3("drift model.mc3 test.csv --check").out
    pd.read_csv("test.csv").assign(charge="").to_csv("test.csv", index=False)
    first = mc3("drift model.mc3 test.csv --check", 3).out.splitlines()[1]
    assert first.split()[0] == "charge" and "is empty in 100%" in first
    assert "'charge' is empty" in mc3("predict model.mc3 test.csv --out out.csv").err


def test_distill(mc3):
    assert "agreement" in mc3("distill model.mc3 train.csv --out small.mc3 --rows 2000").out
    for name in ("model", "small"):
        mc3(f"predict {name}.mc3 test.csv --out {name}.csv --n-jobs 1")
    ensemble, student = pd.read_csv("model.csv"), pd.read_csv("small.csv")
    assert student["id"].equals(ensemble["id"])
    assert (student["churn"] == ensemble["churn"]).mean() > 0.95
    assert "distilled already" in mc3("distill small.mc3 train.csv --out again.mc3", 1).err
    mc3("distill model.mc3 train.csv --out model.mc3", 1)


def test_models_saved_from_python(mc3):
    X = pd.read_csv("train.csv")
    quick().fit(X, X.pop("churn")).save("model.mc3")
    assert "--target" in mc3("importances model.mc3 test.csv", 1).err
    assert "contract" in mc3("importances model.mc3 test.csv --target churn").out
    LocallyWeightedClustering(2, n_members=2).fit(X).save("model.mc3")
    assert "only Python" in mc3("drift model.mc3 test.csv", 1).err


@pytest.mark.slow
def test_report(mc3):
    pytest.importorskip("jinja2")
    X = pd.read_csv("test.csv")
    X.assign(branch=np.arange(200) % 2).to_csv("test.csv", index=False)
    mc3("report model.mc3 test.csv --segments contract branch")
    page, clf = Path("report.html").read_text("utf-8"), load("model.mc3")
    assert f"<b>{clf.score(X, X['churn']):.1%}</b>" in page and "<th>biennial</th>" in page
    sure = clf.predict_proba(X).max(axis=1) * (clf.predict(X) != X["churn"])
    assert f"<tr><th>{X['id'][sure.argmax()]}</th>" in page.partition('id="mistakes"')[2][:400]
    X.drop(columns="churn").to_csv("test.csv", index=False)
    assert "without labels" in mc3("report model.mc3 test.csv --out new.html").err
    assert "600 training rows" in Path("new.html").read_text("utf-8")
    assert "test rows" in mc3("report model.mc3 --segments contract", 1).err


@pytest.mark.slow
def test_files_without_rows_and_onnx(mc3):
    onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("shap")
    assert "--out or --onnx" in mc3("distill model.mc3 train.csv", 1).err
    mc3("distill model.mc3 train.csv --out small.mc3 --no-rows --rows 200")
    mc3("fit train.csv --target churn --learners lda --cv 2 --drop joined --no-rows")
    for name in ("model.mc3", "small.mc3"):
        assert load(name).explain(pd.read_csv("test.csv")[:2]).values.any()
    mc3("distill model.mc3 train.csv --onnx small.onnx --rows 200")
    assert "=tenure" in [given.name for given in onnx.load("small.onnx").graph.input]


@pytest.mark.slow
def test_explain_names_the_words(mc3):
    pytest.importorskip("shap")
    X = pd.read_csv("train.csv")[:200]
    moods = X["churn"].map({"left": "awful", "kept": "great"})
    notes = "the service was " + moods + " on visit " + X.index.astype(str)
    X[["churn"]].assign(note=notes).to_csv("train.csv", index=False)
    mc3("fit train.csv --target churn --learners sparse --cv 2")
    mc3("explain model.mc3 train.csv --rows 6 --out out.csv")
    assert pd.read_csv("out.csv")["words"].str.split().str[0].tolist() == moods[:6].tolist()
