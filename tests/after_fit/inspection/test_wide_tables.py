"""In a wide table, inspection finds the columns that matter without testing each one."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mc3_gpu._after_fit.inspection.importances import permutation_importances
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.shapley import shapley_values
from mc3_gpu._tables import TableEncoder

WIDTH = 1100
STRONG = [3, 4, 500, 777, 1099]


@pytest.fixture
def linear():
    """A table, the weights of a linear model, its predictor, and the sizes of its batches."""
    rng = np.random.default_rng(0)
    X, weights, sizes = rng.normal(size=(20, WIDTH)), rng.normal(0, 0.002, WIDTH), []
    weights[STRONG] = [1, -1, 0.5, -2, 0.3]
    X[:, 500] = 3 * (np.arange(20) == 0)  # constant in the background

    def predict(table):
        sizes.append(len(table))
        return np.asarray(table) @ weights[:, None]

    return X, weights, RowPredictor(predict, TableEncoder.fit(X), list(range(WIDTH))), sizes


def test_shapley_values_match_a_linear_models_and_add_up(linear):
    X, weights, predictor, sizes = linear
    rows, background = pd.DataFrame(X[:2]), pd.DataFrame(X[4:])
    outputs = SimpleNamespace(predictor=predictor, names=[None])
    values, base = shapley_values(None, outputs, rows, background)
    exact = weights * (X[:2] - X[4:].mean(axis=0))
    is_large = np.abs(exact) > 0.05
    assert is_large[0, STRONG].all()
    np.testing.assert_allclose(values[is_large, 0], exact[is_large], atol=1e-9)
    np.testing.assert_allclose(values[..., 0], exact, atol=0.02)
    np.testing.assert_allclose(values.sum(axis=1) + base, X[:2] @ weights[:, None])
    assert sum(sizes) < 2 * 16 * 2 * WIDTH / 3  # a third of the paths through every column


def test_importances_of_the_strong_columns_equal_those_without_screening(linear, monkeypatch):
    X, weights, predictor, sizes = linear

    def compute():
        def score(found, rows):
            return -np.mean((found[:, 0] - X[rows] @ weights) ** 2)

        sizes.clear()
        zeros, rng = np.zeros(20, int), np.random.RandomState(0)
        return permutation_importances([predictor], zeros, X, zeros, score, 2, 20, rng), sum(sizes)

    screened, cost = compute()
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.importances.WIDE_COLUMNS", WIDTH)
    exact, full_cost = compute()
    assert set(screened["column"][:5]) == set(STRONG) and cost < full_cost / 3
    pd.testing.assert_frame_equal(screened[:5], exact[:5])
