"""The statistics of the paper's experiments, and that each part runs and resumes."""

from __future__ import annotations

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import balanced_accuracy_score

pytest.importorskip("matplotlib")

from bench import ONE_THREAD
from bench.datasets import DATA_VARIABLE, Split, fold_splits, read_table, subsample
from bench.records import mean_by_set, score
from bench.runner import main
from bench.suites import paper
from bench.suites.paper import baselines, openml, studies, table1, table2
from bench.suites.paper.protocol import LEARNERS, Plan, complete_records, make_mc3, pack_hits
from bench.suites.paper.table1 import composite_score, geometric_ratio, mcnemar, pool_hits


@pytest.fixture
def data(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Easy tables with a text column and missing values, under the names that the parts use."""
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))
    for sizes in (paper.QUICK, paper.SWEEP):
        monkeypatch.setitem(sizes, "test_rows", 1)  # one fold
    folder = tmp_path / "paper"
    folder.mkdir()
    for name in ("creditcard", "spambase"):
        X, y = make_blobs(120, centers=[[0, 0, 0], [5, 2, 0]], random_state=0)
        frame = pd.DataFrame(X, columns=["strong", "weak", "noise"])
        frame.loc[::9, "noise"] = np.nan
        frame = frame.assign(text=["a", "b", None] * 40, target=np.array(["no", "yes"])[y])
        frame.to_parquet(folder / f"{name}.parquet")
    return folder


@pytest.fixture
def split(data: Path) -> Split:
    return next(fold_splits("creditcard", *read_table("creditcard"), 1000))


@pytest.fixture
def cheap(monkeypatch: pytest.MonkeyPatch) -> None:
    """Real MC3 fits, without grids."""
    monkeypatch.setitem(ONE_THREAD, "tune", False)


def run_twice(data: Path, part: str, *flags: str) -> tuple[str, pd.DataFrame]:
    """Return the report and the records, after checking that a second run changes neither."""
    out = data.parent / "out"
    states = []
    for _ in range(2):
        main(["paper", part, "--results", str(out), "--out", str(out), *flags])
        lines = [line for p in sorted(out.rglob("*.jsonl")) for line in p.read_text().splitlines()]
        states.append(((out / f"{part}.md").read_text(), lines))
    assert states[0] == states[1]
    return states[0][0], pd.DataFrame(map(json.loads, states[0][1]))


def test_scores_match_their_definitions() -> None:
    rng = np.random.default_rng(0)
    y, p = rng.integers(2, size=60), rng.random(60)
    found = score(y, np.c_[1 - p, p])
    assert found["log_loss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean())
    assert found["auc"] == pytest.approx((p[y == 1, None] > p[y == 0]).mean())
    assert found["hard_auc"] == pytest.approx(balanced_accuracy_score(y, p > 0.5))


def test_ratios_average_folds_first_and_skip_missing_sets() -> None:
    rows = [("a", "x", 1), ("a", "x", 3), ("a", "y", 4), ("a", "y", 12)]
    rows += [("b", "x", 9), ("b", "y", 1), ("c", "x", 5)]
    table = mean_by_set(pd.DataFrame(rows, columns=["dataset", "method", "loss"]), "loss")
    assert geometric_ratio(table["x"], table["y"]) == pytest.approx(math.sqrt(2 / 8 * 9))


def test_composite_scales_each_score_by_the_best_of_its_set() -> None:
    auc, f_score = pd.DataFrame([[0.8, 0.4], [0.5, 1.0]]), pd.DataFrame([[0.3, 0.6], [0.1, 0.4]])
    np.testing.assert_allclose(composite_score(auc, f_score), [[1.5, 1.5], [0.75, 2.0]])


def test_mcnemar_from_packed_folds_is_the_binomial_tail() -> None:
    first = np.array([True] * 9 + [False] * 2 + [True] * 7 + [False] * 3)
    second = np.array([False] * 9 + [True] * 2 + [True] * 7 + [False] * 3)
    rows = [("d", "x", 0, first[:10]), ("d", "x", 1, first[10:])]
    rows += [("d", "y", 1, second[10:]), ("d", "y", 0, second[:10])]
    frame = pd.DataFrame(rows, columns=["dataset", "method", "fold", "hits"])
    frame["hits"] = frame["hits"].map(pack_hits)
    tail = 2 * sum(math.comb(11, k) for k in range(3)) / 2**11
    found = mcnemar(pool_hits(frame, "d", "x"), pool_hits(frame, "d", "y"))
    assert found == (9, 2, pytest.approx(tail))
    assert mcnemar(first, first) == (0, 0, 1.0)


def test_overhead_divides_by_the_members_alone() -> None:
    seconds = dict.fromkeys(LEARNERS, 2.0) | {"paper_r": 42.0, "forest": 10.0}
    frame = pd.DataFrame({"dataset": "d", "method": list(seconds), "cpu_seconds": seconds.values()})
    ratios = table1.compute_overhead(frame)["over its learners run alone"].dropna()
    assert ratios.to_dict() == pytest.approx({"paper_r": 3.0, "forest": 5.0})


def test_a_stopped_run_resumes_and_redo_spares_other_records(data: Path, tmp_path: Path) -> None:
    calls: list[int] = []

    def method(split: Split) -> dict[str, Any]:
        calls.append(split.fold)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {"call": len(calls)}

    def go(**options: Any) -> pd.DataFrame:
        plan = Plan([data / "spambase.parquet"], tmp_path, tmp_path, 999, 3, 999, 999, 1, **options)
        return complete_records(plan, "scores", {"x": method, "y": method})

    with pytest.raises(KeyboardInterrupt):
        go(methods=["x"])
    assert go(methods=[]).empty  # a method is reported only with all of a set's folds
    assert list(go(methods=["x"])["call"]) == [1, 2, 4]
    go()
    after = go(methods=["x"], redo=True).groupby("method")["call"].agg(list)
    assert after.to_dict() == {"x": [8, 9, 10], "y": [5, 6, 7]}


def test_a_subsample_keeps_rows_with_their_labels_and_the_test_rows(split: Split) -> None:
    cut = subsample(split, 40)
    labels = dict(zip(split.X_train["strong"], split.y_train, strict=True))
    assert [labels[value] for value in cut.X_train["strong"]] == list(cut.y_train)
    assert list(np.bincount(cut.y_train)) == [20, 20]
    assert cut.X_test is split.X_test


@pytest.mark.slow
def test_table1(data: Path, cheap: None) -> None:
    methods = [*baselines.BASELINES, *table1.PAPER]
    text, records = run_twice(data, "table1", "--sets", "spambase", "--methods", *methods)
    assert list(records["method"]) == methods
    assert len(baselines.BASELINES) == 12
    assert records["hard_auc"].min() > 0.85
    assert "p=" in text
    assert (data.parent / "out" / "paper-composite.png").stat().st_size > 5000


def test_table2_puts_each_score_in_its_cell(data: Path, cheap: None) -> None:
    methods = ["s/fwlc/greedy_nmi", "s/fwlc/all", "r_binary/vote/all"]
    text, records = run_twice(data, "table2", "--methods", *methods)
    loss = records.set_index("method")["log_loss"]
    assert len(table2.METHODS) == 27
    assert f"| s/fwlc | {loss[methods[0]]:.3f} | {loss[methods[1]]:.3f} |" in text
    assert f"| r_binary/vote | - | {loss[methods[2]]:.3f} |" in text


@pytest.mark.slow
def test_studies(data: Path, cheap: None, monkeypatch: pytest.MonkeyPatch) -> None:
    small = {"paper_s": partial(make_mc3, "s", learners=["lda", "knn"])}
    sizes = {"DROPPED": (0, 2), "PERCENTS": (50, 75), "ITERATIONS": (1, 2)}
    for name, value in (sizes | {"MODELS": small, "PAPER": small}).items():
        monkeypatch.setattr(studies, name, value)
    monkeypatch.setattr(studies, "LEARNERS", ("lda", "knn"))
    monkeypatch.setitem(paper.SWEEP, "repeats", 2)
    text, records = run_twice(data, "studies")
    auc = records.groupby("method")["hard_auc"].mean()
    assert auc["features/paper_s/0"] > 0.9 > 0.75 > auc["features/paper_s/2"]
    assert f"| 50 | {auc[['size/paper_s/50/0', 'size/paper_s/50/1']].mean():.3f} |" in text
    assert f"| lda | {auc['without/paper_s/lda'] - auc['without/paper_s/none']:.3f} |" in text
    assert "Not run yet" not in text
    assert (data.parent / "out" / "paper-studies.png").stat().st_size > 5000


@pytest.mark.parametrize("flags", [["--methods", "stack"], ["--sets", "nothing"]])
def test_unknown_names_are_refused(data: Path, flags: list[str], capsys: Any) -> None:
    with pytest.raises(SystemExit):
        main(["paper", "table1", *flags])
    assert flags[1] in capsys.readouterr().err


def test_openml_is_asked_once_and_kept_apart(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    asked = []

    def fetch(data_id: int, **_: Any) -> tuple[pd.DataFrame, pd.Series]:
        asked.append(data_id)
        X = pd.DataFrame({"patient_nbr": range(90), "admission_type_id": [1, 2, 3] * 30})
        X["race"] = pd.Categorical(["a", None] * 45)
        return X, pd.Series(["<30", ">30", "NO"] * 30, dtype="category")

    monkeypatch.setattr(openml, "fetch_openml", fetch)
    for _ in range(2):
        main(
            [
                *[
                    "paper",
                    "table1",
                    "--openml",
                    "--sets",
                    "diabetes",
                    "--methods",
                    "tree",
                    "--out",
                ],
                str(tmp_path),
            ]
        )
    X, y = read_table(tmp_path / "openml" / "diabetes.parquet")
    assert asked == [4541]
    assert list(X.select_dtypes(exclude="number")) == list(X) == ["admission_type_id", "race"]
    assert list(y[:3]) == [1, 1, 0]
    assert len(list((tmp_path / "openml").glob("scores*.jsonl"))) == 1
