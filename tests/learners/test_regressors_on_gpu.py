"""The learners of a number on a GPU or its stand-in, against the same learners on the CPU."""

import numpy as np
import pytest

from mc3_gpu._learners import catalogue, native
from mc3_gpu._learners.self_test import run_self_test
from mc3_gpu._utils.serializable import convert_to_serializable, move_arrays
from tests.learners.regression_samples import decode, fit_once, make_set, make_table, split

X, VALUES, SIGNAL = make_table(300)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 1.8, len(X))
NATIVE = [*catalogue.NATIVE_REGRESSORS, *catalogue.GPU_ONLY_REGRESSORS.values()]
UPPER = [
    type(native.Ridge.get_upper_level_learner()),
    native.MlpRegressor,
    native.BoostingRegressor,
]


@pytest.mark.parametrize("cls", NATIVE)
def test_native_regressors_pass_their_self_test(cupy, cls):
    assert run_self_test(cls()) is None


def test_the_self_test_notices_a_wrong_number(cupy):
    class Biased(native.Ridge):
        def solve(self, data, *rest):
            return super().solve(data, *rest) + 0.02 * (data.xp is not np)

    assert "with squared error, its predictions differed" in run_self_test(Biased())


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    ("cls", "initial"), [(c, None) for c in NATIVE] + [(c, SIGNAL - X[:, 3]) for c in UPPER]
)
def test_a_gpu_fit_is_the_cpus_and_predicts_on_the_host(cupy, cls, initial, loss):
    host, device = (make_set(X, VALUES, loss, WEIGHTS, initial, xp) for xp in (np, cupy))
    expected, fit = (fit_once(cls(), data, **cls.self_test_params) for data in (host, device))
    assert isinstance(fit.held_out, cupy.ndarray)
    ours = decode(device, fit.held_out)
    np.testing.assert_allclose(ours, decode(host, expected.held_out), atol=0.005 * VALUES.std())
    saved = move_arrays(convert_to_serializable(fit.model), np)
    again = decode(host, saved.predict(host.features.take(split(host).test)))
    np.testing.assert_allclose(again, ours, atol=1e-5 * VALUES.std())
