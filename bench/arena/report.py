"""Tables and the plot of error against time, from the records."""

from __future__ import annotations

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from bench.arena.ratings import ANCHOR, standing

NAMED = (
    ANCHOR,
    "AutoGluon 1.5 (extreme, 4h)",
    "REALMLP_GPU (tuned + ensemble)",
    "CAT (default)",
    "GBM (default)",
    "RF (default)",
)


def by_set(rows: pd.DataFrame, value: str) -> pd.DataFrame:
    return rows.pivot(index="dataset", columns="method", values=value)


def against_published(ours: pd.DataFrame, published: pd.DataFrame) -> list[pd.DataFrame]:
    """A table of sets and a table of methods."""
    field, errors = by_set(published, "metric_error"), by_set(ours, "error")
    seconds = by_set(ours, "cpu_seconds")
    ratios = errors.div(field[ANCHOR].loc[errors.index], axis=0)
    sets = pd.concat({"error": errors, "ratio": ratios, "CPU seconds": seconds}, axis=1)
    errors = errors.join(field[list(NAMED)])
    seconds = seconds.join(by_set(published, "time_train_s")[list(NAMED)])
    methods = pd.DataFrame({name: standing(errors[name], field) for name in errors}).T
    times = {"median s": seconds.median(), "longest s": seconds.max()}
    return [sets, methods.assign(**times).sort_values("Elo", ascending=False)]


def against_method(ours: pd.DataFrame, baseline: str) -> list[pd.DataFrame]:
    """Each figure over that of the records labelled `baseline`."""
    parts = {}
    for value in ("error", "log_loss", "cpu_seconds", "predict_seconds"):
        table = by_set(ours, value)
        parts[value] = table.drop(columns=baseline).div(table[baseline], axis=0)
    ratios = pd.concat(parts, axis=1).dropna(how="all")
    summary = {
        "geometric mean": ratios.apply(lambda column: gmean(column.dropna())),
        "median": ratios.median(),
        "worst": ratios.max(),
    }
    return [pd.concat([ratios, pd.DataFrame(summary).T])]


def plot(ours: pd.DataFrame, published: pd.DataFrame, path: Path) -> None:
    published = published[published["dataset"].isin(ours["dataset"])]
    anchor = by_set(published, "metric_error")[ANCHOR]
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    groups = [
        (published, "metric_error", "time_train_s", "silver", "published: 8 cores or a GPU"),
        (ours, "error", "cpu_seconds", "tab:red", "mc3_gpu: one thread, another machine"),
    ]
    for rows, error, time, colour, label in groups:
        ratios = by_set(rows, error).div(anchor, axis=0).apply(lambda c: gmean(c.dropna()))
        seconds = by_set(rows, time).median()
        axes.scatter(seconds, ratios, color=colour, label=label)
        for name in (name for name in ratios.index if rows is ours or name in NAMED):
            point = (seconds[name], ratios[name])
            axes.annotate(name, point, (0, 5), textcoords="offset points", ha="center", size=8)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set(xscale="log", ylim=(0.8, 1.4), xlabel="median seconds to fit")
    axes.set_ylabel(f"error over that of {ANCHOR}")
    axes.legend(loc="lower left")
    figure.savefig(path, dpi=90)
