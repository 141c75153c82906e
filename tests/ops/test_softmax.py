import numpy as np
import pytest
from scipy import special

from mc3_gpu.ops._softmax import softmax


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1700, 2), -1), ((70, 5), -1), ((9, 150), -1), ((3,), -1), ((2, 3, 9), 1), ((0, 3), -1)],
)
def test_it_matches_scipy(checked_cupy, shape, axis, dtype):
    logits = (500 + 9 * np.random.default_rng(0).normal(size=shape)).astype(dtype)
    for found in (softmax(logits, axis), softmax(checked_cupy.asarray(logits), axis).get()):
        expected = special.softmax(logits, axis)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-16, strict=True)


def test_nan_spoils_its_own_row_and_is_not_hidden(cupy):
    found = softmax(cupy.asarray([[0, np.nan], [np.nan, 0], [np.inf, 0], [-np.inf, 0]])).get()
    assert np.isnan(found[:3]).all() and found[3, 1] == 1


def test_it_is_one_launch(standin):
    softmax(standin.asarray(np.ones((300, 2), np.float32)))
    assert (standin.counters.launches.total(), standin.counters.operations.total()) == (1, 0)
