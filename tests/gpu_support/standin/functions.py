"""The stand-in's functions: NumPy's, behind the real CuPy's names, keywords and habits."""

import functools
import types

import numpy as np

from tests.gpu_support.standin import api, costs
from tests.gpu_support.standin.array import (
    call,
    finish,
    ndarray,
    operand,
    stable_sort,
    unwrap,
    upload,
    wrap,
)
from tests.gpu_support.standin.counters import current

# They answer with host values.
DESCRIPTIVE = {"can_cast", "common_type", "iscomplexobj", "isfortran", "isrealobj", "isscalar"}
DESCRIPTIVE |= {"may_share_memory", "min_scalar_type", "ndim", "result_type", "shape"}
DESCRIPTIVE |= {"shares_memory", "size"}
# They take or give host data, which the stand-in does not model.
LEFT_OUT = {"apply_along_axis", "apply_over_axes", "from_dlpack", "frombuffer", "fromfile"}
LEFT_OUT |= {"fromfunction", "fromiter", "fromstring", "genfromtxt", "load", "loadtxt", "save"}
LEFT_OUT |= {"savetxt", "savez", "savez_compressed", "show_config"}
UFUNC_METHODS = {
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
}
ATOMIC_DTYPES = {"int32", "uint32", "uint64", "float16", "float32", "float64"}  # int64 from 14.1


class ufunc:
    def __init__(self, name):
        self.__name__ = name
        self._function = getattr(np, name)

    def __call__(self, *args, **kwargs):
        if unknown := kwargs.keys() - api.UFUNC_KEYWORDS:
            raise TypeError(f"Wrong arguments {sorted(unknown)}")
        out = kwargs.get("out")
        if isinstance(out, tuple):  # NumPy's dispatch wraps it.
            (out,) = out
        if out is not None:
            kwargs["out"] = operand(out)
        elif len(args) > getattr(self._function, "nin", 1):
            out = args[-1]
        with np.errstate(all="ignore"):
            result = self._function(*map(operand, args), **kwargs)
        return finish(self.__name__, result, args, out)

    def outer(self, first, second):
        return wrap(self._function.outer(operand(first), operand(second)), self.__name__)

    def at(self, a, indices, b=None):
        self._require("at")
        if a.dtype.name not in ATOMIC_DTYPES:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        self._function.at(operand(a), unwrap(indices), operand(b))
        current().count_operation(f"{self.__name__}.at")

    def reduce(self, *args, **kwargs):
        return self._fold("reduce", "array, axis=0, dtype=0, out=0, keepdims=0", args, kwargs)

    def accumulate(self, *args, **kwargs):
        return self._fold("accumulate", "array, axis=0, dtype=0, out=0", args, kwargs)

    def reduceat(self, *args, **kwargs):
        return self._fold("reduceat", "array, indices, axis=0, dtype=0, out=0", args, kwargs)

    def _fold(self, method, parameters, args, kwargs):
        self._require(method)
        name = f"{self.__name__}.{method}"
        return call(name, getattr(self._function, method), parameters, args, kwargs)

    def _require(self, method):
        if self.__name__ not in UFUNC_METHODS[method]:
            raise NotImplementedError(f"`cupy.{self.__name__}.{method}` is not supported yet")


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    convert = functools.partial(np.array, dtype=dtype, order=order or "K", ndmin=ndmin)
    if isinstance(obj, ndarray):
        return finish("array", convert(obj._host, copy=copy or None), (obj,), None)
    if hasattr(obj, "__cuda_array_interface__"):
        view = types.SimpleNamespace(__array_interface__=obj.__cuda_array_interface__)
        return wrap(convert(view), "array")
    if _holds_device_arrays(obj):
        return wrap(convert(_all_on_device(obj)), "array")
    return upload(convert(obj, copy=None))


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(order=order, out=out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def top_level():
    """The contents of the `cupy` module that mirror NumPy."""
    recorded = api.recorded()
    names = {name: getattr(np, name) for name in recorded["same_as_numpy"] if name in dir(np)}
    names |= {name: ufunc(name) for name in recorded["ufuncs"] if name in dir(np)}
    special = {"empty": _poisoned(np.empty), "empty_like": _poisoned(np.empty_like)}
    special |= {"sort": stable_sort(np.sort), "argsort": stable_sort(np.argsort)}
    special |= {"bincount": _bincount}
    for name, parameters in recorded["functions"].items():
        if name in DESCRIPTIVE:
            names[name] = _descriptive(getattr(np, name))
        elif name in dir(np) and name not in LEFT_OUT:
            names[name] = _function(name, special.get(name, getattr(np, name)), parameters)
    names |= {"array": array, "asarray": asarray, "asanyarray": asarray, "asnumpy": asnumpy}
    return names | {"ndarray": ndarray, "ufunc": ufunc}


def linalg():
    """The contents of `cupy.linalg`."""
    functions = {
        name: _function(name, _failing_silently(getattr(np.linalg, name)), parameters)
        for name, parameters in api.recorded()["linalg"].items()
    }
    return functions | {"LinAlgError": np.linalg.LinAlgError}


def _function(name, function, parameters):
    def on_device(*args, **kwargs):
        return call(name, function, parameters, args, kwargs)

    on_device.__name__ = name
    return on_device


def _descriptive(function):
    def on_host(*args, **kwargs):
        return function(*(a._host if isinstance(a, ndarray) else a for a in args), **kwargs)

    return on_host


def _poisoned(allocate):
    """Fresh device memory holds rubbish, never the zeros that the host often hands out."""

    def empty(*args, **kwargs):
        result = allocate(*args, **kwargs)
        result[...] = np.iinfo(result.dtype).max if result.dtype.kind in "iu" else np.nan
        return result

    return empty


def _bincount(x, weights=None, minlength=None):
    if x.size == 0:
        raise ValueError("bincount takes the maximum of its input, which must not be empty")
    if weights is None and max(x.max() + 1, minlength or 0) > costs.MAX_BINS:
        raise OverflowError("With this many bins, bincount writes out of bounds. Use add.at.")
    return np.bincount(x, weights, minlength or 0)


def _failing_silently(function):
    """cuSOLVER reports failure in a flag that CuPy ignores by default."""

    def solver(a, *args, **kwargs):
        try:
            return function(a, *args, **kwargs)
        except np.linalg.LinAlgError:
            identity = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
            result = function(identity, *args, **kwargs)
            if isinstance(result, tuple):
                return tuple(part * np.nan for part in result)
            return result * np.nan

    return solver


def _holds_device_arrays(value):
    if isinstance(value, tuple | list):
        return any(map(_holds_device_arrays, value))
    return isinstance(value, ndarray)


def _all_on_device(value):
    if isinstance(value, tuple | list):
        return [_all_on_device(item) for item in value]
    if not isinstance(value, ndarray):
        raise TypeError("A sequence cannot mix device arrays with host values.")
    return value._host
