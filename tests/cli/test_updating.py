"""`--time`, `--folds`, `--threshold`, `--coverage`, `recalibrate`, `mislabeled` and `cluster`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mc3_gpu import load
from mc3_gpu._cli import main
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier
from tests.helpers import blobs, customers, quick

FIT = "fit train.csv --target churn --id id --preset fast --learners lda --n-jobs 1"
pytestmark = pytest.mark.filterwarnings("ignore:Column")


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = customers(200)
    X = X.assign(churn=y, joined=X["joined"].dt.strftime("01/%m/%Y"), part=np.arange(200) % 12 - 1)
    X.assign(joined=X["joined"].str.replace("01/", "15/", n=1)).to_csv("train.csv", index=False)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def test_time_orders_the_folds_and_keeps_equal_times_together(mc3):
    mc3(f"{FIT} --time joined --oof oof.csv")
    train, oof = pd.read_csv("train.csv"), pd.read_csv("oof.csv")
    assert oof["id"].equals(train["id"])
    spans = pd.to_datetime(train["joined"], dayfirst=True).groupby(oof["fold"].fillna(-1))
    assert len(spans) == 4 and (spans.max().to_numpy()[:-1] < spans.min().to_numpy()[1:]).all()
    held = oof["fold"].notna()
    assert roc_auc_score(train["churn"][held] == "left", oof["churn_left"][held]) > 0.65
    assert len(load("model.mc3")._state.cascade.levels[0].members[0].models) == 1
    assert "in row 1" in mc3(f"{FIT} --time region", 1).err
    assert "Leave one out" in mc3(f"{FIT} --time joined --folds part", 1).err


def test_folds_come_from_a_column(mc3):
    mc3(f"{FIT} --folds part --oof oof.csv")
    assert pd.read_csv("oof.csv")["fold"].fillna(-1).tolist() == (np.arange(200) % 12 - 1).tolist()
    assert "part" not in load("model.mc3").feature_names_in_
    assert "200 different values" in mc3(f"{FIT} --folds id", 1).err


def test_threshold_coverage_and_recalibrate(mc3):
    mc3(FIT)
    X, clf = pd.read_csv("train.csv"), load("model.mc3")
    predict = "predict model.mc3 train.csv --out out.csv"
    mc3(f"{predict} --threshold 0.2 --coverage 0.9 --by-class")
    out = pd.read_csv("out.csv")
    np.testing.assert_array_equal(out["churn"] == "left", clf.predict_proba(X)[:, 1] > 0.2)
    np.testing.assert_array_equal(
        out[["may_be_kept", "may_be_left"]], clf.predict_set(X, 0.9, True)
    )
    for options in ("--threshold 2", "--threshold 0.2 --proba", "--coverage 0.999", "--by-class"):
        mc3(f"{predict} {options}", 1)
    assert pd.read_csv("out.csv").equals(out)
    X["tenure"] += 0.5
    X.assign(w=np.where(X["churn"] == "left", 5, 1)).to_csv("recent.csv", index=False)
    mc3("recalibrate model.mc3 recent.csv --weight w --out new.mc3")
    clf.recalibrate(X, X["churn"], pd.read_csv("recent.csv")["w"])
    np.testing.assert_allclose(load("new.mc3").predict_proba(X), clf.predict_proba(X), atol=1e-5)


@pytest.fixture
def clumps(mc3):
    """Three clumps far apart, of which rows 5 and 50 have a wrong label. A total ends the file."""
    kind = np.arange(90) % 3
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(90, 2)) + 9 * kind[:, None], None, ["u", "v"]
    )
    labels = np.array(["01", "02", "03"])[(kind + np.isin(np.arange(90), [4, 49])) % 3]
    text = X.assign(name=[f"n{k}" for k in range(90)], kind=labels).to_csv(index=False)
    with open("clumps.csv", "w") as file:
        file.write(f"{text}1,2,sum,x\n")
    return kind


def test_mislabeled(mc3, clumps):
    mc3("mislabeled clumps.csv --target kind --id name --footer-rows 1 --cv 2 --out out.csv")
    found = pd.read_csv("out.csv", dtype=str).drop(columns="margin").to_numpy().tolist()
    assert sorted(found) == [["5", "n4", "03", "02"], ["50", "n49", "03", "02"]]


def test_cluster_and_predict_with_its_model(mc3, clumps):
    options = "--footer-rows 1 --out"
    mc3(f"cluster clumps.csv --clusters 3 --id name --drop kind --model m.mc3 {options} out.csv")
    found = pd.read_csv("out.csv")
    assert sorted(pd.crosstab(found["cluster"], clumps).to_numpy().max(axis=1)) == [30] * 3
    mc3(f"predict m.mc3 clumps.csv {options} again.csv")
    assert (
        pd.read_csv("again.csv").to_numpy().tolist() == found[["id", "cluster"]].to_numpy().tolist()
    )
    assert (
        "Leave out --proba" in mc3(f"predict m.mc3 clumps.csv --proba {options} again.csv", 1).err
    )


@pytest.mark.parametrize("inner", [quick(["lda"]), LogisticRegression(), None])
def test_predict_takes_the_margin_classifiers(mc3, inner):
    X, y = blobs(90)
    X, model = (
        pd.DataFrame(X).add_prefix("c"),
        MarginBaggingClassifier(n_estimators=3, max_rounds=0),
    )
    if inner is not None:
        model = MislabelFilterClassifier(inner, cuts=[0.5], voters=["lda"], cv=2)
    model.fit(X, y).save("model.mc3")
    X.iloc[:, ::-1].to_csv("new.csv", index=False)
    mc3("predict model.mc3 new.csv --out out.csv --proba --trust")
    np.testing.assert_allclose(pd.read_csv("out.csv"), model.predict_proba(X), atol=1e-5)
