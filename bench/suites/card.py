"""Check and time the GPU path on this machine's GPU. It needs no network and no files.

It writes card.json and card.md anew after every step, and skips the steps for which `--minutes`
leaves no time. The exit status is 2 without a GPU, and 1 if a step failed.
"""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import OUT, UsageError
from bench.card import isolation, report, steps
from bench.timing import describe_machine
from mc3_gpu._device import gpu_problem

ROWS = (100_000, 1_000_000, 5_000_000)
# So that a step that hangs leaves time for those after it.
MAX_FRACTION_FOR_A_STEP = 0.3


def run(minutes: float = 10, rows: Sequence[int] = ROWS, out: Path = OUT) -> int:
    if not minutes > 0 or min(rows) < steps.MIN_ROWS:
        raise UsageError(f"--minutes must be above 0, and --rows at least {steps.MIN_ROWS}")
    if problem := gpu_problem():
        print(f"No GPU was found: {' '.join(problem.split())}.", file=sys.stderr)
        return 2
    results: dict[str, Any] = {"machine": describe_machine() | steps.describe_gpu(), "steps": []}
    try:
        _save(results, out)
    except OSError as error:
        raise UsageError(
            f"cannot write to {out} ({error.strerror}). Name a folder with --out"
        ) from None
    end = time.monotonic() + 60 * minutes
    for step in steps.list_steps(sorted(rows)):
        seconds = min(end - time.monotonic(), MAX_FRACTION_FOR_A_STEP * 60 * minutes)
        print(f"{step.title}: ", end="", flush=True)
        outcome = isolation.run_step(step.run, seconds)
        results["steps"].append({"title": step.title, "kind": step.kind} | outcome)
        print(report.format_status(outcome), flush=True)
        _save(results, out)
    print(f"\n{report.to_markdown(results)}\nSaved in {out}: card.json and card.md.")
    return int(any(step["status"] == "failed" for step in results["steps"]))


def _save(results: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "card.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    (folder / "card.md").write_text(report.to_markdown(results), encoding="utf-8")
