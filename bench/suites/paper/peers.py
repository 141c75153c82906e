"""The defaults beside AutoGluon, scikit-learn's stacking and histogram boosting.

AutoGluon runs only when named, from an environment of its own, which needs no mc3_gpu:

    pip install "autogluon.tabular[lightgbm,xgboost,catboost]==1.6.3" torch
    python -m bench.accuracy peers FOLDER... --methods autogluon --redo
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bench.autogluon_peer import AutoGluon
from bench.datasets import Split
from bench.records import scores
from bench.suites.paper import models, report, sklearn_peers
from bench.suites.paper.published import TABLE_1
from bench.suites.paper.runner import Method, Plan, run, tested, thinned
from bench.suites.paper.statistics import by_set, geometric_ratio

RANDOM_LABEL_ROWS = 1500
PEERS = ("autogluon", "stacking", "boosting")
DEFAULTS = {f"default_{v}": tested(partial(models.default, v), hits=True) for v in "rs"}
SCORED: dict[str, Method] = DEFAULTS | {
    "balanced_r": tested(partial(models.default, "r", class_weight="balanced")),
    "autogluon": tested(AutoGluon),
    "stacking": tested(sklearn_peers.stacking),
    "boosting": tested(sklearn_peers.boosting),
}
METHODS = (*SCORED, "random_labels")


def main(plan: Plan) -> str:
    if plan.methods is None:
        plan = replace(plan, methods=[method for method in METHODS if method != "autogluon"])
    frame = run(plan, "scores", plan.splits(), SCORED)
    noise = run(plan, "random-labels", _shuffled(plan), {"random_labels": _on_random_labels})
    compared = [*DEFAULTS, *PEERS]
    loss, seconds = by_set(frame, "log_loss", compared), by_set(frame, "cpu_seconds", compared)
    balanced, gaps, noise = _balanced(frame), _gaps(frame), _noise(noise)
    sections = {
        "Targets for the default MC3-R": report.table(targets(loss, seconds, balanced, noise)),
        "Test log loss": report.table(loss, 4),
        "CPU seconds a fit": report.table(seconds, 1),
        "Geometric-mean ratios of log loss (line over column)": report.table(_ratios(loss)),
        "Geometric-mean ratios of CPU time": report.table(_ratios(seconds)),
        "Hard-label AUC with balanced classes": report.table(balanced),
        "Out-of-fold against test log loss, default MC3-R": report.table(gaps, 4),
        f"Random labels on at most {RANDOM_LABEL_ROWS:,} training rows": report.table(noise),
    }
    return report.document("The defaults and their peers", plan.describe(), sections)


def targets(
    loss: pd.DataFrame, seconds: pd.DataFrame, balanced: pd.DataFrame, noise: pd.DataFrame
) -> pd.DataFrame:
    """Each target that the records so far can judge."""
    lines: dict[str, tuple[str, bool]] = {}
    ours = loss["default_r"]
    for peer, limit in (("autogluon", 0.90), ("stacking", 0.95)):
        if count := (ours / loss[peer]).count():
            ratio = geometric_ratio(ours, loss[peer])
            name = f"Log loss over {peer}'s: at most {limit:.2f}"
            lines[name] = f"{ratio:.3f} on {count} sets", ratio <= limit
    if count := (ours / loss["autogluon"]).count():
        won = int((ours < loss["autogluon"]).sum())
        lines["Below autogluon on three sets in four"] = f"{won} of {count}", won >= 0.75 * count
        ratio = geometric_ratio(seconds["default_r"], seconds["autogluon"])
        lines["CPU time over autogluon's: below 1"] = f"{ratio:.3f}", ratio < 1
    best = loss[list(PEERS)].min(axis=1)
    excess, share = (ours - best).dropna(), (ours / best - 1).dropna()
    if len(share):
        behind = share[(share > 0.1) & (excess > 0.005)]
        named = behind.index if len(behind) else [share.idxmax()]
        worst = ", ".join(f"{name} {share[name]:+.1%} ({excess[name]:+.4f})" for name in named)
        lines["No set more than 10% and 0.005 above the best peer"] = worst, behind.empty
    if len(gap := balanced["difference"].dropna()):
        worst = f"{(gap >= -0.01).sum()} of {len(gap)}; worst {gap.idxmin()} {gap.min():+.3f}"
        lines["Balanced hard-label AUC at most 0.01 below the paper's"] = worst, gap.min() >= -0.01
    if len(off := (noise["over the prior's"].dropna() - 1)):
        name = off.abs().idxmax()
        worst = f"worst {name} {off[name]:+.1%}"
        lines["Random labels: log loss within 3% of the prior's"] = worst, abs(off[name]) <= 0.03
    rows = {name: (text, "yes" if met else "NO") for name, (text, met) in lines.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["measured", "met"])


def _ratios(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            peer: {ours: geometric_ratio(table[ours], table[peer]) for ours in DEFAULTS}
            for peer in PEERS
        }
    )


def _balanced(frame: pd.DataFrame) -> pd.DataFrame:
    table = by_set(frame, "hard_auc", ["balanced_r"]).dropna().join(TABLE_1["printed MC3-R"])
    return table.assign(difference=table["balanced_r"] - table["printed MC3-R"])


def _gaps(frame: pd.DataFrame) -> pd.DataFrame:
    oof, test = (by_set(frame, s, ["default_r"])["default_r"] for s in ("oof_log_loss", "log_loss"))
    return pd.DataFrame({"out of fold": oof, "test": test, "test less out of fold": test - oof})


def _shuffled(plan: Plan) -> Iterator[Split]:
    for split in plan.splits():
        if split.fold == 0:
            split, rng = thinned(split, RANDOM_LABEL_ROWS), np.random.default_rng(0)
            y_train, y_test = rng.permutation(split.y_train), rng.permutation(split.y_test)
            yield replace(split, y_train=y_train, y_test=y_test)


def _on_random_labels(split: Split) -> dict[str, Any]:
    """`tol=0` takes the fit to its last level, where a leak would be largest."""
    prior = np.bincount(split.y_train) / len(split.y_train)
    guess = scores(split.y_test, np.tile(prior, (len(split.y_test), 1)))
    values = tested(partial(models.default, "r", tol=0.0))(split)
    return values | {"chance": float(prior.max()), "prior_log_loss": guess["log_loss"]}


def _noise(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.set_index("dataset").reindex(
        columns=["chance", "best_accuracy", "log_loss", "prior_log_loss"]
    )
    levels = pd.DataFrame(list(frame.pop("best_accuracy")), list(frame.index))
    table = frame.join(levels.rename(columns=lambda i: f"best out-of-fold accuracy, level {i + 1}"))
    table["over the prior's"] = table["log_loss"] / table["prior_log_loss"]
    return table
