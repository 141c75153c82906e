"""Fits one version on a suite, resuming from the records, and compares it with another."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench.broad import comparison
from bench.broad.suites import PARTS, SUITES
from bench.records import Records, scores

BENCH = Path(__file__).parents[1]
LEVEL_ONE = "level 1 alone"


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser("python -m bench.broad", description=__doc__)
    add = result.add_argument
    add("data", type=Path, help="the folder that holds broad/, arena/ and large/")
    add("label", help="the name of this version's records")
    add("--against", nargs="+", default=[], metavar="LABEL", help="records to compare with")
    add("--commit", help="run this commit's package, not the checkout's")
    add("--preset", default="default", help="a preset, or lightgbm for that library alone")
    add("--params", type=json.loads, default={}, help="the classifier's arguments, as JSON")
    add("--suite", default="broad", choices=SUITES)
    add("--part", default="tuning", choices=PARTS, help="aside: the sets kept for confirming")
    add("--sets", nargs="+", default=[""], help="only the sets whose names start so")
    add("--splits", nargs="+", type=int, help="their numbers; by default 0 1 2, or 0 if large")
    add("--redo", action="store_true", help="first drop this label's records of these sets")
    add("--depth", action="store_true", help="compare with level 1 alone, blended from the cache")
    add("--no-fit", action="store_true", help="only compare")
    add("--results", type=Path, default=BENCH / "results" / "broad", help="the records' folder")
    add("--out", type=Path, default=BENCH / "out" / "broad", help="for the cached predictions")
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    cli = parser()
    args = cli.parse_args(arguments)
    sets = {
        name: splitter
        for name, splitter in SUITES[args.suite](args.data).items()
        if name.startswith(tuple(args.sets)) and PARTS[args.part](name)
    }
    if not sets:
        cli.error(f"{args.data} holds no such set")
    numbers = args.splits or ([0] if args.suite == "large" else [0, 1, 2])
    records = Records(args.results / f"{args.suite}.jsonl")
    if args.redo:
        records.forget(sets, [args.label])
    if args.commit:
        sys.path.insert(0, str(_unpacked(args.commit, args.out / "sources" / args.commit)))
    from bench.arena import runs  # only now, so that it imports the package that was asked for

    for number in [] if args.no_fit else numbers:
        for name, splitter in sets.items():
            if not records.has(split := splitter(number), args.label):
                cache = args.out / args.label / f"{name}-{number}.npz"
                records.add(split, args.label, runs.run(split, args.preset, args.params, cache))
    table = pd.DataFrame([r for r in records.rows if r["dataset"] in sets and r["fold"] in numbers])
    if args.depth:
        table = pd.concat([table, _level_one(table[table["method"] == args.label], args.out)])
    for other in args.against + [LEVEL_ONE] * args.depth:
        ratios = comparison.by_set(table, args.label, other)
        if ratios.empty:
            cli.error(f"{args.label} and {other} have no split in common")
        parts = {part: ratios[ratios.index.map(PARTS[part]).to_numpy(bool)] for part in PARTS}
        lines = {part: comparison.summary(own) for part, own in parts.items() if len(own)}
        print(f"{args.label} over {other}", ratios.to_string(float_format="%.4g"), sep="\n")
        print(pd.DataFrame.from_dict(lines, orient="index").to_string(float_format="%.4g"))


def _level_one(records: pd.DataFrame, out: Path) -> pd.DataFrame:
    """The records that `max_levels=1` would give. Its time to predict is not known."""
    from bench.arena.portfolios import Cached
    from bench.arena.runs import error

    lines = []
    for line in records.to_dict("records"):
        cached = Cached.read(out / line["method"] / f"{line['dataset']}-{line['fold']}.npz")
        proba = cached.predict([key for key in cached.oof if key[0] == 1])
        above = sum(seconds for (level, _), seconds in cached.seconds.items() if level > 1)
        line |= scores(cached.y_test, proba) | {"error": error(cached.y_test, proba)}
        line |= {"cpu_seconds": line["cpu_seconds"] - above, "predict_seconds": float("nan")}
        lines.append(line | {"method": LEVEL_ONE})
    return pd.DataFrame(lines)


def _unpacked(commit: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, "mc3_gpu"], cwd=BENCH.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


if __name__ == "__main__":
    main()
