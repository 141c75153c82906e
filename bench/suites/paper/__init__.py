"""Reproduce the MC3 paper's tables and figures, resuming from the records.

The tables come from the data folder's paper/, or with `--openml` from OpenML. `--full` is the
paper's protocol: all rows, 10 folds and 20 repeats. `--methods` runs only the methods named.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bench import OUT, RESULTS, UsageError
from bench.datasets import list_tables
from bench.suites.paper import openml as download
from bench.suites.paper import studies, table1, table2
from bench.suites.paper.protocol import Plan

ALL_ROWS = 10_000_000
QUICK = {"rows": 20_000, "folds": 4, "test_rows": 2_500, "train_rows": ALL_ROWS, "repeats": 1}
SWEEP = QUICK | {"test_rows": 1_000, "train_rows": 2_000}
FULL = dict.fromkeys(QUICK, ALL_ROWS) | {"folds": 10, "repeats": 20}
REPORTS = {"table1": (table1, QUICK), "table2": (table2, SWEEP), "studies": (studies, SWEEP)}


def run(
    part: Literal[*REPORTS],
    sets: Sequence[str] = (),
    methods: Sequence[str] = (),
    redo: bool = False,
    no_fit: bool = False,
    full: bool = False,
    openml: bool = False,
    results: Path = RESULTS,
    out: Path = OUT,
) -> None:
    module, sizes = REPORTS[part]
    if unknown := set(methods) - set(module.METHODS):
        raise UsageError(f"unknown methods {sorted(unknown)}; {part} has {list(module.METHODS)}")
    if openml:  # its copies split differently, so their scores must not join the kept records
        folder = out / "openml"
        paths = download.save_tables(folder, sets or download.IDS)
    else:
        folder = results / "accuracy"
        paths = [path for path in list_tables("paper") if not sets or path.stem in sets]
    if (missing := set(sets) - {path.stem for path in paths}) or not paths:
        raise UsageError(f"found no table {', '.join(sorted(missing))}; see --data and --openml")
    out.mkdir(parents=True, exist_ok=True)
    chosen = [] if no_fit else list(methods) or None
    plan = Plan(paths, folder, out, **(FULL if full else sizes), methods=chosen, redo=redo)
    sections = [f"## {title}\n\n{text}" for title, text in module.make_report(plan).items()]
    text = "\n\n".join([f"# {part}", plan.describe(), *sections]) + "\n"
    (out / f"{part}.md").write_text(text, "utf-8")
    print(text)
