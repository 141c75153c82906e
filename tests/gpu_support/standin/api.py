"""What the real CuPy offers, so that the stand-in can refuse everything else.

`cupy_api.json` records the oldest supported CuPy. To renew it, with that version installed:

    python tests/gpu_support/standin/api.py > tests/gpu_support/standin/cupy_api.json
"""

import ast
import functools
import inspect
import json
import types
from pathlib import Path

import numpy as np

# Functions whose signature cannot be read from CuPy, or hides behind **kwargs.
WRITTEN_OUT = {
    "einsum": "*operands, dtype=0, optimize=0",
    "empty_like": "prototype, dtype=0, order=0, subok=0, shape=0",
    "matmul": "x1, x2, /, out=0, *, dtype=0, casting=0",
    "min_scalar_type": "a",
    "size": "a, axis=0",
}
UFUNC_KEYWORDS = {"out", "dtype", "casting"}


@functools.cache
def recorded():
    return json.loads(Path(__file__).with_name("cupy_api.json").read_text())


@functools.cache
def signature(parameters):
    """From a recorded parameter list such as "a, axis=0", where "=0" stands for any default."""
    return inspect.signature(eval(f"lambda {parameters}: None"))


def describe(cupy):
    """The names that CuPy shares with NumPy, and their parameters."""
    shared = {name: getattr(cupy, name) for name in dir(cupy) if name[0] != "_" and name in dir(np)}
    methods = {name: getattr(cupy.ndarray, name) for name in dir(cupy.ndarray) if name[0] != "_"}
    return {
        "version": cupy.__version__,
        "same_as_numpy": [name for name, value in shared.items() if value is getattr(np, name)],
        "ufuncs": [name for name, value in shared.items() if isinstance(value, cupy.ufunc)],
        "functions": _functions(cupy, np) | WRITTEN_OUT,
        "linalg": _functions(cupy.linalg, np.linalg),
        "methods": {
            name: _method_parameters(method)
            for name, method in methods.items()
            if callable(method) and hasattr(np.ndarray, name)
        },
    }


def _functions(module, reference):
    found = {}
    for name in dir(module):
        value = getattr(module, name)
        if name[0] == "_" or name not in dir(reference) or value is getattr(reference, name):
            continue
        if isinstance(value, types.FunctionType):
            parameters = [
                p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else 0)
                for p in inspect.signature(value).parameters.values()
            ]
            found[name] = str(inspect.Signature(parameters))[1:-1]
    return found


def _method_parameters(method):
    """Cython puts a method's signature, with C types, on its docstring's first line."""
    line = method.__doc__.splitlines()[0]
    parameters = []
    for parameter in line[line.index("(") + 1 : line.rindex(")")].split(", "):
        name = parameter.split("=")[0].split(":")[0].split()[-1]
        parameters.append(name + "=0" * ("=" in parameter))
    text = ", ".join(parameters)
    ast.parse(f"lambda {text}: None")
    return text


if __name__ == "__main__":
    import cupy

    print(json.dumps(describe(cupy), indent=1))
