"""How many columns a boosted tree sees, on either library."""

import json

import numpy as np
import pytest

from mc3_gpu._learners import lightgbm_engine
from mc3_gpu._learners.cuml_engine import boosting
from tests.learners.cuml.samples import first_fit, training_set


@pytest.fixture(params=["lightgbm", "xgboost"])
def fit(request):
    learner, xp = lightgbm_engine.Boosting(), np
    if request.param == "xgboost":
        request.getfixturevalue("xgboost")
        learner, xp = boosting.Boosting(), request.getfixturevalue("cupy")
    return lambda X, y, **params: first_fit(learner, training_set(xp, X, y), **params)


def columns_by_tree(model):
    trees = json.loads(model.as_treelite().dump_as_json())["trees"]
    return [{n["split_feature_id"] for n in t["nodes"] if "split_feature_id" in n} for t in trees]


@pytest.mark.parametrize("n_columns", [2, 3, 7])
def test_a_narrow_table_keeps_its_interaction(fit, n_columns):
    X = np.random.default_rng(0).random((2000, n_columns), np.float32)
    y = ((X[:, 0] > 0.3) ^ (X[:, 1] > 0.6)).astype(np.int32)
    held_out = fit(X, y, max_features=0.3, max_iter=20).held_out
    assert np.mean(held_out.argmax(axis=1).tolist() == y[1000:]) > 0.96


@pytest.mark.parametrize(
    ("n_columns", "fraction", "count"), [(7, 0.3, 7), (12, 0.3, 8), (23, 0.3, 13)]
)
def test_both_libraries_draw_the_same_count(fit, n_columns, fraction, count):
    X = np.random.default_rng(0).normal(size=(4000, n_columns)).astype(np.float32)
    y = (X.sum(axis=1) > 0).astype(np.int32)
    model = fit(X, y, max_features=fraction, max_iter=12, max_leaf_nodes=None).model
    assert max(map(len, columns_by_tree(model))) == count
