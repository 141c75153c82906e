"""Candidates that are tried on one fold first."""

import numpy as np
import pytest
from scipy.special import softmax

from mc3_gpu._method.crossfit.blending import screen_candidates
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer
from tests.helpers import quick


def six_classes(rule, n=6000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return X, (softmax(rule(X), axis=1).cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)


def planes(X):
    return X @ np.random.default_rng(1).normal(size=(4, 6))


def stripes(X):
    return 4.0 * np.eye(6)[np.floor(5 * X[:, 0]).astype(int) % 6]


def few_rounds(**params):
    return quick(["logistic", "boosting"], tune={"boosting": {"max_iter": [8]}}, **params)


@pytest.mark.parametrize(("rule", "stops"), [(planes, True), (stripes, False)])
def test_boosting_goes_on_only_where_it_adds(rule, stops):
    X, y = six_classes(rule)
    model = few_rounds().fit(X, y)
    assert ((1, "boosting") not in model.learner_proba(X[:5])) == stops


def test_of_equal_candidates_the_later_stays_and_one_that_knows_nothing_leaves():
    X, y = six_classes(stripes, 3000)
    rows, knowing = np.arange(3000), softmax(stripes(X), axis=1).astype(np.float32)
    objective = Objective(Classes(6), Scorer("neg_log_loss", np.arange(6)))
    held, blind = HeldOut(y, None, [Fold(0, rows, rows)], objective), np.full_like(knowing, 1 / 6)
    assert screen_candidates({"slow": knowing, "quick": knowing}, [blind], held) == ["quick"]
    assert screen_candidates({"knowing": knowing, "shuffled": knowing[::-1]}, [], held) == [
        "knowing"
    ]
    assert screen_candidates({"copy": knowing}, [knowing], held) == []
    assert screen_candidates({"alone": blind}, [], held) == ["alone"]


def test_a_small_table_screens_the_further_members_but_not_the_main_ones():
    X = np.random.default_rng(0).normal(size=(1500, 3))
    model = quick(["default"], cv=5).fit(X, np.floor(6 * X[:, 0]) % 2)  # only trees find these
    role = model.leaderboard().set_index("learner")["role"]
    assert role["smooth_mlp"] == "screened out" != role["mlp"]


def test_in_time_order_screening_trains_on_the_most_rows():
    """Stripes take more rows to learn than the first fold has."""
    X, y = six_classes(lambda X: stripes(X * 2), 6500)
    cv = [(np.arange(40), np.arange(40, 2500)), (np.arange(4000), np.arange(4000, 6500))]
    assert (1, "boosting") in few_rounds(cv=cv).fit(X, y).learner_proba(X[:5])


def test_a_resumed_fit_screens_out_the_same_learners(tmp_path):
    X, y = six_classes(planes)
    model = few_rounds(checkpoint=tmp_path)
    expected = model.fit(X, y).leaderboard().drop(columns="seconds")
    assert expected["role"][1] == "screened out"
    for path in sorted(tmp_path.glob("*.pkl")):
        path.unlink()
        assert model.fit(X, y).leaderboard().drop(columns="seconds").equals(expected)
