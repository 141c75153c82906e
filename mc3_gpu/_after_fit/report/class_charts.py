"""The report's charts for a classifier: ranking, calibration, thresholds and confusions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from mc3_gpu._after_fit import drawing
from mc3_gpu._after_fit.report.charts import HEIGHT, LABEL_WIDTH, WIDTH, Chart, render_chart
from mc3_gpu._after_fit.report.classes import ClassifiedRows, get_class_names
from mc3_gpu._after_fit.short_names import measure_width, shorten_all

MAX_CURVES = MAX_CLASSES = 30
MAX_NAMED_CURVES = 6


def render_class_charts(model: Any, rows: ClassifiedRows) -> list[Chart]:
    """Render the ROC, precision-recall, lift, calibration, threshold and confusion charts."""
    classes, threshold = get_class_names(model), model._get_threshold(rows.rule)
    ranks = model._state.notes.get("ranks")  # of ordinal classes, in their declared order
    binary, names = rows.n_classes == 2, shorten_all(classes, LABEL_WIDTH)
    subject = f"“{names[rows.positive]}”" if binary else "a class"
    each = "" if binary else " Each line is one class against the rest."
    if len(rows.ranked_classes) > MAX_CURVES:
        each += f" The {MAX_CURVES} commonest are shown."
    arrays = (rows.outputs, rows.labels, rows.weights)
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
        ax.plot(*curve(rows.labels == k, rows.outputs[:, k]), **style)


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
    confidence = rows.outputs[np.arange(len(rows)), rows.predicted]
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
    names, size = shorten_all([classes[k] for k in shown], 16), min(9, 200 / len(shown))
    upright = max(map(measure_width, names)) * len(shown) > 32
    ax.set_xticks(ticks, names, size=size, rotation=90 * upright)
    ax.set_yticks(ticks, names, size=size)
    ax.set(xlabel="Predicted", ylabel="True", ylim=(len(shown), 0))
