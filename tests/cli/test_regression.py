"""The `mc3` command for a numeric target, from files to files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu import MC3RClassifier, MC3Regressor, load
from mc3_gpu._cli import main
from tests.helpers import flats, quick_regressor

FIT = "fit train.csv --target rent --id id --learners linear --preset fast --n-jobs 1 --rows"
TEXT_COLUMNS = ("id", "column", "kind", "finding", "value")
PREDICT = "predict model.mc3 test.csv --out out.csv"


def table(n=120, seed=0):
    X, y = flats(n, seed)
    return X.assign(rent=y, id=[f"{seed}{k:03}" for k in range(n)])


def read(path="out.csv"):
    frame = pd.read_csv(path, dtype=object)  # Python's own parser loses no digit
    return frame.astype({name: float for name in frame if name not in TEXT_COLUMNS})


def get_target(path="model.mc3"):
    return load(path)._state.report.labels


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has train.csv and a labelled test.csv."""
    monkeypatch.chdir(tmp_path)
    table().to_csv("train.csv", index=False)
    table(seed=1).to_csv("test.csv", index=False)

    def run(line, status=0):
        result, output = main(line.split()), capsys.readouterr()
        assert result == status, output.err
        return output

    return run


def test_fit_and_predict_give_every_digit_that_python_gives(mc3):
    train, test = table().eval("rent = rent + 1e12"), table(seed=1)
    train.to_csv("train.csv", index=False)
    printed = mc3(f"{FIT} --oof oof.csv --scoring neg_mean_absolute_error").out
    reg = MC3Regressor.preset("fast", learners=["linear"], scoring="neg_mean_absolute_error")
    reg.set_params(random_state=0).fit(train[["area", "district", "floor"]], train["rent"])
    assert f"neg_mean_absolute_error {reg.oof_score_:.6g}" in printed
    assert list(read("oof.csv")) == ["id", "rent", "rent_predicted", "fold"]
    assert_array_equal(read("oof.csv")["rent_predicted"], reg.oof_prediction_)
    mc3(f"{PREDICT} --coverage 0.8")
    assert read()["id"].tolist() == test["id"].tolist()
    assert_array_equal(read()["rent"], reg.predict(test))
    assert_array_equal(read()[["rent_lower", "rent_upper"]], reg.predict_interval(test, 0.8))
    mc3(f"{FIT} --oof oof.csv")  # each command replaces its own earlier output
    mc3(PREDICT)


def test_a_sample_submission_gives_the_columns(mc3):
    mc3(FIT)
    table(seed=1)[["id"]].assign(Price=0.5).to_csv("sample.csv", index=False)
    mc3(f"{PREDICT} --like sample.csv")
    assert list(read()) == ["id", "Price"]
    assert_array_equal(read()["Price"], load("model.mc3").predict(table(seed=1)))


def test_a_model_from_python_predicts_too(mc3):
    (reg := quick_regressor().fit(*flats())).save("model.mc3")
    mc3(PREDICT)
    assert_allclose(read()["prediction"], reg.predict(table(seed=1)), rtol=1e-6)


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        ("${:,.2f}".format, {}),
        ("{:.2f} EUR".format, {}),
        (float, {"sep": ";", "decimal": ","}),
        (
            lambda rent: f"{rent:,.2f} €".translate(str.maketrans(",.", ".,")),
            {"sep": ";", "decimal": ","},
        ),
    ],
    ids=["dollars", "unit", "comma", "euros"],
)
def test_a_target_is_read_as_people_save_it(mc3, spell, options):
    train = table()
    train.assign(rent=train["rent"].map(spell)).to_csv("train.csv", index=False, **options)
    mc3(FIT)
    assert_array_equal(get_target(), train["rent"])


def test_rows_without_a_value_are_left_out(mc3):
    train = table()
    train.assign(rent=["", "NA", "-", "#N/A", *train["rent"][4:]]).to_csv("train.csv", index=False)
    assert "4 of 120 rows are left out" in mc3(f"{FIT} --oof oof.csv").err
    assert_array_equal(get_target(), train["rent"][4:])
    assert pd.read_csv("oof.csv")["rent_predicted"].isna().tolist() == [True] * 4 + [False] * 116


def test_time_that_is_no_feature_keeps_each_row_with_its_value(mc3):
    train = table().assign(day=np.arange(120)[::-1])
    train.to_csv("train.csv", index=False)
    mc3(f"{FIT} --time day --drop day")
    assert_array_equal(get_target(), train["rent"][::-1])


@pytest.mark.parametrize(
    ("values", "options", "kind"),
    [
        ([1, 2, 3, 4, 5], "", MC3RClassifier),
        (range(24), "", MC3RClassifier),
        ([f"{k:03}" for k in range(30)], "", MC3RClassifier),
        (["0.5 mg", "1.5 mg"], "", MC3RClassifier),
        ([0.5, 1.5, 2], "--categorical rent", MC3RClassifier),
        (range(30), "--task classification", MC3RClassifier),
        ([0.5, 1.5, 2], "", MC3Regressor),
        (range(18, 78), "--task regression", MC3Regressor),
    ],
)
def test_the_kind_of_target_decides_the_model(mc3, values, options, kind):
    table().assign(rent=np.resize(list(values), 120)).to_csv("train.csv", index=False)
    mc3(f"fit train.csv --target rent --id id --learners knn --preset fast {options}")
    assert type(load("model.mc3")) is kind


@pytest.mark.parametrize(
    ("values", "line", "message"),
    [
        (range(18, 78), FIT, "60 different whole numbers, many of them rare. Add --task"),
        (range(18, 78), "mislabeled train.csv --target rent", "Add --task"),
        ([f"${k:,}" for k in range(990, 1110)], f"{FIT} --decimal point", "Add --task"),
        ([0.5, 1.5], "mislabeled train.csv --target rent", "checks classes"),
        ([*np.arange(119) / 4, "12o.5"], FIT, "is '12o.5' in row 120"),
        ([0.5, "inf"], FIT, "is 'inf' in row 2"),
        (["low", "high"], f"{FIT} --task regression", "is 'low' in row 1"),
        ([0.5], FIT, "constant"),
        ([""], f"{FIT} --task regression", "is empty"),
        ([0.5, -1], f"{FIT} --scoring neg_root_mean_squared_log_error", "negative"),
        ([0.5, 1], f"{FIT} --preset rapids", "'fast', 'default', 'best'"),
    ],
)
def test_an_unclear_or_unusable_target_is_an_error(mc3, values, line, message):
    cells = np.resize(np.array(values, object), 120)
    table().assign(rent=cells).to_csv("train.csv", index=False)
    assert message in mc3(line, status=1).err
    assert not Path("model.mc3").exists()


def test_what_is_about_classes_says_so(mc3):
    mc3(FIT)
    for line in (
        *(f"{PREDICT} {option}" for option in ("--proba", "--threshold 0.3", "--by-class")),
        "recalibrate model.mc3 test.csv --out out.csv",
        "explain model.mc3 test.csv --class 1",
    ):
        assert "predicts a number" in mc3(line, status=1).err
    assert "not a fraction" in mc3(f"{PREDICT} --coverage 90", status=1).err
    assert not Path("out.csv").exists()


def test_importances_and_drift_give_what_python_gives(mc3):
    mc3(FIT)
    reg, test = load("model.mc3"), table(seed=1)
    test.assign(rent=test["rent"].map("${:,.2f}".format)).to_csv("test.csv", index=False)
    mc3("importances model.mc3 test.csv --out out.csv")
    assert read()["column"].tolist() == ["area", "district", "floor"]
    assert_allclose(read()["importance"], reg.importances(test, test["rent"])["importance"])
    mc3("drift model.mc3 test.csv --check --out drift.csv")
    assert_allclose(read("drift.csv")["distance"], reg.drift(test)["distance"])


def test_explain_lists_the_largest_contributions_of_either_sign(mc3):
    pytest.importorskip("shap")
    mc3(FIT)
    mc3("explain model.mc3 test.csv --rows 20 --top 1 --out out.csv")
    reg, X = load("model.mc3"), table(seed=1)[:20]
    values = reg.explain(X).values
    assert list(read()) == ["row", "id", "prediction", "column", "value", "share"]
    assert_allclose(read()["prediction"], reg.predict(X))
    assert_allclose(read()["share"], values[range(20), abs(values).argmax(axis=1)])
    assert read()["share"].min() < 0


@pytest.mark.slow
def test_report_and_distill_take_a_regressor(mc3):
    for name in ("jinja2", "onnx"):
        pytest.importorskip(name)
    mc3(FIT)
    mc3("report model.mc3 test.csv --segments district")
    page = Path("report.html").read_text("utf-8")
    assert "120 test rows" in page and "harbour" in page
    for _ in range(2):  # the second replaces the first
        mc3("distill model.mc3 train.csv --rows 2000 --out small.mc3 --onnx small.onnx")
    mc3("predict small.mc3 test.csv --out out.csv")
    assert_array_equal(read()["rent"], load("small.mc3").predict(table(seed=1)))
    assert load("model.mc3").score(table(seed=1), read()["rent"]) > 0.99
    assert "--coverage" in mc3("predict small.mc3 test.csv --out out.csv --coverage 0.9", 1).err
