"""The six studies of the paper's Fig. 2, by hard-label AUC.

Consensus and the learners' gains are read from Table 1's records, whose training rows are not cut.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from bench.datasets import Split
from bench.suites.paper import figures, models, report, table1
from bench.suites.paper.baselines import BASELINES
from bench.suites.paper.models import LEARNERS
from bench.suites.paper.runner import Method, Plan, run, tested, thinned
from bench.suites.paper.sklearn_peers import scaled
from bench.suites.paper.statistics import by_set
from bench.suites.paper.table2 import SETS

DROPPED = range(0, 56, 5)
PERCENTS = range(50, 76, 5)
ITERATIONS = (1, 2, 3)
PAPER = {f"paper_{variant}": partial(models.paper, variant) for variant in "rs"}
MODELS: dict[str, Callable[..., Any]] = PAPER | {n: BASELINES[n] for n in ("logistic", "forest")}
METHODS = ("features", "size", "iterations", "consensus", "without", "gains")

Cases = dict[tuple[Any, ...], Method]
"""By model, the value that the study varies and, where there are several, the repeat."""


def main(plan: Plan) -> str:
    chosen = METHODS if plan.methods is None else plan.methods
    shared = _table1_records(plan, chosen)
    sweep = partial(_sweep, chosen=chosen)
    without = sweep(plan.only(SETS), "without", _without_each_learner())
    tables = {
        "(a) Most important features dropped, spambase": sweep(
            plan.only(["spambase"]), "features", _fewer_features()
        ),
        "(b) Training share in percent, creditcard": sweep(
            plan.only(["creditcard"]), "size", _fewer_rows(plan.repeats)
        ),
        "(c) Iterations": sweep(plan.only(SETS), "iterations", _more_iterations()),
        "(d) Consensus by level": consensus(shared),
        "(e) Change without one learner": without.drop("none") - without.loc["none"],
        "(f) Learners' gain in percent": gains(shared),
    }
    figures.studies(tables, plan.out / "paper-studies.png")
    sections = {title: report.table(table) for title, table in tables.items()}
    sections["Figure"] = "![The six studies](paper-studies.png)"
    return report.document("The studies of Fig. 2", plan.describe(), sections)


def by_importance(split: Split) -> list[str]:
    """Columns, by how much LDA's cross-validated accuracy falls without each."""

    def accuracy(column: str) -> float:
        X = scaled().fit_transform(split.X_train.drop(columns=column))
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01)
        return cross_val_score(lda, X, split.y_train, cv=3).mean()

    return sorted(split.X_train, key=accuracy)


def consensus(frame: pd.DataFrame) -> pd.DataFrame:
    """A column a set, from its first fold."""
    fits = frame[(frame["method"] == "paper_r") & (frame["fold"] == 0)]
    return pd.DataFrame(
        {fit.dataset: dict(enumerate(fit.consensus, 1)) for fit in fits.itertuples()}
    )


def gains(frame: pd.DataFrame) -> pd.DataFrame:
    """Each learner at MC3-R's last level over the same learner alone, on the test rows."""
    fits = frame[frame["method"] == "paper_r"]
    if fits.empty:
        return pd.DataFrame()
    last = pd.DataFrame(list(fits["learner_hard_auc"]), fits["dataset"]).groupby("dataset").mean()
    return (100 * (last / by_set(frame, "hard_auc", LEARNERS) - 1)).T


def _table1_records(plan: Plan, chosen: Collection[str]) -> pd.DataFrame:
    """These belong to Table 1, so they are completed here but never dropped."""
    needs = {"consensus": ["paper_r"], "gains": ["paper_r", *LEARNERS]}
    methods = [method for study in chosen for method in needs.get(study, [])]
    plan = plan.only(table1.TABLE_1.index)
    plan = replace(plan, methods=methods, redo=False, train_rows=plan.rows)
    return run(plan, "scores", plan.splits(), table1.METHODS)


def _sweep(plan: Plan, study: str, cases: Cases, chosen: Collection[str]) -> pd.DataFrame:
    """A line a value and a column a model: the mean over sets, folds and repeats."""
    methods = {"/".join(map(str, (study, *case))): method for case, method in cases.items()}
    plan = replace(plan, methods=None if study in chosen else [])
    frame = run(plan, "studies", plan.splits(), methods)
    table = pd.DataFrame([case[:2] for case in cases], columns=["model", study])
    table["auc"] = by_set(frame, "hard_auc", methods).mean(skipna=False).to_numpy(float)
    means = table.groupby([study, "model"])["auc"].mean().unstack()
    return means.reindex(index=table[study].unique(), columns=table["model"].unique())


def _fewer_features() -> Cases:
    orders: dict[int, list[str]] = {}

    def method(make: Callable[[], Any], count: int, split: Split) -> dict[str, Any]:
        if split.fold not in orders:
            orders[split.fold] = by_importance(split)
        order = orders[split.fold]
        kept = order[min(count, len(order) - 1) :]
        return tested(make)(replace(split, X_train=split.X_train[kept], X_test=split.X_test[kept]))

    return {(name, n): partial(method, make, n) for name, make in MODELS.items() for n in DROPPED}


def _fewer_rows(repeats: int) -> Cases:
    """The split's training rows stand for 75% of the table."""

    def method(make: Callable[[], Any], percent: int, seed: int, split: Split) -> dict[str, Any]:
        n_rows = len(split.y_train) * percent // max(PERCENTS)
        return tested(make)(thinned(split, n_rows, seed))

    return {
        (name, percent, seed): partial(method, make, percent, seed)
        for name, make in MODELS.items()
        for percent in PERCENTS
        for seed in range(repeats)
    }


def _more_iterations() -> Cases:
    return {
        (name, n): tested(partial(make, n_iter=n))
        for name, make in PAPER.items()
        for n in ITERATIONS
    }


def _without_each_learner() -> Cases:
    return {
        (name, dropped): tested(partial(make, learners=[x for x in LEARNERS if x != dropped]))
        for name, make in PAPER.items()
        for dropped in ("none", *LEARNERS)
    }
