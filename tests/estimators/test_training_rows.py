"""Which rows a fit learns from, how they are paired with their labels, and how they are split."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from mc3_gpu.margin import MarginBaggingClassifier, find_mislabeled
from tests.helpers import ByColumn, base_table, customers, quick, reloaded

FOLDS = np.arange(60) // 20


def splits():
    return ((np.flatnonzero(k != FOLDS), np.flatnonzero(k == FOLDS)) for k in range(3))


class Wrapped:
    """As a progress bar wraps a generator: no iterator, and yet used up in one pass."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        yield from self.items


FORMS = {
    "splitter": lambda: KFold(3),
    "predefined": lambda: PredefinedSplit(FOLDS),
    "generator": splits,
    "wrapped": lambda: Wrapped(splits()),
    "values": lambda: dict(enumerate(splits())).values(),
    "lists": lambda: [[side.tolist() for side in sides] for sides in splits()],
    "indexes": lambda: [tuple(map(pd.Index, sides)) for sides in splits()],
    "masks": lambda: np.array([(k != FOLDS, k == FOLDS) for k in range(3)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_cv_survives_pickling_saving_and_a_second_fit(form):
    X, y = base_table()
    model = quick(["lda"], cv=FORMS[form]()).fit(X, y)
    unfitted = quick(["lda"], cv=FORMS[form]())
    copies = [pickle.loads(pickle.dumps(each)) for each in (model, unfitted)]
    for each in (*copies, clone(unfitted), reloaded(model), model, unfitted):
        assert_array_equal(each.fit(X, y).folds_, FOLDS)


@pytest.mark.parametrize(
    "cv",
    [
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=np.int64(4)),
        ShuffleSplit(2, test_size=0.4, random_state=3),
        TimeSeriesSplit(2, gap=5, test_size=10),
    ],
)
def test_a_saved_splitter_keeps_its_settings(cv):
    model = quick(["lda"], cv=cv).fit(*base_table())
    assert_array_equal(reloaded(model).fit(*base_table()).oof_proba_, model.oof_proba_)


@pytest.mark.parametrize("cv", [[], [([], [0])], [(range(30), range(30, 61))], [1, 2]])
def test_splits_that_cannot_be_used_are_refused(cv):
    with pytest.raises(ValueError, match="`cv`"):
        quick(cv=cv).fit(*base_table())


def test_a_splitter_sees_the_users_table():
    X, y = customers(90)
    X["day"] = np.random.default_rng(0).permutation(90)
    weights = np.arange(90) % 10 > 0
    model = quick(cv=ByColumn("day"), tuning_cv=ByColumn("day"), tune=True)
    assert_array_equal(model.fit(X, y).folds_, X["day"] // 30)
    assert_array_equal(model.fit(X, y, weights).folds_, np.where(weights, X["day"] // 30, -1))


@pytest.mark.filterwarnings("ignore:X differs")
@pytest.mark.parametrize("grouped", [False, True])
def test_rows_of_weight_zero_do_not_shape_the_model(grouped):
    X, y = customers(240)
    weights, groups = np.tile([0, 1, 2], 80), np.arange(240) // 4 if grouped else None
    counts = weights > 0
    X.loc[~counts, "contract"], X.loc[~counts, "tenure"] = "other", 10**6
    params = {"max_levels": 2, "class_weight": "balanced", "decision": "scoring"}
    model = quick(["logistic", "knn"], scoring="f1_macro", **params)
    whole = clone(model).fit(X, y, weights, groups)
    model.fit(X[counts], y[counts], weights[counts], groups[counts] if grouped else None)
    assert_array_equal(whole.predict_proba(X), model.predict_proba(X))
    assert whole.threshold_ == pytest.approx(model.threshold_)
    assert whole.oof_score_ == pytest.approx(model.oof_score_)
    assert_array_equal(whole.oof_proba_[counts], model.oof_proba_)
    assert_allclose(whole.oof_proba_[~counts], model.predict_proba(X[~counts]), atol=1e-6)


CALLS = {
    "fit": lambda model, X, y: model.fit(X, y),
    "weights": lambda model, X, y: model.fit(X, y.to_numpy(), y + 1),
    "score": lambda model, X, y: model.score(X, y),
    "leaderboard": lambda model, X, y: model.leaderboard(X, y),
    "importances": lambda model, X, y: model.importances(X, y, n_repeats=1),
    "bagging": lambda _, X, y: MarginBaggingClassifier(n_estimators=3).fit(X, y),
    "mislabels": lambda _, X, y: find_mislabeled(X, y, voters=["lda"], n_jobs=1),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("repeats", [1, 2])
def test_one_index_in_two_orders_is_refused(call, repeats):
    X, y = base_table()
    index = np.arange(60) // repeats
    X, y = pd.DataFrame(X, index), pd.Series(y, index)
    model = quick(["lda"]).fit(X, y)
    with pytest.raises(ValueError, match="same index in different orders"):
        CALLS[call](model, X.sort_values(1), y)


def test_an_unrelated_index_is_paired_by_position():
    X, y = base_table()
    with warnings.catch_warnings(action="error"):
        model = quick(["lda"]).fit(pd.DataFrame(X, np.arange(60)[::-1] * 2), pd.Series(y))
    assert_array_equal(model.oof_proba_, quick(["lda"]).fit(X, y).oof_proba_)
