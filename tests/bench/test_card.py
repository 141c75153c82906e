"""`python -m bench.card`, at a tiny size. No time is asserted."""

import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bench.card import bandwidth, boosters, isolation, steps
from bench.runner import main
from bench.suites import boosters as rounds
from bench.suites import kernels, speed
from bench.synthetic import generate_rules
from mc3_gpu._device import kernels as sources


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In this process, where the stand-in is."""
    monkeypatch.setattr(
        isolation, "in_own_process", lambda step, seconds: isolation.catch_failure(step)
    )

    def run(*arguments):
        status = main(["card", "--rows", "200", "--out", str(tmp_path), *arguments])
        found = json.loads((tmp_path / "card.json").read_text())
        return status, found["steps"], (tmp_path / "card.md").read_text()

    return run


@pytest.mark.slow
def test_the_whole_command(cupy, xgboost, run, monkeypatch):
    def quick(*case, build=speed.build):
        tune = {
            "mlp": {"max_iter": [1], "hidden_layer_sizes": [8]},
            "kernel": {"n_components": [20]},
        }
        tune |= {name: {"max_iter": [4]} for name in ("boosting", "extra_boosting")}
        model = build(*case).set_params(cv=2, max_levels=1)
        return model.set_params(tune=tune) if model.learners == "default" else model

    monkeypatch.setattr(speed, "build", quick)
    monkeypatch.setattr(speed, "warm_up", lambda method, device: None)
    monkeypatch.setattr(steps.doctor, "check_kernels", lambda xp: {})  # tests/ops runs it
    monkeypatch.setattr(steps, "COMPARED_ROWS", {"susy": 5000})
    monkeypatch.setattr(steps, "cuml_problem", lambda: "cuML is not installed")
    monkeypatch.setattr(bandwidth, "EFFORT", kernels.Effort(20_000, 1e5, 1, 32, 0))
    monkeypatch.setattr(bandwidth, "SHAPES", {"three": (2, 3)})
    monkeypatch.setattr(bandwidth, "REFERENCES", 100)
    monkeypatch.setattr(bandwidth, "BOOSTED_ROWS", 200)
    monkeypatch.setattr(boosters, "ROUNDS", (4, 8))
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None, raising=False)
    status, found, table = run()
    assert status == 0, table
    assert [step["kind"] for step in found[:3]] == ["checks", "kernels", "agreement"]
    assert [s["title"] for s in found if s["status"] != "ok"] == [
        f"{method} cuml on cuda, 200 rows" for method in ("MC3-S", "stacking")
    ]
    timed = {line["kernel"].split("_")[0] for line in found[1]["kernels"]} | {"pair"}
    assert {path.stem.split("_")[0] for path in sources.source_directory().glob("*.cu")} <= timed
    for row in ("| MC3-R default | cuda | 200 |", "| adam | copy |", "| mlp | cuda |", "| susy |"):
        assert row in table
    raced = [s["engine"] for s in found if s["kind"] == "race"]
    assert raced == ["native", "xgboost", "lightgbm"] and "| MC3-R rapids | cpu | 200 |" in table
    assert cupy.cuda.runtime.getDeviceProperties(0)["name"].decode() in table


def test_a_step_that_fails_is_recorded_and_the_rest_go_on(standin, run, monkeypatch, tmp_path):
    def last():
        return {"saved_before": len(json.loads((tmp_path / "card.json").read_text())["steps"])}

    monkeypatch.setattr(steps.doctor, "checks", lambda: [("kernel adam", "FAILED: off by 1")])
    plan = [
        ("Checks", "checks", steps.run_self_tests),
        ("A", "fit", lambda: 1 / 0),
        ("B", "fit", last),
    ]
    monkeypatch.setattr(steps, "list_steps", lambda sizes: [steps.Step(*step) for step in plan])
    status, found, table = run()
    assert (status, found[2]["status"], found[2]["saved_before"]) == (1, "ok", 2)
    assert "- A: failed (ZeroDivisionError" in table and "kernel adam FAILED: off by 1" in table
    status, found, _ = run("--minutes", "1e-12")
    assert (status, {step["status"] for step in found}) == (0, {"skipped"})


@pytest.mark.parametrize(
    ("step", "seconds", "expected"),
    [
        (functools.partial(dict, answer=42), 120, {"status": "ok", "answer": 42}),
        (functools.partial(os._exit, 9), 120, {"reason": "its process ended with status 9"}),
        (functools.partial(time.sleep, 600), 0.1, {"status": "unfinished"}),
    ],
)
def test_a_step_s_process_may_answer_die_or_hang(step, seconds, expected):
    assert isolation.run_step(step, seconds).items() >= expected.items()


@pytest.mark.slow
def test_without_a_gpu_it_says_so(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "bench.card", "--out", tmp_path / "out"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 2 and "Traceback" not in result.stdout
    assert result.stdout.splitlines()[-1].startswith("No GPU was found: ")
    assert not (tmp_path / "out").exists()


def test_the_boosters_end_near_each_other(cupy, xgboost, monkeypatch):
    monkeypatch.setattr(rounds, "TEST_ROWS", 2000)
    assert rounds.measure("generated_susy", 2000, seeds=1)["loss_ratio"] == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.slow
def test_a_round_trip(cupy, tmp_path, capsys):
    X, y = generate_rules(200)
    X.iloc[:, 10:14].assign(target=y).to_parquet(tmp_path / "rules.parquet")
    assert main(["round-trip", str(tmp_path / "rules.parquet")]) == 0
    assert "rules: 150 training rows" in capsys.readouterr().out
