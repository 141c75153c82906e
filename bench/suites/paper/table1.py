"""The paper's Table 1 and Fig. 1: MC3 beside its 12 baselines."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from bench.suites.paper import figures, models, report
from bench.suites.paper.baselines import BASELINES
from bench.suites.paper.models import LEARNERS
from bench.suites.paper.peers import DEFAULTS
from bench.suites.paper.published import TABLE_1
from bench.suites.paper.runner import Plan, run, tested
from bench.suites.paper.statistics import by_set, composite, geometric_ratio, mcnemar, pooled_hits

PAPER = {f"paper_{v}": tested(partial(models.paper, v), hits=True, learners=True) for v in "rs"}
METHODS = {name: tested(make, hits=True) for name, make in BASELINES.items()} | PAPER | DEFAULTS
OURS = [*PAPER, *DEFAULTS]
SCORES = {
    "hard_auc": "Hard-label AUC",
    "auc": "Probability AUC",
    "f_score": "Macro F-score",
    "log_loss": "Log loss",
    "cpu_seconds": "CPU seconds a fit",
}
# What each ensemble is made of, as far as that is among the baselines.
MEMBERS = {
    **dict.fromkeys([*PAPER, "linear_stacking"], LEARNERS),
    **dict.fromkeys(["bagging", "adaboost", "forest"], ("tree",)),
    "projections": ("knn",),
}
SIGNIFICANCE = 0.05


def main(plan: Plan) -> str:
    plan = plan.only(TABLE_1.index)
    frame = run(plan, "scores", plan.splits(), METHODS)
    tables = {score: by_set(frame, score, METHODS) for score in SCORES}
    combined = composite(tables["hard_auc"], tables["f_score"])
    figures.composite(combined, plan.out / "paper-composite.png")
    means = pd.DataFrame({SCORES[score]: table.mean() for score, table in tables.items()})
    means.insert(0, "Composite", combined.mean())
    means.insert(0, "Sets", combined.count())
    means = means[means["Sets"] > 0].sort_values("Composite", ascending=False)
    sections = {
        "Table 1: hard-label AUC": report.table(_headline(tables["hard_auc"])),
        "Means over the sets": report.table(means),
        "Composite score": "![Composite score](paper-composite.png)",
        "Overhead": report.table(overhead(frame), 2),
        "McNemar's test against each set's most accurate baseline": report.table(verdicts(frame)),
        "Ranks by AUC of the learners that MC3-R selects at level 1": report.table(_ranks(frame)),
        **{SCORES[score]: report.table(table.T) for score, table in tables.items()},
    }
    return report.document("Table 1", plan.describe(), sections)


def overhead(frame: pd.DataFrame) -> pd.DataFrame:
    """The paper's ratio can be read in two ways, so both are given, as geometric means."""
    cpu, wall, inside = (
        by_set(frame, score, METHODS) for score in ("cpu_seconds", "seconds", "learner_seconds")
    )
    alone = {
        name: geometric_ratio(cpu[name], cpu[list(members)].sum(axis=1, skipna=False))
        for name, members in MEMBERS.items()
    }
    within = {name: geometric_ratio(wall[name], inside[name]) for name in OURS}
    return pd.DataFrame({"over its learners run alone": alone, "over its own learner fits": within})


def verdicts(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows that only MC3 gets right : rows that only the baseline does, and the p-value."""
    accuracy = by_set(frame, "accuracy", METHODS)
    lines = {}
    for dataset, rival in _best(accuracy).items():
        lines[dataset] = {"baseline": rival}
        for name in accuracy.loc[dataset, OURS].dropna().index:
            wins, losses, p = mcnemar(*(pooled_hits(frame, dataset, m) for m in (name, rival)))
            verdict = "" if p >= SIGNIFICANCE else ", better" if wins > losses else ", worse"
            lines[dataset][name] = f"{wins}:{losses}, p={p:.2g}{verdict}"
    return pd.DataFrame.from_dict(lines, orient="index")


def _best(table: pd.DataFrame) -> pd.Series:
    return table[list(BASELINES)].dropna(how="all").idxmax(axis=1)


def _headline(auc: pd.DataFrame) -> pd.DataFrame:
    best = pd.DataFrame({"best baseline": _best(auc), "its AUC": auc[list(BASELINES)].max(axis=1)})
    return best.join(auc[OURS]).join(TABLE_1)


def _ranks(frame: pd.DataFrame) -> pd.DataFrame:
    fits = frame[frame["method"] == "paper_r"].reindex(columns=["dataset", "selected_ranks"])
    ranks = fits.groupby("dataset")["selected_ranks"]
    return pd.DataFrame(
        {
            "by fold; 1 is the best": ranks.agg(lambda folds: " ".join(map(str, folds))),
            "share with the worst": ranks.agg(lambda f: np.mean([len(LEARNERS) in r for r in f])),
        }
    )
