"""Drawing on Matplotlib axes, shared by `mc3_gpu.plot` and the report. It imports no Matplotlib."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve

from mc3_gpu._after_fit.short_names import shorten_all
from mc3_gpu._device import Array, to_host
from mc3_gpu._target import Target

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ANNOTATED_LEARNERS = 12
MAX_LABEL = 40
# Users' names are drawn as they are: "$5-$10" is no formula.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def draw_bars(ax: Axes, names: Any, lengths: Any, **style: Any) -> None:
    """Draw horizontal bars, the first on top, labelled with the shortened `names`."""
    positions = -np.arange(len(names))
    ax.barh(positions, lengths, **style)
    ax.set_yticks(positions, shorten_all(names, MAX_LABEL), **VERBATIM)


def draw_importances(ax: Axes, table: pd.DataFrame) -> None:
    """Draw a bar, with its spread, for each row of a table from `importances`."""
    draw_bars(ax, table["column"], table["importance"], xerr=table["spread"])


def draw_drift(ax: Axes, table: pd.DataFrame) -> None:
    """Draw a bar for each row of a table from `drift`, in red if it has a finding."""
    colours = np.where(table["finding"] != "", "C3", "C0")
    draw_bars(ax, table["column"], table["distance"], color=colours)
    ax.set_xlim(0, 1)


def draw_agreement(
    ax: Axes, target: Target, outputs: Mapping[tuple[int, str], Array], level: int
) -> None:
    """Draw how often each two learners of `level` predict the same class or decile, as a heat map.

    `outputs` has predictions (rows, outputs) by level and learner. Rows with NaN are left out.
    """
    names = [name for number, name in outputs if number == level]
    stacked = np.stack([to_host(outputs[level, name]) for name in names])
    stacked = stacked[:, ~np.isnan(stacked[:, :, 0]).any(axis=0)]
    votes = np.array([target.predict_strata(each) for each in stacked])
    rates = np.array([(votes == row).mean(axis=1) for row in votes])
    floor, ticks = min(rates.min(), 0.99), range(len(names))
    image = ax.imshow(rates, cmap="Blues", vmin=floor, vmax=1)
    if len(names) > MAX_ANNOTATED_LEARNERS:
        ax.figure.colorbar(image, ax=ax)
    else:
        for (row, column), rate in np.ndenumerate(rates):
            colour = "white" if rate > floor + 0.6 * (1 - floor) else "black"
            ax.text(column, row, f"{rate:.2f}", ha="center", va="center", color=colour, size=8)
    ax.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", **VERBATIM)
    ax.set_yticks(ticks, names, **VERBATIM)


def draw_calibration(
    ax: Axes,
    proba: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: Any,
    positive: int,
    bins: int = 10,
) -> None:
    """Draw the reliability curve of class index `positive` of two, or of the predicted class."""
    if proba.shape[1] == 2:
        predicted, hits = proba[:, positive], labels == positive
        subject = f"class {classes[positive]}"
    else:
        predicted, hits = proba.max(axis=1), proba.argmax(axis=1) == labels
        subject = "the predicted class"
    row_bins = np.searchsorted(np.arange(1, bins) / bins, predicted)
    sums = pd.DataFrame({"predicted": predicted * weights, "observed": hits * weights})
    sizes = pd.Series(weights).groupby(row_bins).sum()
    points = sums.groupby(row_bins).sum().div(sizes, axis=0)

    ax.plot([0, 1], [0, 1], ":", color="0.5", label="perfect calibration")
    ax.plot(points["predicted"], points["observed"], color="C0", label="this model")
    ax.scatter(points["predicted"], points["observed"], 10 + 200 * sizes / sizes.max(), color="C0")
    ax.set_xlabel(f"Probability of {subject}", **VERBATIM)
    ax.set_ylabel("Observed frequency")
    ax.legend(frameon=False)


def draw_thresholds(
    ax: Axes,
    proba: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    classes: Any,
    positive: int,
    in_use: float,
) -> None:
    """Draw precision, recall and F1 of class index `positive` by threshold, and mark `in_use`."""
    is_positive, score = labels == positive, proba[:, positive]
    precision, recall, cuts = precision_recall_curve(is_positive, score, sample_weight=weights)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    for name, values in (("precision", precision), ("recall", recall), ("F1", f1)):
        ax.plot(cuts, values[:-1], label=name)
    ax.axvline(in_use, color="0.5", ls=":", label=f"in use: {in_use:.2f}")
    ax.set_xlabel(f"Threshold on the probability of class {classes[positive]}", **VERBATIM)
    ax.set_xlim(0, 1)
    ax.legend(frameon=False)
