"""Presets, lists of learners, views and grids."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mc3_gpu
from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._method.presets.presets import PRESETS
from mc3_gpu._tables.features.features import Shape
from tests.helpers import blobs, customers, quick, reloaded

pytestmark = pytest.mark.filterwarnings("ignore:Column")


class Watcher(LogisticRegression):
    """Notes what it is given, and learns from the tenure alone."""

    seen: list = []

    def fit(self, X, y):
        package = str(Path(mc3_gpu.__file__).parent)
        depth = sum(frame.filename.startswith(package) for frame in inspect.stack(0))
        self.seen.append((X.dtypes, depth))
        return super().fit(X[["tenure"]], y)

    def predict_proba(self, X):
        return super().predict_proba(X[["tenure"]])

    def decision_function(self, X):
        return super().decision_function(X[["tenure"]])


def names(model, level=1):
    board = model.leaderboard()
    return board["learner"][board["level"] == level].tolist()


@pytest.mark.parametrize("variant", [MC3RClassifier, MC3SClassifier])
def test_a_preset_is_ordinary_parameters(variant):
    assert variant.preset("default").get_params() == variant().get_params()
    best = variant.preset("best", time_limit=60, cv=4)
    assert (clone(best).learners, best.time_limit, best.cv) == ("best", 60, 4)
    with pytest.raises(ValueError, match="'quick' is unknown"):
        variant.preset("quick")


@pytest.mark.parametrize("name", ["fast", "best"])
def test_a_preset_learns_and_is_saved_as_plain_data(name):
    (X, y), (X_test, y_test) = customers(300), customers(seed=1)
    model = MC3RClassifier.preset(name, cv=2, random_state=0).fit(X, y)
    proba = model.predict_proba(X_test)
    best = roc_auc_score(y_test, 2.5 * (X_test["contract"] == "monthly") - X_test["tenure"] / 15)
    assert roc_auc_score(y_test, proba[:, 1]) > best - 0.04
    np.testing.assert_allclose(reloaded(model).predict_proba(X_test), proba, atol=1e-5)


@pytest.mark.parametrize("name", ["fast", "default", "best"])
def test_a_split_weighs_a_bounded_number_of_columns(name):
    members = PRESETS[name](Shape(n_rows=2000, n_columns=4000, n_classes=2, has_tokens=False))
    most = {"boosting": 128, "extra_trees": 32, "forest": 32}
    trees = [member for member in members if member.learner in most]
    assert trees
    for member in trees:
        fraction = most[member.learner] / member.max_columns
        assert member.fixed["max_features"] == float(f"{fraction:.2g}")


@pytest.mark.parametrize("name", ["fast", "default", "best"])
def test_no_main_member_leaves_or_jumps_in_size_at_some_number_of_rows(name):
    rows = np.geomspace(100, 1e7, 400).astype(int)
    tables = [PRESETS[name](Shape(int(n), 20, n_classes=2)) for n in rows]
    assert len({tuple(m.name for m in table if m.wanted and m.main) for table in tables}) == 1
    trees = [next(m.fixed for m in table if m.name == "boosting") for table in tables]
    for key in ("max_leaf_nodes", "learning_rate"):
        values = np.array([point[key] for point in trees])
        assert (values[1:] >= values[:-1]).all() and (values[1:] <= 1.25 * values[:-1]).all()
    assert trees[0]["max_leaf_nodes"] < trees[-1]["max_leaf_nodes"]


def test_a_large_table_trades_the_small_members_for_trees_without_derived_columns():
    small, large = (
        {m.name: m for m in PRESETS["default"](Shape(n, 20, n_classes=2)) if m.wanted}
        for n in (10_000, 100_000)
    )
    assert set(small) - set(large) == {
        "knn",
        "kernel",
        "extra_trees",
        "smooth_mlp",
        "extra_boosting",
    }
    assert set(large) - set(small) == {"plain_boosting"}
    assert large["boosting"].derived and not large["plain_boosting"].derived


def test_every_member_that_a_release_had_can_still_be_tuned():
    tune = {"extra_boosting": {"max_iter": [2]}, "extra_trees": {"n_estimators": [2]}}
    tune["additive"] = {"C": [1.0]}
    assert set(tune) <= set(names(quick(["default"], tune=tune, cv=2).fit(*blobs(60))))


def test_the_default_can_be_extended_and_a_learner_can_come_twice():
    X, y = blobs(200)
    learners = ["default", ("deep", "boosting"), ("mine", LogisticRegression())]
    tune = {"boosting": {"max_depth": [2]}, "deep": {"max_depth": [10]}}
    model = quick(learners, tune=tune).fit(X, y)
    assert names(model) == [*names(quick(["default"]).fit(X, y)), "deep", "mine"]
    params = model.leaderboard().set_index("learner")["params"]
    assert (params["boosting"]["max_depth"], params["deep"]["max_depth"]) == (2, 10)
    probas = model.learner_proba(X)
    assert np.abs(probas[1, "boosting"] - probas[1, "deep"]).max() > 0.01


def test_the_table_view_has_the_users_columns_and_a_short_traceback():
    X, y = customers(200)
    Watcher.seen.clear()
    quick([("own", Watcher(), "table")], max_levels=2).fit(X, y).predict(X)
    (first, depth), (last, _) = Watcher.seen[0], Watcher.seen[3]
    assert first.equals(X.dtypes)
    assert "mc3_own_proba_1" in last.index[len(first) :]
    assert depth <= 15


def test_a_pipeline_can_name_columns_and_a_booster_gets_rows_to_stop_on():
    X, y = customers()
    by_name = make_column_transformer((OneHotEncoder(), ["contract"]), ("passthrough", ["tenure"]))
    stopping = LGBMClassifier(n_estimators=5000, early_stopping_rounds=5, verbosity=-1)
    learners = [
        ("pipe", make_pipeline(by_name, LogisticRegression()), "table"),
        ("stopping", stopping, "codes"),
    ]
    assert quick(learners).fit(X, y).leaderboard()["auc"].min() > 0.75


def test_catboost_takes_its_categories_by_name(tmp_path, monkeypatch):
    import catboost

    monkeypatch.chdir(tmp_path)
    X, y = customers()
    X = X[["region", "contract", "tenure"]]
    cat = catboost.CatBoostClassifier(
        40, cat_features=["region", "contract"], early_stopping_rounds=5, verbose=0
    )
    model = quick(["logistic", ("cat", cat, "table")], max_levels=2).fit(X, y)
    assert names(model, level=2) == ["logistic", "cat"]
    assert roc_auc_score(y, model.learner_proba(X)[1, "cat"][:, 1]) > 0.8
    assert not list(tmp_path.iterdir())


def test_a_grid_can_hold_distributions_and_boostings_usual_names():
    grid = {"subsample": stats.uniform(0.5, 0.4), "reg_alpha": [0.5], "max_iter": [8]}
    board = quick(["boosting"], tune={"boosting": grid}).fit(*blobs(200)).leaderboard()
    assert 0.5 < board["params"][0]["subsample"] < 0.9
    assert board["engine"][0] == "lightgbm"


def test_a_fit_on_many_threads_prints_nothing(capfd):
    X, y = blobs(300)
    MC3RClassifier(["boosting"], n_jobs=4, device="cpu", random_state=0).fit(X, y).predict(X)
    assert capfd.readouterr().out == ""
