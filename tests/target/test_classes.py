"""The target of classification, against scikit-learn, SciPy and formulas."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from mc3_gpu._target import Classes, metrics
from mc3_gpu._target.logit_blend import PRIOR_ROWS, fit_logit_blend, fit_mixture_weights


@pytest.mark.parametrize("n_classes", [2, 5])
def test_weighted_metrics_with_ties(n_classes):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(n_classes, size=300), rng.random(300).astype(np.float32)
    counts = (
        rng.multinomial(8, [1 / n_classes] * n_classes, 300)
        + 8 * np.eye(n_classes)[y] * (y % 2)[:, None]
    )
    proba = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    evaluation = metrics.EvaluationSet(y, weights, np)
    areas = [roc_auc_score(y == k, proba[:, k], sample_weight=weights) for k in range(n_classes)]
    assert metrics.auc(proba, evaluation) == pytest.approx(np.mean(areas), abs=1e-6)
    expected = log_loss(y, proba, sample_weight=weights)
    assert metrics.log_loss(proba, evaluation) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_mixture_weights_have_the_greatest_posterior(seed):
    rng = np.random.default_rng(seed)
    own = rng.beta(rng.uniform(1, 4, (5, 1)), 2, (5, 400)).astype(np.float32)
    w = rng.uniform(0.5, 1.5, 400).astype(np.float32)

    def loss(x):
        return -(w @ np.log(softmax(x) @ own) + PRIOR_ROWS / 5 * np.log(softmax(x)).sum())

    expected = softmax(minimize(loss, np.zeros(5)).x)
    np.testing.assert_allclose(fit_mixture_weights(own, w), expected, atol=5e-3)


def test_a_two_class_logit_blend_is_platt_scaling():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4000, 2)).astype(np.float32)
    y = (rng.random(4000) < 1 / (1 + np.exp(1 - scores @ [2.0, 0.5]))).astype(np.int32)
    parts = [np.column_stack([0 * s, s]) for s in scores.T]
    blend = fit_logit_blend(
        parts, y, np.ones(4000, np.float32), np.zeros(2, np.float32), fit_bias=True
    )
    expected = LogisticRegression(C=1e6).fit(scores, y).predict_proba(scores)
    np.testing.assert_allclose(blend.predict(parts), expected, atol=5e-3)


def test_scores_that_point_the_wrong_way_get_no_weight():
    y = np.arange(100, dtype=np.int32) % 2
    wrong = np.eye(2, dtype=np.float32)[1 - y]
    blend = fit_logit_blend(
        [wrong], y, np.ones(100, np.float32), np.zeros(2, np.float32), fit_bias=True
    )
    assert blend.weights == [pytest.approx(0)]


def test_mixture_terms_give_the_log_loss_of_the_weighted_average():
    rng, target, weights = np.random.default_rng(0), Classes(3), np.array([0.3, 0.7])
    probas, y = rng.dirichlet(np.ones(3), (2, 50)), rng.integers(3, size=50)
    terms = target.mixture_terms(list(probas), np.arange(50), y)
    expected = log_loss(y, np.tensordot(weights, probas, 1))
    assert target.mixture_losses(weights @ terms).mean() == pytest.approx(expected, rel=1e-4)


def test_each_meta_feature_has_its_name():
    target = Classes(2)
    [values] = target.meta_features([np.float32([[0.25, 0.75]])])
    expected = {"proba_0": 0.25, "proba_1": 0.75, "confident_0": 0.1875, "confident_1": 0.5625}
    expected["entropy"] = entropy([0.25, 0.75], base=2)
    assert dict(zip(target.meta_feature_names, values, strict=True)) == pytest.approx(expected)


def test_only_the_given_rows_decide_which_classes_are_merged():
    y = np.repeat(np.arange(6), [1, 5, 4, 3, 2, 100])
    target, coarse = Classes(6).coarsen(y, np.arange(16))
    assert target == Classes(4)
    assert dict(zip(y.tolist(), coarse.tolist(), strict=True)) == {
        1: 0,
        2: 1,
        3: 2,
        0: 3,
        4: 3,
        5: 3,
    }


def test_an_offset_matches_the_observed_class_frequencies():
    target, y = Classes(2), (np.arange(1000) < 800).astype(int)
    proba, w = np.tile([0.9, 0.1], (1000, 1)), np.ones(1000)
    corrected = target.apply_offset(proba, target.fit_offset(proba, y, w))
    np.testing.assert_allclose(corrected.mean(axis=0), [0.2, 0.8], atol=0.005)
    assert target.bias_z_score(corrected, y, w) < 1 < target.bias_z_score(proba, y, w)
