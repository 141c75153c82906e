"""The training loss of classes, against scikit-learn and closed formulas."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from mc3_gpu._learners.loss import get_loss
from mc3_gpu._target import Classes
from mc3_gpu.ops._boosting import TEMPERATURES


def test_tree_intercept_is_the_weighted_log_prior():
    binary = get_loss(Classes(2)).fit_tree_intercept(np.array([0, 1, 1]), np.array([1.0, 1, 2]))
    np.testing.assert_allclose(binary, [np.log(3)])
    multiclass = get_loss(Classes(3)).fit_tree_intercept(np.array([0, 1, 2, 2]), None)
    np.testing.assert_allclose(np.exp(multiclass), [0.25, 0.25, 0.5])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_held_out_loss_is_the_log_loss_at_the_best_temperature(n_classes):
    rng = np.random.default_rng(0)
    y, weights = np.arange(200) % n_classes, rng.uniform(1, 3, 200).astype(np.float32)
    scores = 2 * (np.eye(n_classes)[y] + rng.normal(size=(200, n_classes)))
    expected = min(
        log_loss(y, softmax(factor * scores, axis=1), sample_weight=weights)
        for factor in TEMPERATURES
    )
    loss = get_loss(Classes(n_classes)).held_out_loss(y, weights)
    assert loss(scores.astype(np.float32)) == pytest.approx(expected, rel=1e-4)
