"""`decision="auto"`, the positive class, ordered labels and saved costs."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.metrics import make_scorer

from mc3_gpu.margin import MislabelFilterClassifier
from tests.helpers import quick, reloaded

GRADES = ["none", "low", "medium", "high", "severe"]
COSTS = np.array([[0, 1], [9, 0]])


def draw(n, cut=2.4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, (X[:, 0] + rng.normal(size=n) > cut).astype(int)


@pytest.mark.parametrize("scoring", ["f1", "f1_macro", "balanced_accuracy", "matthews_corrcoef"])
def test_the_default_serves_a_metric_of_classes(scoring):
    train, test, score = draw(1500), draw(6000, seed=1), metrics.get_scorer(scoring)
    auto, argmax, fitted = (
        score(quick(scoring=scoring, **options).fit(*train), *test)
        for options in ({}, {"decision": "argmax"}, {"decision": "scoring"})
    )
    assert auto == fitted > argmax + 0.03


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "f1_micro", "recall", "precision"])
def test_the_default_is_the_most_probable_class_where_no_rule_makes_sense(scoring):
    assert quick(scoring=scoring).fit(*draw(600, cut=1)).threshold_ == 0.5


def test_recalibration_fits_a_rule_once_one_is_needed():
    model = quick(scoring="balanced_accuracy").fit(*draw(2000, cut=0))
    assert model.threshold_ == 0.5
    assert model.recalibrate(*draw(2000, seed=1)).threshold_ < 0.1


def test_the_threshold_is_about_the_positive_class():
    X, y = draw(400, cut=1)
    model = quick().fit(X, np.where(y, "fraud", "ok"))
    model.threshold_ = 0.2
    for kept in (model, reloaded(model)):
        assert (kept.positive_class_, kept.threshold_) == ("fraud", 0.2)
        np.testing.assert_array_equal(kept.predict(X) == "fraud", kept.predict_proba(X)[:, 0] > 0.2)


def test_a_saved_model_keeps_the_positive_class_of_a_function():
    X, y = draw(300, cut=1)
    scoring = make_scorer(
        lambda *both, pos_label: metrics.f1_score(*both, pos_label=0), pos_label=0
    )
    assert reloaded(quick(scoring=scoring).fit(X, y)).positive_class_ == 0


def severe_misses(y, predicted):
    return 9 * ((y == "severe") & (predicted != "severe")).sum() + (y != predicted).sum()


@pytest.mark.parametrize(
    ("named", "ranked"),
    [
        (kappa := make_scorer(metrics.cohen_kappa_score, weights="quadratic"), kappa),
        (make_scorer(metrics.cohen_kappa_score, weights="quadratic", labels=GRADES), kappa),
        ("neg_mean_absolute_error", "neg_mean_absolute_error"),
        (
            make_scorer(severe_misses, greater_is_better=False),
            make_scorer(lambda y, p: -9 * ((y == 4) & (p != 4)).sum() - (y != p).sum()),
        ),
    ],
    ids=["kappa", "kappa with labels", "absolute error", "costs by name"],
)
def test_ordered_labels_are_scored_as_their_ranks_are(named, ranked):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    y = pd.Series(pd.cut(X[:, 0] + rng.normal(size=900), [-9, -2, -1, 1, 2, 9], labels=GRADES))
    cv = [(np.arange(600)[k::2], np.arange(600)[1 - k :: 2]) for k in range(2)]
    words = reloaded(quick(["lda"], cv=cv, scoring=named).fit(X[:600], y[:600]))
    ranks = quick(["lda"], cv=cv, scoring=ranked).fit(X[:600], y.cat.codes[:600])
    assert words.classes_.tolist() == sorted(GRADES)
    assert words.oof_score_ == pytest.approx(ranks.oof_score_, rel=0.01)
    assert np.mean(words.predict(X) == np.array(GRADES)[ranks.predict(X)]) > 0.98
    tested = words.leaderboard(X[600:], y[600:])["test_score"].iloc[-1]
    expected = metrics.get_scorer(ranked)(ranks, X[600:], y.cat.codes[600:])
    assert tested == pytest.approx(expected, rel=0.02)


def test_the_filter_hands_the_order_on():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = pd.Series(pd.qcut(X.sum(axis=1), 5, labels=GRADES))
    inner = quick(["lda"], scoring="neg_mean_absolute_error")
    model = MislabelFilterClassifier(inner, cuts=[0], voters=["lda"], cv=2).fit(X, y)
    assert model.estimator_.oof_score_ == pytest.approx(inner.fit(X, y).oof_score_)


def total_cost(y, predicted):
    return (metrics.confusion_matrix(y, predicted, labels=[0, 1]) * COSTS).sum()


def mean_cost(y, predicted, sample_weight=None):
    return np.average(COSTS[y, predicted], weights=sample_weight)


@pytest.mark.filterwarnings("ignore:.*takes no sample_weight")
@pytest.mark.parametrize("cost", [total_cost, mean_cost])
def test_a_saved_cost_model_scores_and_recalibrates_as_the_fitted_one(cost):
    model = quick(scoring=make_scorer(cost, greater_is_better=False)).fit(*draw(500, cut=1))
    restored, (X, y) = reloaded(model), draw(500, cut=2, seed=1)
    for weights in (None, 1 + np.arange(500) % 3):
        one, other = (m.leaderboard(X, y, sample_weight=weights) for m in (model, restored))
        np.testing.assert_allclose(one["test_score"], other["test_score"])
    assert restored.recalibrate(X, y).threshold_ == pytest.approx(
        model.recalibrate(X, y).threshold_
    )


def test_a_cost_with_a_quota_is_not_taken_for_a_matrix():
    scoring = make_scorer(lambda y, p: -total_cost(y, p) - 5 * max(0, p.sum() - 300))
    with pytest.raises(ValueError, match="saved as text"):
        reloaded(quick(scoring=scoring).fit(*draw(300, cut=1))).recalibrate(*draw(300, seed=1))


def test_extend_keeps_a_recalibration():
    train, (X, y) = draw(600, cut=0), draw(4000, cut=2, seed=2)
    model = quick(scoring="f1").fit(*train).recalibrate(*draw(1000, cut=2, seed=1))
    before, threshold = metrics.log_loss(y, model.predict_proba(X)), model.threshold_
    model = reloaded(reloaded(model).extend(["lda"], *train))
    assert metrics.log_loss(y, model.predict_proba(X)) < 1.02 * before
    assert model.threshold_ == threshold
    assert model.predict_set(X)[np.arange(4000), y].mean() == pytest.approx(0.9, abs=0.03)
