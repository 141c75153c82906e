"""Whole classifiers on cuML and XGBoost."""

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3RClassifier, MC3SClassifier, load
from tests.gpu_support.cuml_standin import imported_as
from tests.learners.cuml.samples import CUML_NAMES, table

QUICK = {"forest": {"n_estimators": [5]}, "knn": {"n_neighbors": [5, 15]}, "svm": {"C": [0.1, 1]}}
ON_CUML = {"device": "cuda", "engine": "cuml", "cv": 2, "selection": "all", "random_state": 0}


def messy_table(n_classes):
    X, y = table(260, n_classes, shift=3)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.loc[::7, "x4"] = np.nan
    frame["x5"] *= 1e6
    frame["colour"] = np.array(["red", "green", "blue", "grey"])[(y + (X[:, 3] > 0)) % 4]
    frame.loc[250:, "colour"] = "unseen"
    return frame, np.array(["ant", "bee", "cat"])[y]


def assert_same_without_a_gpu(model, X, path):
    expected, by_learner = model.predict_proba(X), model.learner_proba(X)
    model.save(path)
    with imported_as("cupy", None), imported_as("cuml", None), imported_as("xgboost", None):
        loaded = load(path, device="cpu")
        np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-5)
        for key, proba in loaded.learner_proba(X).items():
            np.testing.assert_allclose(proba, by_learner[key], atol=1e-4, err_msg=str(key))


def test_every_cuml_learner_through_two_levels_and_a_file(cuml, tmp_path):
    X, y = messy_table(3)
    model = MC3RClassifier(learners=list(CUML_NAMES), tune=QUICK, max_levels=2, **ON_CUML)
    model.set_params(combiner="vote").fit(X[:180], y[:180])
    board = model.leaderboard()[:-1]
    assert len(board) == 2 * len(CUML_NAMES)
    assert set(board["engine"]) == {"cuml"} and set(board["device"]) == {"cuda"}
    assert model.score(X[180:], y[180:]) > 0.85
    assert {name for _, name in model.learner_proba(X)} == set(CUML_NAMES)
    assert_same_without_a_gpu(model, X[180:], tmp_path / "model.mc3")


@pytest.mark.filterwarnings("ignore:engine=")  # for lda, where there is no cuML
@pytest.mark.parametrize("n_classes", [2, 3])
def test_xgboost_through_two_levels_and_a_file(xgboost, tmp_path, n_classes):
    X, y = messy_table(n_classes)
    model = MC3SClassifier(
        learners=["lda", "boosting"],
        tune={"boosting": {"max_iter": [12]}},
        combiner="vote",
        **ON_CUML,
    ).fit(X[:180], y[:180], sample_weight=1.0 + (y[:180] == "bee"))
    assert model.leaderboard()[:-1]["engine"].tolist() == ["native", "xgboost"] * 2
    assert model.score(X[180:], y[180:]) > 0.85
    assert_same_without_a_gpu(model, X[180:], tmp_path / "model.mc3")


def test_only_a_sample_returns_to_the_host(standin, cuml_standin, xgboost_standin, monkeypatch):
    for module in (
        "_method.views.search",
        "_after_fit.inspection.profile",
        "_after_fit.inspection.drift",
    ):
        monkeypatch.setattr(f"mc3_gpu.{module}.MAX_ROWS", 200)
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.seen_rows.MAX_ROWS", 200)
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.background.CANDIDATES", 200)
    monkeypatch.setattr("mc3_gpu._method.crossfit.blending.MAX_BLEND_ROWS", 200)
    monkeypatch.setattr("mc3_gpu._target.logit_blend.MAX_HOST_CELLS", 0)
    X, y = table(1000)
    X = standin.asarray(X)
    tune = QUICK | {"boosting": {"max_iter": [4]}}
    model = MC3SClassifier(learners=[*CUML_NAMES, "boosting"], tune=tune, **ON_CUML)
    proba = model.set_params(combiner="weighted").fit(X, y).predict_proba(X)
    assert isinstance(proba, standin.ndarray)
    assert [shape for shape in standin.counters.downloads if max(shape, default=0) >= 500] == []
