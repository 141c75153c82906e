"""The student's view of the encoded table, in ONNX. Each function follows its namesake."""

from __future__ import annotations

import numpy as np

from mc3_gpu._after_fit.distill.student import StudentView
from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._method.views.encodings import MISSING_KEY, MIXER, Encoding
from mc3_gpu._method.views.formulas import Formula
from mc3_gpu._tables.features.features import DENSE_BESIDE_TOKENS
from mc3_gpu._tables.features.scaling import SOFT_LIMIT, Scaler

f32, f64 = np.float32, np.float64


def features(graph: Graph, view: StudentView, raw: str, names: list[str]) -> str:
    """What the network sees. `names` are the codes of the columns with many categories."""
    scaled = _scaled(graph, view.scaler, raw)
    blocks = [] if view.words is None else [_margins(graph, view, scaled, names)]
    blocks += [_formula(graph, formula, raw) for formula in view.derived.formulas]
    if encodings := view.derived.encodings:
        keyed = sorted({column for encoding in encodings for column in encoding.columns})
        bits = _bits(graph, graph.columns(graph.joined([raw, *names]), keyed))
        parts = {column: graph.columns(bits, place) for place, column in enumerate(keyed)}
        blocks += [_encoding(graph, encoding, parts) for encoding in encodings]
    return graph.joined([*blocks, scaled])


def _scaled(graph: Graph, scaler: Scaler, raw: str) -> str:
    blocks = []
    if len(scaler.numeric):
        numbers = graph.cast(graph.columns(raw, scaler.numeric), f64)
        z = graph("Mul", graph("Sub", numbers, scaler.median.astype(f64)), scaler.gain.astype(f64))
        z = graph("Clip", graph.filled(graph.cast(z, f32), f32(0)), f32(-1e30), f32(1e30))
        z = graph("Sub", graph("Asinh", z), scaler.mean.astype(f32))
        z = graph("Div", z, scaler.spread.astype(f32))
        power = graph("Pow", graph("Div", z, f32(SOFT_LIMIT)), f32(4))
        blocks.append(graph("Div", z, graph("Pow", graph("Add", power, f32(1)), f32(0.25))))
    if len(scaler.gappy):
        blocks.append(graph.cast(graph("IsNaN", graph.columns(raw, scaler.gappy)), f32))
    if len(scaler.indicator_codes):
        codes = graph.columns(raw, scaler.indicator_columns)
        blocks.append(graph.cast(graph("Equal", codes, scaler.indicator_codes), f32))
    return graph.joined(blocks)


def _margins(graph: Graph, view: StudentView, scaled: str, names: list[str]) -> str:
    assert view.words is not None
    coef, start = view.words.coef.astype(f32), view.scaler.width
    dense = graph("MatMul", scaled, f32(DENSE_BESIDE_TOKENS) * coef[:start])
    margins = graph("Add", dense, view.words.intercept.astype(f32))
    for codes, known in zip(names, view.reader.names if view.reader else [], strict=True):
        own, start = coef[start : start + len(known) + 2], start + len(known) + 2
        places = graph.columns(graph.cast(codes, np.int64), 0)
        margins = graph("Add", margins, graph("Gather", own, places))
    return graph("Asinh", margins)


def _formula(graph: Graph, formula: Formula, raw: str) -> str:
    """Interpolation is a sum of ramps, one between each two knots."""
    first, second = (graph.columns(raw, [column]) for column in formula.columns)
    if formula.operation == "ratio":
        second = graph("Where", graph("Equal", second, f32(0)), f32(1e-20), second)
    operator = "Div" if formula.operation == "ratio" else "Sub"
    values = graph(operator, graph.cast(first, f64), graph.cast(second, f64))
    knots, ranks = formula.knots.astype(f64), formula.ranks.astype(f64)
    ways = graph("Div", graph("Sub", values, knots), np.r_[np.diff(knots), 1.0])
    ways = graph("Clip", ways, f64(0), f64(1))
    rank = graph("Add", graph("MatMul", ways, np.r_[np.diff(ranks), 0.0][:, None]), ranks[0])
    return graph("Where", graph("IsNaN", graph.cast(values, f32)), f32(0), graph.cast(rank, f32))


def _bits(graph: Graph, values: str) -> str:
    """float32 values viewed as integers, as `keys_of` takes them. These opsets cannot view.

    The bits are continuous in the value, so an exponent that rounding puts off by one is harmless.
    """
    values = graph.filled(values, f32(MISSING_KEY))
    size = graph.cast(graph("Abs", values), f64)
    logarithm = graph("Div", graph("Log", graph("Max", size, f64(2.0**-126))), np.log(f64(2)))
    exponent = graph("Max", graph("Floor", logarithm), f64(-126))
    steps = graph("Add", exponent, graph("Div", size, graph("Pow", f64(2), exponent)))
    bits = graph("Round", graph("Mul", graph("Add", steps, f64(126)), f64(2**23)))
    sign = graph("Mul", graph.cast(graph("Less", values, f32(0)), np.int64), np.int64(2**31))
    return graph("Sub", graph.cast(bits, np.int64), sign)


def _encoding(graph: Graph, encoding: Encoding, bits: dict[int, str]) -> str:
    keys = bits[encoding.columns[0]]
    for column in encoding.columns[1:]:
        keys = graph("Add", graph("Mul", keys, np.int64(MIXER)), bits[column])
    places = graph.looked_up(keys, encoding.keys.tolist(), np.arange(len(encoding.values)))
    return graph("Gather", encoding.values.astype(f32), places)
