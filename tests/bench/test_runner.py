"""The runner of `python -m bench`, and its data folder."""

import argparse
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pytest

from bench import ROOT, UsageError, runner
from bench.datasets import DATA_VARIABLE, find_table, holdout_split
from bench.suites import distill


@pytest.mark.parametrize("suite", runner.list_suites())
def test_every_suite_imports_and_has_help(suite, capsys):
    with pytest.raises(SystemExit, match="0"):
        runner.main([suite, "--help"])
    assert runner.list_suites()[suite].splitlines()[0] in capsys.readouterr().out


def test_a_function_s_parameters_become_options():
    def run(
        kind: Literal["a", "b"],
        rows: Sequence[int] = (1,),
        params: Mapping[str, Any] = {},
        no_fit: bool = False,
        out: Path = Path(),
    ): ...

    runner.add_options(parser := argparse.ArgumentParser(), run)
    found = vars(parser.parse_args(["b", "--rows", "2", "3", "--params", '{"cv":3}', "--no-fit"]))
    expected = {"kind": "b", "rows": [2, 3], "params": {"cv": 3}, "no_fit": True, "out": Path()}
    assert found == expected | {"function": run}
    with pytest.raises(SystemExit):
        parser.parse_args(["c"])


def test_a_table_is_found_by_its_name_unless_two_share_it(tmp_path, monkeypatch):
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))
    frame = pd.DataFrame({"x": range(40), "is_test": False, "label": ["no", "yes"] * 20})
    for name in ("a/one", "a/two", "b/two"):
        (path := tmp_path / f"{name}.csv").parent.mkdir(exist_ok=True)
        frame.to_csv(path, index=False)
    assert find_table("b/two") == find_table(str(path)) == path
    split = holdout_split("one", rows=100, test_rows=4)
    assert (split.X_train.shape, split.X_test.shape) == ((30, 1), (4, 1))
    assert list(split.y_train) == list(split.X_train["x"] % 2)
    for name, message in (("two", "name its folder"), ("three", "--data")):
        with pytest.raises(UsageError, match=message):
            find_table(name)


def test_another_version_is_imported_in_place_of_the_checkout(tmp_path):
    (tmp_path / "mc3_gpu").mkdir()
    (tmp_path / "mc3_gpu" / "__init__.py").write_text("raise SystemExit('the other version')")
    command = [sys.executable, "-m", "bench", "distill", "table", "--package", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.stderr.strip() == "the other version"
    with pytest.raises(UsageError, match="neither a git revision"):
        runner.find_package(str(tmp_path / "absent"))


def test_the_distilled_model_s_loss_is_divided_by_its_own_ensemble_s():
    losses = {"a": (0.2, 0.4), "b": (0.4, 0.2), "c": (0.1, 0.8)}
    rows = {
        (name, model): {"log_loss": loss}
        for name in losses
        for model, loss in zip(("ensemble", "distilled"), losses[name], strict=True)
    }
    found = distill.summarise(pd.DataFrame.from_dict(rows, orient="index"))["distilled"]
    assert found["log_loss_ratio"].to_dict() == pytest.approx({"median": 2, "min": 0.5, "max": 8})
