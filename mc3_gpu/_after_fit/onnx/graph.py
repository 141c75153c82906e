"""A builder that collects an ONNX graph's nodes and constants."""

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
    """An ONNX graph being built. Tensors are passed by name; new names avoid those `taken`."""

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
        """Add a node and return its output's name. Inputs other than names become constants."""
        names = [item if type(item) is str else self._add_constant(item) for item in inputs]
        output = attributes.pop("output", f"{self._prefix}{next(self._numbers)}")
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_input(self, name: str, dtype: Any) -> str:
        """Declare a graph input of shape (rows, 1), and return its name."""
        self._inputs.append(_describe_tensor(name, dtype, 1))
        return name

    def add_output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        """Declare the tensor `value` as the graph output `name`, of shape (rows, *shape)."""
        self("Identity", value, output=name)
        self._outputs.append(_describe_tensor(name, dtype, *shape))

    def branch(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """Add an If node, whose two subgraphs are built by calling `then` and `otherwise`."""
        outer, branches = self._nodes, {}
        for name, build in (("then_branch", then), ("else_branch", otherwise)):
            self._nodes = []
            result = helper.make_empty_tensor_value_info(build())
            branches[name] = helper.make_graph(self._nodes, name, [], [result])
        self._nodes = outer
        return self("If", condition, **branches)

    def cast(self, value: str, dtype: Any) -> str:
        """Add a node that casts the tensor named `value` to `dtype`; return its output's name."""
        return self("Cast", value, to=_to_tensor_type(dtype))

    def take_columns(self, matrix: str, positions: Any) -> str:
        """Add a node that selects columns of the tensor `matrix`; return its output's name."""
        return self("Gather", matrix, np.asarray(positions, np.int64), axis=1)

    def concat(self, blocks: list[str]) -> str:
        """Add a node that joins the matrices `blocks` side by side."""
        return blocks[0] if len(blocks) == 1 else self("Concat", *blocks, axis=1)

    def fill_missing(self, value: str, filling: Any) -> str:
        """Add nodes that replace NaN in the tensor `value`; return their output's name."""
        return self("Where", self("IsNaN", value), filling, value)

    def rescale(self, value: str, shift: float, scale: float) -> str:
        """Add nodes that give (value - shift) / scale as float32, from the float64 `value`."""
        shifted = self("Sub", value, np.float64(shift))
        return self.cast(self("Div", shifted, np.float64(scale)), np.float32)

    def map_values(self, value: str, keys: Any, values: np.ndarray) -> str:
        """Add a node that maps `keys[i]` to `values[i]`, and anything else to `values[-1]`."""
        key_kind, kind = "string" if isinstance(keys[0], str) else "int64", KINDS[values.dtype.kind]
        *known, other = values.tolist()
        table = {f"keys_{key_kind}s": list(keys), f"values_{kind}s": known}
        table[f"default_{kind}"] = other
        return self("LabelEncoder", value, domain=ML, **table)

    def serialize(self, version: str, metadata: dict[str, str]) -> bytes:
        """Check the finished graph, and return the bytes of its ONNX file."""
        graph = helper.make_graph(self._nodes, "mc3", self._inputs, self._outputs, self._constants)
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="mc3_gpu",
            producer_version=version,
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def _add_constant(self, value: Any) -> str:
        """Store `value` as a constant tensor of the graph, and return its name."""
        name = f"{self._prefix}c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _describe_tensor(name: str, dtype: Any, *shape: int) -> onnx.ValueInfoProto:
    """Declare a graph input or output of any number of rows, followed by `shape`."""
    return helper.make_tensor_value_info(name, _to_tensor_type(dtype), ["rows", *shape])


def _to_tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
