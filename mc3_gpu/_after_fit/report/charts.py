"""The report's pictures, as SVG images that lie inside the page and can run nothing."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from mc3_gpu import plot
from mc3_gpu._after_fit.report.scores import Judged
from mc3_gpu._utils.warn import ignore_warnings

# In inches. At this width, the text is legible on a phone.
WIDTH, HEIGHT = 4.2, 3.2
MAX_CURVES = MAX_CLASSES = 30
MAX_NAMED_CURVES = 6
MAX_LABEL = 24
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
    address: str


def chart(title: str, caption: str, draw: Callable[[Axes], Any], height: float = HEIGHT) -> Chart:
    with matplotlib.style.context(["default", STYLE]), ignore_warnings():  # of missing glyphs
        figure = Figure((WIDTH, height), layout="constrained")
        draw(ax := figure.subplots())
        ax.set_title("")
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None})
    data = base64.b64encode(_NOT_XML.sub(" ", svg.getvalue()).encode()).decode()
    return Chart(title, caption, f"data:image/svg+xml;base64,{data}")


def short(name: Any, most: int = MAX_LABEL) -> str:
    """Long names often differ only at the end, so the middle goes."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def of_results(
    rows: Judged, classes: list[str], threshold: float | None, ranks: list[int] | None
) -> list[Chart]:
    """`ranks` are those of ordinal classes in their declared order."""
    two, name = rows.n_classes == 2, short(classes[rows.positive])
    subject = f"“{name}”" if two else "a class"
    each = "" if two else " Each line is one class against the rest."
    if len(rows.present) > MAX_CURVES:
        each += f" The {MAX_CURVES} commonest are shown."
    names, arrays = [short(label) for label in classes], (rows.proba, rows.labels, rows.weights)
    drawings: list[tuple[str, str, Callable[[Axes], Any]]] = [
        (
            "ROC curve",
            f"How many rows of {subject} are found, for each rate of false alarms.{each}",
            lambda ax: _roc(ax, rows, names),
        ),
        (
            "Precision and recall",
            f"How often a flag is right, as more rows of {subject} are found.{each}",
            lambda ax: _precision(ax, rows, names),
        ),
        (
            "Lift",
            f"How much commoner {subject} is among the top-ranked rows than among all.{each}",
            lambda ax: _lift(ax, rows, names),
        ),
    ][: 3 * bool(rows.present)]
    drawings.append(
        (
            "Calibration",
            "On the diagonal, a probability means what it says. Larger points hold more rows.",
            lambda ax: plot._calibration(ax, *arrays, names, 10, rows.positive),
        )
    )
    if not two:
        caption = "Accuracy when only the surest rows are answered."
        drawings.append(("Threshold on confidence", caption, lambda ax: _confidence(ax, rows)))
    elif rows.present and threshold is not None:
        caption = "A lower threshold finds more rows, and raises more false alarms."
        where = (names, rows.positive, threshold)
        drawings.append(("Threshold", caption, lambda ax: plot._thresholds(ax, *arrays, *where)))
    charts = [chart(*drawing) for drawing in drawings]
    caption = "Where each true class's rows go; darker is a larger share."
    if rows.n_classes > MAX_CLASSES:
        caption += f" The {MAX_CLASSES} commonest classes are shown."
    height = HEIGHT if rows.n_classes <= 8 else WIDTH
    return [
        *charts,
        chart("Confusion matrix", caption, lambda ax: _confusion(ax, rows, classes, ranks), height),
    ]


def agreement(model: Any, level: int, count: int) -> Chart:
    def draw(ax: Axes) -> None:
        plot.agreement(model, level=level, ax=ax)
        names = [short(label.get_text(), 16) for label in ax.get_yticklabels()]
        size = min(9, 160 / count)
        ax.set_xticklabels(names, size=size)
        ax.set_yticklabels(names, size=size)
        for text in ax.texts:
            text.set(text=f"{100 * float(text.get_text()):.0f}", size=7.5)

    caption = "The rows, in percent, on which two learners name the same class, out of fold."
    if count > plot._MAX_ANNOTATED_LEARNERS:
        caption = caption.replace("rows, in percent,", "share of rows")
    return chart(f"Agreement at level {level}", caption, draw, min(3.9, 1.6 + 0.3 * count))


def bars(title: str, caption: str, table: pd.DataFrame, draw: Any, label: str) -> Chart:
    """`draw` is `plot.importances` or `plot.drift`."""
    shown = table.head(BARS).assign(column=lambda t: [short(name) for name in t["column"]])

    def labelled(ax: Axes) -> None:
        draw(shown, ax=ax).set_xlabel(label)
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.margins(y=0.02)

    return chart(title, caption, labelled, 0.7 + 0.19 * len(shown))


def _commonest(rows: Judged, classes: Any, count: int) -> np.ndarray:
    sizes = np.bincount(rows.labels, minlength=rows.n_classes)[classes]
    return np.sort(np.asarray(classes)[np.argsort(-sizes, kind="stable")[:count]])


def _curves(
    ax: Axes, rows: Judged, names: list[str], curve: Callable[[np.ndarray, np.ndarray], Any]
) -> None:
    classes = _commonest(rows, rows.present, MAX_CURVES)
    for k in classes:
        style: dict[str, Any] = {}
        if len(classes) > MAX_NAMED_CURVES:
            style = {"color": "C0", "lw": 1, "alpha": 0.5}
        elif len(classes) > 1:
            style = {"label": f" {names[k]}"}  # a legend skips what starts with "_"
        ax.plot(*curve(rows.labels == k, rows.proba[:, k]), **style)


def _roc(ax: Axes, rows: Judged, names: list[str]) -> None:
    _curves(ax, rows, names, lambda own, p: roc_curve(own, p, sample_weight=rows.weights)[:2])
    ax.plot([0, 1], [0, 1], ":", color="0.5", label="baseline")
    ax.set(xlabel="False alarm rate", ylabel="Recall")
    ax.legend(loc="lower right")


def _precision(ax: Axes, rows: Judged, names: list[str]) -> None:
    _curves(
        ax,
        rows,
        names,
        lambda own, p: precision_recall_curve(own, p, sample_weight=rows.weights)[1::-1],
    )
    if rows.n_classes == 2:
        share = rows.share(rows.labels == rows.positive).value
        ax.axhline(share, ls=":", color="0.5", label="baseline")
    if len(rows.present) <= MAX_NAMED_CURVES:
        ax.legend(loc="lower left")
    ax.set(xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))


def _among_top(rows: Judged, hits: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the rows, taken from the highest score down, and the rate of `hits` in each."""
    places = np.unique(-score, return_inverse=True)[1]  # ties go together
    taken, found = (
        np.r_[0, np.bincount(places, w).cumsum()] for w in (rows.weights, rows.weights * hits)
    )
    shares = np.arange(1, 101) / 100
    return shares, np.interp(shares * taken[-1], taken, found) / (shares * taken[-1])


def _lift(ax: Axes, rows: Judged, names: list[str]) -> None:
    def curve(own: np.ndarray, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares, rates = _among_top(rows, own, proba)
        return shares, rates / rates[-1]

    _curves(ax, rows, names, curve)
    ax.axhline(1, ls=":", color="0.5", label="baseline")
    ax.set(xlabel="Rows taken, from the highest probability down", ylabel="Lift", ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper right")


def _confidence(ax: Axes, rows: Judged) -> None:
    sure = rows.proba[np.arange(len(rows)), rows.called]
    ax.plot(*_among_top(rows, rows.labels == rows.called, sure))
    ax.set(xlabel="Rows answered, from the surest down", ylabel="Accuracy")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def _confusion(ax: Axes, rows: Judged, classes: list[str], ranks: list[int] | None) -> None:
    shown, table = _commonest(rows, range(rows.n_classes), MAX_CLASSES), rows.confusion()
    if ranks is not None:
        shown = shown[np.argsort(np.array(ranks)[shown])]
    counts = table[np.ix_(shown, shown)]
    shares = (table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300))[np.ix_(shown, shown)]
    # The root keeps rare confusions visible.
    ax.pcolormesh(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    few, places = len(shown) <= 8, np.arange(len(shown)) + 0.5
    for (i, j), weight in np.ndenumerate(counts if few else counts[:0]):
        text = f"{weight:,.0f}" if weight >= 10 else f"{weight:.2g}"
        colour, size = "white" if shares[i, j] > 0.36 else "black", min(10, 42 / len(shown))
        ax.text(j + 0.5, i + 0.5, text, ha="center", va="center", color=colour, size=size)
    names, size = [short(classes[k], 14) for k in shown], min(9, 200 / len(shown))
    upright = max(map(len, names)) * len(shown) > 32
    ax.set_xticks(places, names, size=size, rotation=90 * upright)
    ax.set_yticks(places, names, size=size)
    ax.set(xlabel="Predicted", ylabel="True", ylim=(len(shown), 0))
