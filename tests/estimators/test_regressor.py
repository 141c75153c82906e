"""`MC3Regressor` from end to end, against scikit-learn's contract and its metrics."""

import decimal
import pickle
import time
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from mc3_gpu import FromColumns, MC3RClassifier, MC3Regressor
from tests.estimators.test_contract import EXPECTED_FAILURES
from tests.helpers import flats, quick_regressor, reloaded

SMALL = {"boosting": {"max_iter": [30]}}
METRICS = {
    "neg_root_mean_squared_error": metrics.root_mean_squared_error,
    "neg_mean_absolute_error": metrics.mean_absolute_error,
    "neg_root_mean_squared_log_error": metrics.root_mean_squared_log_error,
    "neg_mean_absolute_percentage_error": metrics.mean_absolute_percentage_error,
}


class Spy(RegressorMixin, BaseEstimator):
    """A linear model of `area` that records the rows of each fit and of its first prediction."""

    calls: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None):
        self.model_ = LinearRegression().fit(X[["area"]], y, sample_weight)
        Spy.calls.append(call := {"train": X})
        self.call_ = call
        return self

    def predict(self, X):
        self.call_.setdefault("test", X)
        return self.model_.predict(X[["area"]])


class Sleeper(LinearRegression):
    def fit(self, X, y):
        time.sleep(2)
        return super().fit(X, y)


def spied(X, y, groups=None, **params):
    Spy.calls.clear()
    return quick_regressor([("spy", Spy(), "table")], **params).fit(X, y, groups=groups), Spy.calls


@pytest.fixture(scope="module")
def model():
    return quick_regressor(["linear", "boosting"], tune=SMALL, max_levels=2).fit(*flats())


@parametrize_with_checks(
    [MC3Regressor(["linear", "knn"], cv=3, tune=False, max_levels=2, n_jobs=1)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_predicts_about_as_well_as_the_true_formula(model):
    X, y = flats(2000, seed=1)
    truth = 300 + X["area"] * np.where(X["district"] == "centre", 18, 12)
    assert model.score(X, y) == pytest.approx(metrics.r2_score(y, model.predict(X)))
    assert model.score(X, y) > metrics.r2_score(y, truth) - 0.03
    lower, upper = model.predict_interval(X, 0.8).T
    assert 0.75 < ((lower <= y) & (y <= upper)).mean() < 0.86
    assert (lower <= model.predict(X)).all() and (model.predict(X) <= upper).all()


@pytest.mark.parametrize("scoring", METRICS)
def test_scores_are_those_of_scikit_learn_in_the_unit_of_y(scoring):
    (X, y), (X_test, y_test), metric = flats(), flats(seed=1), METRICS[scoring]
    w = np.arange(len(y)) % 4 * 10.0
    reg = quick_regressor(scoring=scoring).fit(X, y, w)
    board = reg.leaderboard(X_test, y_test).set_index("learner")
    expected = {
        "score": -metric(y, reg.oof_prediction_, sample_weight=w),
        "mae": metrics.mean_absolute_error(y, reg.oof_prediction_, sample_weight=w),
        "test_score": -metric(y_test, reg.predict(X_test)),
        "test_rmse": metrics.root_mean_squared_error(y_test, reg.predict(X_test)),
        "test_r2": reg.score(X_test, y_test),
    }
    assert board.loc["ensemble", list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert board.loc["linear", list(expected)].to_dict() == pytest.approx(expected, rel=0.05)
    assert reg.oof_score_ == board.loc["ensemble", "score"]


def test_rows_of_weight_zero_change_nothing_and_get_predictions():
    X, y = flats()
    used = np.arange(len(y)) % 3 > 0
    reg = quick_regressor().fit(X, y.where(used, 1e9), used * 1.0)
    assert_allclose(reg.predict(X), quick_regressor().fit(X[used], y[used]).predict(X), rtol=1e-4)
    assert_allclose(reg.oof_prediction_[~used], reg.predict(X[~used]), rtol=1e-5)


@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-3, 1e6)])
def test_another_unit_gives_the_same_model(factor, shift):
    X, y = flats()
    plain, other = (quick_regressor().fit(X, each) for each in (y, y * factor + shift))
    assert_allclose((other.predict(X) - shift) / factor, plain.predict(X), rtol=1e-4)
    assert_allclose((other.oof_prediction_ - shift) / factor, plain.oof_prediction_, rtol=1e-4)


def test_no_group_crosses_a_fold():
    X, y = flats()
    _, calls = spied(X.assign(house=(house := X.index // 5)), y, groups=house)
    assert len(calls) == 3
    assert not any(set(call["train"]["house"]) & set(call["test"]["house"]) for call in calls)


@pytest.mark.parametrize(
    "params", [{"time": "day", "horizon": 3}, {"cv": TimeSeriesSplit(3, gap=30)}]
)
def test_folds_in_time_order_train_on_the_past_and_are_refitted(params):
    X, y = flats()
    reg, (*folds, refit) = spied(X := X.assign(day=X.index // 10), y, **params)
    assert all(f["train"]["day"].max() + 3 <= f["test"]["day"].min() for f in folds) and folds
    assert len(refit["train"]) == len(X)
    assert_array_equal(np.isnan(reg.oof_prediction_), reg.folds_ < 0)
    assert np.isnan(reg.oof_prediction_[0]) and np.isfinite(reg.predict_interval(X)).all()


def test_refit_trains_once_more_on_all_rows_and_keeps_the_out_of_fold_values():
    X, y = flats()
    reg, calls = spied(X, y, refit=True)
    assert len(calls[-1]["train"]) == len(X)
    assert_array_equal(reg.oof_prediction_, spied(X, y)[0].oof_prediction_)


@pytest.mark.parametrize("scoring", list(METRICS)[:3])
def test_a_monotonic_constraint_holds_against_the_data(scoring):
    X, y = flats()
    y = y + 300 * np.sin(X["area"] / 4)
    grid = X.iloc[np.repeat([0, 1, 2], 50)].assign(area=np.tile(np.linspace(20, 140, 50), 3))
    free, held = (
        np.diff(reg.fit(X, y).predict(grid).reshape(3, 50))
        for signs in (None, {"area": 1})
        for reg in [quick_regressor(["boosting"], tune=SMALL, scoring=scoring, monotonic_cst=signs)]
    )
    assert free.min() < 0 <= held.min() < held.max()


def test_a_time_limit_that_no_learner_meets_is_an_error():
    with pytest.raises(TimeoutError):
        quick_regressor(time_limit=1e-9).fit(*flats())


@pytest.mark.slow
def test_a_time_limit_keeps_the_finished_learners():
    X, y = flats()
    with pytest.warns(UserWarning, match="time"):
        reg = quick_regressor(["linear", ("slow", Sleeper())], time_limit=1.5).fit(X, y)
    assert_allclose(reg.predict_interval(X), quick_regressor().fit(X, y).predict_interval(X))


def test_a_checkpoint_resumes_its_own_fit_and_refuses_another_target(tmp_path):
    X, y = flats()
    first = spied(X, y, checkpoint=tmp_path)[0]
    second, calls = spied(X, y, checkpoint=tmp_path)
    assert not calls
    assert_array_equal(second.predict_interval(X), first.predict_interval(X))
    with pytest.raises(ValueError, match="checkpoint"):
        spied(X, y + (X.index == 7), checkpoint=tmp_path)


@pytest.mark.slow
def test_dask_fits_the_same_model_and_predicts_lazily(model):
    distributed, frames = map(pytest.importorskip, ("dask.distributed", "dask.dataframe"))
    X, y = flats()
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None) as client:
        reg = MC3Regressor(**model.get_params() | {"client": client}).fit(X, y)
        assert_allclose(reg.oof_prediction_, model.oof_prediction_, rtol=1e-5)
        lazy = frames.from_pandas(X, npartitions=3)
        assert_allclose(reg.predict(lazy).compute(), model.predict(X), rtol=1e-5)
        bounds = reg.predict_interval(lazy, 0.5).compute()
    assert list(bounds) == ["lower", "upper"]
    assert_allclose(bounds, model.predict_interval(X, 0.5), rtol=1e-5)


@pytest.mark.slow
def test_a_gpu_agrees_with_the_cpu_and_keeps_arrays_on_the_device(cupy):
    X, y = flats()
    X = X[["area", "floor"]].to_numpy()
    weights = np.arange(len(y)) % 5
    cpu = quick_regressor().fit(X, y, weights)
    gpu = quick_regressor(device="cuda").fit(cupy.asarray(X), cupy.asarray(y.to_numpy()), weights)
    assert_allclose(gpu.oof_prediction_.get(), cpu.oof_prediction_, rtol=1e-3)
    assert_allclose(gpu.predict(cupy.asarray(X)).get(), cpu.predict(X), rtol=1e-3)
    bounds = gpu.predict_interval(cupy.asarray(X)).get()
    for device in ("cpu", "cuda"):
        assert_allclose(reloaded(gpu, device=device).predict_interval(X), bounds, rtol=1e-3)


def test_extend_gives_what_one_fit_of_all_the_learners_gives():
    X, y = flats()
    both = quick_regressor(["linear", "boosting"], tune=SMALL).fit(X, y)
    reg = reloaded(quick_regressor(["boosting"], tune=SMALL).fit(X, y))
    with pytest.raises(ValueError, match="y differs"):
        reg.extend(["linear"], X, y + 0.01)
    with pytest.raises(ValueError, match="another loss"):
        reloaded(reg).set_params(scoring="neg_mean_absolute_error").extend(["linear"], X, y)
    reg.extend(["linear"], X, y)
    assert_allclose(reg.predict(X), both.predict(X), rtol=1e-3)
    assert_allclose(reg.predict_interval(X), both.predict_interval(X), rtol=1e-3)


def test_an_external_model_joins_the_blend_unless_it_was_fitted_in_sample():
    X, y = flats()
    y, numbers = y + np.random.default_rng(1).normal(0, 150, len(y)), pd.get_dummies(X)
    forest = RandomForestRegressor(20, min_samples_leaf=3, random_state=0)
    reg, given = quick_regressor().fit(X, y), [("given", FromColumns("p"))]
    with pytest.raises(ValueError, match="fitted in sample"):
        reg.extend(given, X.assign(p=forest.fit(numbers, y).predict(numbers)), y)
    oof = cross_val_predict(forest, numbers, y, cv=3)
    board = reg.extend(given, X.assign(p=oof), y).leaderboard().set_index("learner")
    assert board.loc["given", "rmse"] == pytest.approx(
        metrics.root_mean_squared_error(y, oof), 0.01
    )
    moved = reloaded(reg).predict(X.assign(p=oof + 100)) - reg.predict(X.assign(p=oof))
    assert_allclose(moved, 100 * board.loc["given", "weight"], rtol=0.1)
    assert moved.min() > 5


@pytest.mark.parametrize("form", ["file", "pickle", pytest.param("skops", marks=pytest.mark.slow)])
def test_a_stored_model_answers_alike(model, form):
    if form == "skops":
        skops = pytest.importorskip("skops.io")
        copy = skops.loads(skops.dumps(model), trusted=["mc3_gpu.MC3Regressor"])
    else:
        copy = reloaded(model) if form == "file" else pickle.loads(pickle.dumps(model))
    X, _ = flats(seed=1)
    assert_allclose(copy.predict(X), model.predict(X), rtol=1e-5)
    assert_allclose(copy.predict_interval(X), model.predict_interval(X), rtol=1e-5)
    assert_array_equal(copy.oof_prediction_, model.oof_prediction_)
    assert copy.leaderboard()["score"].equals(model.leaderboard()["score"])


def test_what_only_classes_have_is_absent(model):
    absent = ["predict_proba", "predict_set", "recalibrate", "threshold_", "classes_", "from_paper"]
    absent += ["class_weight", "decision", "protocol", "oof_proba_", "learner_proba"]
    assert [name for name in absent if hasattr(model, name)] == []
    assert "a numeric target" in model._repr_html_()
    assert MC3Regressor.preset("best", cv=4).get_params()["learners"] == "best"
    with pytest.raises(ValueError, match="'fast', 'default', 'best'"):
        MC3Regressor.preset("rapids")


@pytest.mark.parametrize(
    "convert",
    [list, pd.Categorical, lambda y: y.astype("Int64"), lambda y: y.map(decimal.Decimal)],
    ids=["list", "categorical", "nullable", "decimal"],
)
def test_numbers_of_any_type_are_a_target(convert):
    X, y = flats(100)
    y = y.round()
    expected = quick_regressor().fit(X, y).predict(X)
    assert_array_equal(quick_regressor().fit(X, convert(y)).predict(X), expected)


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (lambda y: y.astype(str), {}, "needs numbers.*MC3RClassifier"),
        (lambda y: [*y[1:], "ask"], {}, "'ask'"),
        (lambda y: pd.to_timedelta(y, "D"), {}, "durations"),
        (lambda y: y * 0 + 4, {}, "constant"),
        (lambda y: y.mask(y.index == 3), {}, "NaN.*position 3"),
        (lambda y: y.astype("Float64").mask(y.index == 3), {}, "NaN.*position 3"),
        (lambda y: y.mask(y.index == 3, np.inf), {}, "infinity.*position 3"),
        (lambda y: y[::-1], {}, "different orders"),
        (lambda y: np.c_[y, y], {}, "one model for each"),
        (lambda y: y - 1000, {"scoring": "neg_mean_squared_log_error"}, "negative"),
        (lambda y: y, {"scoring": "roc_auc"}, "cannot score a number"),
        (lambda y: y, {"learners": ["logistic"]}, "'logistic'.*linear"),
        (lambda y: y, {"learners": [("given", FromColumns([0, 2]))]}, "one column"),
    ],
)
def test_a_bad_target_or_parameter_is_explained(change, params, message):
    X, y = flats(60)
    with pytest.raises(ValueError, match=message):
        quick_regressor(**params).fit(X, change(y))


def test_a_classifier_points_to_the_regressor():
    with pytest.raises(ValueError, match="MC3Regressor"):
        MC3RClassifier().fit(*flats(60))
