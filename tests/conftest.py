"""Fixtures that provide a GPU: the real one where it works, a strict stand-in elsewhere."""

import contextlib
import functools
import os

import numpy as np
import pytest

from mc3_gpu._device import gpu_problem, namespace
from tests.gpu_support.emulator.build import compiler_is_installed
from tests.gpu_support.standin import installed

pytest_plugins = ["tests.gpu_support.cuml_fixtures"]


def pytest_configure(config):
    """Parallel workers fill the cores already, so their libraries' threads would only compete."""
    if config.getoption("numprocesses", None):
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ.setdefault(name, "1")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cupy", "checked_cupy"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.gpu)


@pytest.fixture(autouse=True)
def _seeded():
    """`random_state=None` draws from NumPy's global generator, so this makes such fits repeat."""
    np.random.seed(0)


@pytest.fixture
def cupy():
    """The real CuPy if a GPU works, and otherwise the stand-in."""
    with _any_gpu(checked=False) as module:
        yield module


@pytest.fixture
def checked_cupy():
    """Like `cupy`, but the stand-in checks every memory access of every kernel."""
    with _any_gpu(checked=True) as module:
        yield module


@pytest.fixture
def standin():
    """Always the stand-in, for its `counters`."""
    with _standin(checked=False) as module:
        yield module


@functools.cache
def _has_real_gpu():
    gpu_problem.cache_clear()
    return gpu_problem() is None and not hasattr(namespace("cuda"), "counters")


def _any_gpu(checked):
    return contextlib.nullcontext(namespace("cuda")) if _has_real_gpu() else _standin(checked)


def _standin(checked):
    if not compiler_is_installed():
        pytest.skip("Emulating the CUDA kernels needs g++.")
    return installed(checked=checked, first_use=False)
