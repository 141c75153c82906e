"""The pictures of Fig. 1 and Fig. 2."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

DPI = 80


def plot_composite(table: pd.DataFrame, path: Path) -> None:
    """Draw a heat map of methods, best first, by sets."""
    table = table.dropna(axis=1, how="all").T
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    axes.set_title("Composite score: 2 leads in both hard-label AUC and F-score")
    if not table.empty:
        table = table.assign(mean=table.mean(axis=1)).sort_values("mean", ascending=False)
        _grid(axes, table, "{:.2f}", cmap="Blues", vmin=1.7, vmax=2.3)
    figure.savefig(path, dpi=DPI)


def plot_studies(tables: dict[str, pd.DataFrame], path: Path) -> None:
    """Draw the six studies in the paper's order: four as curves, one as bars, one as a heat map."""
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    painters = (_curves, _curves, _curves, _consensus, _bars, _gains)
    panels = figure.subplots(2, 3).flat
    for axes, paint, (title, table) in zip(panels, painters, tables.items(), strict=True):
        axes.set_title(title, fontsize=11)
        if table.notna().any(axis=None):
            paint(axes, table)
    figure.savefig(path, dpi=DPI)


def _curves(axes: Axes, table: pd.DataFrame, label: str = "hard-label AUC") -> None:
    axes.plot(table.index, table.to_numpy(), marker=".")
    axes.legend(table.columns, fontsize=8, ncols=2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 5, 10]))
    axes.set_ylabel(label)


def _consensus(axes: Axes, table: pd.DataFrame) -> None:
    axes.set_prop_cycle(color=[*colormaps["Paired"].colors[:10], "black"])
    _curves(axes, table, "mean NMI of pairs of learners")
    axes.set_ylim(0, 1)
    axes.legend(table.columns, fontsize=8, ncols=3, loc="lower center")


def _bars(axes: Axes, table: pd.DataFrame) -> None:
    table.plot.barh(ax=axes, xlabel="change in hard-label AUC", ylabel="")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.locator_params(axis="x", nbins=5)


def _gains(axes: Axes, table: pd.DataFrame) -> None:
    _grid(axes, table, "{:z.0f}", cmap="RdBu", vmin=-25, vmax=25, alpha=0.7)


def _grid(axes: Axes, table: pd.DataFrame, pattern: str, **colours: str | float) -> None:
    values = table.to_numpy(float)
    axes.imshow(values, aspect="auto", **colours)
    axes.set_xticks(range(table.shape[1]), table.columns, rotation=40, ha="right")
    axes.set_yticks(range(len(table)), table.index)
    for row, column in np.argwhere(~np.isnan(values)):
        axes.text(column, row, pattern.format(values[row, column]), ha="center", va="center")
