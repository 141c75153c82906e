"""A stand-in for cuML, over the CuPy stand-in. It records what is used of it, for `cuml_source`.

It has only the estimators and keywords that the project needs (see `cuml_estimators`).
"""

import contextlib
import importlib.machinery
import sys
import threading
import types
from typing import NamedTuple
from unittest import mock

import numpy as np

from tests.gpu_support import cuml_estimators
from tests.gpu_support.standin.array import ndarray, wrap

VERSIONS = ("26.02", "26.10")


class Use(NamedTuple):
    """`module.name`, or its `member`: read if `call` is None, and otherwise called."""

    module: str
    name: str
    member: str | None = None
    call: "Call | None" = None


class Call(NamedTuple):
    n_positional: int
    keywords: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    """The values that are strings."""


@contextlib.contextmanager
def installed(version):
    """Be cuML `version`, and yield that module. Its `uses` are a set of `Use`."""
    library = _Library(version)
    top = {
        "__version__": f"{version}.00",
        "using_output_type": library.using_output_type,
        "set_global_output_type": library.set_global_output_type,
    }
    modules = {"cuml": library.module("cuml", top)}
    for name, backing in cuml_estimators.BY_MODULE.items():
        classes = {cls.__name__: library.estimator_class(f"cuml.{name}", cls) for cls in backing}
        modules[f"cuml.{name}"] = library.module(f"cuml.{name}", classes)
    modules["cuml"].uses = library.uses
    with contextlib.ExitStack() as stack:
        for name, module in modules.items():
            stack.enter_context(imported_as(name, module))
        yield modules["cuml"]


@contextlib.contextmanager
def imported_as(name, module):
    """`import name` gives `module`, or fails if that is None."""
    displaced = sys.modules.get(name, mock.sentinel.absent)
    sys.modules[name] = module
    try:
        yield
    finally:
        sys.modules[name] = displaced
        if displaced is mock.sentinel.absent:
            del sys.modules[name]


class _Library:
    def __init__(self, version):
        self.version = tuple(map(int, version.split(".")))
        self.uses = set()
        self.settings = threading.local()

    def set_global_output_type(self, output_type):
        self.settings.output_type = output_type

    @contextlib.contextmanager
    def using_output_type(self, output_type):
        before = getattr(self.settings, "output_type", None)
        self.set_global_output_type(output_type)
        try:
            yield
        finally:
            self.set_global_output_type(before)

    def module(self, name, contents):
        def lookup(attribute):
            if attribute not in contents:
                raise AttributeError(f"The stand-in for {name} has no {attribute}")
            self.uses.add(Use(name, attribute))
            return contents[attribute]

        module = types.ModuleType(name)
        module.__spec__ = importlib.machinery.ModuleSpec(name, None)
        module.__getattr__ = lookup
        return module

    def estimator_class(self, module, backing):
        library = self

        def record(member, args, kwargs):
            choices = tuple(value for value in kwargs.values() if isinstance(value, str))
            call = Call(len(args), tuple(kwargs), choices)
            library.uses.add(Use(module, backing.__name__, member, call))

        class Estimator:
            def __init__(self, **kwargs):
                record("__init__", (), kwargs)
                self._inner = backing(**kwargs)
                self._inner.version = library.version

            def __getattr__(self, member):
                value = getattr(self._inner, member)
                if not callable(value):
                    library.uses.add(Use(module, backing.__name__, member))
                    return library.output(value)

                def method(*args, **kwargs):
                    record(member, args, kwargs)
                    result = value(*map(_input, args), **{k: _input(v) for k, v in kwargs.items()})
                    return self if member == "fit" else library.output(result)

                return method

        return Estimator

    def output(self, value):
        """As in cuML, the thread's global setting decides where results go."""
        on_host = getattr(self.settings, "output_type", None) == "numpy"
        return (
            wrap(value.copy(order="K")) if isinstance(value, np.ndarray) and not on_host else value
        )


def _input(value):
    """cuML would copy or convert these silently, and 26.02 would train on NaN."""
    assert not isinstance(value, np.ndarray), "cuML was given a host array"
    if not isinstance(value, ndarray):
        return value
    assert value.dtype in (np.float32, np.int32), f"cuML was given {value.dtype}"
    assert np.isfinite(value._host).all(), "cuML was given NaN or infinity"
    return value._host
