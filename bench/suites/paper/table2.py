"""The paper's Table 2: selection, combiner and consensus, on creditcard and waveform."""

from functools import partial

import pandas as pd

from bench.records import mean_by_set
from bench.suites.paper.protocol import Plan, complete_records, format_table, make_mc3, make_method

SETS = ("creditcard", "waveform")
COMBINERS = ("vote", "fwlc_paper", "fwlc")
SELECTIONS = {
    "greedy_nmi": {"selection": "greedy", "diversity": "nmi"},
    "greedy_entropy": {"selection": "greedy", "diversity": "entropy"},
    "all": {"selection": "all"},
}
VARIANTS = {
    "r_binary": partial(make_mc3, "r", consensus="binary"),
    "r_nmi": partial(make_mc3, "r", consensus="nmi"),
    "s": partial(make_mc3, "s"),
}
METHODS = {
    f"{variant}/{combiner}/{selection}": make_method(partial(make, combiner=combiner, **params))
    for variant, make in VARIANTS.items()
    for combiner in COMBINERS
    for selection, params in SELECTIONS.items()
}


def make_report(plan: Plan) -> dict[str, str]:
    plan = plan.only(SETS)
    frame = complete_records(plan, "table2", METHODS)
    rows = [f"{variant}/{combiner}" for variant in VARIANTS for combiner in COMBINERS]
    sections = {}
    for score, title in (("hard_auc", "Hard-label AUC"), ("log_loss", "Log loss")):
        columns = {
            f"{dataset}, {selection}": [values[f"{row}/{selection}"] for row in rows]
            for dataset, values in mean_by_set(frame, score, METHODS).iterrows()
            for selection in SELECTIONS
        }
        sections[title] = format_table(pd.DataFrame(columns, rows))
    return sections
