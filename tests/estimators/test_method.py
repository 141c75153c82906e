"""The method: levels, stopping, protocols, combiners and what is reported."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    accuracy_score,
    balanced_accuracy_score,
    f1_score,
    log_loss,
    make_scorer,
    normalized_mutual_info_score,
    roc_auc_score,
)
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from mc3_gpu import MC3RClassifier, MC3SClassifier
from tests.helpers import QUICK, Spy, base_table, blobs, spied


def test_learners_improve_and_agree_with_depth():
    X, y = load_digits(n_class=6, return_X_y=True)
    learners = ["naive_bayes", "tree", "lda", "knn"]
    model = MC3RClassifier(learners, tol=0, random_state=0).fit(X[:600], y[:600])
    accuracy = model.leaderboard().groupby("level")["accuracy"].mean()
    assert model.n_levels_ == 3
    assert model.consensus_[1] > model.consensus_[0] + 0.03
    assert accuracy[2] > accuracy[1] + 0.02


@pytest.mark.parametrize("tol", [0.005, 0.05, 1.0])
def test_the_loop_stops_at_the_first_small_change(tol):
    model = MC3RClassifier.from_paper(learners=QUICK, tol=tol, max_levels=6, random_state=0)
    model.fit(*blobs(200))
    changes = np.abs(np.diff(model.consensus_))
    assert (changes[:-1] >= tol).all()
    assert changes[-1] < tol or model.n_levels_ == 6


@pytest.mark.parametrize(
    ("kind", "measure"), [("nmi", normalized_mutual_info_score), ("binary", accuracy_score)]
)
def test_the_report_follows_from_the_out_of_fold_values(kind, measure):
    X, y = blobs()
    model = MC3RClassifier(
        QUICK, consensus=kind, max_levels=2, combiner="vote", selection="all"
    ).fit(X, y)
    for row in model.leaderboard().itertuples():
        is_ensemble = row.learner == "ensemble"
        proba = (
            model.oof_proba_ if is_ensemble else model.oof_learner_proba_[row.level, row.learner]
        )
        assert row.log_loss == pytest.approx(log_loss(y, proba), abs=1e-4)
        assert row.auc == pytest.approx(roc_auc_score(y, proba, multi_class="ovr"), abs=1e-6)
        assert row.accuracy == pytest.approx(accuracy_score(y, proba.argmax(axis=1)))
    for level, consensus in enumerate(model.consensus_, 1):
        labels = [model.oof_learner_proba_[level, name].argmax(axis=1) for name in QUICK]
        pairs = [measure(a, b) for a, b in itertools.combinations(labels, 2)]
        assert consensus == pytest.approx(np.mean(pairs), abs=1e-4)
    assert model.oof_score_ == pytest.approx(-log_loss(y, model.oof_proba_), abs=1e-5)


def test_out_of_fold_values_are_those_of_cross_val_predict():
    X, y = blobs()
    X = np.tanh(X / 3)  # light tails, so that scaling is a plain standardisation
    model = MC3RClassifier([("nb", GaussianNB())], max_levels=1, random_state=0).fit(X, y)
    cv = PredefinedSplit(model.folds_)
    expected = cross_val_predict(GaussianNB(), X, y, cv=cv, method="predict_proba")
    np.testing.assert_allclose(model.oof_learner_proba_[1, "nb"], expected, atol=5e-3)
    assert list(model.learner_proba(X)) == list(model.oof_learner_proba_)


def test_upper_levels_see_the_table_and_the_selected_meta_features():
    X, y = base_table(90)
    model = MC3RClassifier([("spy", Spy()), "lda", "knn"], selection="greedy", cv=3, tol=0)
    widths = [call["width"] for call in spied(model.set_params(n_jobs=1), X, y)]
    board = model.leaderboard()
    feeding = board[board["role"].str.contains("feeds")].groupby("level").size()
    assert set(widths) == {5, 5 + feeding[1] * 7, 5 + feeding[2] * 7}


def test_algorithm_1_draws_new_halves_and_tunes_inside_them():
    X, y = base_table(120)
    model = MC3RClassifier.from_paper(
        learners=[("spy", Spy())], tune={"spy": {"C": [0.1, 1]}}, max_levels=2, n_jobs=1
    )
    calls = spied(model, X, y)
    assert len(calls) == 2 * 2 * (3 * 2 + 1)
    halves = calls[6::7]
    for number, half in enumerate(halves):
        assert len(half["train"]) == len(half["test"]) == 60
        for inner in calls[7 * number : 7 * number + 6]:
            assert {*inner["train"], *inner["test"]} == set(half["train"])
    assert set(halves[0]["train"]) not in (set(halves[2]["train"]), set(halves[3]["train"]))


def test_algorithm_2_gives_each_level_its_own_half():
    X, y = base_table(120)
    model = MC3SClassifier.from_paper(learners=[("spy", Spy())], n_jobs=1)
    first, *second = spied(model, X, y)
    assert all({*call["train"], *call["test"]} == set(first["test"]) for call in second)
    assert set(np.flatnonzero(np.isnan(model.oof_proba_[:, 0]))) == set(first["train"])
    assert set(np.flatnonzero(model.folds_ < 0)) == set(first["train"])


def test_iterations_tune_on_new_folds_and_then_refit_one_point():
    X, y = base_table(90)
    model = MC3RClassifier(
        [("spy", Spy())], tune={"spy": {"C": [1e-6, 1]}}, cv=3, n_iter=2, max_levels=1, n_jobs=1
    )
    calls = spied(model, X, y)
    assert len(calls) == 2 * 3 * 2 + 3
    assert set(calls[0]["test"]) != set(calls[6]["test"])
    assert model.leaderboard()["params"][0] == {"C": 1}


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("combiner", ["weighted", "vote", "fwlc", "fwlc_paper", "auto"])
def test_combiners_give_probabilities_that_generalise(combiner, n_classes):
    X, y = blobs(900, n_classes)
    model = MC3SClassifier(QUICK, combiner=combiner, random_state=0).fit(X[:500], y[:500])
    proba = model.predict_proba(X[500:])
    np.testing.assert_allclose(proba.sum(axis=1), 1, atol=1e-5)
    assert np.array_equal(model.predict(X[500:]), proba.argmax(axis=1))
    assert (
        abs(accuracy_score(y[:500], model.oof_proba_.argmax(1)) - model.score(X[500:], y[500:]))
        < 0.1
    )
    if combiner != "fwlc_paper":  # which never pushes wrong classes down
        baseline = LogisticRegression().fit(X[:500], y[:500]).score(X[500:], y[500:])
        assert model.score(X[500:], y[500:]) > baseline


def test_the_vote_is_a_majority_with_ties_to_the_higher_confidence():
    X, y = base_table(150)
    model = MC3RClassifier([*QUICK, "tree"], max_levels=1, combiner="vote", random_state=0).fit(
        X, y
    )
    probas = np.stack(list(model.learner_proba(X).values()))
    votes = (probas.argmax(axis=2)[:, :, None] == np.arange(3)).sum(axis=0)
    leading = votes == votes.max(axis=1, keepdims=True)
    assert (leading.sum(axis=1) > 1).any()
    assert np.array_equal(model.predict(X), (leading * probas.sum(axis=0)).argmax(axis=1))


def test_auto_takes_the_best_cross_validated_combiner():
    X, y = blobs()
    scores = {
        name: MC3SClassifier(QUICK, combiner=name, random_state=0).fit(X, y).oof_score_
        for name in ("weighted", "vote", "fwlc")
    }
    model = MC3SClassifier(QUICK, combiner="auto", random_state=0).fit(X, y)
    assert model.combiner_ == max(scores, key=scores.get)


def test_weights_are_convex_and_unused_members_are_kept_for_blending():
    model = MC3SClassifier([*QUICK, "naive_bayes", "tree"], random_state=0).fit(*blobs())
    board = model.leaderboard()[:-1]
    assert board["weight"].sum() == pytest.approx(1)
    idle = board[(board["level"] == 2) & (board["weight"] == 0)]["learner"]
    assert len(idle) > 0
    assert not board[board["weight"] > 0]["selected"].eq(False).any()
    every = list(zip(board["level"], board["learner"], strict=True))
    assert list(model.oof_learner_proba_) == list(model.learner_proba(blobs()[0])) == every


@pytest.mark.parametrize("scoring", ["f1", make_scorer(f1_score, pos_label="yes")])
def test_any_scorer_works_with_text_labels(scoring):
    X, y = blobs(200, 2)
    model = MC3SClassifier(QUICK, scoring=scoring).fit(X, np.array(["no", "yes"])[y])
    assert model.oof_score_ == pytest.approx(f1_score(y, model.oof_proba_.argmax(axis=1)))


def test_scoring_picks_the_grid_point():
    X, y = blobs(300, 2)
    grid = {"knn": {"n_neighbors": [1, 40]}}
    sure = make_scorer(lambda y, p: np.abs(p - 0.5).mean(), response_method="predict_proba")
    for scoring, k in (("neg_log_loss", 40), (sure, 1)):
        model = MC3RClassifier(["knn"], tune=grid, scoring=scoring, max_levels=1).fit(X, y)
        assert model.leaderboard()["params"][0] == {"n_neighbors": k}


@pytest.mark.parametrize("combiner", ["weighted", "vote", "fwlc"])
def test_balanced_weights_reach_the_bayes_decision(combiner):
    rng = np.random.default_rng(0)
    y = (rng.random(6000) < 0.08).astype(int)
    X = rng.normal(size=(6000, 2)) + np.outer(y, [1.5, 0])
    model = MC3SClassifier(QUICK, class_weight="balanced", combiner=combiner, random_state=0)
    predicted = model.fit(X[:2000], y[:2000]).predict(X[2000:])
    best = balanced_accuracy_score(y[2000:], X[2000:, 0] > 0.75)
    assert balanced_accuracy_score(y[2000:], predicted) > best - 0.03


def test_random_labels_are_not_learnt():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2600, 10)), rng.integers(3, size=2600)
    model = MC3RClassifier(tol=0, random_state=0).fit(X[:600], y[:600])
    assert model.leaderboard().groupby("level")["accuracy"].mean().max() < 0.39
    assert log_loss(y[600:], model.predict_proba(X[600:])) < 1.03 * np.log(3)


def test_upper_levels_do_not_read_held_out_labels_from_the_meta_features():
    # With many columns for few rows, a linear model's out-of-fold error betrays its fold's labels.
    rng = np.random.default_rng(0)
    X, y = rng.random((600, 100)) < 0.1, rng.integers(2, size=600)
    model = MC3RClassifier(tol=0, random_state=0).fit(X, y)
    assert model.leaderboard()["auc"].max() < 0.58
    assert -model.oof_score_ > 0.99 * np.log(2)


def test_disagreement_is_higher_on_the_mistakes():
    X, y = blobs(900)
    model = MC3SClassifier(QUICK, random_state=0).fit(X[:400], y[:400])
    assert roc_auc_score(model.predict(X[400:]) != y[400:], model.disagreement(X[400:])) > 0.7
