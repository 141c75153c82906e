"""`extend` and `FromColumns`."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedKFold, TimeSeriesSplit, cross_val_predict

from mc3_gpu import FromColumns, load
from mc3_gpu._device import to_host
from mc3_gpu._learners.base import LearnerError
from tests.helpers import Faulty, blobs, customers, quick, reloaded

pytestmark = pytest.mark.filterwarnings("ignore:Column", "error:The probabilities of")
PRECOMPUTED = ("nn", FromColumns(["nn"]))


def informed(n=400, seed=0):
    """`nn` is the true probability, most of which no other column shows."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n), "nn": 0.0, "b": rng.normal(size=n)})
    X["nn"] = 1 / (1 + np.exp(-X["a"] - 2 * rng.normal(size=n)))
    return X, rng.random(n) < X["nn"].to_numpy()


@pytest.mark.parametrize(
    ("params", "given"),
    [
        ({}, {}),
        ({"cv": TimeSeriesSplit(3)}, {}),
        ({"cv": RepeatedKFold(n_splits=2, n_repeats=2), "combiner": "fwlc"}, {}),
        (
            {"class_weight": "balanced", "tune": True, "tuning_cv": 2},
            {"groups": np.arange(150) // 3},
        ),
        ({}, {"sample_weight": np.arange(150) % 3}),
    ],
)
def test_a_loaded_model_becomes_what_the_longer_list_gives(params, given):
    X, y = customers(150)
    model = reloaded(quick(["lda"], **params).fit(X, y, **given))
    assert model.extend(["knn", "sparse"], X, y) is model
    fresh = quick(["lda", "knn", "sparse"], **params).fit(X, y, **given)
    assert model.learners == fresh.learners
    np.testing.assert_allclose(model.oof_proba_, fresh.oof_proba_, atol=2e-3)
    np.testing.assert_allclose(reloaded(model).predict_proba(X), fresh.predict_proba(X), atol=2e-3)
    np.testing.assert_array_equal(model.folds_, fresh.folds_)


@pytest.mark.parametrize(
    "params", [{}, {"combiner": "vote"}, {"cv": TimeSeriesSplit(3)}, {"protocol": "halves"}]
)
def test_upper_levels_stay_as_they_were(params):
    X, y = blobs(150)
    model = quick(["lda", "logistic"], max_levels=2, tol=0, **params).fit(X, y)
    before = model.learner_proba(X)
    after = model.extend([("own", LogisticRegression(), "table")], X, y).learner_proba(X)
    for key, proba in before.items():
        np.testing.assert_allclose(after[key], proba, atol=1e-6)
    assert set(after) - set(before) == {(1, "own"), (2 if "combiner" in params else 1, "own")}


def test_vectors_and_precomputed_columns_go_together():
    X, y = informed(150)
    X["v"] = list(np.random.default_rng(0).normal(size=(150, 64)) + y[:, None] / 4)
    model = reloaded(quick(["lda", PRECOMPUTED]).fit(X, y)).extend(["knn"], X, y)
    fresh = quick(["lda", PRECOMPUTED, "knn"]).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), fresh.predict_proba(X), atol=2e-3)
    np.testing.assert_allclose(model.learner_proba(X)[1, "nn"][:, 1], X["nn"], atol=1e-6)


def test_wrong_use_leaves_the_model_as_it_was():
    X, y = customers(150)
    model = quick(["lda"]).fit(X, y)
    proba, changed = model.predict_proba(X), X.copy()
    changed.loc[7, "tenure"] += 1
    for arguments, message in [
        ((["knn"], X[:100], y[:100]), "fit had 150"),
        ((["knn"], changed, y), "'tenure' of X differs"),
        ((["knn"], X[::-1], y), "of X differs"),
        ((["knn"], X.drop(columns="charge"), y), "lacks the columns"),
        ((["knn"], X, y[::-1]), "y differs"),
        ((["knn"], X, ["gone"] * 150), "'gone'"),
        ((["knn"], X, y, np.arange(150)), "sample_weight differs"),
        ((["lda"], X, y), "already"),
        (([PRECOMPUTED], X, y), "which X lacks"),
        (([("nn", FromColumns("charge"))], X, y), "was a feature"),
        (([PRECOMPUTED], X.assign(nn=50.0), y), "outside 0 to 1"),
        (([("bad", Faulty(KeyError))], X, y), "planted"),
    ]:
        with pytest.raises((ValueError, LearnerError), match=message):
            model.extend(*arguments)
    assert model.learners == ["lda"]
    np.testing.assert_array_equal(reloaded(model).predict_proba(X), proba)
    with pytest.raises(ValueError, match="Refit"):
        load(Path(__file__).parents[1] / "after_fit/saving/fixtures/v1-weighted.mc3").extend(
            ["knn"], X, y
        )


def test_an_external_model_joins_in_fit_or_later():
    (X, y), (new, y_new) = informed(), informed(seed=1)
    later = quick().fit(X.drop(columns="nn"), y)
    alone = log_loss(y_new, later.predict_proba(new))
    later = reloaded(reloaded(later).extend([PRECOMPUTED], X, y))
    at_once = quick(["logistic", PRECOMPUTED]).fit(X, y)
    np.testing.assert_allclose(later.predict_proba(new), at_once.predict_proba(new), atol=1e-3)
    np.testing.assert_allclose(later.learner_proba(new)[1, "nn"][:, 1], new["nn"], atol=1e-6)
    assert log_loss(y_new, later.predict_proba(new)) < 0.85 * alone
    assert later.importances(new, y_new, n_repeats=1)["column"][0] == "nn"
    assert later.predict_proba(new[:1]) == pytest.approx(later.predict_proba(new)[:1], abs=1e-5)
    with pytest.raises(ValueError, match="finds a missing value"):
        later.predict(new[:3].assign(nn=np.nan))
    with pytest.raises(ValueError, match="cannot stand in"):
        later.distill(X)


@pytest.mark.parametrize("view", ["scaled", "codes", "table"])
def test_no_other_learner_sees_the_columns(view):
    X, y = informed(90)

    class Narrow(LogisticRegression):
        def fit(self, X, y):
            assert X.shape[1] == 2
            return super().fit(X, y)

    model = quick([("own", Narrow(), view), ("nn", FromColumns(1))]).fit(X := X.to_numpy(), y)
    one, other = (model.learner_proba(rows) for rows in (X, X * [1, 0.5, 1]))
    np.testing.assert_array_equal(one[1, "own"], other[1, "own"])
    np.testing.assert_allclose(one[1, "nn"][:, 1], X[:, 1], atol=1e-6)


def test_a_table_of_nothing_but_probabilities_is_blended():
    X, y = blobs(150)
    proba = cross_val_predict(LogisticRegression(), X, y, method="predict_proba")
    model = quick(["lda", ("a", FromColumns([0, 1, 2]))], max_levels=2).fit(proba, y)
    np.testing.assert_array_equal(model.predict(proba), proba.argmax(axis=1))
    with pytest.raises(ValueError, match="2 columns, and y has 3 classes"):
        quick([("a", FromColumns([0, 1]))]).fit(proba, y)


def test_values_fitted_in_sample_are_refused_and_honest_ones_are_not():
    X, y = informed()
    X, forest = X.drop(columns="nn"), RandomForestClassifier(15, random_state=0)
    with pytest.raises(ValueError, match="'nn' look fitted in sample"):
        quick(["lda", PRECOMPUTED]).fit(X.assign(nn=forest.fit(X, y).predict_proba(X)[:, 1]), y)
    honest = cross_val_predict(forest, X, y, cv=2, method="predict_proba")[:, 1]
    with warnings.catch_warnings(action="error"):
        quick(["lda", PRECOMPUTED]).fit(X.assign(nn=honest), y)


@pytest.mark.slow
def test_the_gpu_refits_extends_and_adjusts_as_the_cpu_does(cupy, xgboost):
    X, y = informed(200)
    X, results = X[["a", "b", "nn"]].to_numpy(np.float32), []
    tune = {"mlp": {"hidden_layer_sizes": [(4,)], "max_iter": [1]}}
    for device, xp in (("cpu", np), ("cuda", cupy)):
        table, options = xp.asarray(X), {"device": device, "engine": "native", "cv": 2}
        model = quick(["lda", "mlp"], tune=tune, refit=True, **options).fit(table[:, :2], y)
        model = reloaded(model, device=device).extend([("nn", FromColumns(2))], table, y)
        model.recalibrate(table * np.float32(0.9), y).threshold_ = 0.3
        answers = (model.predict_proba(table), model.predict_set(table), model.predict(table))
        assert all(isinstance(answer, xp.ndarray) for answer in answers)
        results.append([to_host(answer).astype(float) for answer in answers])
    for one, other in zip(*results, strict=True):
        assert np.abs(one - other).mean() < 0.01
    boosted = quick(["boosting"], device="cuda", engine="cuml", refit=True, cv=2).fit(X, y)
    assert boosted.leaderboard()["engine"][0] == "xgboost"
    [single] = boosted._state.cascade.levels[0].members[0].models
    assert getattr(single, "model", single).fitted.num_boosted_rounds() < 300
