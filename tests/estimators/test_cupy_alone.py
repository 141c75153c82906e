"""A machine with CuPy, and none of the other optional libraries."""

import contextlib

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import doctor
from tests.gpu_support.cuml_standin import imported_as
from tests.helpers import blobs

ABSENT = ("cuml", "cudf", "xgboost", "dask", "distributed")


@pytest.fixture
def alone(standin):
    with contextlib.ExitStack() as stack:
        for name in ABSENT:
            stack.enter_context(imported_as(name, None))
        yield


def test_fit_predict_save_and_load(alone, tmp_path):
    X, y = blobs(500)
    X = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(list("abcde"))[np.arange(500) % 5])
    X.loc[::9, "x1"] = np.nan
    tune = {"mlp": {"max_iter": [1], "hidden_layer_sizes": [8]}, "boosting": {"max_iter": [4]}}
    tune |= {"extra_boosting": tune["boosting"]}
    tune |= {"kernel": {"n_components": [20]}, "forest": {"n_estimators": [3]}}
    model = MC3RClassifier(["default", "forest"], tune=tune, cv=2, max_levels=2, device="cuda")
    expected = model.fit(X, y).learner_proba(X)
    board = model.leaderboard().set_index("learner")
    assert set(board["engine"]["boosting"]) == {"native"}
    assert set(board["device"]["mlp"]) == {"cuda"}
    model.save(tmp_path / "model.mc3", keep_rows=True)
    for device in ("cuda", "cpu"):
        with imported_as("cupy", None) if device == "cpu" else contextlib.nullcontext():
            found = load(tmp_path / "model.mc3", device).learner_proba(X)
        for key, proba in expected.items():
            np.testing.assert_allclose(found[key], proba, atol=1e-4, err_msg=str(key))


@pytest.mark.slow
def test_doctor_passes_and_says_what_runs_on_the_host(alone, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "check_kernels", lambda xp: {})
    monkeypatch.setattr(doctor, "run_self_test", lambda learner: None)
    assert doctor.run() == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["forest", "sklearn", "cpu"] in lines and ["boosting", "native", "cuda"] in lines
