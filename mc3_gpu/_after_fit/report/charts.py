"""The report's charts, as SVG images that are embedded in the page and can run no script."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from mc3_gpu._after_fit import drawing
from mc3_gpu._after_fit.report.scores import ClassifiedRows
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


def shorten(name: Any, most: int = MAX_LABEL) -> str:
    """Cut `name` to `most` characters in the middle, since long names often differ at the end."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def render_bars(title: str, caption: str, table: pd.DataFrame, draw: Any, label: str) -> Chart:
    """Render the first rows of `table` with `draw_importances` or `draw_drift` as `draw`."""
    shown = table.head(BARS).assign(column=lambda t: [shorten(name) for name in t["column"]])

    def draw_with_label(ax: Axes) -> None:
        draw(ax, shown)
        ax.set_xlabel(label)
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.margins(y=0.02)

    return render_chart(title, caption, draw_with_label, 0.7 + 0.19 * len(shown))


def render_classification_charts(
    rows: ClassifiedRows, classes: list[str], threshold: float | None, ranks: list[int] | None
) -> list[Chart]:
    """Render the ROC, precision-recall, lift, calibration, threshold and confusion charts.

    `ranks` gives each class's position in the declared order, if the classes are ordinal.
    """
    binary, name = rows.n_classes == 2, shorten(classes[rows.positive])
    subject = f"“{name}”" if binary else "a class"
    each = "" if binary else " Each line is one class against the rest."
    if len(rows.ranked_classes) > MAX_CURVES:
        each += f" The {MAX_CURVES} commonest are shown."
    names, arrays = [shorten(label) for label in classes], (rows.proba, rows.labels, rows.weights)
    roc = f"How many rows of {subject} are found, at each false positive rate.{each}"
    precision = f"How often a flag is right, as more rows of {subject} are found.{each}"
    lift = f"How much commoner {subject} is among the top-ranked rows than among all.{each}"
    drawings: list[tuple[str, str, Callable[[Axes], Any]]] = [
        ("ROC curve", roc, lambda ax: _draw_roc(ax, rows, names)),
        ("Precision and recall", precision, lambda ax: _draw_precision_recall(ax, rows, names)),
        ("Lift", lift, lambda ax: _draw_lift(ax, rows, names)),
    ][: 3 * bool(rows.ranked_classes)]
    caption = "On the diagonal, a probability means what it says. Larger points hold more rows."
    curve = (*arrays, names, rows.positive)
    drawings.append(("Calibration", caption, lambda ax: drawing.draw_calibration(ax, *curve)))
    if not binary:
        caption = "Accuracy when only the most confident predictions are kept."
        draw = partial(_draw_accuracy_by_coverage, rows=rows)
        drawings.append(("Threshold on confidence", caption, draw))
    elif rows.ranked_classes and threshold is not None:
        caption = "A lower threshold finds more rows, and raises more false alarms."
        data = (*curve, threshold)
        drawings.append(("Threshold", caption, lambda ax: drawing.draw_thresholds(ax, *data)))
    charts = [render_chart(*each) for each in drawings]
    caption = "Where each true class's rows go; darker is a larger fraction."
    if rows.n_classes > MAX_CLASSES:
        caption += f" The {MAX_CLASSES} commonest classes are shown."
    height = HEIGHT if rows.n_classes <= 8 else WIDTH
    draw = partial(_draw_confusion_matrix, rows=rows, classes=classes, ranks=ranks)
    return [*charts, render_chart("Confusion matrix", caption, draw, height)]


def render_agreement(probas: Any, level: int, count: int) -> Chart:
    """Render the agreement among the `count` learners of `level`, from their `probas`."""

    def draw(ax: Axes) -> None:
        drawing.draw_agreement(ax, probas, level)
        names = [shorten(label.get_text(), 16) for label in ax.get_yticklabels()]
        size = min(9, 160 / count)
        ax.set_xticklabels(names, size=size)
        ax.set_yticklabels(names, size=size)
        for text in ax.texts:
            text.set(text=f"{100 * float(text.get_text()):.0f}", size=7.5)

    caption = "The rows, in percent, on which two learners predict the same class, out of fold."
    if count > drawing.MAX_ANNOTATED_LEARNERS:
        caption = caption.replace("rows, in percent,", "fraction of rows")
    return render_chart(f"Agreement at level {level}", caption, draw, min(3.9, 1.6 + 0.3 * count))


def _select_commonest(rows: ClassifiedRows, classes: Any, count: int) -> np.ndarray:
    """Return the `count` class indices among `classes` that have the most rows, sorted."""
    sizes = np.bincount(rows.labels, minlength=rows.n_classes)[classes]
    return np.sort(np.asarray(classes)[np.argsort(-sizes, kind="stable")[:count]])


def _draw_class_curves(
    ax: Axes, rows: ClassifiedRows, names: list[str], curve: Callable[[np.ndarray, np.ndarray], Any]
) -> None:
    """Plot the x and y of `curve(is_class, probability)` for each class against the rest."""
    classes = _select_commonest(rows, rows.ranked_classes, MAX_CURVES)
    for k in classes:
        style: dict[str, Any] = {}
        if len(classes) > MAX_NAMED_CURVES:
            style = {"color": "C0", "lw": 1, "alpha": 0.5}
        elif len(classes) > 1:
            style = {"label": f" {names[k]}"}  # a legend skips what starts with "_"
        ax.plot(*curve(rows.labels == k, rows.proba[:, k]), **style)


def _draw_roc(ax: Axes, rows: ClassifiedRows, names: list[str]) -> None:
    curve = partial(roc_curve, sample_weight=rows.weights)
    _draw_class_curves(ax, rows, names, lambda is_class, p: curve(is_class, p)[:2])
    ax.plot([0, 1], [0, 1], ":", color="0.5", label="baseline")
    ax.set(xlabel="False positive rate", ylabel="Recall")
    ax.legend(loc="lower right")


def _draw_precision_recall(ax: Axes, rows: ClassifiedRows, names: list[str]) -> None:
    curve = partial(precision_recall_curve, sample_weight=rows.weights)
    _draw_class_curves(ax, rows, names, lambda is_class, p: curve(is_class, p)[1::-1])
    if rows.n_classes == 2:
        prior = rows.estimate_proportion(rows.labels == rows.positive).value
        ax.axhline(prior, ls=":", color="0.5", label="baseline")
    if len(rows.ranked_classes) <= MAX_NAMED_CURVES:
        ax.legend(loc="lower left")
    ax.set(xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))


def _compute_top_rates(
    rows: ClassifiedRows, hits: np.ndarray, score: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions 1% to 100%, and the rate of `hits` in each such top part by `score`."""
    ranks = np.unique(-score, return_inverse=True)[1]  # ties go together
    taken = np.r_[0, np.bincount(ranks, rows.weights).cumsum()]
    found = np.r_[0, np.bincount(ranks, rows.weights * hits).cumsum()]
    fractions = np.arange(1, 101) / 100
    return fractions, np.interp(fractions * taken[-1], taken, found) / (fractions * taken[-1])


def _draw_lift(ax: Axes, rows: ClassifiedRows, names: list[str]) -> None:
    def curve(is_class: np.ndarray, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fractions, rates = _compute_top_rates(rows, is_class, proba)
        return fractions, rates / rates[-1]

    _draw_class_curves(ax, rows, names, curve)
    ax.axhline(1, ls=":", color="0.5", label="baseline")
    ax.set(xlabel="Rows taken, from the highest probability down", ylabel="Lift", ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper right")


def _draw_accuracy_by_coverage(ax: Axes, rows: ClassifiedRows) -> None:
    """Plot the accuracy among the most confident predictions, against the fraction kept."""
    confidence = rows.proba[np.arange(len(rows)), rows.predicted]
    ax.plot(*_compute_top_rates(rows, rows.labels == rows.predicted, confidence))
    ax.set(xlabel="Rows kept, from the most confident down", ylabel="Accuracy")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_confusion_matrix(
    ax: Axes, rows: ClassifiedRows, classes: list[str], ranks: list[int] | None
) -> None:
    """Draw the commonest classes' confusion matrix, in the order of `ranks` if there are any."""
    shown = _select_commonest(rows, range(rows.n_classes), MAX_CLASSES)
    table = rows.confusion_matrix()
    if ranks is not None:
        shown = shown[np.argsort(np.array(ranks)[shown])]
    counts = table[np.ix_(shown, shown)]
    fractions = (table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300))[np.ix_(shown, shown)]
    # The root keeps rare confusions visible.
    ax.pcolormesh(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
    few, ticks = len(shown) <= 8, np.arange(len(shown)) + 0.5
    for (i, j), weight in np.ndenumerate(counts if few else counts[:0]):
        text = f"{weight:,.0f}" if weight >= 10 else f"{weight:.2g}"
        colour, size = "white" if fractions[i, j] > 0.36 else "black", min(10, 42 / len(shown))
        ax.text(j + 0.5, i + 0.5, text, ha="center", va="center", color=colour, size=size)
    names, size = [shorten(classes[k], 14) for k in shown], min(9, 200 / len(shown))
    upright = max(map(len, names)) * len(shown) > 32
    ax.set_xticks(ticks, names, size=size, rotation=90 * upright)
    ax.set_yticks(ticks, names, size=size)
    ax.set(xlabel="Predicted", ylabel="True", ylim=(len(shown), 0))
