"""No command leaves out rows or classes that may be data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import load
from mc3_gpu._cli import main

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": np.arange(60) % 3 + RNG.normal(size=60), "b": RNG.normal(size=60)})
FIT = "fit train --target y --learners lda --preset fast --n-jobs 1"


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys):
    """Run a command line, and return its status and what it says on standard error."""
    monkeypatch.chdir(tmp_path)
    return lambda command: (main(command.split()), capsys.readouterr().err)


@pytest.mark.parametrize("labels", [["APAC", "EU", "NA"], ["Yes", "no", "yes"]])
def test_ambiguous_labels_are_classes_once_the_user_says_so(mc3, labels):
    X.assign(y=labels * 20).to_csv("train", index=False)
    status, said = mc3(FIT)
    assert status == 1 and "--categorical y" in said
    assert mc3(f"{FIT} --categorical y")[0] == 0
    assert load("model.mc3").classes_.tolist() == labels
    status, said = mc3("importances model.mc3 train")
    assert status == 0 and "left out" not in said


def test_parquet_tells_a_class_named_na_from_a_missing_label(mc3):
    X.assign(y=["EU", "NA", None] * 20).to_parquet("train")
    assert "20 of 60 rows are left out" in mc3(FIT)[1]
    assert load("model.mc3").classes_.tolist() == ["EU", "NA"]


@pytest.mark.parametrize("labels", [["0", "1", "NA"], ["a", "A", "?"], ["no", "yes", "#REF!"]])
def test_labels_that_are_plainly_missing_are_left_out(mc3, labels):
    X.assign(y=labels * 20).to_csv("train", index=False)
    assert "20 of 60 rows are left out" in mc3(FIT)[1]
    assert set(map(str, load("model.mc3").classes_)) == set(labels[:2])


@pytest.mark.parametrize("write", ["to_csv", "to_excel"])
def test_an_empty_row_cannot_shift_the_predictions(mc3, write):
    X.assign(y=["p", "q", "r"] * 20).to_csv("train", index=False)
    mc3(FIT)

    def predict(table):
        with Path("new").open("wb") as file:
            getattr(table, write)(file, index=False)
        return mc3("predict model.mc3 new --out out.csv")

    status, said = predict(X.drop(index=5).reindex(X.index))
    assert status == 1 and "line 7: the row is empty" in said and not Path("out.csv").exists()
    for table in (X.reindex(range(62)), X.assign(id=range(60)).reindex([0, -1, *range(1, 60)])):
        assert predict(table)[0] == 0 and len(pd.read_csv("out.csv")) == 60
