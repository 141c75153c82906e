"""Boosting with XGBoost."""

import pickle
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import log_loss

from mc3_gpu import MC3RClassifier
from mc3_gpu._learners.boosting import ROUNDS_PER_CHECK
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.cuml_engine import Absent, boosting, learner_problem
from mc3_gpu._learners.cuml_engine.boosting import Boosting
from mc3_gpu._learners.models import ResidualModel, softmax
from tests.learners.cuml.samples import first_fit, halves, table, training_set

pytestmark = pytest.mark.filterwarnings(r"error:(?s).*are not used")


def test_it_is_offered_without_cuml_and_pickles(xgboost):
    assert learner_problem("boosting") is None
    learner = pickle.loads(pickle.dumps(resolve_learner("boosting", "cuml", "cuda")))
    assert (learner.engine, learner.on_host) == ("xgboost", False)


def test_a_silent_fall_back_to_the_cpu_is_noticed(xgboost_standin, monkeypatch):
    monkeypatch.setattr(xgboost_standin.Booster, "reported_device", "cpu")
    assert "ran on 'cpu'" in learner_problem("boosting")
    assert resolve_learner("boosting", "cuml", "cuda").engine == "native"


def test_a_build_without_cuda_is_not_tried(xgboost_standin, monkeypatch):
    monkeypatch.setattr(xgboost_standin, "build_info", lambda: {"USE_CUDA": False})
    assert isinstance(learner_problem("boosting"), Absent)


@pytest.mark.parametrize("with_initial_scores", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_live_and_saved_trees_repeat_the_held_out_output(
    cupy, xgboost, n_classes, with_initial_scores
):
    X, y = table(400, n_classes, shift=1)
    y[::5] = 0
    rng = np.random.default_rng(0)
    X[:, 5] = y + 3 * rng.integers(3, size=400)
    X[300:310, 5] = 9  # a category that training never sees
    X[::7, 0] = X[::11, 5] = np.nan
    initial_scores = rng.normal(size=(400, n_classes)) if with_initial_scores else None
    device, host = (
        training_set(xp, X, y, 1.0 + y, (0,) * 5 + (10,), initial_scores) for xp in (cupy, np)
    )
    fit = first_fit(Boosting(), device, max_iter=30)
    expected = softmax(fit.held_out.get())
    assert np.mean(expected.argmax(axis=1) == y[200:]) > 0.7
    live = fit.model.predict(device.features.take(slice(200, None)))
    np.testing.assert_allclose(softmax(live.get()), expected, atol=1e-5)
    saved = (
        ResidualModel(fit.model.model.to_serializable())
        if with_initial_scores
        else fit.model.to_serializable()
    )
    on_host = saved.predict(host.features.take(slice(200, None)))
    np.testing.assert_allclose(softmax(on_host), expected, atol=1e-5)


def test_a_build_for_a_newer_driver_says_so(xgboost_standin, monkeypatch):
    build = {"USE_CUDA": True, "CUDA_VERSION": [13, 3]}
    monkeypatch.setattr(xgboost_standin, "build_info", lambda: build)
    assert "needs CUDA 13" in learner_problem("boosting")


def test_bins_are_found_once_and_a_sample_loses_no_category(standin, xgboost_standin, monkeypatch):
    monkeypatch.setattr(boosting, "MAX_EDGE_ROWS", 3)
    X, _ = table(600, 2, shift=0)
    X[:, 5] = np.arange(600) % 30
    data = training_set(standin, X, (X[:, 5] == 29).astype(np.int32), categories=(0,) * 5 + (30,))
    matrix = mock.Mock(wraps=xgboost_standin.QuantileDMatrix)
    monkeypatch.setattr(xgboost_standin, "QuantileDMatrix", matrix)
    [folds] = Boosting().group_folds(data, halves(600))
    grid = [{"max_iter": 12, "max_features": 1.0, "learning_rate": rate} for rate in (0.3, 0.5)]
    [[fit, _], _] = Boosting().fit(data, folds, grid, Budget())
    assert ["ref" in call.kwargs for call in matrix.call_args_list] == [False, True, True]
    assert np.array_equal(fit.held_out.get().argmax(axis=1), data.host_y[300:])


@pytest.mark.parametrize("change", [{"subsample": 0.5}, {"reg_alpha": 3.0}])
def test_each_regulariser_changes_the_trees(cupy, xgboost, change):
    data = training_set(cupy, *table(shift=3))
    plain, changed = (first_fit(Boosting(), data, max_iter=8, **p).held_out for p in ({}, change))
    assert float(abs(plain - changed).max()) > 0.05
    assert np.mean(changed.get().argmax(axis=1) == data.host_y[150:]) > 0.85


@pytest.mark.parametrize("signs", [[0, -1], {1: -1}, None])
def test_a_monotonic_constraint_holds(cupy, xgboost, signs):
    X, _ = table(600, 2, shift=0)
    y = (np.abs(X[:, 1]) > 0.7).astype(np.int32)
    fit = first_fit(Boosting(), training_set(cupy, X, y), max_iter=12, monotonic_cst=signs)
    X[:] = 0
    X[:, 1] = np.linspace(-2, 2, 600)
    steps = np.diff(fit.model.predict(training_set(cupy, X, y).features).get()[:, 1])
    assert steps.min() < 0
    assert (steps.max() <= 0) == (signs is not None)


def test_a_category_column_that_is_empty_in_the_fold(cupy, xgboost):
    X, y = table(shift=3)
    X[:150, 5], X[150:, 5] = np.nan, 1
    fit = first_fit(Boosting(), training_set(cupy, X, y, categories=(0,) * 5 + (4,)), max_iter=8)
    assert np.mean(fit.held_out.get().argmax(axis=1) == y[150:]) > 0.8


@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_adds_to_the_previous_levels_scores(cupy, xgboost, n_classes):
    X, y = table(300, n_classes, shift=0)
    initial_scores = 6 * np.eye(n_classes)[y]
    fit = first_fit(Boosting(), training_set(cupy, X, y, initial_scores=initial_scores), max_iter=8)
    assert log_loss(y[150:], softmax(fit.held_out.get())) < 0.01


def test_noise_stops_all_folds_early_and_together(cupy, xgboost):
    [fits] = Boosting().fit(training_set(cupy, *table(shift=0)), halves(300), [{}], Budget())
    [rounds] = {fit.model.fitted.num_boosted_rounds() for fit in fits}
    assert rounds <= 3 * ROUNDS_PER_CHECK


def test_a_fit_past_its_soft_deadline_returns_what_it_has(cupy, xgboost):
    data = training_set(cupy, *table())
    fit = first_fit(Boosting(), data, Budget(soft_deadline=0), max_leaf_nodes=None)
    assert fit.model.fitted.num_boosted_rounds() == ROUNDS_PER_CHECK


def test_only_scalars_return_to_the_host(standin, xgboost_standin):
    data = training_set(standin, *table())
    first_fit(Boosting(), data, max_iter=8).model.predict(data.features)
    assert set(standin.counters.downloads) == {()}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("engine", "extra_trees", "expected"),
    [("auto", False, "native"), ("cuml", False, "xgboost"), ("cuml", True, "native")],
)
def test_it_runs_only_if_asked_and_without_random_thresholds(
    xgboost, engine, extra_trees, expected
):
    tune = {"boosting": {"max_iter": [4], "extra_trees": [extra_trees]}}
    model = MC3RClassifier(
        ["boosting"], tune=tune, cv=2, max_levels=1, device="cuda", engine=engine
    )
    assert model.fit(*table(200)).leaderboard()[:-1]["engine"].tolist() == [expected]


@pytest.mark.parametrize(
    ("params", "depth"),
    [({"max_leaf_nodes": 2}, 1), ({"max_leaf_nodes": 8}, 4), ({"max_depth": 2}, 2)],
)
def test_leaves_become_a_depth(cupy, xgboost, params, depth):
    fit = first_fit(Boosting(), training_set(cupy, *table(2000, 2, shift=1)), max_iter=4, **params)
    lines = "".join(fit.model.fitted.get_dump()).splitlines()
    assert max(line.count("\t") for line in lines) == depth


def test_a_full_gpu_is_a_memory_error(standin, xgboost_standin, monkeypatch):
    message = "Memory allocation error on worker 0: cudaErrorMemoryAllocation: out of memory"
    full = mock.Mock(side_effect=xgboost_standin.core.XGBoostError(message))
    monkeypatch.setattr(xgboost_standin.Booster, "update", full)
    with pytest.raises(MemoryError, match="XGBoost"):
        first_fit(Boosting(), training_set(standin, *table()))
