"""The method on a number: targets without signal, bias, and what works as for classes."""

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3Regressor

MAE, RMSLE = "neg_mean_absolute_error", "neg_root_mean_squared_log_error"


def make_model(**params):
    return MC3Regressor.preset("fast", device="cpu", n_jobs=1, random_state=0, **params)


def draw_claims(n, seed):
    """Return a table, a skewed target with many zeros, and that target's conditional mean."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    chance, size = 1 / (1 + np.exp(-1.5 * X[:, 0])), np.exp(4 + 0.6 * X[:, 1])
    return X, (rng.random(n) < chance) * size * rng.exponential(size=n), chance * size


def test_a_shuffled_target_ends_near_its_mean():
    (X, y, _), (X_test, y_test, _) = draw_claims(600, 0), draw_claims(5000, 1)
    predicted = make_model().fit(X, np.random.default_rng(0).permutation(y)).predict(X_test)
    y_test = np.random.default_rng(1).permutation(y_test)
    assert np.linalg.norm(predicted - y_test) < 1.01 * np.linalg.norm(y.mean() - y_test)


def test_each_loss_estimates_its_own_statistic_and_never_a_negative_one():
    (X, y, _), (X_test, y_test, mean) = draw_claims(3000, 0), draw_claims(5000, 1)
    squared = make_model().fit(X, y).predict(X_test)
    absolute, log = (make_model(scoring=s).fit(X, y).predict(X_test) for s in (MAE, RMSLE))
    assert squared.mean() == pytest.approx(mean.mean(), rel=0.1)
    assert np.log1p(log).mean() == pytest.approx(np.log1p(y_test).mean(), rel=0.05)
    assert np.abs(absolute - y_test).mean() < 0.92 * np.abs(squared - y_test).mean()
    assert min(squared.min(), absolute.min(), log.min()) >= 0


def test_a_ratio_and_a_category_of_many_values_are_learnt_from_derived_columns():
    rng, n = np.random.default_rng(0), 4000
    shop, (a, b) = rng.integers(300, size=n), np.exp(rng.normal(0, 2, (2, n)))
    y = rng.normal(size=300)[shop] + np.sin(np.log(a / b)) + rng.normal(0, 0.1, n)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "a": a, "b": b})
    predicted = make_model(learners=["boosting"]).fit(X[:3000], y[:3000]).predict(X[3000:])
    assert np.std(predicted - y[3000:]) < 0.3 * y.std()


def test_groups_stay_in_one_fold():
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    X, y = rng.normal(size=(60, 3))[groups], rng.normal(size=60)[groups]
    assert make_model().fit(X, y).oof_score_ > -0.5 * y.std()
    assert make_model().fit(X, y, groups=groups).oof_score_ < -0.9 * y.std()


def test_weights_move_the_mean():
    X, high = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600) % 2
    predicted = make_model().fit(X, 10.0 * high + X[:, 0], sample_weight=1 + 3 * high).predict(X)
    assert predicted.mean() == pytest.approx(8, abs=0.3)


def test_a_value_that_is_new_in_the_latest_rows_gets_its_effect():
    rng, day = np.random.default_rng(0), np.arange(2000)
    X = pd.DataFrame({"day": day, "x": rng.normal(size=2000)})
    X["new_plan"] = (day > 1900) & (rng.random(2000) < 0.5)
    y = X["x"] + 3 * X["new_plan"] + rng.normal(0, 0.5, 2000)
    model, later = make_model(time="day").fit(X, y), X[:200].assign(day=2001)
    effect = model.predict(later.assign(new_plan=True)) - model.predict(later)
    assert np.isnan(model.oof_prediction_[0])
    assert effect.mean() == pytest.approx(3, abs=0.5)


def test_the_preset_best_has_the_default_and_more_and_beats_a_plain_line():
    X = np.random.default_rng(0).normal(size=(150, 2))
    model = MC3Regressor("best", cv=2, max_levels=1, device="cpu", n_jobs=1, random_state=0)
    model.fit(X, y := X[:, 0] * X[:, 1])
    assert {"linear", "precise_mlp", "deep_boosting"} <= set(model.leaderboard()["learner"])
    assert model.oof_score_ > -0.5 * y.std()
