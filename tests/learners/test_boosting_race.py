"""Grid points of boosting that trail the best so far are given up."""

import numpy as np
import pytest

from mc3_gpu._learners.lightgbm_engine import Boosting
from tests.learners.cuml.jobs import halves, job_of

LARGE = {"max_leaf_nodes": 31, "learning_rate": 0.3, "max_features": 1.0}


@pytest.fixture
def rounds():
    X = np.random.default_rng(0).normal(size=(2000, 4)).astype(np.float32)
    job = job_of(np, X, (X[:, 0] * X[:, 1] + X[:, 2] ** 2 > 0.5).astype(np.int32))

    def of_last(*grid):
        return Boosting().fit(job, halves(len(X)), list(grid))[-1][0].model.fitted.num_trees()

    return of_last


def test_a_trailing_point_stops_early(rounds):
    stumps = LARGE | {"max_leaf_nodes": 3}
    assert rounds(LARGE, stumps) < rounds(stumps)


def test_smaller_steps_get_more_rounds(rounds):
    slow = LARGE | {"learning_rate": 0.03}
    assert rounds(LARGE, slow) == rounds(slow) > 4 * rounds(LARGE)
