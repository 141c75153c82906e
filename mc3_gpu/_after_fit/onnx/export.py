"""The ONNX graph of a distilled model: features, network, and decision rule or unit.

Each `_add_` function adds nodes that mirror a NumPy computation, and returns their output's name.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._after_fit.distill.student import MonotoneBasis, Student, StudentView
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._after_fit.onnx.inputs import encode_inputs, input_names
from mc3_gpu._learners.native.network import Network
from mc3_gpu._method.views.encodings import MISSING_KEY, MIXER, Encoding
from mc3_gpu._method.views.formulas import Formula
from mc3_gpu._tables.features.features import DENSE_BESIDE_TOKENS
from mc3_gpu._tables.features.scaling import SOFT_LIMIT, Scaler
from mc3_gpu._target import Classes, Numbers, Target
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu._version import __version__
from mc3_gpu.ops._network import GELU_SLOPE

f32, f64 = np.float32, np.float64

CLASS_OUTPUTS, NUMBER_OUTPUTS = ("label", "probabilities"), ("prediction",)
LABEL_TYPES = {bool: np.bool_, int: np.int64, float: np.float64}


def export_onnx(model: Any) -> bytes:
    """Return the bytes of the ONNX file for a fitted, distilled model."""
    output_names, add_outputs = OUTPUT_BUILDERS[type(model._state.target)]
    student: Student = move_arrays(model._state.student, np)
    graph = Graph(names := input_names(model._state.encoder, output_names))
    spellings = model._state.notes.get("spellings", {})
    raw, codes = encode_inputs(graph, names, model._state.encoder, student.view.reader, spellings)
    scaled = _add_features(graph, student.view, raw, codes)
    scores = _add_network(graph, student.network, scaled)
    if student.monotone is not None:
        n_outputs = model._state.target.n_outputs
        scores = _add_monotone_terms(graph, student.monotone, scaled, scores, n_outputs)
    return graph.serialize(__version__, add_outputs(graph, scores, model._state))


def _add_class_outputs(graph: Graph, logits: str, state: Any) -> dict[str, str]:
    """Add a classifier's outputs: the label under the decision rule, and the probabilities."""
    proba, labels = graph("Softmax", logits, axis=1), _convert_labels(state.classes)
    predicted = graph("Gather", labels, _add_decision_rule(graph, proba, state.rule))
    graph.add_output(CLASS_OUTPUTS[0], predicted, labels.dtype)
    graph.add_output(CLASS_OUTPUTS[1], proba, np.float32, len(labels))
    return {"classes": json.dumps(labels.tolist())}


def _add_number_output(graph: Graph, scores: str, state: Any) -> dict[str, str]:
    """Add a regressor's output: `Numbers.decode` of the raw `scores`, in float64."""
    target: Numbers = state.target
    values = graph("Mul", graph.cast(graph.take_columns(scores, 0), f64), f64(target.scale))
    values = graph("Add", values, f64(target.centre))
    if target.loss == "log":
        values = graph("Sub", graph("Exp", graph("Min", values, f64(700))), f64(1))
    if target.lowest is not None:
        values = graph("Max", values, f64(target.lowest))
    graph.add_output(NUMBER_OUTPUTS[0], values, f64)
    return {}


OUTPUT_BUILDERS: dict[type[Target], Any] = {
    Classes: (CLASS_OUTPUTS, _add_class_outputs),
    Numbers: (NUMBER_OUTPUTS, _add_number_output),
}
"""The names of the outputs, and the function that adds them and returns the file's metadata."""


def _add_network(graph: Graph, network: Network, layer: str) -> str:
    """Add the network's forward pass, from the scaled features `layer` to its raw outputs."""
    if network.knots.size:
        count, width = network.knots.shape
        repeated = graph.take_columns(layer, np.tile(np.arange(width), count))
        basis = graph("Sub", repeated, network.knots.astype(np.float32).ravel())
        basis = graph("Mul", basis, network.slopes.astype(np.float32).ravel())
        layer = graph.concat([layer, graph("Clip", basis, f32(-0.5), f32(0.5))])
    for at, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        if at:
            gates = graph("Sigmoid", graph("Mul", layer, f32(GELU_SLOPE)))
            layer = graph("Mul", layer, gates)
        layer = graph("Gemm", layer, weights, biases)
    return layer


def _add_monotone_terms(
    graph: Graph, monotone: MonotoneBasis, scaled: str, outputs: str, k: int
) -> str:
    """Add nodes that turn the network's `outputs` into `k` raw scores that keep `monotonic_cst`."""
    basis = graph("Sub", graph.take_columns(scaled, monotone.columns), monotone.knots)
    basis = graph("Clip", graph("Mul", basis, monotone.slopes), f32(-0.5), f32(0.5))
    coefficients = graph("Relu", graph.take_columns(outputs, k + np.arange(len(monotone.knots))))
    to_last = np.tile(np.eye(k, dtype=f32)[-1], (len(monotone.knots), 1))
    terms = graph("MatMul", graph("Mul", coefficients, basis), to_last)
    return graph("Add", graph.take_columns(outputs, np.arange(k)), terms)


def _add_decision_rule(graph: Graph, proba: str, rule: DecisionRule | None) -> str:
    """Add nodes that give each row's class index from `proba`: by `rule`, or else the argmax."""
    if rule is not None and rule.cut is not None:
        return graph.cast(graph("Greater", graph.take_columns(proba, 1), f32(rule.cut)), np.int64)
    if rule is not None:
        proba = graph("MatMul", graph.cast(proba, np.float64), rule.gains.astype(np.float64))
    return graph("ArgMax", proba, axis=1, keepdims=0)


def _convert_labels(classes: np.ndarray) -> np.ndarray:
    """Return `classes` in a type of ONNX: booleans and numbers stay, and others become strings."""
    values = classes.tolist()
    kind, *others = set(map(type, values))
    fits = kind is not int or bool(others) or max(map(abs, values)) < 2**63
    if kind in LABEL_TYPES and fits and not others and classes.dtype.kind not in "mM":
        return np.array(values, LABEL_TYPES[kind])
    return np.array([str(label) for label in classes], object)


def _add_features(graph: Graph, view: StudentView, encoded: str, all_codes: list[str]) -> str:
    """Add `StudentView.features`, from the `encoded` table.

    `all_codes` are the tensors with the codes of the high-cardinality columns.
    """
    scaled = _add_scaler(graph, view.scaler, encoded)
    blocks = [] if view.words is None else [_add_word_scores(graph, view, scaled, all_codes)]
    blocks += [_add_formula(graph, formula, encoded) for formula in view.derived.formulas]
    if encodings := view.derived.encodings:
        keyed = sorted({column for encoding in encodings for column in encoding.columns})
        bits = _add_float_bits(
            graph, graph.take_columns(graph.concat([encoded, *all_codes]), keyed)
        )
        parts = {column: graph.take_columns(bits, j) for j, column in enumerate(keyed)}
        blocks += [_add_target_encoding(graph, encoding, parts) for encoding in encodings]
    return graph.concat([*blocks, scaled])


def _add_scaler(graph: Graph, scaler: Scaler, encoded: str) -> str:
    """Add `Scaler.transform`: scaled numbers, missing-value flags and category indicators."""
    blocks = []
    if len(scaler.numeric):
        numbers = graph.cast(graph.take_columns(encoded, scaler.numeric), f64)
        z = graph("Mul", graph("Sub", numbers, scaler.median.astype(f64)), scaler.gain.astype(f64))
        z = graph("Clip", graph.fill_missing(graph.cast(z, f32), f32(0)), f32(-1e30), f32(1e30))
        z = graph("Sub", graph("Asinh", z), scaler.mean.astype(f32))
        z = graph("Div", z, scaler.spread.astype(f32))
        power = graph("Pow", graph("Div", z, f32(SOFT_LIMIT)), f32(4))
        blocks.append(graph("Div", z, graph("Pow", graph("Add", power, f32(1)), f32(0.25))))
    if len(scaler.gappy):
        blocks.append(graph.cast(graph("IsNaN", graph.take_columns(encoded, scaler.gappy)), f32))
    if len(scaler.indicator_codes):
        codes = graph.take_columns(encoded, scaler.indicator_columns)
        blocks.append(graph.cast(graph("Equal", codes, scaler.indicator_codes), f32))
    return graph.concat(blocks)


def _add_word_scores(graph: Graph, view: StudentView, scaled: str, all_codes: list[str]) -> str:
    """Add the compressed raw scores of the linear model `view.words`, from features and codes."""
    assert view.words is not None
    coef, start = view.words.coef.astype(f32), view.scaler.width
    dense = graph("MatMul", scaled, f32(DENSE_BESIDE_TOKENS) * coef[:start])
    scores = graph("Add", dense, view.words.intercept.astype(f32))
    for codes, known in zip(all_codes, view.reader.names if view.reader else [], strict=True):
        part, start = coef[start : start + len(known) + 2], start + len(known) + 2
        rows = graph.take_columns(graph.cast(codes, np.int64), 0)
        scores = graph("Add", scores, graph("Gather", part, rows))
    return graph("Asinh", scores)


def _add_formula(graph: Graph, formula: Formula, encoded: str) -> str:
    """Add a ratio or difference of two columns, mapped to its rank by linear interpolation."""
    first, second = (graph.take_columns(encoded, [column]) for column in formula.columns)
    if formula.operation == "ratio":
        second = graph("Where", graph("Equal", second, f32(0)), f32(1e-20), second)
    operator = "Div" if formula.operation == "ratio" else "Sub"
    values = graph(operator, graph.cast(first, f64), graph.cast(second, f64))
    knots, ranks = formula.knots.astype(f64), formula.ranks.astype(f64)
    fractions = graph("Div", graph("Sub", values, knots), np.r_[np.diff(knots), 1.0])
    fractions = graph("Clip", fractions, f64(0), f64(1))
    rank = graph("Add", graph("MatMul", fractions, np.r_[np.diff(ranks), 0.0][:, None]), ranks[0])
    return graph("Where", graph("IsNaN", graph.cast(values, f32)), f32(0), graph.cast(rank, f32))


def _add_float_bits(graph: Graph, values: str) -> str:
    """Add nodes that give the bits of float32 `values` as integers, the keys of target encodings.

    These opsets have no bit cast. The bits are continuous in the value, so an exponent that
    rounding puts off by one is harmless.
    """
    values = graph.fill_missing(values, f32(MISSING_KEY))
    size = graph.cast(graph("Abs", values), f64)
    logarithm = graph("Div", graph("Log", graph("Max", size, f64(2.0**-126))), np.log(f64(2)))
    exponent = graph("Max", graph("Floor", logarithm), f64(-126))
    steps = graph("Add", exponent, graph("Div", size, graph("Pow", f64(2), exponent)))
    bits = graph("Round", graph("Mul", graph("Add", steps, f64(126)), f64(2**23)))
    sign = graph("Mul", graph.cast(graph("Less", values, f32(0)), np.int64), np.int64(2**31))
    return graph("Sub", graph.cast(bits, np.int64), sign)


def _add_target_encoding(graph: Graph, encoding: Encoding, bits: dict[int, str]) -> str:
    """Add the lookup of a target encoding, given the tensor of integer `bits` for each column."""
    keys = bits[encoding.columns[0]]
    for column in encoding.columns[1:]:
        keys = graph("Add", graph("Mul", keys, np.int64(MIXER)), bits[column])
    rows = graph.map_values(keys, encoding.keys.tolist(), np.arange(len(encoding.values)))
    return graph("Gather", encoding.values.astype(f32), rows)
