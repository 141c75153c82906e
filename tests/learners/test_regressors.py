"""The built-in learners of a number on the CPU, against scikit-learn and known answers."""

import time

import numpy as np
import pytest
from sklearn import ensemble, kernel_ridge, linear_model, neighbors, neural_network
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from mc3_gpu._learners import native
from mc3_gpu._learners.base import TRAINING_LENGTH
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import REGRESSORS, get_learner_class
from mc3_gpu._learners.models import average_models
from mc3_gpu._learners.native import linear
from mc3_gpu._learners.native.generative import Prior
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._target import Numbers
from mc3_gpu._utils.serializable import decode as from_json
from mc3_gpu._utils.serializable import encode as to_json
from tests.learners.regression_samples import decode, fit_once, make_set, make_table, split

X, VALUES, SIGNAL = make_table()
TRAIN, TEST = slice(400), slice(400, None)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 1.8, len(X))
LOSSES = ("squared", "absolute")
BOOSTERS = (REGRESSORS["boosting"](), native.BoostingRegressor())


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("solver", ["closed form", "L-BFGS", "sklearn"])
@pytest.mark.parametrize("alpha", [0.1, 300.0])
def test_ridge_is_scikit_learns(solver, alpha, monkeypatch):
    if solver == "L-BFGS":
        monkeypatch.setattr(linear, "MAX_WHITENED_COLUMNS", 2)
    table = np.c_[X, X[:, 0], X[:, 1] > 0, X[:, 1] <= 0].astype(np.float32)  # collinear
    data = make_set(table, VALUES, weights=WEIGHTS)
    fit = fit_once("linear", data, "sklearn" if solver == "sklearn" else "auto", alpha=alpha)
    ridge = linear_model.Ridge(alpha).fit(
        np.float64(table[TRAIN]), VALUES[TRAIN], data.weights[TRAIN]
    )
    atol = 5e-3 if solver == "L-BFGS" else 1e-4
    np.testing.assert_allclose(decode(data, fit.held_out), ridge.predict(table[TEST]), atol=atol)


@pytest.mark.parametrize(
    ("name", "engine"), [("linear", "auto"), ("linear", "sklearn"), ("sparse", "auto")]
)
def test_linear_models_under_absolute_error_are_near_median_regression(name, engine):
    data = make_set(X, VALUES, "absolute", WEIGHTS)
    ours = decode(data, fit_once(name, data, engine, alpha=0.01).held_out)
    median, mean = (
        model.fit(X[TRAIN], VALUES[TRAIN], WEIGHTS[TRAIN]).predict(X[TEST])
        for model in (linear_model.QuantileRegressor(alpha=0), linear_model.LinearRegression())
    )
    assert rmse(ours, median) < rmse(mean, median) / 2


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
def test_neighbours_are_scikit_learns(weighting):
    data = make_set(X, VALUES)
    theirs = neighbors.KNeighborsRegressor(7, weights=weighting).fit(X[TRAIN], VALUES[TRAIN])
    ours = decode(data, fit_once("knn", data, n_neighbors=7, weights=weighting).held_out)
    np.testing.assert_allclose(ours, theirs.predict(X[TEST]), atol=1e-4)


@pytest.mark.parametrize("k", [1, 6, 7])
def test_neighbours_take_the_median_under_absolute_error(k):
    data = make_set(X, VALUES, "absolute")
    near = neighbors.NearestNeighbors(n_neighbors=k).fit(X[TRAIN]).kneighbors(X[TEST])[1]
    ours = decode(data, fit_once("knn", data, n_neighbors=k).held_out)
    np.testing.assert_allclose(ours, np.median(VALUES[near], axis=1), atol=1e-4)


COUNTERPARTS = {
    "additive": make_pipeline(SplineTransformer(degree=1), linear_model.Ridge(0.1)),
    "kernel": kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.125),
    "mlp": neural_network.MLPRegressor(
        hidden_layer_sizes=(16, 16), learning_rate_init=0.01, random_state=0
    ),
    "sparse": linear_model.Ridge(32.0),
    "tree": ensemble.RandomForestRegressor(1, bootstrap=False, min_samples_leaf=5, random_state=0),
    "forest": ensemble.RandomForestRegressor(8, max_features=1, random_state=0),
    "extra_trees": ensemble.ExtraTreesRegressor(8, max_features=0.5, random_state=0),
    "boosting": ensemble.HistGradientBoostingRegressor(max_iter=40),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", COUNTERPARTS)
def test_error_is_that_of_scikit_learns_counterpart(name):
    data = make_set(X, VALUES)
    theirs = COUNTERPARTS[name].fit(X[TRAIN], data.host_y[TRAIN]).predict(X[TEST])
    ours, y = fit_once(name, data).held_out[:, 0], data.host_y[TEST]
    assert rmse(ours, y) < min(1.15 * rmse(theirs, y), 0.6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("learner", [*REGRESSORS, BOOSTERS[1]])
def test_a_model_repeats_its_held_out_predictions_when_saved_and_averaged(learner, loss):
    data = make_set(X, VALUES, loss, WEIGHTS)
    fit, rows = fit_once(learner, data), data.features.take(split(data).test)
    saved = from_json(to_json(fit.model, lambda other: {"other": other}), lambda _, other: other)
    for model in (fit.model, saved, average_models([saved, saved])):
        for part in (slice(None), slice(1)):
            output = model.predict(rows.take(part))
            np.testing.assert_allclose(
                decode(data, output), decode(data, fit.held_out[part]), atol=1e-4
            )


@pytest.mark.parametrize(
    "learner", ["linear", "additive", "kernel", "knn", "mlp", "sparse", *BOOSTERS, Prior()]
)
def test_the_loss_and_the_weights_decide_the_constant(learner):
    """Without a useful column, the answer is the weighted mean, or the weighted median."""
    values, weights = np.tile([0.0, 1.0, 10.0], 200), np.tile([1.0, 4.0, 2.0], 200)
    params = {"n_neighbors": 399} if learner == "knn" else {}
    for loss, expected in (("squared", 24 / 7), ("absolute", 1.0)):
        data = make_set(np.zeros_like(X), values, loss, weights)
        fit = fit_once(learner, data, **params)
        for output in (fit.held_out, fit.model.predict(data.features)):
            np.testing.assert_allclose(decode(data, output), expected, atol=0.25)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("learner", [native.Ridge.get_upper_level_learner(), "mlp", *BOOSTERS])
def test_an_upper_level_corrects_the_initial_scores(learner, loss):
    hidden = 10 * np.random.default_rng(2).normal(size=len(X))  # which no column explains
    data = make_set(X, VALUES + hidden, loss, initial=hidden + SIGNAL + 1 - 2 * X[:, 3])
    fit = fit_once(learner, data)
    assert rmse(decode(data, fit.held_out), (VALUES + hidden)[TEST]) < 1.3  # from 2.2; at best 1
    again = fit.model.predict(data.features.take(split(data).test))
    np.testing.assert_allclose(again, fit.held_out, atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", [name for name, cls in REGRESSORS.items() if cls.monotone])
def test_trees_keep_a_monotonic_constraint(name, loss):
    data = make_set(X, VALUES, loss)
    model = fit_once(name, data, monotonic_cst=[0, 0, 1, 0]).model
    table = np.repeat(X[:20], 30, axis=0)
    table[:, 2] = np.tile(np.linspace(-3, 3, 30), 20)
    steps = np.diff(model.predict(make_set(table, VALUES).features).reshape(20, 30))
    assert steps.min() >= -1e-6 and steps.max() > 0


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("learner", BOOSTERS)
def test_boosting_keeps_a_refits_length_and_a_deadline(learner, loss):
    data = make_set(X, VALUES, loss)
    assert fit_once(learner, data, **{TRAINING_LENGTH: 12}).length == 12
    hurried = fit_once(learner, data, budget=Budget(soft_deadline=time.time()))
    assert hurried.length < fit_once(learner, data).length


@pytest.mark.parametrize("learner", BOOSTERS)
def test_boosting_learns_both_a_long_tail_and_the_bulk_beside_it(learner):
    rare = X[:, 3] > 1.9
    values = SIGNAL + 3000 * rare
    data = make_set(np.c_[X[:, :3], rare].astype(np.float32), values)
    fit = fit_once(learner, data, max_iter=100, min_samples_leaf=3, max_features=1.0)
    assert rmse(decode(data, fit.held_out), values[TEST]) < SIGNAL.std() / 2


@pytest.mark.parametrize("name", ["tree", "forest", "extra_trees"])
def test_a_forests_memory_is_estimated(name):
    learner = REGRESSORS[name]()
    trees = fit_once(learner, make_set(X, VALUES)).model.fitted.estimators_
    states = [tree.tree_.__getstate__() for tree in trees]
    size = sum(state["nodes"].nbytes + state["values"].nbytes for state in states)
    estimate = learner.estimate_host_bytes(Shape(400, 4, 1), {"n_estimators": len(trees)}, 2)
    assert estimate == pytest.approx(size, rel=0.35)


def test_a_learner_of_the_other_kind_is_refused_with_the_alternatives():
    with pytest.raises(ValueError, match=r"'lda' predicts classes only.*'linear'.*regressor"):
        get_learner_class("lda", Numbers())
    with pytest.raises(ValueError, match=r"'linear' predicts numbers only.*'logistic'"):
        get_learner_class("linear")
