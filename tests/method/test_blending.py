"""The blend's weights, against a general optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from mc3_gpu._method.crossfit.blending import fit_blend
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.logit_blend import PRIOR_ROWS, fit_mixture_weights
from mc3_gpu._target.scorer import Scorer
from tests.helpers import quick, reloaded


@pytest.mark.parametrize("seed", range(4))
def test_mixture_weights_have_the_greatest_posterior(seed):
    rng = np.random.default_rng(seed)
    own = rng.beta(rng.uniform(1, 4, (5, 1)), 2, (5, 400)).astype(np.float32)
    w = rng.uniform(0.5, 1.5, 400).astype(np.float32)

    def loss(x):
        return -(w @ np.log(softmax(x) @ own) + PRIOR_ROWS / 5 * np.log(softmax(x)).sum())

    expected = softmax(minimize(loss, np.zeros(5)).x)
    np.testing.assert_allclose(fit_mixture_weights(own, w), expected, atol=5e-3)


def test_members_that_rule_out_different_classes_are_multiplied():
    # Each learner sees one of two independent columns, so Bayes' rule is their product.
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=3000)
    X = rng.normal(size=(3000, 2)) + 2 * np.column_stack([y % 2, y // 2])
    learners = [
        (f"own{k}", make_pipeline(make_column_transformer(("passthrough", [k])), GaussianNB()))
        for k in (0, 1)
    ]
    model = reloaded(quick(learners).fit(X[:2000], y[:2000]), trusted=True)
    expected = GaussianNB().fit(X[:2000], y[:2000]).predict_proba(X[2000:])
    assert np.abs(model.predict_proba(X[2000:]) - expected).mean() < 0.01
    np.testing.assert_allclose(model.leaderboard()[:-1]["weight"], 0.5, atol=0.05)


def blend_of(probas, y):
    rows = np.arange(len(y))
    objective = Objective(Classes(y.max() + 1), Scorer("neg_log_loss", np.unique(y)))
    held = HeldOut(y, None, [Fold(0, rows, rows)], objective)
    weights, final = fit_blend(held, probas, rows)
    return lambda new: final.predict_mixture(new, weights)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_luckiest_of_many_guessing_members_is_shrunk_to_the_prior(n_classes):
    rng, excess = np.random.default_rng(0), []
    for _ in range(20):
        y = np.arange(120) % n_classes
        guesses = softmax(0.5 * rng.standard_normal((2, 12, 120, n_classes), np.float32), axis=3)
        proba = blend_of(list(guesses[0]), y)(list(guesses[1]))
        excess.append(-np.log(proba).mean() / np.log(n_classes))
    assert np.mean(excess) < 1.02


def test_a_member_that_finds_all_of_three_rare_rows_is_not_shrunk():
    y = (np.arange(1000) < 3).astype(np.int64)
    proba = np.float32([[0.999, 0.001], [0.1, 0.9]])[y]
    assert blend_of([proba], y)([proba])[:3, 1].min() > 0.9
