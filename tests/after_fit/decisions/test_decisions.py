import warnings

import numpy as np
import pytest
from scipy import optimize
from sklearn import metrics
from sklearn.metrics import make_scorer

from tests.helpers import quick, reloaded

KAPPA = make_scorer(metrics.cohen_kappa_score, weights="quadratic")
N_TRAIN = 3000


def graded(cuts, n=23_000):
    """The table, its true signal, and grades cut from the signal plus noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    signal = X[:, 0] + 0.6 * X[:, 1]
    return X, signal, np.searchsorted(cuts, signal + rng.normal(size=n))


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [("f1", metrics.f1_score), ("balanced_accuracy", metrics.balanced_accuracy_score)],
)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_rare_class_gets_nearly_the_best_threshold(scoring, metric, class_weight):
    X, signal, y = graded([2.4])
    clf = quick(scoring=scoring, decision="scoring", class_weight=class_weight)
    clf = reloaded(clf.fit(X[:N_TRAIN], y[:N_TRAIN]))
    X, signal, y = X[N_TRAIN:], signal[N_TRAIN:], y[N_TRAIN:]
    best = max(metric(y, signal > cut) for cut in np.linspace(0.4, 2.4, 21))
    assert metric(y, clf.predict(X)) > best - 0.015
    np.testing.assert_array_equal(clf.predict(X), clf.predict_proba(X)[:, 1] > clf.threshold_)


def test_five_grades_get_nearly_the_best_cut_points():
    X, signal, y = graded([-2.2, -1, 1, 2.2])
    clf = reloaded(quick(scoring=KAPPA, decision="scoring").fit(X[:N_TRAIN], y[:N_TRAIN]))
    X, signal, y = X[N_TRAIN:], signal[N_TRAIN:], y[N_TRAIN:]

    def loss(half):
        predicted = np.searchsorted(np.sort([*half, *-half]), signal)
        return -metrics.cohen_kappa_score(y, predicted, weights="quadratic")

    best = -optimize.minimize(loss, [0.7, 1.6], method="Nelder-Mead", tol=1e-2).fun
    assert clf.scoring(clf, X, y) > best - 0.01
    assert clf.threshold_ is None


def test_costs_give_the_threshold_of_the_textbook():
    def cost(y, predicted):
        return (
            9 * ((y == "ill") & (predicted == "fit")).sum()
            + ((y == "fit") & (predicted == "ill")).sum()
        )

    X, _, y = graded([1.5], N_TRAIN)
    clf = quick(scoring=make_scorer(cost, greater_is_better=False), decision="scoring")
    assert clf.fit(X, np.array(["fit", "ill"])[y]).threshold_ == pytest.approx(0.1, abs=0.005)


def test_the_rule_leaves_probabilities_alone():
    X, _, y = graded([2.4], N_TRAIN)
    plain = quick(scoring="balanced_accuracy", decision="argmax").fit(X, y)
    ruled = quick(scoring="balanced_accuracy", decision="scoring").fit(X, y)
    np.testing.assert_array_equal(plain.predict_proba(X), ruled.predict_proba(X))
    predicted = ruled.oof_proba_[:, 1] > ruled.threshold_
    assert ruled.oof_score_ == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    assert plain.threshold_ == 0.5


def test_no_warning_where_argmax_serves():
    X, _, y = graded([0], 1000)
    with warnings.catch_warnings(action="error"):
        quick(scoring="balanced_accuracy").fit(X, y)


@pytest.mark.parametrize(
    ("labels", "positive"), [([2, 1], 1), ([-1, 1], 1), (["no", "yes"], "yes")]
)
def test_f1_scores_the_label_that_scikit_learn_does(labels, positive):
    X, _, y = graded([1], 400)
    y = np.array(labels)[y]
    clf = quick(scoring="f1", decision="scoring").fit(X, y)
    predicted = clf.oof_proba_[:, clf.classes_.tolist().index(positive)] > clf.threshold_
    assert clf.oof_score_ == pytest.approx(metrics.f1_score(y == positive, predicted))


def test_mistaken_settings_are_explained():
    X, _, y = graded([0], 60)
    with pytest.raises(ValueError, match=r"make_scorer\(f1_score\)"):
        quick(scoring=metrics.f1_score).fit(X, y)
    with pytest.raises(ValueError, match="decision='best' is unknown"):
        quick(decision="best").fit(X, y)
    with pytest.warns(UserWarning, match="changes nothing"):
        quick(decision="scoring").fit(X, y)


def test_the_leaderboard_has_the_users_metric_and_test_scores():
    X, _, y = graded([1.5], 1200)
    clf = quick(["logistic", "knn"], scoring="f1", decision="scoring")
    clf = reloaded(clf.fit(X[:600], y[:600]))
    board = clf.leaderboard(X[600:], y[600:]).set_index("learner")
    oof, new = clf.oof_learner_proba_[1, "knn"], clf.learner_proba(X[600:])[1, "knn"]
    expected = {
        ("knn", "score"): metrics.f1_score(y[:600], oof[:, 1] > clf.threshold_),
        ("knn", "test_log_loss"): metrics.log_loss(y[600:], new),
        ("knn", "test_auc"): metrics.roc_auc_score(y[600:], new[:, 1]),
        ("ensemble", "test_score"): metrics.f1_score(y[600:], clf.predict(X[600:])),
    }
    assert {key: board.loc[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert list(clf.leaderboard()["learner"]) == ["logistic", "knn", "ensemble"]
    with pytest.raises(ValueError, match="both or neither"):
        clf.leaderboard(X)
    with pytest.raises(ValueError, match="y holds 2"):
        clf.leaderboard(X, y + 1)
