"""What boosting leaves out of its search."""

import numpy as np
import pytest

from mc3_gpu import MC3RClassifier
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.lightgbm_engine import Boosting
from tests.helpers import blobs
from tests.learners.cuml.samples import halves, training_set

LARGE = {"max_leaf_nodes": 31, "learning_rate": 0.3, "max_features": 1.0}


@pytest.fixture
def rounds():
    X = np.random.default_rng(0).normal(size=(2000, 4)).astype(np.float32)
    data = training_set(np, X, (X[:, 0] * X[:, 1] + X[:, 2] ** 2 > 0.5).astype(np.int32))

    def of_last(*grid):
        return (
            Boosting()
            .fit(data, halves(len(X)), list(grid), Budget())[-1][0]
            .model.fitted.num_trees()
        )

    return of_last


def test_a_trailing_point_stops_early(rounds):
    stumps = LARGE | {"max_leaf_nodes": 3}
    assert rounds(LARGE, stumps) < rounds(stumps)


def test_smaller_steps_get_more_rounds(rounds):
    slow = LARGE | {"learning_rate": 0.03}
    assert rounds(LARGE, slow) == rounds(slow) > 4 * rounds(LARGE)


def test_trees_grow_with_the_table_unless_the_grid_is_the_users(monkeypatch):
    monkeypatch.setattr("mc3_gpu._presets.presets.MEDIUM_ROWS", 2600)

    def leaves(n_rows, tune=True):
        model = MC3RClassifier(["boosting"], tune=tune, cv=2, max_levels=1, random_state=0)
        return model.fit(*blobs(n_rows)).leaderboard()["params"][0]["max_leaf_nodes"]

    assert leaves(2600) < leaves(2601)
    assert leaves(2601, {"boosting": {"max_leaf_nodes": [4, 5]}}) in (4, 5)
