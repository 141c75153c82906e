"""The stand-in's array. It wraps a NumPy array, so nothing converts by accident."""

import functools
import operator
import sys
import threading
import types

import numpy as np

from tests.gpu_support.standin import api, costs
from tests.gpu_support.standin.counters import current

SCALARS = (bool, int, float, complex, np.bool_, np.number)
# Parameters that CuPy needs as arrays, and those that it needs on the host.
ARRAY_PARAMETERS = {"a", "b", "x", "y", "x1", "x2", "v", "m", "arr", "ary", "array", "ar"}
ARRAY_PARAMETERS |= {"condition", "weights", "element", "test_elements", "a_min", "a_max"}
HOST_PARAMETERS = {"shape", "newshape", "axis", "N", "k", "kth", "minlength", "reps", "repeats"}
ALLOCATING = {"empty", "empty_like"}


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_host")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, *args, **kwargs):
        raise TypeError("Make stand-in arrays with cupy.asarray or cupy.empty.")

    def get(self, stream=None, order="C", out=None, blocking=True):
        current().count_download(self.shape)
        if out is None:
            return self._host.copy(order=order)
        out[...] = self._host
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set() takes a NumPy array of the same dtype and shape.")
        current().count_upload(self.shape)
        self._host[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    @property
    def device(self):
        return sys.modules["cupy"].cuda.Device()

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._host.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. Please use `.get()` to "
            "construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        counterpart = getattr(sys.modules["cupy"], ufunc.__name__, None)
        return (
            NotImplemented
            if counterpart is None
            else getattr(counterpart, method)(*inputs, **kwargs)
        )

    def __array_function__(self, function, types, args, kwargs):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy"))
        counterpart = getattr(module, function.__name__, function)
        return NotImplemented if counterpart is function else counterpart(*args, **kwargs)

    def __getitem__(self, key):
        key = _index(key)
        result = self._host[key]
        if isinstance(result, np.generic):
            result = self._host[(*key, ...)]  # CuPy's single elements are 0-d views.
        return wrap(result, "getitem", key)

    def __setitem__(self, key, value):
        key = _index(key, waits=not isinstance(value, SCALARS))
        _count("setitem", key, self._host)
        with np.errstate(all="ignore"):
            self._host[key] = operand(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return f"device {self._host!r}"

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __reduce__(self):
        return upload, (self.get(),)


def wrap(result, name=None, args=()):
    """NumPy's result as CuPy would give it. Operation `name` is counted unless it made a view."""
    if isinstance(result, tuple | list):
        items = [wrap(item, None if at else name, args) for at, item in enumerate(result)]
        return result._make(items) if hasattr(result, "_make") else type(result)(items)
    if result is None:
        _count(name, args)
        return None
    host = np.asarray(result)
    if host.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    if current().track(host) and name and name not in ALLOCATING:
        _count(name, args, host)
    array = object.__new__(ndarray)
    array._host = host
    return array


def _count(name, args, result=None):
    for variant in costs.variants(name, args, result):
        current().variants.setdefault(variant, threading.current_thread().name)
    current().count_operation(name, costs.launches(name, args))


def upload(host):
    array = wrap(np.array(host))
    current().count_upload(array.shape)
    return array


def operand(value):
    """An element-wise operation's input: a device array or a scalar."""
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}: move it to the device with cupy.asarray.")


def unwrap(value):
    """Any other argument: device arrays are opened, and host arrays refused."""
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, tuple | list):
        return type(value)(unwrap(item) for item in value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
        return operand(value)
    return value


def call(name, function, parameters, args, kwargs):
    """Call NumPy's `function`, if CuPy's, which has these parameters, would take the arguments."""
    for parameter, value in api.signature(parameters).bind(*args, **kwargs).arguments.items():
        if parameter in ARRAY_PARAMETERS and isinstance(value, tuple | list | range):
            operand(value)
        if parameter in HOST_PARAMETERS:
            items = value if isinstance(value, tuple | list) else [value]
            if any(isinstance(item, ndarray) for item in items):
                raise TypeError(f"{name}: `{parameter}` must be on the host, not a device array.")
    current().count_sync(costs.waits(name, args))
    with np.errstate(all="ignore"):
        result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
    return finish(name, result, args, kwargs.get("out"))


def finish(name, result, args, out):
    if isinstance(out, ndarray):
        _count(name, _opened(args))
        return out
    if args and isinstance(args[0], ndarray) and result is args[0]._host:
        return args[0]
    return wrap(result, name, _opened(args))


def _opened(args):
    return [arg._host if isinstance(arg, ndarray) else arg for arg in args]


def stable_sort(function):
    """CuPy's sorts are always stable, and refuse any other `kind`."""

    def sort(array, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return function(array, axis=axis, kind="stable")

    return sort


def _index(key, waits=True):
    """CuPy would upload a NumPy index array on every use. The stand-in refuses it."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list):
            part = upload(part if part else np.empty(0, dtype=int))
        if waits and isinstance(part, ndarray) and part.dtype == bool:
            current().count_sync()
        parts.append(unwrap(part))
    return tuple(parts)


def _operator(function, name, reflected=False, in_place=False):
    def method(self, *others):
        operands = [self._host, *map(operand, others)]
        with np.errstate(all="ignore"):
            result = function(*(reversed(operands) if reflected else operands))
        return finish(name, result, operands, self if in_place else None)

    return method


def _method(name, parameters):
    function = getattr(np.ndarray, name)
    function = stable_sort(function) if name in ("sort", "argsort") else function
    return lambda *args, **kwargs: call(name, function, parameters, args, kwargs)


def _complete_the_class():
    define = functools.partial(setattr, ndarray)
    for name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
        define(name, property(operator.attrgetter(f"_host.{name}")))
    for name in ("T", "mT", "real", "imag"):
        define(name, property(lambda self, name=name: wrap(getattr(self._host, name))))
    for name in ("abs", "neg", "pos", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
        define(f"__{name}__", _operator(getattr(operator, f"__{name}__"), name))
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
    for name in (*arithmetic, "and", "or", "xor", "lshift", "rshift"):
        function = getattr(operator, f"__{name}__")
        define(f"__{name}__", _operator(function, name))
        define(f"__r{name}__", _operator(function, name, reflected=True))
        if name != "matmul":
            in_place = getattr(operator, f"__i{name}__")
            define(f"__i{name}__", _operator(in_place, name, in_place=True))
    for name, parameters in api.recorded()["methods"].items():
        if name not in vars(ndarray) and name not in ("dump", "dumps", "tofile"):
            define(name, _method(name, parameters))


_complete_the_class()
