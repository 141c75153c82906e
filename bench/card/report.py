"""The results of `bench.card` as Markdown."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from bench.card.isolation import Outcome
from bench.reporting import markdown_table

FIT_COLUMNS = {
    "method": "Model",
    "device": "Device",
    "rows": "Rows",
    "fit_s": "Fit, s",
    "predict_s": "Prediction, s",
    "log_loss": "Test log loss",
    "pool_gib": "CuPy's pool, GiB",
}
BOOSTING_COLUMNS = {
    "library": "Boosting alone",
    "rows": "Rows",
    "round_ms": "A round of five folds, ms",
    "log_loss": "Held-out log loss",
}
FIRST_FIT_COLUMNS = {
    "cores": "Cores",
    "compiled": "Kernels compiled",
    "first_s": "First fit, s",
    "second_s": "Second fit, s",
}
AGREEMENT_COLUMNS = {
    "data": "Shape",
    "rows": "Rows",
    "gpu_loss": "Test log loss, GPU",
    "cpu_loss": "Test log loss, CPU",
    "saved_gap": "Largest difference once saved",
}


def format_status(outcome: Outcome) -> str:
    reason = " ".join(outcome.get("reason", "").split())
    return outcome["status"] + (f" ({reason})" if reason else "")


def to_markdown(results: dict[str, Any]) -> str:
    return "\n\n".join(_sections(results["machine"], results["steps"])) + "\n"


def _sections(machine: dict[str, Any], steps: list[Outcome]) -> Iterator[str]:
    def steps_with(kind: str, key: str) -> list[Outcome]:
        return [step for step in steps if step["kind"] == kind and key in step]

    versions = ", ".join(f"{key} {value}" for key, value in machine.items() if key != "gpu")
    yield f"Measured by `python -m bench.card` on {machine['gpu']} ({versions})."
    for kind, key, columns in (
        ("fit", "fit_s", FIT_COLUMNS),
        ("agreement", "saved_gap", AGREEMENT_COLUMNS),
        ("race", "fit_s", BOOSTING_COLUMNS),
        ("first fit", "first_s", FIRST_FIT_COLUMNS),
    ):
        if found := steps_with(kind, key):
            yield _table(columns.values(), ([step.get(c) for c in columns] for step in found))
    for step in steps_with("kernels", "kernels"):
        yield (
            f"The GPU copies {step['copy_gb_s']:,.0f} GB/s, and multiplies matrices at "
            f"{step['matrix_gflop_s']:,.0f} GFLOP/s. Each kernel's fraction of that:"
        )
        fractions = pd.DataFrame(step["kernels"]).pivot(index=["kernel", "bound"], columns="shape")
        fractions = fractions["share"].map("{:.0%}".format, na_action="ignore").reset_index()
        yield _table(["Kernel", "Limit", *fractions.columns[2:]], fractions.to_numpy())
    for step in steps_with("profile", "stages"):
        yield f"Seconds of a default fit on {step['rows']:,} rows, by stage and by learner:"
        yield _table(step["stages"], [step["stages"].values()])
        seconds = pd.DataFrame(step["learners"]).pivot(index=["learner", "device"], columns="level")
        seconds = seconds["seconds"].add_prefix("Level ").reset_index()
        yield _table(["Learner", "Device", *seconds.columns[2:]], seconds.to_numpy())
    if lines := [f"- {s['title']}: {format_status(s)}" for s in steps if s["status"] != "ok"]:
        yield "\n".join(lines)


def _table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    frame = pd.DataFrame([list(row) for row in rows], columns=list(header), dtype=object)
    return markdown_table(frame, ".3g", missing="")
