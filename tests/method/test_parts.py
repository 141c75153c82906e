"""Selection, metrics and calibration, against plain formulas and scikit-learn."""

import itertools

import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from mc3_gpu import MC3RClassifier
from mc3_gpu._method.cascade.fitted_level import entropy_diversity, nmi_diversity, select_greedily
from mc3_gpu._target import metrics
from mc3_gpu._target.logit_blend import fit_logit_blend
from tests.helpers import Spy, base_table, spied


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
    areas = [
        reference.roc_auc_score(y == k, proba[:, k], sample_weight=weights)
        for k in range(n_classes)
    ]
    assert metrics.auc(proba, evaluation) == pytest.approx(np.mean(areas), abs=1e-6)
    expected = reference.log_loss(y, proba, sample_weight=weights)
    assert metrics.log_loss(proba, evaluation) == pytest.approx(expected, rel=1e-5)


def test_entropy_diversity_is_the_plain_formula():
    rng = np.random.default_rng(0)
    labels, y = rng.integers(2, size=(50, 5)), rng.integers(2, size=50)
    diversity = entropy_diversity(labels, metrics.EvaluationSet(y, None, np))
    for m in (2, 3, 4, 5):
        right = [sum(labels[row, i] == y[row] for i in range(m)) for row in range(50)]
        expected = np.mean([min(c, m - c) / (m - np.ceil(m / 2)) for c in right])
        assert diversity(list(range(m))) == pytest.approx(expected)


def test_greedy_trades_quality_for_diversity():
    quality = [0.90, 0.89, 0.80, 0.50]
    nmi = np.ones((4, 4))
    for (i, j), value in zip(
        itertools.combinations(range(4), 2), [1, 0.5, 0.6, 0.5, 0.6, 0.6], strict=True
    ):
        nmi[i, j] = nmi[j, i] = value
    # J: {0} 0.45, {0, 2} 0.675, {0, 1, 2} 0.598, {0, 2, 3} 0.583.
    assert select_greedily(quality, nmi_diversity(nmi), 0.5) == [0, 2]
    assert select_greedily(quality, nmi_diversity(nmi), 1.0) == [0]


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


def test_large_tables_are_tuned_on_a_sample(monkeypatch):
    monkeypatch.setattr("mc3_gpu._method.crossfit.tasks.MAX_TUNING_ROWS", 90)
    grid = {"logistic": {"C": [1e-6, 1.0]}}
    learners = ["logistic", ("spy", Spy())]
    model = MC3RClassifier(learners, tune=grid | {"spy": {"C": [1e-6, 1.0]}}, cv=3, max_levels=1)
    sizes = sorted(len(call["train"]) for call in spied(model, *base_table(600)))
    assert sizes[-3:] == [400] * 3
    assert max(sizes[:-3]) <= 90
    assert model.leaderboard()[:-1]["params"].tolist() == [{"C": 1.0}] * 2
