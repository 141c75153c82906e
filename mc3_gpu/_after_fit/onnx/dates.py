"""A date's trend and calendar parts, in ONNX. It follows `_tables.dates.calendar_parts`."""

from __future__ import annotations

import numpy as np

from mc3_gpu._after_fit.onnx.graph import Graph
from mc3_gpu._tables.dates import DAY, Date

# The year 5138. Milliseconds and finer units lie beyond it.
MAX_SECONDS = 1e11


def encode_date(graph: Graph, seconds: str, date: Date) -> str:
    """Add nodes from the float64 input `seconds` (rows, 1) to the date's float32 features."""

    def apply(operator: str, value: str, number: int) -> str:
        return graph(operator, value, np.int64(number))

    # An index out of range is the only way for a graph to fail. The error quotes the node's name.
    too_large = graph.cast(
        graph("Greater", graph("Abs", seconds), np.float64(MAX_SECONDS)), np.int64
    )
    zeros = graph("Gather", np.zeros(1), too_large, name=f"{seconds} must be seconds since 1970")
    seconds = graph("Add", seconds, zeros)

    whole_days = graph("Floor", graph("Div", graph.filled(seconds, np.float64(0)), np.float64(DAY)))
    days = graph.cast(whole_days, np.int64)
    of_era = apply("Mod", apply("Add", days, 719_468), 146_097)
    ordinary = graph("Sub", of_era, apply("Div", of_era, 1460))
    ordinary = graph("Add", ordinary, apply("Div", of_era, 36_524))
    year = apply("Div", graph("Sub", ordinary, apply("Div", of_era, 146_096)), 365)
    leap_days = graph("Sub", apply("Div", year, 4), apply("Div", year, 100))
    of_year = graph("Sub", of_era, graph("Add", apply("Mul", year, 365), leap_days))
    # 2000 is a leap year, so the 366 days from the March before it cover any year.
    dates = np.datetime64("1999-03-01") + np.arange(366)
    months = dates.astype("datetime64[M]")
    of_day = graph("Sub", seconds, graph("Mul", whole_days, np.float64(DAY)))

    def encode(part: str) -> str:
        if part == "trend":
            return graph.rescale(seconds, date.origin, DAY)
        if part == "hour":
            return graph.rescale(of_day, 0, 3600)
        if part == "weekday":
            return graph.cast(apply("Mod", apply("Add", days, 3), 7), np.float32)
        table = months.astype(int) % 12 if part == "month" else (dates - months).astype(int)
        return graph("Gather", (table + 1).astype(np.float32), of_year)

    features = graph.joined([encode(part) for part in date.parts])
    return graph("Where", graph("IsNaN", seconds), np.float32(np.nan), features)
