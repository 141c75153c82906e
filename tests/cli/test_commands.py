"""The `mc3` command, from files to files. Two quick learners stand in for the default ones."""

import functools
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import mc3_gpu
from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import main
from mc3_gpu._method.presets.presets import ARGUMENTS

quick = functools.partial(MC3RClassifier, learners=["logistic", "lda"], tune=False, max_levels=2)
FIT = "fit train.csv --target Label --id RowId"
PREDICT = "predict model.mc3 test.csv --out out.csv"


def table(labels=("-1", "1"), n=90):
    rng = np.random.default_rng(0)
    codes = np.arange(n) % len(labels)
    return pd.DataFrame(
        {
            "RowId": [f"{i:03d}" for i in range(n)],
            "Width": (codes * 2 + rng.normal(size=n)).round(2),
            "Shelf": rng.choice(["01", "1.10", "top"], n),
            "Label": np.array(labels)[codes],
        }
    )


def read(path="out.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has train.csv and test.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mc3_gpu._cli.fit.MC3RClassifier", quick)
    table().to_csv("train.csv", index=False)
    table().drop(columns="Label").to_csv("test.csv", index=False)

    def run(line, status=0):
        try:
            result = main(line.split())
        except SystemExit as stop:
            result = stop.code
        output = capsys.readouterr()
        assert result == status, output.err
        return output

    return run


def test_fit_and_predict_give_what_python_gives(mc3):
    printed = mc3(f"{FIT} --oof oof.csv --seed 3 --scoring roc_auc").out
    mc3(PREDICT)
    X, y = table()[["Width", "Shelf"]], table()["Label"].astype(int)
    clf = quick(random_state=3, scoring="roc_auc").fit(X, y)
    expected = {"RowId": table()["RowId"].tolist(), "Label": clf.predict(X).astype(str).tolist()}
    assert read().to_dict("list") == expected
    assert load("model.mc3").classes_.tolist() == [-1, 1]

    oof = pd.read_csv("oof.csv")
    assert list(oof) == ["RowId", "Label", "Label_-1", "Label_1", "fold"]
    assert oof["fold"].tolist() == clf.folds_.tolist()
    assert_allclose(oof.iloc[:, 2:4], clf.oof_proba_, atol=1e-6)
    assert f"accuracy {accuracy_score(y > 0, oof['Label_1'] > 0.5):.4f}" in printed
    assert f"roc_auc {roc_auc_score(y, oof['Label_1']):.2f}"[:-1] in printed
    assert "Shelf  category" in printed and "logistic" in printed

    assert "probability of '1'" in mc3(f"{PREDICT} --proba").err
    assert_allclose(read()["Label"].astype(float), clf.predict_proba(X)[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    "labels",
    [("2", "10", "11"), ("007", "01", "1"), ("FALSE", "TRUE"), ("0.5", "1.50"), ("+", "-")],
)
def test_labels_are_written_as_they_were_read(mc3, labels):
    table(labels).to_csv("train.csv", index=False)
    mc3(FIT + " --task classification" * ("0.5" in labels))
    mc3("predict model.mc3 train.csv --out out.csv")
    assert set(read()["Label"]) == set(labels)
    assert accuracy_score(table(labels)["Label"], read()["Label"]) > 0.65
    mc3(f"{PREDICT} --proba")
    assert list(read()) == ["RowId", *(labels if len(labels) > 2 else ["Label"])]


def test_other_forms_of_the_data_and_small_chunks_give_the_same_file(mc3, monkeypatch):
    mc3(FIT)
    mc3(f"{PREDICT} --proba")
    expected = pd.read_csv("out.csv", dtype={"RowId": str})
    monkeypatch.setattr("mc3_gpu._cli.files.table.BATCH_CELLS", 20)
    other = table().assign(extra="x").iloc[:, ::-1].rename(columns=str.upper)
    other.to_csv("other.csv.gz", sep=";", decimal=",", index=False, encoding="utf-16")
    table().to_parquet("other.parquet")
    for name in ("other.csv.gz", "other.parquet"):
        mc3(f"predict model.mc3 {name} --out out.csv --proba")
        pd.testing.assert_frame_equal(pd.read_csv("out.csv", dtype={"RowId": str}), expected)


def test_like_follows_the_sample(mc3):
    def like(**columns):
        pd.DataFrame(columns, index=range(90)).to_csv("sample.csv", index=False)
        mc3(f"{PREDICT} --like sample.csv")
        assert list(read()) == list(columns)
        return read()

    mc3(FIT)
    ids = table()["RowId"]
    clf = load("model.mc3")
    labels, proba = clf.predict(table()).astype(str), clf.predict_proba(table())
    assert like(Answer=ids, label=1).T.values.tolist() == [ids.tolist(), labels.tolist()]
    assert_allclose(like(rowid=ids, guess=0.5)["guess"].astype(float), proba[:, 1], atol=1e-6)
    by_class = like(**{"RowId": ids, "Class_1": 0, "Class_-1": 1})
    assert_allclose(by_class[["Class_-1", "Class_1"]].astype(float), proba, atol=1e-6)

    Path("sample.csv").write_text("RowId;Label\n" + "1;0,5\n" * 90)
    mc3(f"{PREDICT} --like sample.csv")
    assert_allclose(read()["Label"].astype(float), proba[:, 1], atol=1e-6)
    Path("sample.csv").write_text("RowId\n" + "1\n" * 90)
    assert "only the column 'RowId'" in mc3(f"{PREDICT} --like sample.csv", 1).err
    Path("sample.csv").write_text("RowId,a,b\n1,0,0\n")
    assert "column 'a'" in mc3(f"{PREDICT} --like sample.csv", 1).err
    Path("sample.csv").write_text("Number,Label\n1,0\n")
    assert "has 1 rows" in mc3(f"{PREDICT} --like sample.csv", 1).err


def test_groups_stay_in_one_fold_and_are_no_feature(mc3):
    groups = np.arange(90) // 6
    table().assign(Shop=groups).to_csv("train.csv", index=False)
    mc3(f"{FIT} --groups shop")
    clf = load("model.mc3")
    assert clf.feature_names_in_.tolist() == ["Width", "Shelf"]
    assert pd.Series(clf.folds_).groupby(groups).nunique().max() == 1


def test_options_for_columns_and_training_give_what_python_gives(mc3):
    frame = table().assign(Zip=np.arange(90) % 4 * 100, W=1 + np.arange(90) % 3, A=1.0, B="x")
    frame.to_csv("train.csv", index=False)
    options = "--drop a,B Shelf --categorical zip --weight W --cv 3 --learners lda,knn --n-jobs 1"
    printed = mc3(f"{FIT} {options} --scoring f1 --decision scoring").out
    clf = quick(learners=["lda", "knn"], cv=3, scoring="f1", decision="scoring", random_state=0)
    X = frame[["Width", "Zip"]].astype({"Zip": "category"})
    clf.fit(X, frame["Label"].astype(int), sample_weight=frame["W"])
    model = load("model.mc3")
    assert model.columns()[["column", "kind"]].equals(clf.columns()[["column", "kind"]])
    assert_allclose(model.oof_proba_, clf.oof_proba_, atol=1e-6)
    assert model.n_jobs == 1 and f"probability of {clf.threshold_:.4f}" in printed
    assert np.isclose(
        float(printed.split("accuracy ")[-1].split()[0]),
        accuracy_score(
            frame["Label"] == "1", clf.oof_proba_[:, 1] > clf.threshold_, sample_weight=frame["W"]
        ),
        atol=1e-4,
    )
    mc3("predict model.mc3 train.csv --out out.csv --n-jobs 1")
    assert read()["Label"].astype(int).tolist() == clf.predict(X).tolist()


@pytest.mark.parametrize("name", ARGUMENTS)
def test_other_options_override_the_preset(mc3, monkeypatch, name):
    monkeypatch.setattr("mc3_gpu._cli.fit.MC3RClassifier", MC3RClassifier)
    mc3(f"{FIT} --preset {name} --learners lda")
    expected = MC3RClassifier.preset(name, learners=["lda"], random_state=0, device="cpu")
    assert load("model.mc3").get_params() == expected.get_params()


def test_a_pickled_learner_needs_trust(mc3):
    frame = table()
    clf = quick(learners=[("own", GaussianNB())]).fit(frame[["Width"]], frame["Label"])
    clf.save("model.mc3")
    assert "add --trust" in mc3(PREDICT, 1).err
    mc3(f"{PREDICT} --trust")
    assert read()["prediction"].tolist() == clf.predict(frame[["Width"]]).tolist()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("form", ["%.3f", "%.2f"])
def test_the_decimal_mark_is_kept_from_training(mc3, separator, form):
    frame = table()[["RowId", "Label"]].assign(Width=np.tile([0.25, 3.5], 45) + np.arange(90) / 500)
    frame.to_csv("train.csv", sep=separator, decimal=",", float_format=form, index=False)
    mc3(FIT)
    Path("test.csv").write_text(f'RowId{separator}Width\n1{separator}"1,250"\n')
    mc3(PREDICT)
    assert read()["Label"].tolist() == ["-1"]
    assert load("model.mc3").predict({"Width": "1,250"}).tolist() == [-1]


@pytest.mark.parametrize("header", [False, True])
def test_a_file_without_a_header_keeps_its_first_row(mc3, header):
    X, y = table()[["Shelf", "Width"]].to_numpy(), table()["Label"]
    clf = quick().fit(X, y)
    clf.save("model.mc3")
    pd.DataFrame(X).to_csv("test.csv", index=False, header=header)
    assert ("without a header" in mc3(PREDICT).err) != header
    assert read()["prediction"].tolist() == clf.predict(X).tolist()


def test_a_long_file_gives_each_warning_once(mc3, monkeypatch):
    mc3(FIT)
    monkeypatch.setattr("mc3_gpu._cli.files.table.BATCH_CELLS", 100)
    widths = [1.5 if i % 10 else f"word {i}" for i in range(90)]
    table().assign(Width=widths).to_csv("test.csv", index=False)
    assert mc3(PREDICT).err.count("is read as missing") == 1


def test_control_codes_do_not_reach_the_terminal(mc3):
    codes = {"\x1b[2JSize": np.arange(90) % 7, "Shelf": ["\x1b]0;a\x07", "\x9bb"] * 45}
    table(("\x1b[31ma", "b")).assign(**codes).to_csv("train.csv", index=False)
    output = mc3(f"{FIT} --scoring f1_macro --decision scoring")
    assert "[2JSize" in output.out
    assert "".join((output.out + output.err).splitlines()).isprintable()


@pytest.mark.parametrize("wide_from", [0, 2])
def test_ctrl_c_at_any_level_leaves_the_old_model(mc3, monkeypatch, wide_from):
    class Pressing(GaussianNB):
        def fit(self, X, y):
            if X.shape[1] >= wide_from:  # only upper levels have more than one column
                signal.raise_signal(signal.SIGINT)
            return super().fit(X, y)

    learners = ["lda", ("own", Pressing())]
    pressed = functools.partial(quick, learners=learners, n_jobs=1, selection="all")
    monkeypatch.setattr("mc3_gpu._cli.fit.MC3RClassifier", pressed)
    Path("model.mc3").write_text("old")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert mc3(f"{FIT} --drop Shelf --force", 130).err.endswith("Interrupted.\n")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert Path("model.mc3").read_text() == "old"


def test_rows_without_a_label_are_left_out_with_a_warning(mc3):
    frame = table()
    frame.loc[[4, 9], "Label"] = ["", "?"]
    frame.to_csv("train.csv", index=False)
    assert "2 of 90 rows" in mc3(f"{FIT} --oof oof.csv").err
    assert np.flatnonzero(read("oof.csv")["Label_1"] == "").tolist() == [4, 9]


def test_formulas_are_escaped_unless_told_otherwise(mc3):
    mc3(FIT)
    table().assign(RowId="=1+1").to_csv("test.csv", index=False)
    assert "--no-escape" in mc3(PREDICT).err
    assert set(read()["RowId"]) == {"'=1+1"}
    mc3(f"{PREDICT} --no-escape")
    assert set(read()["RowId"]) == {"=1+1"}


@pytest.mark.parametrize("named", [True, False])
def test_a_model_saved_from_python(mc3, named):
    X = table()[["Width", "Shelf"]]
    X.to_csv("test.csv", index=False)
    X = X if named else X.to_numpy()
    clf = quick().fit(X, table()["Label"])
    clf.save("model.mc3")
    mc3(PREDICT)
    assert read().to_dict("list") == {"prediction": clf.predict(X).tolist()}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit train.csv --target Lable", 1, "Did you mean 'Label'?"),
        ("fit train.csv --target Width --decision argmax", 1, "holds numbers"),
        ("fit train.csv --target Label --id Label", 1, "cannot also be"),
        ("fit absent.csv --target Label", 1, "absent.csv: No such file"),
        ("fit . --target Label", 1, "folder"),
        (f"{FIT} --model train.csv", 1, "overwritten"),
        (f"{FIT} --oof absent/oof.csv", 1, "does not exist"),
        (f"{FIT} --scoring acuracy", 1, "acuracy"),
        (f"{FIT} --time-limit -1", 1, "time_limit"),
        (f"{FIT} --encoding klingon", 2, "klingon"),
        ("fit train.csv", 2, "--target"),
        ("predict train.csv test.csv --out out.csv", 1, "train.csv"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(mc3, line, status, message):
    error = mc3(line, status).err
    assert error.startswith("mc3: error: ") and error.count("\n") == 1 and message in error
    assert {path.name for path in Path().iterdir()} == {"train.csv", "test.csv"}


def test_bad_data_leaves_the_earlier_predictions(mc3, monkeypatch):
    mc3(FIT)
    Path("out.csv").write_text("Label")
    monkeypatch.setattr("mc3_gpu._cli.files.table.BATCH_CELLS", 200)
    table().assign(Width=[1] * 89 + [np.inf]).to_csv("test.csv", index=False)
    assert "'Width' contains infinity" in mc3(PREDICT, 1).err
    table().rename(columns={"Width": "Widht"}).to_csv("test.csv", index=False)
    assert "no column 'Width'. Did you mean 'Widht'?" in mc3(PREDICT, 1).err
    assert Path("out.csv").read_text() == "Label"
    assert len(list(Path().iterdir())) == 4


def test_a_scheduler_runs_the_fit(mc3):
    distributed = pytest.importorskip("distributed")
    mc3(f"{FIT} --model local.mc3")
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        mc3(f"{FIT} --scheduler {cluster.scheduler_address}")
        assert cluster.workers[0].state.executed_count > 0
    assert_allclose(load("model.mc3").oof_proba_, load("local.mc3").oof_proba_, atol=1e-4)


def test_demo(mc3):
    printed = mc3("demo --device cpu").out
    assert "Consensus by level" in printed and "logistic" in printed
    assert float(printed.split("Test accuracy ")[1].split(",")[0]) > 0.9


def test_doctor_returns_its_status(mc3, monkeypatch):
    monkeypatch.setattr("mc3_gpu._cli.doctor.run", lambda: 3)
    assert mc3("doctor", 3).err == ""


@pytest.mark.slow
def test_the_module_is_the_command():
    command = [sys.executable, "-m", "mc3_gpu", "--version"]
    printed = subprocess.check_output(command, text=True, cwd=Path(mc3_gpu.__file__).parents[1])
    assert printed == f"mc3 {mc3_gpu.__version__}\n"
