"""Prediction intervals: their coverage on new rows, and where they are wide."""

import numpy as np
import pytest

from mc3_gpu import MC3Regressor


def fit(X, y, sample_weight=None, **params):
    model = MC3Regressor.preset("fast", device="cpu", n_jobs=1, random_state=0, **params)
    return model.fit(X, y, sample_weight=sample_weight)


def find_covered(model, X, y, coverage=0.9):
    lower, upper = model.predict_interval(X, coverage).T
    return (lower <= y) & (y <= upper)


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error", "neg_mean_squared_log_error"])
def test_a_skewed_target_full_of_zeros_is_covered_in_each_third(scoring):
    rng, n = np.random.default_rng(0), 24_000
    X = rng.normal(size=(n, 3))
    y = (rng.normal(size=n) < X[:, 0]) * np.exp(3 + X[:, 1] / 2 + rng.normal(size=n))
    model, X, y = fit(X[:4000], y[:4000], scoring=scoring), X[4000:], y[4000:]
    covered, predicted = find_covered(model, X, y), model.predict(X)
    assert 0.88 <= covered.mean() <= 0.92
    assert min(third.mean() for third in np.array_split(covered[predicted.argsort()], 3)) >= 0.85
    nested = np.c_[model.predict_interval(X, 0.99), model.predict_interval(X, 0.5), predicted]
    assert (np.diff(nested[:, [0, 2, 4, 3, 1]]) >= 0).all() and nested.min() == 0


def test_intervals_are_wider_where_a_column_makes_the_target_noisier():
    rng, n = np.random.default_rng(0), 13_000
    X = rng.normal(size=(n, 3))
    y = X[:, 0] + np.where(noisy := X[:, 1] > 0, 1.0, 0.25) * rng.normal(size=n)
    model = fit(X[:3000], y[:3000])
    widths, covered = np.diff(model.predict_interval(X))[:, 0], find_covered(model, X, y)
    assert widths[noisy].mean() == pytest.approx(2 * 1.645, rel=0.15)
    assert widths[~noisy].mean() < 0.35 * widths[noisy].mean()
    assert min(covered[noisy].mean(), covered[~noisy].mean()) > 0.86


def test_a_coverage_that_the_rows_cannot_show_is_refused():
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = fit(X[:, :1], X.sum(axis=1))
    assert np.isfinite(model.predict_interval(X[:, :1], 0.95)).all()
    with pytest.raises(ValueError, match="needs 199 held-out rows"):
        model.predict_interval(X[:, :1], 0.99)
    with pytest.raises(ValueError, match="not a fraction"):
        model.predict_interval(X[:, :1], 90)


def test_a_table_without_a_usable_column_gets_the_quantiles_of_the_target():
    X, y = np.ones((2000, 2)), np.random.default_rng(0).normal(size=2000)
    assert np.allclose(fit(X, y).predict_interval(X), np.quantile(y, [0.05, 0.95]), atol=0.05)
