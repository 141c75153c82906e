"""Trees saved without Treelite, against the libraries that grew them."""

import dataclasses

import numpy as np
import pytest

from mc3_gpu._device import to_host
from mc3_gpu._learners import lightgbm_engine, sklearn_engine
from mc3_gpu._learners.cuml_engine import boosting
from mc3_gpu._learners.tree_arrays import TreeArrays
from tests.gpu_support.cuml_standin import imported_as
from tests.learners.cuml.samples import first_fit, table, training_set


def saved_and_expected(xp, learner, n_classes, n_categories=9, **params):
    """The second half of the rows has gaps where the first has none, and an unseen category."""
    X, y = table(1200, n_classes, shift=1)
    y[::5] = 0
    X[:, 5] = y + 3 * np.random.default_rng(0).integers(n_categories // 3, size=len(y))
    X[:, 2] = X[:, 2].round()  # values that lie on a threshold
    X[::7, 0] = X[::11, 5] = X[600::5, 1] = np.nan
    X[900:910, 5] = n_categories
    categories = (0,) * 5 + (n_categories + 1,)
    device, host = (training_set(place, X, y, None, categories) for place in (xp, np))
    model = first_fit(learner, device, **params).model
    with imported_as("treelite", None):
        saved = model.to_plain()
    assert isinstance(saved, TreeArrays)
    return saved, saved.predict(host.features), to_host(model.predict(device.features))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("learner", "params"),
    [
        (sklearn_engine.Tree, {}),
        (sklearn_engine.Forest, {"n_estimators": 4}),
        (sklearn_engine.HistogramBoosting, {"max_iter": 6}),
        (lightgbm_engine.Boosting, {"max_iter": 8}),
        (lightgbm_engine.Boosting, {"max_iter": 4, "min_samples_leaf": 500}),  # no split
    ],
)
def test_trees_from_the_host(learner, params, n_classes):
    if learner is lightgbm_engine.Boosting:
        pytest.importorskip("lightgbm")
    _, actual, expected = saved_and_expected(np, learner(), n_classes, **params)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("n_classes", "n_categories"), [(2, 9), (3, 9), (3, 300)])
def test_trees_from_xgboost(cupy, xgboost, n_classes, n_categories):
    learner = boosting.Boosting()
    saved, actual, expected = saved_and_expected(cupy, learner, n_classes, n_categories, max_iter=8)
    assert len(saved.categories)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_tree_with_a_loop_is_refused():
    saved, _, _ = saved_and_expected(np, sklearn_engine.Tree(), 2)
    with pytest.raises(ValueError, match="leads back"):
        dataclasses.replace(saved, children=0 * saved.children)
