"""Rate the records of `compare arena` among TabArena's published results. It fits nothing.

The data folder's arena/published.csv has the columns dataset, method, metric_error and
time_train_s. `--without` leaves out the sets whose names begin so.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from bench import OUT, RESULTS, UsageError
from bench.catalogue import COLLECTIONS, SET_ASIDE
from bench.datasets import find_table
from bench.records import Records, mean_by_set

ANCHOR = "AutoGluon 1.4 (best, 4h)"
BASELINE, BASELINE_ELO = "RF (default)", 1000
NAMED = [
    *(ANCHOR, "AutoGluon 1.5 (extreme, 4h)", "REALMLP_GPU (tuned + ensemble)"),
    *("CAT (default)", "GBM (default)", BASELINE),
]


def run(
    only_aside: bool = False, without: Sequence[str] = (), results: Path = RESULTS, out: Path = OUT
) -> pd.DataFrame:
    ours = pd.DataFrame(
        row
        for row in Records(results / COLLECTIONS["arena"].records).rows
        if row["fold"] == 0
        and not row["dataset"].startswith(tuple(without))
        and (row["dataset"] in SET_ASIDE or not only_aside)
    )
    if ours.empty:
        raise UsageError(f"{results} has no such record; run `compare arena` first")
    published = pd.read_csv(find_table("arena/published"))
    published = published.rename(columns={"metric_error": "error", "time_train_s": "cpu_seconds"})
    published = published[published["dataset"].isin(ours["dataset"])]
    out.mkdir(parents=True, exist_ok=True)
    plot_error_against_time(ours, published).savefig(out / "arena.png", dpi=90)
    field, own = mean_by_set(published, "error"), mean_by_set(ours, "error")
    print(own.div(field[ANCHOR], axis=0).to_string(float_format="%.4g"), end="\n\n")
    shown = pd.concat([ours, published[published["method"].isin(NAMED)]])
    errors, seconds = mean_by_set(shown, "error"), mean_by_set(shown, "cpu_seconds")
    methods = pd.DataFrame({name: rate(errors[name], field) for name in errors}).T
    times = {"median s": seconds.median(), "longest s": seconds.max()}
    return methods.assign(**times).sort_values("Elo", ascending=False)


def fit_elo(errors: pd.DataFrame) -> pd.Series:
    """Return Bradley-Terry ratings from errors of shape (sets, methods). A tie is half a win.

    Each method also draws one game with an average opponent, so that no rating is infinite.
    """
    values = errors.to_numpy(float)[:, :, None]
    others = values.transpose(0, 2, 1)
    wins = ((values < others) + 0.5 * (values == others)).sum(axis=0)
    np.fill_diagonal(wins, 0)
    games, won, strength = wins + wins.T, wins.sum(axis=1) + 0.5, np.ones(len(wins))
    for _ in range(500):
        strength = won / ((games / np.add.outer(strength, strength)).sum(1) + 1 / (strength + 1))
        strength /= gmean(strength)
    ratings = pd.Series(400 * np.log10(strength), errors.columns)
    return ratings - ratings[BASELINE] + BASELINE_ELO


def rate(errors: pd.Series, published: pd.DataFrame) -> dict[str, float]:
    """Rate one method by its errors on each set, when it alone joins the published methods."""
    errors = errors.dropna()
    field = published.loc[errors.index]
    ratios = errors / field[ANCHOR]
    ratings = fit_elo(field if errors.name in field else field.join(errors))
    return {
        "sets": len(errors),
        "ratio": gmean(ratios),
        "median": ratios.median(),
        "worst": ratios.max(),
        "Elo": ratings[errors.name],
        "rank": ratings.rank(ascending=False)[errors.name],
    }


def plot_error_against_time(ours: pd.DataFrame, published: pd.DataFrame) -> Figure:
    anchor = mean_by_set(published, "error")[ANCHOR]
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    for rows, colour, label in (
        (published, "silver", "published: 8 cores or a GPU"),
        (ours, "tab:red", "mc3_gpu: one thread, another machine"),
    ):
        ratios = mean_by_set(rows, "error").div(anchor, axis=0).apply(lambda c: gmean(c.dropna()))
        seconds = mean_by_set(rows, "cpu_seconds").median()
        axes.scatter(seconds, ratios, color=colour, label=label)
        for name in (name for name in ratios.index if rows is ours or name in NAMED):
            point = (seconds[name], ratios[name])
            axes.annotate(name, point, (0, 5), textcoords="offset points", ha="center", size=8)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set(xscale="log", ylim=(0.8, 1.4), xlabel="median seconds to fit")
    axes.set_ylabel(f"error over that of {ANCHOR}")
    axes.legend(loc="lower left")
    return figure
