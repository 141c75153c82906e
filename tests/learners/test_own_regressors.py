"""Users' own regressors, and predictions that were computed elsewhere."""

from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from mc3_gpu._learners.precomputed import Given
from mc3_gpu._learners.user import UserLearner
from mc3_gpu._target import Numbers
from tests.learners.regression_samples import decode, fit_once, make_set, make_table, split

X, VALUES, SIGNAL = make_table()
COUNTS = np.random.default_rng(0).poisson(np.exp(X[:, 0])).astype(float)


@pytest.mark.parametrize(
    ("estimator", "values"),
    [(PoissonRegressor(), COUNTS), (SVR(C=3), VALUES), (Ridge(), VALUES + 1e9)],
)
def test_a_regressor_learns_the_target_in_the_users_unit(estimator, values):
    weights = np.tile([0.5, 1.5], 300)
    data = make_set(X, values, weights=weights)
    table = X.astype(np.float64)
    data.features.table_scaled = table  # in float32, scikit-learn would round the target as well
    fit = fit_once(UserLearner("own", estimator, target=data.target), data)
    expected = estimator.fit(table[:400], values[:400], weights[:400]).predict(table[400:])
    for output in (fit.held_out, fit.model.predict(data.features.take(split(data).test))):
        np.testing.assert_allclose(decode(data, output), expected, rtol=0, atol=5e-3)


def test_under_log_error_a_regressor_learns_the_logarithm():
    target = Numbers.fit(COUNTS, None, "neg_mean_squared_log_error")
    data = replace(make_set(X, COUNTS), target=target, host_y=target.encode(COUNTS))
    fit = fit_once(UserLearner("own", Ridge(), target=target), data)
    expected = np.expm1(Ridge().fit(X[:400], np.log1p(COUNTS[:400])).predict(X[400:]))
    np.testing.assert_allclose(decode(data, fit.held_out), expected, atol=1e-4)


def test_a_booster_stops_early_and_is_refitted_for_as_many_rounds():
    data = make_set(X, VALUES)
    booster = LGBMRegressor(n_estimators=500, early_stopping_rounds=3, verbosity=-1, n_jobs=1)
    learner = UserLearner("own", booster, target=data.target)
    fit = fit_once(learner, data)
    rounds = fit.model.estimator.best_iteration_
    assert 5 < rounds < 200 and np.std(decode(data, fit.held_out) - SIGNAL[400:]) < 1.2
    assert learner.make_refit_params({}, [fit.model], None, 0.85)["n_estimators"] == rounds


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC(), StandardScaler()])
def test_what_is_no_regressor_is_refused(estimator):
    with pytest.raises(TypeError, match="'own' is not a regressor"):
        UserLearner("own", estimator, target=Numbers())


def test_given_predictions_are_in_the_users_unit_and_must_be_finite():
    data = make_set(X, VALUES)
    model, columns = Given([1], ["other"], data.target), np.float32(np.c_[X[:, 0], SIGNAL])
    output = model.predict(replace(data.features, precomputed=columns))
    np.testing.assert_allclose(decode(data, output), SIGNAL, atol=1e-4)
    columns[3, 1] = np.nan
    with pytest.raises(ValueError, match=r"FromColumns\(\['other'\]\) finds a missing"):
        model.predict(replace(data.features, precomputed=columns))
