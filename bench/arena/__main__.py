"""Fits a preset on each set, resuming from the records, and reports errors, Elo and time."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench.arena import ratings, report, runs
from bench.broad.suites import PARTS
from bench.records import Records

BENCH = Path(__file__).parents[1]


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser("python -m bench.arena", description=__doc__)
    add = result.add_argument
    add("folder", type=Path, help="of Parquet files with `target` and `is_test`, and published.csv")
    add("--preset", default="default", choices=("fast", "default", "best", "extreme"))
    add("--params", type=json.loads, default={}, help="the classifier's arguments, as JSON")
    add("--label", help="the name of this run's records; by default the preset's")
    add("--sets", nargs="+", help="only the sets whose names start so")
    add("--without", nargs="+", default=[], help="leave out the sets whose names start so")
    add("--part", default="all", choices=PARTS, help="aside: the sets kept for confirming")
    add("--redo", action="store_true", help="first drop this label's records of these sets")
    add("--no-fit", action="store_true", help="only report")
    add("--against", metavar="LABEL", help="also give ratios to these records")
    add("--portfolio", nargs="+", metavar="MEMBER", help="blend only these cached members")
    add("--choose", type=int, metavar="N", help="pick N cached members; judge on the other sets")
    add("--results", type=Path, default=BENCH / "results" / "arena", help="the records' folder")
    add("--out", type=Path, default=BENCH / "out" / "arena", help="for the cache and the plot")
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    cli = parser()
    args = cli.parse_args(arguments)
    args.label = args.label or args.preset
    paths = sorted(args.folder.glob("*.parquet"))
    paths = [path for path in paths if path.stem.startswith(tuple(args.sets or [""]))]
    paths = [p for p in paths if PARTS[args.part](p.stem)]
    paths = [p for p in paths if not p.stem.startswith(tuple(args.without))]
    if not paths:
        cli.error(f"{args.folder} holds no such Parquet file")
    records = Records(args.results / f"{args.folder.resolve().name}.jsonl")
    caches = {path.stem: args.out / args.label / f"{path.stem}.npz" for path in paths}
    if args.redo:
        records.forget(caches, [args.label])
    for split in map(runs.split_of, [] if args.no_fit else paths):
        if not records.has(split, args.label):
            found = runs.run(split, args.preset, args.params, caches[split.dataset])
            records.add(split, args.label, found)
            print(
                f"{split.dataset}: {found['error']:.4f} in {found['cpu_seconds']:.1f} s", flush=True
            )
    ours = pd.DataFrame([row for row in records.rows if row["dataset"] in caches])
    if ours.empty:
        cli.error(f"{records.path} has no record of these sets; leave out --no-fit")
    source = args.folder / "published.csv"
    published = pd.read_csv(source) if source.exists() else None
    if args.portfolio or args.choose:
        if absent := [str(path) for path in caches.values() if not path.exists()]:
            cli.error(f"{absent[0]} is not cached; fit again with --redo")
        tables = _from_cache(args, caches, published)
    elif published is None:
        tables = [ours.drop(columns="fold").set_index(["dataset", "method"]).sort_index()]
    else:
        tables = report.against_published(ours, published)
        args.out.mkdir(parents=True, exist_ok=True)
        report.plot(ours, published, args.out / "error-against-time.png")
    if args.against:
        tables += report.against_method(ours, args.against)
    for table in tables:
        print(table.to_string(float_format="%.4g"), end="\n\n")


def _from_cache(
    args: argparse.Namespace, caches: dict[str, Path], published: pd.DataFrame | None
) -> list[pd.DataFrame]:
    from bench.arena import portfolios  # late, so that the rest can measure an older release

    sets = {name: portfolios.Cached.read(path) for name, path in caches.items()}
    if args.portfolio:
        table = portfolios.portfolio(sets, args.portfolio)
    else:
        names, errors = portfolios.chosen_elsewhere(sets, args.choose)
        print(f"Chosen on all sets: {', '.join(names)}. Judged on sets that did not choose:")
        table = errors.to_frame()
    if published is None:
        return [table]
    field = report.by_set(published, "metric_error")
    return [table, pd.DataFrame([ratings.standing(table["error"], field)])]


if __name__ == "__main__":
    main()
