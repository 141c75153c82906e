"""The whole graph: inputs, features, the network and the decision rule."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._after_fit.distill.monotone import MonotoneRamps
from mc3_gpu._after_fit.distill.student import Student
from mc3_gpu._after_fit.onnx.features import features
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._after_fit.onnx.inputs import OUTPUTS, encoded, input_names
from mc3_gpu._learners.native.network import Network
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu._version import __version__
from mc3_gpu.ops._network import GELU_SLOPE

LABEL_TYPES = {bool: np.bool_, int: np.int64, float: np.float64}


def export_onnx(model: Any) -> bytes:
    """`model` is a `DistilledClassifier`."""
    student: Student = move_arrays(model._student, np)
    graph = Graph(names := input_names(model._encoder))
    seen = model._notes.get("spellings", {})
    raw, codes = encoded(graph, names, model._encoder, student.view.reader, seen)
    scaled = features(graph, student.view, raw, codes)
    logits = _logits(graph, student.network, scaled)
    if student.monotone is not None:
        logits = _add_monotone_terms(graph, student.monotone, scaled, logits)
    proba, labels = graph("Softmax", logits, axis=1), _labels(model.classes_)
    called = graph("Gather", labels, _decided(graph, proba, model._rule))
    graph.output(OUTPUTS[0], called, labels.dtype)
    graph.output(OUTPUTS[1], proba, np.float32, len(labels))
    return graph.serialised(__version__, {"classes": json.dumps(labels.tolist())})


def _logits(graph: Graph, network: Network, layer: str) -> str:
    if network.knots.size:
        count, width = network.knots.shape
        repeated = graph.columns(layer, np.tile(np.arange(width), count))
        ramps = graph("Sub", repeated, network.knots.astype(np.float32).ravel())
        ramps = graph("Mul", ramps, network.slopes.astype(np.float32).ravel())
        layer = graph.joined([layer, graph("Clip", ramps, np.float32(-0.5), np.float32(0.5))])
    for at, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        if at:
            gates = graph("Sigmoid", graph("Mul", layer, np.float32(GELU_SLOPE)))
            layer = graph("Mul", layer, gates)
        layer = graph("Gemm", layer, weights, biases)
    return layer


def _add_monotone_terms(graph: Graph, monotone: MonotoneRamps, scaled: str, outputs: str) -> str:
    ramps = graph("Sub", graph.columns(scaled, monotone.columns), monotone.knots)
    ramps = graph("Clip", graph("Mul", ramps, monotone.slopes), np.float32(-0.5), np.float32(0.5))
    heights = graph("Relu", graph.columns(outputs, 2 + np.arange(len(monotone.knots))))
    to_second_class = np.tile(np.array([0, 1], np.float32), (len(monotone.knots), 1))
    terms = graph("MatMul", graph("Mul", heights, ramps), to_second_class)
    return graph("Add", graph.columns(outputs, [0, 1]), terms)


def _decided(graph: Graph, proba: str, rule: DecisionRule | None) -> str:
    if rule is not None and rule.cut is not None:
        return graph.cast(graph("Greater", graph.columns(proba, 1), np.float32(rule.cut)), np.int64)
    if rule is not None:
        proba = graph("MatMul", graph.cast(proba, np.float64), rule.gains.astype(np.float64))
    return graph("ArgMax", proba, axis=1, keepdims=0)


def _labels(classes: np.ndarray) -> np.ndarray:
    """Booleans and numbers stay what they are, and any other label becomes its text."""
    values = classes.tolist()
    kind, *others = set(map(type, values))
    fits = kind is not int or bool(others) or max(map(abs, values)) < 2**63
    if kind in LABEL_TYPES and fits and not others and classes.dtype.kind not in "mM":
        return np.array(values, LABEL_TYPES[kind])
    return np.array([str(label) for label in classes], object)
