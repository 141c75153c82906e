"""Collects an ONNX graph's nodes and constants."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError('to_onnx needs the package onnx: pip install "mc3-gpu[onnx]".') from error

ML = "ai.onnx.ml"
# The oldest versions that have RegexFullMatch.
OPSETS, IR_VERSION = {"": 20, ML: 2}, 9
KINDS = {"U": "string", "f": "float", "i": "int64"}


class Graph:
    """Values go by their names, none of which is among those `taken`."""

    def __init__(self, taken: Collection[str]) -> None:
        self._prefix = "mc3_"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"
        self._numbers = itertools.count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and give its output. An input that is no name is a constant."""
        names = [item if type(item) is str else self._constant(item) for item in inputs]
        output = attributes.pop("output", f"{self._prefix}{next(self._numbers)}")
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def input(self, name: str, dtype: Any) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _type(dtype), ["rows", 1]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self("Identity", value, output=name)
        self._outputs.append(helper.make_tensor_value_info(name, _type(dtype), ["rows", *shape]))

    def branch(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """Add a node that runs only the nodes that `then`, or else `otherwise`, adds."""
        outer, branches = self._nodes, {}
        for name, build in (("then_branch", then), ("else_branch", otherwise)):
            self._nodes = []
            result = helper.make_empty_tensor_value_info(build())
            branches[name] = helper.make_graph(self._nodes, name, [], [result])
        self._nodes = outer
        return self("If", condition, **branches)

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=_type(dtype))

    def columns(self, matrix: str, positions: Any) -> str:
        return self("Gather", matrix, np.asarray(positions, np.int64), axis=1)

    def joined(self, blocks: list[str]) -> str:
        return blocks[0] if len(blocks) == 1 else self("Concat", *blocks, axis=1)

    def filled(self, value: str, filling: Any) -> str:
        return self("Where", self("IsNaN", value), filling, value)

    def rescale(self, value: str, shift: float, scale: float) -> str:
        """Add nodes that give (value - shift) / scale as float32, from the float64 `value`."""
        moved = self("Sub", value, np.float64(shift))
        return self.cast(self("Div", moved, np.float64(scale)), np.float32)

    def looked_up(self, value: str, keys: Any, values: np.ndarray) -> str:
        """Each of `keys` becomes its place in `values`, and any other the last of those."""
        own, kind = "string" if isinstance(keys[0], str) else "int64", KINDS[values.dtype.kind]
        *known, other = values.tolist()
        table = {f"keys_{own}s": list(keys), f"values_{kind}s": known, f"default_{kind}": other}
        return self("LabelEncoder", value, domain=ML, **table)

    def serialised(self, version: str, notes: dict[str, str]) -> bytes:
        graph = helper.make_graph(self._nodes, "mc3", self._inputs, self._outputs, self._constants)
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="mc3_gpu",
            producer_version=version,
        )
        helper.set_model_props(model, notes)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        name = f"{self._prefix}c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
