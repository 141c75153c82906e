"""Fixtures for cuML and XGBoost: the real ones on a real GPU, stand-ins elsewhere."""

import contextlib
import sys

import pytest

from tests.gpu_support import cuml_standin as standin_library

GPU_FIXTURES = ("standin", "cupy", "checked_cupy")


@pytest.fixture(params=standin_library.VERSIONS)
def cuml(request, cupy):
    """The real cuML on a GPU, and otherwise the stand-in for each version in turn."""
    if _is_standin(cupy):
        with standin_library.installed(request.param) as module:
            yield module
    elif request.param != standin_library.VERSIONS[-1]:
        pytest.skip("The installed cuML is tested once.")
    elif int(cupy.cuda.Device().compute_capability) < 70:
        pytest.skip("cuML does not support this GPU.")
    else:
        yield pytest.importorskip("cuml")


@pytest.fixture(params=standin_library.VERSIONS)
def cuml_standin(request, standin):
    """Always the stand-in, for its record of `uses`."""
    with standin_library.installed(request.param) as module:
        yield module


@pytest.fixture
def xgboost(cupy):
    """The real XGBoost on a GPU, and otherwise the stand-in."""
    module = pytest.importorskip("xgboost")
    if not _is_standin(cupy) and not module.build_info()["USE_CUDA"]:
        pytest.skip("This XGBoost was built without CUDA.")
    with _xgboost_on_the_cpu() if _is_standin(cupy) else contextlib.nullcontext():
        yield module


@pytest.fixture
def xgboost_standin(standin):
    """Always the stand-in."""
    module = pytest.importorskip("xgboost")
    with _xgboost_on_the_cpu():
        yield module


@pytest.fixture(autouse=True)
def _keep_real_libraries_from_the_standin(request):
    """The real libraries would read a stand-in array's host address as a device address."""
    wanted = set(request.fixturenames)
    if not any(_is_standin(request.getfixturevalue(n)) for n in GPU_FIXTURES if n in wanted):
        yield
        return
    with contextlib.ExitStack() as stack:
        for name in ("cuml", "xgboost"):
            if not wanted & {name, f"{name}_standin"}:
                stack.enter_context(standin_library.imported_as(name, None))
        _forget_trials()
        stack.callback(_forget_trials)
        yield


def _forget_trials():
    if engine := sys.modules.get("mc3_gpu._learners.cuml_engine.availability"):
        engine.cuml_problem.cache_clear()
        engine.xgboost_problem.cache_clear()
        engine.learner_problem.cache_clear()
        engine.regressor_problem.cache_clear()
        engine._warn_once.cache_clear()


def _is_standin(cupy):
    return hasattr(cupy, "counters")


def _xgboost_on_the_cpu():
    from tests.gpu_support.xgboost_standin import installed

    return installed()
