"""A strict stand-in for CuPy that computes with NumPy and emulates the project's kernels.

    with installed() as cupy:
        model = MC3RClassifier(device="cuda").fit(X, y)
        print(cupy.counters.syncs, cupy.counters.downloads)

It refuses names and keywords that the real CuPy lacks, and any mix of host and device arrays.
It has no `cupy.random`, because the project draws on the host.
"""

import contextlib
import importlib.machinery
import sys
from unittest import mock

import numpy as np

from mc3_gpu._device import faults, gpu_problem, kernels
from tests.gpu_support.standin import api, counters, cuda, functions
from tests.gpu_support.standin.array import ndarray


@contextlib.contextmanager
def installed(*, checked=False, memory_limit=16 << 30, first_use=True):
    """Be `cupy`, for all threads, and yield that module. Its `counters` are `counters.Counters`.

    `checked=True` also checks every memory access of every kernel, which is much slower.
    `first_use=False` skips the package's checks before first use, which would add to the counts.
    """
    cupy = _make_module(checked, counters.Counters(memory_limit))
    submodules = (cupy.linalg, cupy.cuda, cupy.cuda.memory, cupy.cuda.runtime)
    modules = {module.__name__: module for module in (cupy, *submodules)}
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    counters.installed.append(cupy.counters)
    _forget_the_gpu()
    try:
        with contextlib.nullcontext() if first_use else mock.patch.object(faults, "require", _skip):
            yield cupy
    finally:
        counters.installed.remove(cupy.counters)
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(displaced)
        _forget_the_gpu()


def _skip(subject, find_problem):
    pass


def _forget_the_gpu():
    faults.passed.clear()
    gpu_problem.cache_clear()
    kernels.clear_caches()


def _make_module(checked, books):
    def get_array_module(*args):
        return cupy if any(isinstance(arg, ndarray) for arg in args) else np

    extras = {
        "__spec__": importlib.machinery.ModuleSpec("cupy", None),
        "__version__": api.recorded()["version"],
        "RawModule": cuda.CheckedRawModule if checked else cuda.RawModule,
        "_core": cuda.core_module(),
        "counters": books,
        "cuda": cuda.cuda_module(),
        "get_array_module": get_array_module,
        "get_default_memory_pool": cuda.MemoryPool,
        "is_available": lambda: True,
        "linalg": cuda.module("cupy.linalg", functions.linalg()),
    }
    cupy = cuda.module("cupy", functions.top_level() | extras)
    return cupy
