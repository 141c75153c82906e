import numpy as np
import pytest

from mc3_gpu import ops
from tests.ops import formulas
from tests.ops.formulas import learner_outputs, on_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 2),
        (701, 3, 2),
        (9, 2, 1),
        (67, 7, 11),
        (33, 7, 26),
        (5, 64, 3),
        (9, 3, 95),
        (3, 2, 1000),
    ],
)
def test_matches_the_formula(xp, shape, dtype):
    proba, _ = learner_outputs(*shape, dtype)
    result = on_host(ops.meta_features(xp.asarray(proba)), xp)
    assert result.dtype == dtype
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(
        result, formulas.meta_features(proba), rtol=tolerance, atol=tolerance
    )


def test_worked_example_with_zeros(xp):
    proba = xp.asarray([[[1.0, 0.0, 0.0], [0.5, 0.25, 0.25]]])
    expected = [[1, 0, 0, 1, 0, 0, 0, 0.5, 0.25, 0.25, 0.25, 0.125, 0.125, 1.5]]
    np.testing.assert_allclose(on_host(ops.meta_features(proba), xp), expected, atol=1e-12)


def test_vectors_too_long_for_shared_memory(xp):
    proba = np.random.default_rng(0).dirichlet(np.ones(3500), (2, 2))
    result = on_host(ops.meta_features(xp.asarray(proba)), xp)
    np.testing.assert_allclose(result, formulas.meta_features(proba))


def test_strided_input_is_read_correctly_and_left_alone(xp):
    proba, _ = learner_outputs(40, 4, 3)
    stored = xp.asarray(proba.transpose(1, 0, 2).copy())
    result = on_host(ops.meta_features(stored.transpose(1, 0, 2)[::2]), xp)
    np.testing.assert_allclose(result, formulas.meta_features(proba[::2]), atol=1e-12)
    np.testing.assert_array_equal(on_host(stored, xp), proba.transpose(1, 0, 2))


def test_one_hot_integers(xp):
    votes = np.eye(3, dtype=np.int64)[[[0, 2], [1, 1]]]
    result = on_host(ops.meta_features(xp.asarray(votes)), xp)
    np.testing.assert_array_equal(result, formulas.meta_features(votes))


def test_no_rows(xp):
    assert ops.meta_features(xp.zeros((0, 3, 4))).shape == (0, 27)


def test_rows_beyond_one_host_chunk():
    proba, _ = learner_outputs(9001, 3, 4)
    np.testing.assert_allclose(ops.meta_features(proba), formulas.meta_features(proba), atol=1e-12)
