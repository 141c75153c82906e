"""Set the default beside LightGBM, CatBoost and AutoGluon on the large tables, in time and loss.

It takes the tables of the data folder's large/ that have test rows of their own. The methods take
turns on each table, on one thread. Run it in AutoGluon's environment (see bench/peers.py), with
this package installed there. The chart is written to large.png.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from pyarrow.parquet import read_schema

from bench import OUT, RESULTS, UsageError
from bench.catalogue import COLLECTIONS, read_split
from bench.datasets import list_tables
from bench.peers import make_model
from bench.records import Records, evaluate

# By method: its name in the chart, its colour and its marker.
STYLES = {
    "default": ("mc3_gpu, default", "tab:red", "o"),
    "lightgbm": ("LightGBM", "tab:green", "s"),
    "catboost": ("CatBoost", "tab:orange", "^"),
    "autogluon": ("AutoGluon, medium", "tab:blue", "D"),
}


def run(
    methods: Sequence[str] = tuple(STYLES),
    redo: bool = False,
    results: Path = RESULTS,
    out: Path = OUT,
) -> pd.DataFrame:
    paths = [path for path in list_tables("large") if "is_test" in read_schema(path).names]
    if not paths:
        raise UsageError("the data folder has no large/*.parquet with `is_test` (see --data)")
    names, records = [path.stem for path in paths], Records(results / COLLECTIONS["large"].records)
    if redo:
        records.forget(names, methods)
    for path in paths:
        split = read_split(path, 0)
        for method in (m for m in methods if not records.has(path.stem, 0, m)):
            records.add(split, method, evaluate(make_model(method), split)[0])
    rows = pd.DataFrame(records.rows)
    rows = rows[rows["dataset"].isin(names) & rows["method"].isin(methods) & (rows["fold"] == 0)]
    out.mkdir(parents=True, exist_ok=True)
    plot_loss_against_time(rows).savefig(out / "large.png", dpi=90)
    return rows.pivot(index="dataset", columns="method", values=["log_loss", "cpu_seconds"])


def plot_loss_against_time(rows: pd.DataFrame) -> Figure:
    """Draw a panel for each table, and the legend in the place of one more."""
    tables = rows.groupby("dataset")
    figure = Figure(figsize=(9, 2.9 * (len(tables) // 3 + 1)), layout="constrained")
    panels = figure.subplots(len(tables) // 3 + 1, 3, sharex=True, squeeze=False).ravel()
    for axes, (name, table) in zip(panels, tables, strict=False):
        for row in table.itertuples():
            label, colour, marker = STYLES.get(row.method, (row.method, "grey", "x"))
            axes.scatter(row.cpu_seconds, row.log_loss, 55, colour, marker, label=label)
        axes.set_title(f"{name}\n{table['train_rows'].iloc[0]:,} rows", size=10)
        axes.set(xscale="log", xlabel="CPU seconds to fit", ylabel="test log loss")
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.tick_params(labelbottom=True)
        axes.margins(0.12)
    for spare in panels[len(tables) :]:
        spare.set_axis_off()
    handles = panels[0].get_legend_handles_labels()
    panels[-1].legend(*handles, loc="center", frameon=False, title="Lower left is better")
    return figure
