"""The paper's Table 1 and Fig. 1: MC3 beside its 12 baselines."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest, gmean

from bench.records import mean_by_set
from bench.suites.paper import figures
from bench.suites.paper.baselines import BASELINES
from bench.suites.paper.protocol import (
    LEARNERS,
    Plan,
    complete_records,
    format_table,
    make_mc3,
    make_method,
    unpack_hits,
)

PAPER = {f"paper_{v}": make_method(partial(make_mc3, v), hits=True, learners=True) for v in "rs"}
METHODS = {name: make_method(make, hits=True) for name, make in BASELINES.items()} | PAPER
OURS = list(PAPER)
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
# As printed in Chakraborty, Chandhok and Subrahmanian (PAKDD 2017), whose "AUC" comes from hard
# labels. Susy and Sensor are left out: our copies of them are partial.
TABLE_1 = pd.DataFrame.from_dict(
    {
        "titanic": (0.66, 0.67, 0.66),
        "spambase": (0.93, 0.95, 0.95),
        "magic": (0.55, 0.56, 0.56),
        "creditcard": (0.67, 0.70, 0.67),
        "adult": (0.78, 0.83, 0.80),
        "diabetes": (0.64, 0.65, 0.65),
        "iris": (0.97, 0.98, 0.98),
        "segment": (0.98, 0.98, 0.98),
        "waveform": (0.89, 0.91, 0.90),
        "satimage": (0.92, 0.95, 0.94),
        "letter": (0.49, 0.54, 0.50),
    },
    orient="index",
    columns=["printed baseline", "printed MC3-R", "printed MC3-S"],
)


def make_report(plan: Plan) -> dict[str, str]:
    plan = plan.only(TABLE_1.index)
    frame = complete_records(plan, "scores", METHODS)
    tables = {score: mean_by_set(frame, score, METHODS) for score in SCORES}
    combined = composite_score(tables["hard_auc"], tables["f_score"])
    figures.plot_composite(combined, plan.out / "paper-composite.png")
    means = pd.DataFrame({SCORES[score]: table.mean() for score, table in tables.items()})
    means.insert(0, "Composite", combined.mean())
    means.insert(0, "Sets", combined.count())
    means = means[means["Sets"] > 0].sort_values("Composite", ascending=False)
    return {
        "Table 1: hard-label AUC": format_table(_join_published(tables["hard_auc"])),
        "Means over the sets": format_table(means),
        "Composite score": "![Composite score](paper-composite.png)",
        "Overhead": format_table(compute_overhead(frame)),
        "McNemar's test against each set's most accurate baseline": format_table(
            compare_with_best(frame)
        ),
        "Ranks by AUC of the learners that MC3-R selects at level 1": format_table(
            _selected_ranks(frame)
        ),
        **{SCORES[score]: format_table(table.T) for score, table in tables.items()},
    }


def compute_overhead(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the paper's overhead ratio in both of its readings, as geometric means over sets."""
    cpu, wall, inside = (
        mean_by_set(frame, score, METHODS)
        for score in ("cpu_seconds", "seconds", "learner_seconds")
    )
    alone = {
        name: geometric_ratio(cpu[name], cpu[list(members)].sum(axis=1, skipna=False))
        for name, members in MEMBERS.items()
    }
    within = {name: geometric_ratio(wall[name], inside[name]) for name in OURS}
    return pd.DataFrame({"over its learners run alone": alone, "over its own learner fits": within})


def compare_with_best(frame: pd.DataFrame) -> pd.DataFrame:
    """Return McNemar's test against each set's most accurate baseline, as wins:losses and p."""
    accuracy = mean_by_set(frame, "accuracy", METHODS)
    rows = {}
    for dataset, baseline in _best_baseline(accuracy).items():
        rows[dataset] = {"baseline": baseline}
        for name in accuracy.loc[dataset, OURS].dropna().index:
            wins, losses, p = mcnemar(*(pool_hits(frame, dataset, m) for m in (name, baseline)))
            verdict = "" if p >= SIGNIFICANCE else ", better" if wins > losses else ", worse"
            rows[dataset][name] = f"{wins}:{losses}, p={p:.2g}{verdict}"
    return pd.DataFrame.from_dict(rows, orient="index")


def _best_baseline(table: pd.DataFrame) -> pd.Series:
    return table[list(BASELINES)].dropna(how="all").idxmax(axis=1)


def _join_published(auc: pd.DataFrame) -> pd.DataFrame:
    best = pd.DataFrame(
        {"best baseline": _best_baseline(auc), "its AUC": auc[list(BASELINES)].max(axis=1)}
    )
    return best.join(auc[OURS]).join(TABLE_1)


def _selected_ranks(frame: pd.DataFrame) -> pd.DataFrame:
    fits = frame[frame["method"] == "paper_r"].reindex(columns=["dataset", "selected_ranks"])
    ranks = fits.groupby("dataset")["selected_ranks"]
    return pd.DataFrame(
        {
            "by fold; 1 is the best": ranks.agg(lambda folds: " ".join(map(str, folds))),
            "fraction with the worst": ranks.agg(
                lambda f: np.mean([len(LEARNERS) in r for r in f])
            ),
        }
    )


def geometric_ratio(ours: pd.Series, theirs: pd.Series) -> float:
    """Return the geometric mean of the ratios, over the sets that both have."""
    ratios = (ours / theirs).dropna()
    return float(gmean(ratios)) if len(ratios) else np.nan


def composite_score(auc: pd.DataFrame, f_score: pd.DataFrame) -> pd.DataFrame:
    """Divide both scores by each set's best and add them: 2 for a method that leads in both."""
    return auc.div(auc.max(axis=1), axis=0) + f_score.div(f_score.max(axis=1), axis=0)


def mcnemar(first: np.ndarray, second: np.ndarray) -> tuple[int, int, float]:
    """Count the rows that only the first and only the second get right, with the exact p-value."""
    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return wins, losses, float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def pool_hits(frame: pd.DataFrame, dataset: str, method: str) -> np.ndarray:
    """Join the folds' right and wrong rows, which are one sample since folds do not overlap."""
    rows = frame[(frame["dataset"] == dataset) & (frame["method"] == method)]
    return np.concatenate([unpack_hits(text) for text in rows.sort_values("fold")["hits"]])
