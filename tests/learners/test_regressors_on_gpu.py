"""The learners of a number on a GPU or its stand-in, against the same learners on the CPU."""

import subprocess
import sys

import numpy as np
import pytest

from mc3_gpu import MC3Regressor
from mc3_gpu._learners import catalogue, cuml_engine, native
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.self_test import run_self_test
from mc3_gpu._utils.serializable import convert_to_serializable, move_arrays
from tests.learners.regression_samples import (
    QUICK,
    SCORINGS,
    decode,
    fit_once,
    make_set,
    make_table,
    split,
)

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


def fit_on_both(name, engine, xp, loss, initial=None, **params):
    """Return the predictions on a library's GPU engine and on the CPU, and check a saved model."""
    host, device = (make_set(X, VALUES, loss, WEIGHTS, initial, each) for each in (np, xp))
    learner = resolve_learner(name, "cuml", "cuda", [params], device.target)
    assert learner.engine == engine
    fit = fit_once(learner, device, **params)
    ours = decode(device, fit.held_out)
    saved = move_arrays(convert_to_serializable(getattr(fit.model, "model", fit.model)), np)
    output = saved.predict(rows := host.features.take(split(host).test))
    output = output if initial is None else output + rows.initial_scores
    np.testing.assert_allclose(decode(host, output), ours, atol=1e-5 * VALUES.std())
    return ours, decode(host, fit_once(name, host, "sklearn", **params).held_out)


def error(predictions):
    return np.abs(predictions - VALUES[200:]).mean()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("name", ["linear", "knn", "tree", "forest"])
def test_cuml_regressors_match_the_cpu(cupy, cuml, name, loss):
    ours, expected = fit_on_both(name, "cuml", cupy, loss)
    if name in ("linear", "knn"):
        np.testing.assert_allclose(ours, expected, atol=1e-3)
    assert error(ours) < 1.2 * error(expected)


@pytest.mark.parametrize("initial", [None, SIGNAL - 2 * X[:, 3]])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_xgboost_is_as_accurate_as_lightgbm(cupy, xgboost, loss, initial):
    assert cuml_engine.regressor_problem("boosting") is None
    ours, expected = fit_on_both("boosting", "xgboost", cupy, loss, initial, monotonic_cst={0: 1})
    assert error(ours) < 1.2 * error(expected)


PREDICT_WITHOUT_A_GPU = """
import sys
sys.modules.update(cupy=None, cuml=None, xgboost=None)
import numpy as np, mc3_gpu
for path in sys.argv[2:]:
    np.save(path + ".npy", mc3_gpu.load(path).predict(np.load(sys.argv[1])))
"""


@pytest.mark.slow
@pytest.mark.parametrize("cuml_standin", ["26.10"], indirect=True)
def test_models_from_a_gpu_open_without_cupy(standin, cuml_standin, xgboost_standin, tmp_path):
    names, expected = list(catalogue.REGRESSORS), {}
    tune = {name: {key: [value] for key, value in own.items()} for name, own in QUICK.items()}
    tune["boosting"]["max_iter"], tune["mlp"]["max_iter"] = [8], [2]
    for engine, loss in (("native", "squared"), ("cuml", "absolute")):
        model = MC3Regressor(names, tune=tune, cv=2, device="cuda", engine=engine, random_state=0)
        model.set_params(scoring=SCORINGS[loss], max_levels=2).fit(X, VALUES, sample_weight=WEIGHTS)
        engines = set(model.leaderboard()["engine"])
        assert engines >= ({"cuml", "xgboost"} if engine == "cuml" else {"native"})
        model.save(path := str(tmp_path / f"{engine}.mc3"))
        expected[path] = model.predict(X)
    np.save(table := tmp_path / "X.npy", X)
    subprocess.run([sys.executable, "-c", PREDICT_WITHOUT_A_GPU, table, *expected], check=True)
    for path, predictions in expected.items():
        np.testing.assert_allclose(np.load(path + ".npy"), predictions, atol=1e-5 * VALUES.std())
