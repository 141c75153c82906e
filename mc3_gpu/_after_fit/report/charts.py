"""The report's charts, as SVG images that are embedded in the page and can run no script."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mc3_gpu._after_fit import drawing
from mc3_gpu._after_fit.short_names import shorten_all
from mc3_gpu._target import Target
from mc3_gpu._utils.warn import ignore_warnings

# In inches. At this width, the text is legible on a phone.
WIDTH, HEIGHT = 4.2, 3.2
LABEL_WIDTH = 26
BARS = 15
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "mc3",
    "text.parse_math": False,
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Chart:
    title: str
    caption: str
    data_url: str


def render_chart(
    title: str, caption: str, draw: Callable[[Axes], Any], height: float = HEIGHT
) -> Chart:
    """Call `draw` on new axes in the report's style, and return the figure as an SVG chart."""
    with matplotlib.style.context(["default", STYLE]), ignore_warnings():  # of missing glyphs
        figure = Figure((WIDTH, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None})
    data = base64.b64encode(_NOT_XML.sub(" ", svg.getvalue()).encode()).decode()
    return Chart(title, caption, f"data:image/svg+xml;base64,{data}")


def render_bars(title: str, caption: str, table: pd.DataFrame, draw: Any, label: str) -> Chart:
    """Render the first rows of `table` with `draw_importances` or `draw_drift` as `draw`."""
    shown = table.head(BARS).assign(column=lambda t: shorten_all(t["column"], LABEL_WIDTH))

    def draw_with_label(ax: Axes) -> None:
        draw(ax, shown)
        ax.set_xlabel(label)
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.margins(y=0.02)

    return render_chart(title, caption, draw_with_label, 0.7 + 0.19 * len(shown))


def render_agreement(target: Target, outputs: Any, level: int, count: int, stratum: str) -> Chart:
    """Render the agreement among the `count` learners of `level`, from their `outputs`."""

    def draw(ax: Axes) -> None:
        drawing.draw_agreement(ax, target, outputs, level)
        names = shorten_all([label.get_text() for label in ax.get_yticklabels()], 16)
        size = min(9, 160 / count)
        ax.set_xticklabels(names, size=size)
        ax.set_yticklabels(names, size=size)
        for text in ax.texts:
            text.set(text=f"{100 * float(text.get_text()):.0f}", size=7.5)

    caption = f"The rows, in percent, for which two learners predict the same {stratum}."
    if count > drawing.MAX_ANNOTATED_LEARNERS:
        caption = caption.replace("rows, in percent,", "fraction of rows")
    return render_chart(f"Agreement at level {level}", caption, draw, min(3.9, 1.6 + 0.3 * count))
