"""The six studies of the paper's Fig. 2, by hard-label AUC.

Consensus and the learners' gains are read from Table 1's records, whose training rows are not cut.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from bench.datasets import Split, subsample
from bench.peers import make_scaler
from bench.records import mean_by_set
from bench.suites.paper import figures, table1
from bench.suites.paper.baselines import BASELINES
from bench.suites.paper.protocol import (
    LEARNERS,
    Method,
    Plan,
    complete_records,
    format_table,
    make_mc3,
    make_method,
)
from bench.suites.paper.table2 import SETS

DROPPED = range(0, 56, 5)
PERCENTS = range(50, 76, 5)
ITERATIONS = (1, 2, 3)
PAPER = {f"paper_{variant}": partial(make_mc3, variant) for variant in "rs"}
MODELS: dict[str, Callable[..., Any]] = PAPER | {n: BASELINES[n] for n in ("logistic", "forest")}
METHODS = ("features", "size", "iterations", "consensus", "without", "gains")

Cases = dict[tuple[Any, ...], Method]
"""By model, the value that the study varies and, where there are several, the repeat."""


def make_report(plan: Plan) -> dict[str, str]:
    chosen = METHODS if plan.methods is None else plan.methods
    shared = _table1_records(plan, chosen)
    sweep = partial(_sweep, chosen=chosen)
    without = sweep(plan.only(SETS), "without", _without_each_learner())
    tables = {
        "(a) Most important features dropped, spambase": sweep(
            plan.only(["spambase"]), "features", _fewer_features()
        ),
        "(b) Training rows in percent, creditcard": sweep(
            plan.only(["creditcard"]), "size", _fewer_rows(plan.repeats)
        ),
        "(c) Iterations": sweep(plan.only(SETS), "iterations", _more_iterations()),
        "(d) Consensus by level": tabulate_consensus(shared),
        "(e) Change without one learner": without.drop("none") - without.loc["none"],
        "(f) Learners' gain in percent": tabulate_gains(shared),
    }
    figures.plot_studies(tables, plan.out / "paper-studies.png")
    sections = {title: format_table(table) for title, table in tables.items()}
    sections["Figure"] = "![The six studies](paper-studies.png)"
    return sections


def rank_columns(split: Split) -> list[str]:
    """Order the columns by how much LDA's cross-validated accuracy falls without each."""

    def accuracy(column: str) -> float:
        X = make_scaler().fit_transform(split.X_train.drop(columns=column))
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01)
        return cross_val_score(lda, X, split.y_train, cv=3).mean()

    return sorted(split.X_train, key=accuracy)


def tabulate_consensus(frame: pd.DataFrame) -> pd.DataFrame:
    """Return MC3-R's consensus on each set's first fold, of shape (levels, sets)."""
    fits = frame[(frame["method"] == "paper_r") & (frame["fold"] == 0)]
    return pd.DataFrame(
        {fit.dataset: dict(enumerate(fit.consensus, 1)) for fit in fits.itertuples()}
    )


def tabulate_gains(frame: pd.DataFrame) -> pd.DataFrame:
    """Return each learner's percent gain in test AUC at MC3-R's last level, over itself alone."""
    fits = frame[frame["method"] == "paper_r"]
    if fits.empty:
        return pd.DataFrame()
    last = pd.DataFrame(list(fits["learner_hard_auc"]), fits["dataset"]).groupby("dataset").mean()
    return (100 * (last / mean_by_set(frame, "hard_auc", LEARNERS) - 1)).T


def _table1_records(plan: Plan, chosen: Collection[str]) -> pd.DataFrame:
    """Return Table 1's records, which are completed here but never dropped."""
    needs = {"consensus": ["paper_r"], "gains": ["paper_r", *LEARNERS]}
    methods = [method for study in chosen for method in needs.get(study, [])]
    plan = plan.only(table1.TABLE_1.index)
    plan = replace(plan, methods=methods, redo=False, train_rows=plan.rows)
    return complete_records(plan, "scores", table1.METHODS)


def _sweep(plan: Plan, study: str, cases: Cases, chosen: Collection[str]) -> pd.DataFrame:
    """Run a study, and return mean AUC over sets, folds and repeats, of shape (values, models)."""
    methods = {"/".join(map(str, (study, *case))): method for case, method in cases.items()}
    plan = replace(plan, methods=None if study in chosen else [])
    frame = complete_records(plan, "studies", methods)
    table = pd.DataFrame([case[:2] for case in cases], columns=["model", study])
    table["auc"] = mean_by_set(frame, "hard_auc", methods).mean(skipna=False).to_numpy(float)
    means = table.groupby([study, "model"])["auc"].mean().unstack()
    return means.reindex(index=table[study].unique(), columns=table["model"].unique())


def _fewer_features() -> Cases:
    orders: dict[int, list[str]] = {}

    def method(make: Callable[[], Any], count: int, split: Split) -> dict[str, Any]:
        if split.fold not in orders:
            orders[split.fold] = rank_columns(split)
        order = orders[split.fold]
        kept = order[min(count, len(order) - 1) :]
        return make_method(make)(
            replace(split, X_train=split.X_train[kept], X_test=split.X_test[kept])
        )

    return {(name, n): partial(method, make, n) for name, make in MODELS.items() for n in DROPPED}


def _fewer_rows(repeats: int) -> Cases:
    """Return the cases of the training-size study, where all training rows stand for 75%."""

    def method(make: Callable[[], Any], percent: int, seed: int, split: Split) -> dict[str, Any]:
        n_rows = len(split.y_train) * percent // max(PERCENTS)
        return make_method(make)(subsample(split, n_rows, seed))

    return {
        (name, percent, seed): partial(method, make, percent, seed)
        for name, make in MODELS.items()
        for percent in PERCENTS
        for seed in range(repeats)
    }


def _more_iterations() -> Cases:
    return {
        (name, n): make_method(partial(make, n_iter=n))
        for name, make in PAPER.items()
        for n in ITERATIONS
    }


def _without_each_learner() -> Cases:
    return {
        (name, dropped): make_method(partial(make, learners=[x for x in LEARNERS if x != dropped]))
        for name, make in PAPER.items()
        for dropped in ("none", *LEARNERS)
    }
