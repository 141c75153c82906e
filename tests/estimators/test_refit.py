"""`refit`: one model of all rows in the place of the folds'."""

import time

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from mc3_gpu import MC3RClassifier
from mc3_gpu._learners.catalogue import BUILT_IN
from tests.after_fit.saving.make_fixture import SMALL
from tests.helpers import Faulty, Spy, blobs, quick, reloaded, spied


def members(model):
    return [member for level in model._state.cascade.levels for member in level.members]


def test_time_order_learns_from_the_newest_rows():
    rng = np.random.default_rng(0)
    plan = np.r_[rng.choice(["old", "basic"], 500), rng.choice(["old", "new"], 100)]
    X = pd.DataFrame({"a": rng.normal(size=600), "plan": plan})
    y = X["a"] + 4 * (plan == "new") - 1.5 + rng.logistic(size=600) > 0
    auto, never = (quick(cv=TimeSeriesSplit(5), refit=r).fit(X, y) for r in ("auto", False))
    assert auto.predict_proba(X[plan == "new"])[:, 1].mean() > 0.6
    assert never.predict_proba(X[plan == "new"])[:, 1].mean() < 0.4
    np.testing.assert_array_equal(auto.oof_proba_, never.oof_proba_)


def test_each_level_refits_on_the_rows_that_have_its_features():
    X, y = blobs(120)
    model = quick([("spy", Spy())], cv=TimeSeriesSplit(3), max_levels=2, tol=0)
    first, second = spied(model, X, y)[-2:]
    assert first["train"].tolist() == list(range(120))
    assert second["train"].tolist() == list(range(30, 120)) and second["width"] > first["width"]


def test_auto_leaves_ordinary_folds_and_the_papers_halves_alone():
    X, y = blobs(90)
    assert len(spied(quick([("spy", Spy())]), X, y)) == 3
    assert len(members(quick(protocol="halves", cv=2).fit(X, y))[0].models) == 2
    with pytest.raises(ValueError, match="refit='yes' is not valid"):
        quick(refit="yes").fit(X, y)


@pytest.mark.slow
def test_every_built_in_learner_is_refitted_and_saved():
    X, y = blobs(200)
    model = quick(BUILT_IN, tune=SMALL, cv=2, refit=True, max_levels=2, tol=0).fit(X, y)
    assert [len(member.models) for member in members(model)] == [1] * 2 * len(BUILT_IN)
    np.testing.assert_allclose(reloaded(model).predict_proba(X), model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("learner", ["boosting", "mlp"])
def test_the_folds_set_the_length_so_that_noise_is_not_memorised(learner):
    X, y = blobs(1300, n_classes=2)
    y = np.where(np.random.default_rng(0).random(1300) < 0.2, 1 - y, y)
    tune = {"mlp": {"hidden_layer_sizes": [(16,)]}} if learner == "mlp" else False
    folds, single = (
        quick([learner], tune=tune, refit=r).fit(X[:300], y[:300]) for r in (False, True)
    )
    losses = [log_loss(y[300:], model.predict_proba(X[300:])) for model in (folds, single)]
    assert losses[1] < 1.08 * losses[0]


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_your_own_booster_gets_its_folds_rounds(library):
    options = {"n_estimators": 2000, "early_stopping_rounds": 3, "max_depth": 2}
    if library == "lightgbm":
        booster, rounds = LGBMClassifier(verbosity=-1, **options), lambda m: m.n_iter_
    elif library == "xgboost":
        booster = pytest.importorskip(library).XGBClassifier(**options)
        rounds = lambda m: m.get_booster().num_boosted_rounds()  # noqa: E731
    else:
        booster = pytest.importorskip(library).CatBoostClassifier(verbose=0, **options)
        rounds = lambda m: m.tree_count_  # noqa: E731
    X, y = blobs(150, n_classes=2)
    y[::4] = 1 - y[::4]
    folds, single = (quick([("own", booster)], cv=2, refit=r).fit(X, y) for r in (False, True))
    most = max(rounds(model.estimator) for model in members(folds)[0].models)
    assert 1 <= rounds(members(single)[0].models[0].estimator) <= 2.5 * most < 2000


def test_a_refit_that_runs_out_of_time_keeps_the_folds(monkeypatch):
    X, y = blobs(90)
    fit, now = Faulty.fit, time.time

    def slowly(self, X, y):
        if len(y) == 90:
            monkeypatch.setattr(time, "time", lambda: now() + 1000)
        return fit(self, X, y)

    monkeypatch.setattr(Faulty, "fit", slowly)
    with pytest.warns(UserWarning, match=r"before \['b'\] were refitted"):
        model = quick([("a", Faulty()), ("b", Faulty())], refit=True, time_limit=500).fit(X, y)
    assert [len(member.models) for member in members(model)] == [1, 3]


@pytest.mark.slow
def test_a_cluster_refits_and_extends_as_this_process_does():
    distributed = pytest.importorskip("distributed")
    X, y = blobs(150)
    options = {
        "processes": False,
        "protocol": "tcp://",
        "dashboard_address": None,
    }
    with distributed.Client(
        host="127.0.0.1", n_workers=1, threads_per_worker=1, **options
    ) as client:
        remote, local = (
            MC3RClassifier(["boosting"], cv=TimeSeriesSplit(2), client=c, random_state=0)
            .fit(X, y)
            .extend(["lda"], X, y)
            for c in (client, None)
        )
    assert {len(member.models) for member in members(remote)} == {1}
    np.testing.assert_allclose(remote.predict_proba(X), local.predict_proba(X), atol=1e-4)
