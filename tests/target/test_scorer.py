"""The class that a metric serves, and users' own metrics under weights."""

import warnings

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer

from mc3_gpu import plot
from mc3_gpu.margin import MislabelFilterClassifier
from tests.helpers import quick, reloaded

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 3))
RARE = X[:, 0] + RNG.normal(size=500) > 1.4
AMOUNTS = RNG.uniform(10, 90, 500)
NEW = X + RNG.normal(0, 0.1, X.shape)


def predict_out_of_fold(clf):
    k = clf.classes_.tolist().index(clf.positive_class_)
    return clf.classes_[np.where(clf.oof_proba_[:, k] > clf.threshold_, k, 1 - k)]


@pytest.mark.parametrize(
    ("rare", "common", "scoring", "positive", "warns"),
    [
        ("fraud", "ok", "f1", "fraud", True),
        ("spam", "ham", "f1", "spam", True),
        ("fraud", "ok", make_scorer(metrics.f1_score), "fraud", True),
        ("fraud", "ok", make_scorer(metrics.f1_score, pos_label="ok"), "ok", False),
        ("no", "YES", "f1", "YES", False),
        ("not churn", "churn", "f1", "churn", False),
        (0, 1, "f1", 1, False),
        (2, 4, "f1", 4, True),
    ],
)
def test_the_positive_class(rare, common, scoring, positive, warns):
    y = np.where(RARE, rare, common)
    with warnings.catch_warnings(record=True, action="always") as seen:
        clf = reloaded(quick(scoring=scoring, decision="scoring").fit(X, y))
    assert [f"takes {positive!r}" in str(w.message) for w in seen] == [True] * warns
    assert clf.oof_score_ == pytest.approx(
        metrics.f1_score(y, predict_out_of_fold(clf), pos_label=positive)
    )
    # Test rows in which the other class is the rarer do not change it.
    rows = np.r_[np.flatnonzero(RARE), np.flatnonzero(~RARE)[:20]]
    with warnings.catch_warnings(action="ignore"):
        tested = clf.leaderboard(NEW[rows], y[rows])["test_score"].iloc[-1]
        expected = metrics.f1_score(y[rows], clf.predict(NEW[rows]), pos_label=positive)
    assert tested == pytest.approx(expected)


def test_probabilities_plots_and_the_filter_follow_the_positive_class():
    y = np.where(RARE, "fraud", "ok")
    with pytest.warns(UserWarning, match="takes 'fraud'"):
        clf = quick(scoring="average_precision").fit(X, y)
    expected = metrics.average_precision_score(RARE, clf.oof_proba_[:, 0])
    assert clf.oof_score_ == pytest.approx(expected)
    cleaner = MislabelFilterClassifier(LogisticRegression(), scoring="recall", voters=["lda"])
    with pytest.warns(UserWarning, match="takes 'fraud'"):
        cleaner.fit(X, y, X_val=NEW, y_val=y)
    recall = metrics.recall_score(RARE, LogisticRegression().fit(X, RARE).predict(NEW))
    assert cleaner.history_["score"][0] == pytest.approx(recall)
    ax = plot.thresholds(clf, y, ax=pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert ax.get_xlabel().endswith("fraud")
    assert ax.lines[0].get_ydata()[0] == pytest.approx(RARE.mean())


@pytest.mark.filterwarnings("error")
def test_a_metric_without_sides_says_nothing():
    quick(scoring="f1_macro", decision="scoring").fit(X, np.where(RARE, "fraud", "ok"))


def cost(y, predicted):
    return 4 * (y & ~predicted).sum() + (~y & predicted).sum()


def profit(y, predicted, sample_weight):
    """A check costs 10, and saves the amount."""
    return (sample_weight * (y & predicted)).sum() - 10 * predicted.sum()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_reach_a_metric_as_they_were_given(class_weight):
    clf = quick(scoring=make_scorer(profit), decision="scoring", class_weight=class_weight)
    clf.fit(X, RARE, sample_weight=AMOUNTS)
    assert clf.oof_score_ == pytest.approx(
        profit(RARE, predict_out_of_fold(clf), AMOUNTS), rel=1e-5
    )
    best = max(profit(RARE, X[:, 0] > cut, AMOUNTS) for cut in np.linspace(-1, 2, 31))
    assert clf.oof_score_ > 0.85 * best
    tested = clf.leaderboard(NEW, RARE, sample_weight=AMOUNTS)["test_score"].iloc[-1]
    assert tested == pytest.approx(profit(RARE, clf.predict(NEW), AMOUNTS), rel=1e-5)


def test_a_metric_that_needs_weights_gets_ones():
    scoring = make_scorer(
        lambda y, predict_out_of_fold, sample_weight: sample_weight @ (y == predict_out_of_fold)
    )
    clf = quick(scoring=scoring).fit(X, RARE)
    assert clf.oof_score_ == (predict_out_of_fold(clf) == RARE).sum()


@pytest.mark.parametrize("decision", ["argmax", "scoring"])
def test_a_metric_that_takes_no_weights(decision):
    scoring = make_scorer(cost, greater_is_better=False)
    clf = quick(scoring=scoring, decision=decision, class_weight="balanced")
    with warnings.catch_warnings(action="error"):
        assert clf.fit(X, RARE).oof_score_ == -cost(RARE, predict_out_of_fold(clf))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        assert clf.fit(X, RARE, sample_weight=AMOUNTS).oof_score_ == -cost(
            RARE, predict_out_of_fold(clf)
        )


def test_class_weight_does_not_flatter_the_score():
    clf = quick(scoring="precision", class_weight="balanced")
    with warnings.catch_warnings(action="ignore"):
        clf.fit(X, RARE)
    assert clf.oof_score_ == pytest.approx(metrics.precision_score(RARE, predict_out_of_fold(clf)))
