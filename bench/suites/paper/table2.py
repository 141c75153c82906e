"""The paper's Table 2: selection, combiner and consensus, on creditcard and waveform."""

from __future__ import annotations

from functools import partial

import pandas as pd

from bench.suites.paper import models, report
from bench.suites.paper.runner import Plan, run, tested
from bench.suites.paper.statistics import by_set

SETS = ("creditcard", "waveform")
COMBINERS = ("vote", "fwlc_paper", "fwlc")
SELECTIONS = {
    "greedy_nmi": {"selection": "greedy", "diversity": "nmi"},
    "greedy_entropy": {"selection": "greedy", "diversity": "entropy"},
    "all": {"selection": "all"},
}
VARIANTS = {
    "r_binary": partial(models.paper, "r", consensus="binary"),
    "r_nmi": partial(models.paper, "r", consensus="nmi"),
    "s": partial(models.paper, "s"),
}
METHODS = {
    f"{variant}/{combiner}/{selection}": tested(partial(make, combiner=combiner, **params))
    for variant, make in VARIANTS.items()
    for combiner in COMBINERS
    for selection, params in SELECTIONS.items()
}


def main(plan: Plan) -> str:
    plan = plan.only(SETS)
    frame = run(plan, "table2", plan.splits(), METHODS)
    lines = [f"{variant}/{combiner}" for variant in VARIANTS for combiner in COMBINERS]
    sections = {}
    for score, title in (("hard_auc", "Hard-label AUC"), ("log_loss", "Log loss")):
        columns = {
            f"{dataset}, {selection}": [values[f"{line}/{selection}"] for line in lines]
            for dataset, values in by_set(frame, score, METHODS).iterrows()
            for selection in SELECTIONS
        }
        sections[title] = report.table(pd.DataFrame(columns, lines))
    return report.document("Table 2", plan.describe(), sections)
