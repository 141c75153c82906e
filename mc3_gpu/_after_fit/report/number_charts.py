"""The report's charts for a number. They show bins of rows, and never one row's value."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter, ScalarFormatter

from mc3_gpu._after_fit.report.charts import Chart, render_chart
from mc3_gpu._after_fit.report.numbers import PredictedRows

BINS = 40
# This fraction of the values at each end is drawn in the outermost bins.
TAIL = 0.005
N_GROUPS, MIN_GROUP_ROWS = 10, 10


def render_number_charts(model: Any, rows: PredictedRows) -> list[Chart]:
    """Render predicted against actual values, the residuals by prediction, and their histogram."""
    outermost = "The most extreme rows are in the outermost bins."
    drawings: list[tuple[str, str, Any]] = [
        (
            "Predicted against actual",
            f"On the diagonal, a prediction is right. Darker cells hold more rows. {outermost}",
            _draw_against_actual,
        ),
        (
            "Residuals by prediction",
            "A residual is the actual value minus the predicted. Each point stands for equally "
            "many rows, and one above zero means that their predictions are too low.",
            _draw_residuals,
        ),
        ("Residuals", f"How often each residual occurs. {outermost}", _draw_histogram),
    ]
    return [render_chart(title, text, partial(draw, rows=rows)) for title, text, draw in drawings]


def _choose_edges(values: np.ndarray) -> np.ndarray:
    """Return round, evenly spaced bin edges that span all but the extremes of `values`."""
    low, high = np.quantile(values, [TAIL, 1 - TAIL])
    low, high = (low, high) if low < high else (values.min(), values.max())
    return np.asarray(MaxNLocator(BINS, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))


def _label_axis(axis: Axis, text: str, values: np.ndarray) -> None:
    """Name `axis`, and give it a few short ticks, such as 250k, where `values` allow it."""
    axis.set_label_text(text)
    axis.set_major_locator(MaxNLocator(5))
    is_large = 1e4 <= np.abs(values).max() <= min(1e9, 100 * np.ptp(values))
    axis.set_major_formatter(EngFormatter(sep="") if is_large else ScalarFormatter())


def _draw_against_actual(ax: Axes, rows: PredictedRows) -> None:
    """Draw a heat map of actual against predicted values, on a log scale under log error."""
    pair, is_log = np.stack([rows.outputs[:, 0], rows.labels]), rows.target.loss == "log"
    pair, name = (np.log1p(pair), "log(1 + {})") if is_log else (pair, "{}")
    edges = _choose_edges(pair)
    predicted, actual = pair.clip(edges[0], edges[-1])
    counts = np.histogram2d(actual, predicted, [edges, edges], weights=rows.weights)[0]
    shades = PowerNorm(0.5, vmin=-counts.max() / 40)  # so that a single row is visible
    ax.pcolor(edges, edges, np.ma.masked_equal(counts, 0), cmap="Blues", norm=shades)
    ax.plot(edges[[0, -1]], edges[[0, -1]], ":", color="C1")
    _label_axis(ax.xaxis, name.format("Predicted"), edges)
    _label_axis(ax.yaxis, name.format("Actual"), edges)


def _draw_residuals(ax: Axes, rows: PredictedRows) -> None:
    """Draw the residuals' mean, median and middle 80% against the predicted value."""
    count = int(np.clip(len(rows) // MIN_GROUP_ROWS, 1, N_GROUPS))
    groups = [*map(rows.take, np.array_split(np.argsort(rows.outputs[:, 0], kind="stable"), count))]
    x = np.array([np.average(g.outputs[:, 0], weights=g.weights) for g in groups])
    means = [-np.average(g.errors, weights=g.weights) for g in groups]
    low, median, high = np.array([np.quantile(-g.errors, [0.1, 0.5, 0.9]) for g in groups]).T
    ax.fill_between(x, low, high, color="C0", alpha=0.15, lw=0, label="80% of rows")
    ax.axhline(0, ls=":", color="0.5")
    ax.plot(x, means, "o-", color="C0", ms=4, label="mean")
    ax.plot(x, median, "--", color="C1", label="median")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    _label_axis(ax.xaxis, "Predicted", x)
    _label_axis(ax.yaxis, "Residual", np.r_[low, high])


def _draw_histogram(ax: Axes, rows: PredictedRows) -> None:
    """Draw the weighted histogram of actual minus predicted values."""
    edges, weights = _choose_edges(-rows.errors), rows.weights / rows.weights.sum()
    counts = np.histogram((-rows.errors).clip(edges[0], edges[-1]), edges, weights=weights)[0]
    ax.stairs(counts, edges, fill=True)
    ax.axvline(0, ls=":", color="C1")
    _label_axis(ax.xaxis, "Actual minus predicted", edges)
    ax.set_ylabel("Rows")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
