"""Checks and times the GPU path on this machine's card. It needs no network and no files.

    python -m bench.card [--minutes 10] [--rows N ...] [--out DIR]

It writes card.json, and card.md with the tables for docs/speed.md, anew after every step.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

from bench.card import isolation, report, steps
from bench.timing import machine
from mc3_gpu._device import gpu_problem

ROWS = (100_000, 1_000_000, 5_000_000)
# So that a step that hangs leaves time for those after it.
MOST_FOR_A_STEP = 0.3


def main(argv: list[str] | None = None) -> int:
    """The status is 2 without a GPU, and 1 if a step failed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10, help="later steps are skipped")
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS, help="for the whole fits")
    parser.add_argument("--out", type=Path, default=Path("bench/out"), metavar="DIR")
    args = parser.parse_args(argv)
    if not args.minutes > 0 or min(args.rows) < steps.MIN_ROWS:
        parser.error(f"--minutes must be above 0, and --rows at least {steps.MIN_ROWS}")
    if problem := gpu_problem():
        print(f"No GPU was found: {' '.join(problem.split())}.", file=sys.stderr)
        return 2
    results: dict[str, Any] = {"machine": machine() | steps.card(), "steps": []}
    try:
        _save(results, args.out)
    except OSError as error:
        parser.error(f"cannot write to {args.out} ({error.strerror}). Name a folder with --out")
    end = time.monotonic() + 60 * args.minutes
    for step in steps.in_order(sorted(args.rows)):
        seconds = min(end - time.monotonic(), MOST_FOR_A_STEP * 60 * args.minutes)
        print(f"{step.title}: ", end="", flush=True)
        outcome = isolation.attempt(step.run, seconds)
        results["steps"].append({"title": step.title, "kind": step.kind} | outcome)
        print(report.verdict(outcome), flush=True)
        _save(results, args.out)
    print(f"\n{report.markdown(results)}\nSaved in {args.out}: card.json and card.md.")
    return int(any(step["status"] == "failed" for step in results["steps"]))


def _save(results: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "card.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    (folder / "card.md").write_text(report.markdown(results), encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
