"""The target of regression: its scale, its metrics and its blends, against plain formulas."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from sklearn import metrics

from mc3_gpu._target import Numbers, NumberScorer
from mc3_gpu._target.linear_blend import fit_convex_weights, fit_final_line
from mc3_gpu._target.metrics import EvaluationSet

RMSE, MAE, RMSLE = (
    f"neg_{name}_error" for name in ("root_mean_squared", "mean_absolute", "root_mean_squared_log")
)


def draw_claims(n=2000, seed=0):
    """Return a skewed target of which 40% is 0."""
    rng = np.random.default_rng(seed)
    return np.exp(rng.normal(5, 1.5, n)) * (rng.random(n) < 0.6)


@pytest.mark.parametrize(
    ("scoring", "loss"),
    [
        (RMSE, "squared"),
        ("r2", "squared"),
        (MAE, "absolute"),
        (metrics.make_scorer(metrics.mean_absolute_error, greater_is_better=False), "absolute"),
        ("neg_mean_squared_log_error", "log"),
    ],
)
def test_scoring_chooses_the_loss_and_its_best_constant(scoring, loss):
    values = draw_claims(2001)
    target = Numbers.fit(values, None, scoring)
    best = {
        "squared": values.mean(),
        "absolute": np.median(values),
        "log": np.expm1(np.log1p(values).mean()),
    }
    assert target.loss == loss
    prior = target.fit_prior(target.encode(values), None)
    assert target.decode(prior)[0] == pytest.approx(best[loss], rel=1e-5)


@pytest.mark.parametrize("scoring", [RMSE, MAE])
@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1e200, 0), (1, 1e6)])
def test_other_units_give_the_same_encoding_and_lower_limit(scoring, factor, shift):
    values = draw_claims()
    one, other = (Numbers.fit(v, None, scoring) for v in (values, values * factor + shift))
    assert np.allclose(one.encode(values), other.encode(values * factor + shift), atol=1e-6)
    assert (one.lowest, other.lowest) == (0, shift)


def test_only_a_target_that_is_piled_up_against_its_minimum_has_a_lower_limit():
    rng, far_below = np.random.default_rng(0), np.array([[-50.0]], np.float32)
    for values in (rng.normal(10, 1, 500), rng.uniform(5, 6, 500)):
        assert Numbers.fit(values, None, RMSE).decode(far_below) < 0
        assert Numbers.fit(values, None, RMSLE).decode(far_below) == 0
    assert Numbers.fit(draw_claims(), None, RMSE).decode(far_below) == 0


@pytest.mark.parametrize(
    ("values", "scoring", "message"),
    [
        ([2, 2, 2], RMSE, "constant"),
        ([1, np.nan, 2], RMSE, "missing.*position 1"),
        ([1, 2, np.inf], MAE, "infinite"),
        ([1, -0.5, 2], RMSLE, "negative"),
    ],
)
def test_an_unusable_target_is_refused(values, scoring, message):
    with pytest.raises(ValueError, match=message):
        Numbers.fit(np.array(values, float), None, scoring)


@pytest.mark.parametrize("scoring", [RMSE, MAE, RMSLE, "r2", "neg_mean_poisson_deviance"])
def test_scores_are_those_of_scikit_learn_in_the_users_unit(scoring):
    values, rng = draw_claims(), np.random.default_rng(1)
    weights = rng.uniform(0.5, 1.5, len(values)).astype(np.float32)
    target = Numbers.fit(values, weights, scoring)
    y = target.encode(values)
    prediction = (y + rng.normal(0, 0.3, len(y))).astype(np.float32)[:, None]
    scorer = metrics.get_scorer(scoring)
    expected = scorer._score_func(values, target.decode(prediction)[:, 0], sample_weight=weights)
    found = NumberScorer(scoring, target)(prediction, EvaluationSet(y, weights, np))
    assert found == pytest.approx(scorer._sign * expected, rel=1e-5)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "rmse", metrics.r2_score])
def test_what_cannot_score_a_number_is_refused(scoring):
    with pytest.raises(ValueError, match="scoring="):
        NumberScorer(scoring, Numbers()).check(weighted=False)


def test_blend_weights_reach_the_optimum_of_each_loss():
    rng, n = np.random.default_rng(0), 600
    errors = rng.normal(size=(3, n)) * [[1], [0.5], [2]]
    errors[1, :20] *= 15  # rare, large errors, which only squared error minds much
    w = rng.uniform(0.5, 1.5, n)
    squared = minimize(
        lambda a: w @ (a @ errors) ** 2 / n,
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
    ).x
    equations = np.block([[errors.T, -np.eye(n), np.eye(n)], [np.ones(3), np.zeros(2 * n)]])
    absolute = linprog(np.r_[0, 0, 0, w, w], A_eq=equations, b_eq=np.r_[np.zeros(n), 1]).x[:3]
    assert absolute[1] > squared[1] + 0.2
    assert np.allclose(fit_convex_weights(errors, w, 2), squared, atol=0.02)
    assert np.allclose(fit_convex_weights(errors, w, 1), absolute, atol=0.02)


@pytest.mark.parametrize("power", [1, 2])
def test_the_final_line_corrects_a_clear_bias_and_drops_a_useless_prediction(power):
    signal, noise = np.random.default_rng(0).normal(size=(2, 5000))
    w = np.ones(5000)
    line = fit_final_line(signal, 1.3 * signal + 0.2 + 0.3 * noise, w, power)
    assert line == pytest.approx((1.3, 0.2), abs=0.02)
    assert fit_final_line(signal, noise, w, power) == pytest.approx((0, 0), abs=0.03)


@pytest.mark.parametrize("zeros", [0, 0.998])
def test_no_single_row_dominates_what_is_target_encoded(zeros):
    rng = np.random.default_rng(0)
    values = rng.exponential(size=20_000) * (rng.random(20_000) >= zeros)
    values[0] = 30 if zeros else 1e5
    target = Numbers.fit(values, None, RMSE)
    _, y = target.coarsen(target.encode(values), np.arange(len(values)))
    assert y.std() == pytest.approx(1, abs=1e-3)
    assert zeros or y[0] ** 2 < 0.01 * (y @ y)
