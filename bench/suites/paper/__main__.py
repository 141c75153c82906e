"""Runs one part of the accuracy benchmark, resuming from its records, and writes its report."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from bench.suites.paper import openml
from bench.suites.paper.runner import Plan

BENCH = Path(__file__).parents[2]
ALL_ROWS = 10_000_000
QUICK = {"rows": 20_000, "folds": 4, "test_rows": 2_500, "train_rows": ALL_ROWS, "repeats": 1}
SWEEP = QUICK | {"test_rows": 1_000, "train_rows": 2_000}
PARTS = {"peers": QUICK, "table1": QUICK, "table2": SWEEP, "studies": SWEEP}
FULL = dict.fromkeys(QUICK, ALL_ROWS) | {"folds": 10, "repeats": 20}


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser("python -m bench.accuracy", description=__doc__)
    add = result.add_argument
    add("part", choices=PARTS)
    add("folders", nargs="*", type=Path, help="of Parquet files with `target`; none: use OpenML")
    add("--sets", nargs="+", help="only these data sets")
    add("--methods", nargs="*", help="run only these; with no name, only write the report")
    add("--redo", action="store_true", help="first drop the records of these methods and sets")
    add("--full", action="store_true", help="the paper's protocol: all rows, 10 folds, 20 repeats")
    add("--rows", type=int, help="sample a larger set down to this")
    add("--folds", type=int)
    add("--test-rows", type=int, help="run a set's folds until this many rows have been tested")
    add("--train-rows", type=int, help="cut each fold's training rows to this")
    add("--repeats", type=int, help="of the training-size study")
    add("--results", type=Path, help="the folder of records; give other data a folder of its own")
    add("--out", type=Path, default=BENCH / "out", help="the folder for reports and figures")
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    cli = parser()
    args = cli.parse_args(arguments)
    part = importlib.import_module(f"bench.suites.paper.{args.part}")
    if unknown := set(args.methods or ()) - set(part.METHODS):
        cli.error(f"unknown methods {sorted(unknown)}; {args.part} has {', '.join(part.METHODS)}")
    if args.folders:
        paths = [path for folder in args.folders for path in sorted(folder.glob("*.parquet"))]
        paths = [path for path in paths if args.sets is None or path.stem in args.sets]
        results = BENCH / "results" / "accuracy"
    else:
        # OpenML's copies split differently, so their scores must not join the kept ones.
        results = args.out / "openml"
        paths = openml.download(results, args.sets)
    if missing := set(args.sets or ()) - {path.stem for path in paths}:
        cli.error(f"no data set is named {sorted(missing)}")
    if not paths:
        cli.error("the folders hold no Parquet file")
    sizes = FULL if args.full else PARTS[args.part]
    sizes = {name: getattr(args, name) or value for name, value in sizes.items()}
    args.out.mkdir(parents=True, exist_ok=True)
    results = args.results or results
    text = part.main(Plan(paths, results, args.out, **sizes, methods=args.methods, redo=args.redo))
    (args.out / f"{args.part}.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
