"""Runs methods on splits, skipping what is already on record."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from bench.datasets import Split, splits
from bench.records import Records, measure, pack_hits, scores

Method = Callable[[Split], dict[str, Any]]
"""Whatever one record holds, from one split."""


@dataclass(frozen=True)
class Plan:
    """What the command line asked for. `methods` is None for the part's usual ones."""

    paths: list[Path]
    results: Path
    out: Path
    rows: int
    folds: int
    test_rows: int
    train_rows: int
    repeats: int
    methods: list[str] | None = None
    redo: bool = False

    def splits(self) -> Iterator[Split]:
        for path in self.paths:
            for split in splits(path, self.rows, self.folds, self.test_rows):
                yield thinned(split, self.train_rows)

    def only(self, datasets: Collection[str]) -> Plan:
        return replace(self, paths=[path for path in self.paths if path.stem in datasets])

    def records(self, name: str) -> Records:
        """Other rows or folds make other splits, which have a file of their own."""
        cut = f"-{self.train_rows}train" if self.train_rows < self.rows else ""
        return Records(self.results / f"{name}-{self.rows}rows-{self.folds}folds{cut}.jsonl")

    def describe(self) -> str:
        cut = f" Training is cut to {self.train_rows:,} rows." * (self.train_rows < self.rows)
        return (
            f"At most {self.rows:,} rows a set, in {self.folds} stratified folds, which are run "
            f"until {self.test_rows:,} rows have been tested.{cut} One thread."
        )


def thinned(split: Split, n_rows: int, seed: int = 0) -> Split:
    """Fewer training rows and the same test rows, which saves time and adds little noise."""
    y = split.y_train
    if n_rows > len(y) - len(np.unique(y)):
        return split
    X, _, y, _ = train_test_split(
        split.X_train, y, train_size=n_rows, stratify=y, random_state=seed
    )
    return replace(split, X_train=X.reset_index(drop=True), y_train=y)


def run(
    plan: Plan, name: str, parts: Iterable[Split], methods: Mapping[str, Method]
) -> pd.DataFrame:
    """Run what is missing, and return the records of each method that has all of a set's folds."""
    records, parts = plan.records(name), list(parts)
    chosen = [method for method in methods if plan.methods is None or method in plan.methods]
    if plan.redo:
        records.forget({split.dataset for split in parts}, chosen)
    for split in parts:
        for method in chosen:
            if not records.has(split, method):
                with threadpool_limits(1), warnings.catch_warnings():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    records.add(split, method, methods[method](split))
                print(f"{name}: {split.dataset}, fold {split.fold}, {method}", flush=True)
    keys = pd.DataFrame([(s.dataset, s.fold) for s in parts], columns=["dataset", "fold"])
    rows = [row for row in records.rows if row["method"] in methods]
    frame = keys.merge(pd.DataFrame(rows)) if rows else keys.iloc[:0].assign(method="")
    found = frame.groupby(["dataset", "method"])["fold"].transform("size")
    return frame[found == frame["dataset"].map(keys["dataset"].value_counts())]


def tested(make: Callable[[], Any], hits: bool = False, learners: bool = False) -> Method:
    """The method that fits a new model and scores it on the test rows.

    `hits` keeps which rows were right, and `learners` the score of each of MC3's last learners.
    """

    def method(split: Split) -> dict[str, Any]:
        model = make()
        values, proba = measure(model, split)
        record = values | _inside(model, split)
        if learners:
            record["learner_hard_auc"] = {
                name: round(scores(split.y_test, own)["hard_auc"], 5)
                for (level, name), own in model.learner_proba(split.X_test).items()
                if level == model.n_levels_
            }
        if hits:
            record["hits"] = pack_hits(proba.argmax(axis=1) == split.y_test)
        return record

    return method


def _inside(model: Any, split: Split) -> dict[str, Any]:
    """What an MC3 model measured of itself."""
    if not hasattr(model, "oof_proba_"):
        return {}
    held_out = ~np.isnan(model.oof_proba_[:, 0])
    board = model.leaderboard()[:-1]
    by_level = board.groupby("level")["accuracy"]
    first = board[board["level"] == 1].sort_values("auc", ascending=False)
    return {
        "oof_log_loss": scores(split.y_train[held_out], model.oof_proba_[held_out])["log_loss"],
        "learner_seconds": float(board["seconds"].sum()),
        "consensus": model.consensus_.round(4).tolist(),
        "best_accuracy": by_level.max().round(4).tolist(),
        "selected_ranks": (np.flatnonzero(first["selected"]) + 1).tolist(),
    }
