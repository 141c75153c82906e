"""Neither depth nor copied rows may flatter the out-of-fold values, whatever the learners."""

import warnings

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from mc3_gpu import MC3RClassifier
from tests.helpers import QUICK, Faulty, quick


@pytest.mark.parametrize("signal", [0.0, 0.9])
@pytest.mark.parametrize(
    "params",
    [
        {"learners": QUICK, "tune": False},
        {"learners": QUICK, "tune": {"knn": {"n_neighbors": [3, 15]}}},
        {"learners": ["logistic", "lda", ("own", KNeighborsClassifier(10))]},
    ],
)
def test_depth_reads_no_held_out_labels(params, signal):
    rng = np.random.default_rng(0)
    X = (rng.random((3600, 100)) < 0.1).astype(float)
    y = signal * (X[:, :4].sum(axis=1) - X[:, 4:8].sum(axis=1)) + rng.logistic(size=3600) > 0
    deep, flat = (
        MC3RClassifier(max_levels=n, tol=0, random_state=0, **params).fit(X[:600], y[:600])
        for n in (3, 1)
    )
    proba = deep.predict_proba(X[600:])
    tested = roc_auc_score(y[600:], proba[:, 1])
    assert roc_auc_score(y[:600], deep.oof_proba_[:, 1]) < tested + 0.08
    assert deep.leaderboard()["auc"].max() < tested + 0.1
    assert log_loss(y[600:], proba) < 1.02 * log_loss(y[600:], flat.predict_proba(X[600:]))


@pytest.mark.parametrize("n", [600, 6000])
def test_a_level_that_truly_helps_is_kept(n):
    # Neighbours see the ring and the linear model sees the slope; only a level above has both.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 2000, 6))
    y = 3 * (np.hypot(X[:, 0], X[:, 1]) - 1.2) + X[:, 2:].sum(axis=1) > 0
    deep, flat = (
        quick(["logistic", "knn"], max_levels=levels, cv=5).fit(X[:n], y[:n]) for levels in (2, 1)
    )
    losses = [log_loss(y[n:], model.predict_proba(X[n:])) for model in (deep, flat)]
    assert losses[0] < 0.95 * losses[1]


@pytest.mark.parametrize("at_random", [False, True])
def test_copies_of_the_rare_class_stay_in_their_fold(at_random):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3500, 6))
    y = X[:, 0] + rng.normal(size=3500) > 1.5
    rare = np.flatnonzero(y[:500])
    rows = np.r_[:500, rng.choice(rare, 5 * len(rare)) if at_random else np.repeat(rare, 5)]
    with pytest.warns(UserWarning, match="look like copies"):
        model = quick(["logistic", "knn", "extra_trees"]).fit(X[rows], y[rows])
    assert (model.folds_ == model.folds_[rows]).all()
    best = roc_auc_score(y[500:], X[500:, 0])
    assert roc_auc_score(y[500:], model.predict_proba(X[500:])[:, 1]) > best - 0.04


def test_rows_that_repeat_by_nature_are_remembered():
    rng = np.random.default_rng(0)
    kinds, labels = rng.normal(size=(200, 5)), rng.integers(2, size=200)
    rows = rng.choice(200, 1500, p=rng.dirichlet(np.ones(200)))
    X, y = kinds[rows], labels[rows]
    with warnings.catch_warnings(action="error"):
        model = quick(["logistic", "extra_trees"]).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_one_class_with_a_long_tail_of_repeats_is_not_taken_for_copies():
    X, y = np.random.default_rng(0).normal(size=(800, 4)), np.arange(800) % 2
    rows = np.r_[:800, 0:120:2, [0] * 20, [2] * 15, [4] * 10]
    with warnings.catch_warnings(action="error"):
        model = quick().fit(X[rows], y[rows])
    assert len(set(model.folds_[rows == 0])) > 1


def test_the_leaderboard_counts_the_seconds_of_the_leakage_check():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6))
    y = 3 * (np.hypot(X[:, 0], X[:, 1]) - 1.2) + X[:, 2:].sum(axis=1) > 0
    model = quick([("sleepy", Faulty(sleep=0.05)), "knn"], max_levels=2, cv=5).fit(X, y)
    # Five folds at each level, and for the check ten pairs of folds and five more.
    assert model.leaderboard().query("level <= 2")["seconds"].sum() > 25 * 0.05


def test_an_upper_logistic_starts_from_the_level_below():
    X = np.random.default_rng(0).normal(size=(400, 2))
    frozen = {"logistic": {"C": [1e-9]}}
    model = quick(["logistic", "knn"], tune=frozen, max_levels=2).fit(X, np.hypot(*X.T) > 1.2)
    auc = model.leaderboard().set_index(["level", "learner"])["auc"]
    assert auc[1, "logistic"] < 0.6 and auc[2, "logistic"] > auc[1, "knn"] - 0.01
