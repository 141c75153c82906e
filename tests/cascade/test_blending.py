"""The blend's shares, against a general optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from mc3_gpu._crossfit.blending import PRIOR_ROWS, likeliest_shares


@pytest.mark.parametrize("seed", range(4))
def test_shares_have_the_greatest_posterior(seed):
    rng = np.random.default_rng(seed)
    own = rng.beta(rng.uniform(1, 4, (5, 1)), 2, (5, 400)).astype(np.float32)
    w = rng.uniform(0.5, 1.5, 400).astype(np.float32)

    def loss(x):
        return -(w @ np.log(softmax(x) @ own) + PRIOR_ROWS / 5 * np.log(softmax(x)).sum())

    expected = softmax(minimize(loss, np.zeros(5)).x)
    np.testing.assert_allclose(likeliest_shares(own, w), expected, atol=5e-3)
