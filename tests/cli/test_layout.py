"""Header rows, footers and skipped lines, and what only a whole file shows, in every command."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mc3_gpu
from mc3_gpu import load
from mc3_gpu._cli import main, serving
from tests.helpers import quick

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": np.arange(500, 560),
        "brand": ["Esso", "Shell", "Total"] * 20,
        "litres": RNG.uniform(5, 60, 60).round(1),
        "day": pd.date_range("2024-01-01", periods=60, freq="-7D"),
    }
).assign(back=lambda rows: np.where(rows.litres + RNG.normal(0, 15, 60) > 30, "yes", "no"))
NAMES, *ROWS = TABLE.to_csv(index=False).splitlines()
QUESTIONS = "Your number,Which brand?,How much?,When?,Back?"
CODES = ",".join(f'"{{""ImportId"":""QID{k}""}}"' for k in range(5))
NOTES = ["Mean,,31.2,,", "Page 1 of 1,,,,"]
FIT = "fit data --target back --id id --learners logistic --preset fast --n-jobs 1 --model new.mc3"
PREDICT = "predict model.mc3 data --out out.csv --proba"


@pytest.fixture(scope="module")
def model():
    return quick(["logistic"], max_levels=1).fit(TABLE.iloc[:, 1:4], TABLE["back"])


@pytest.fixture
def mc3(tmp_path, monkeypatch, capsys, model):
    """Runs a command line on a file of `lines`, and gives what it says on standard error."""
    monkeypatch.chdir(tmp_path)
    model.save("model.mc3")

    def run(command, *lines):
        if lines:
            Path("data").write_text("\n".join(lines) + "\n")
        status, said = main(command.split()), capsys.readouterr().err
        assert status == 0, said
        return said

    return run


def assert_predicts(model, rows):
    found = pd.read_csv("out.csv").iloc[:, -1]
    assert_allclose(found, model.predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("header", "n_rows"),
    [
        ([NAMES, QUESTIONS], 2),
        ([NAMES, QUESTIONS, CODES], 3),
        ([NAMES, ",Response,,,Response"], 2),
        (["A survey", "", NAMES, QUESTIONS], 2),
        (["Who,,What,,", NAMES, QUESTIONS], 2),
    ],
)
def test_more_header_rows_are_quoted_and_then_left_out(mc3, model, header, n_rows):
    line = header.index(NAMES) + 2
    said = mc3(PREDICT, *header, *ROWS)
    assert f"line {line}, {header[line - 1]!r}" in said and f"--header-rows {n_rows}" in said
    for count in {n_rows, sum(map(bool, header))}:  # with or without what is above the names
        assert "--header-rows" not in mc3(f"{PREDICT} --header-rows {count}")
        assert_predicts(model, TABLE)


def test_group_names_count_among_the_header_rows(mc3, model):
    mc3(f"{PREDICT} --header-rows 2", "Who,,What,,", NAMES, *ROWS)
    assert_predicts(model, TABLE)


def test_a_header_with_few_names_is_no_title(mc3):
    mc3(f"{FIT} --header-rows 2", "id,,,,back", ",Brand,Litres,Day,Response", *ROWS)
    assert load("new.mc3").classes_.tolist() == ["no", "yes"]


def test_notes_are_quoted_and_then_left_out(mc3, model):
    said = mc3(PREDICT, NAMES, *ROWS, "", *NOTES)
    assert "line 63, 'Mean,,31.2,,'" in said and "--footer-rows 2" in said
    said = mc3(f"{PREDICT} --footer-rows 3", NAMES, *ROWS, "", *NOTES, "Source: tills")
    assert "warning" not in said and "Skipped lines 62 to 65 of data" in said
    assert_predicts(model, TABLE)


@pytest.mark.parametrize(
    "command",
    [
        f"{FIT} --oof out.csv",
        "importances model.mc3 data --target back --out out.csv",
        "drift model.mc3 data --out out.csv",
        pytest.param("explain model.mc3 data --top 1 --out out.csv", marks=pytest.mark.slow),
    ],
)
def test_every_command_takes_the_options_and_workbooks(mc3, command):
    mc3(command, NAMES, *ROWS)
    expected = Path("out.csv").read_text()
    mc3(f"{command} --header-rows 3 --footer-rows 2", NAMES, QUESTIONS, CODES, *ROWS, *NOTES)
    assert Path("out.csv").read_text() == expected
    with open("data", "wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
        TABLE.to_excel(writer, index=False, sheet_name="S")
        writer.sheets["S"].append(["Source: tills"])
    mc3(f"{command} --footer-rows 1")
    assert Path("out.csv").read_text().replace(".0,", ",") == expected.replace(".0,", ",")


def test_the_ends_of_a_sorted_table_are_no_header_or_footer(mc3):
    rows = [f"{k},{'Esso,-,' if k < 25 else 'Shell,7,2024-01-01'},no" for k in range(300)]
    assert "-rows" not in mc3(PREDICT, NAMES, *rows)


def test_predict_names_each_line_that_it_skips(mc3, model):
    lines = ["Fuel", NAMES, *ROWS[:4], ",,,,", *ROWS[4:9], "", NAMES, *ROWS[9:], "Sum,,1900,,"]
    assert "Skipped line 1, line 7, lines 13 to 14, line 66 of data." in mc3(PREDICT, *lines)
    assert_predicts(model, TABLE)


def test_a_last_total_is_data_if_training_or_the_user_says_so(mc3):
    mc3(PREDICT, "brand,litres,day", "Esso,7,2024-01-01", "Total,8,")
    assert len(pd.read_csv("out.csv")) == 2
    assert "--footer-rows 0" in mc3(PREDICT, "brand,litres,day", "Esso,7,2024-01-01", "Sum,8,")
    mc3(f"{PREDICT} --footer-rows 0")
    assert len(pd.read_csv("out.csv")) == 2


def test_a_late_date_proves_the_order_for_every_batch(mc3, model, monkeypatch):
    monkeypatch.setattr("mc3_gpu._cli.files.table.BATCH_CELLS", 40)
    rows = TABLE.sort_values("day", key=lambda days: abs(days.dt.day - 13), ascending=False)
    rows = rows[rows.day.dt.day <= 13]
    rows.to_csv("data", index=False, date_format="%d/%m/%Y")
    assert "warning" not in mc3(PREDICT)
    assert_predicts(model, rows)


def test_fit_points_to_dates_that_have_lost_their_format(mc3):
    TABLE.assign(due_date=TABLE["id"] + 45_000, updates=TABLE["id"] * 80).to_csv("data")
    said = mc3(FIT)
    assert "'due_date' is read as numbers" in said and "'updates'" not in said


def test_multiselect_answers_do_not_set_the_decimal_mark(mc3):
    ticks = [",".join(map(str, RNG.choice(9, 1 + k % 3, replace=False) + 1)) for k in range(60)]
    X = pd.DataFrame({"ticks": ticks, "size": TABLE["litres"] / 10})
    model = quick(["logistic"], max_levels=1).fit(X, TABLE["back"])
    model.save("model.mc3")
    mc3(PREDICT, "ticks,size", '"2,5",1.125')
    assert_predicts(model, {"ticks": "2,5", "size": 1.125})


def test_numbered_columns_go_by_their_header(mc3):
    X = pd.DataFrame({2020: TABLE["litres"], 2021: RNG.normal(size=60)})
    model = quick(["logistic"], max_levels=1).fit(X, TABLE["back"])
    model.save("model.mc3")
    X.iloc[:, ::-1].to_csv("data", index=False)
    mc3(PREDICT)
    assert_predicts(model, X)


def test_a_sample_is_uniform_and_has_every_class():
    rows = np.arange(20_000)
    labels = np.where(rows % 5000 == 7, 2, rows % 2)
    batches = ((pd.DataFrame({"row": part}), labels[part]) for part in np.split(rows, 40))
    X, classes = serving.sample_rows(batches, 1000)
    assert 1000 <= len(X) <= 1004 and (classes == labels[X["row"]]).all()
    assert (classes == 2).sum() == 4
    assert_allclose(np.histogram(X["row"], 4, (0, 20_000))[0], 250, atol=50)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_old_file_and_no_temporary_one(tmp_path, number):
    (tmp_path / "out").write_text("old")
    script = (
        f"import signal, sys\nsignal.signal({number}, signal.SIG_DFL)\n"
        "from mc3_gpu._cli.output import write_csv\n"
        f"write_csv(sys.argv[1], map(signal.raise_signal, [{number}]))"
    )
    command = [sys.executable, "-c", script, tmp_path / "out"]
    assert subprocess.run(command, cwd=Path(mc3_gpu.__file__).parents[1]).returncode == -number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_library_leaves_signals_alone(model, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", None)
    model.save(tmp_path / "model.mc3")
    assert load(tmp_path / "model.mc3").classes_.tolist() == ["no", "yes"]
