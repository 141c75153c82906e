"""The weighted blend: its calibration, its shrinkage, and the weight of upper levels."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from mc3_gpu._method.cascade.combiners import fit_combiner
from mc3_gpu._method.crossfit.blending import fit_weighted_average
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer
from tests.helpers import quick, reloaded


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
    weights, final = fit_weighted_average(held, probas, rows)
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


def deal_folds(n, count):
    rows = np.arange(n)
    return [Fold(k, rows[rows % count != k], rows[rows % count == k]) for k in range(count)]


def test_out_of_fold_values_labels_and_folds_are_enough_to_combine():
    rng = np.random.default_rng(0)
    exact = softmax(2 * rng.normal(size=(3000, 2)), axis=1).astype(np.float32)
    y = (rng.random(3000) < exact[:, 1]).astype(np.int32)
    held = HeldOut(
        y, None, deal_folds(3000, 3), Objective(Classes(2), Scorer("neg_log_loss", np.arange(2)))
    )
    combined = fit_combiner("weighted", {(1, "noise"): exact[::-1], (1, "exact"): exact}, held)
    assert (
        dict(zip(combined.combiner.inputs, combined.combiner.contributions, strict=True))[
            1, "exact"
        ]
        > 0.9
    )
    assert -combined.score == pytest.approx(log_loss(y, exact), rel=0.01)


@pytest.mark.parametrize(("noise", "counts"), [(0.02, False), (1.0, True)])
def test_an_upper_level_has_weight_only_on_evidence(noise, counts):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1000, 2)).astype(np.float32)
    exact = softmax(logits, axis=1)
    blurred = softmax(logits + noise * rng.standard_normal(logits.shape, np.float32), axis=1)
    y = (rng.random(1000) < exact[:, 1]).astype(np.int32)
    held = HeldOut(
        y, None, deal_folds(1000, 3), Objective(Classes(2), Scorer("neg_log_loss", np.arange(2)))
    )
    blend = fit_combiner("weighted", {(1, "own"): blurred, (2, "own"): exact}, held).combiner
    above = dict(zip(blend.inputs, blend.contributions, strict=True)).get((2, "own"), 0)
    assert above > 0.7 if counts else above == 0
