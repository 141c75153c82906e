"""What the paper's experiments share: their splits, their records and MC3 with its settings."""

import base64
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bench import ONE_THREAD
from bench.datasets import Split, fold_splits, read_table, subsample
from bench.records import Records, evaluate, score
from bench.reporting import markdown_table
from mc3_gpu import MC3RClassifier, MC3SClassifier

LEARNERS = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")

Method = Callable[[Split], dict[str, Any]]
"""A function from a split to the values of its record."""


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
            X, y = read_table(path)
            for split in fold_splits(path.stem, X, y, self.rows, self.folds, self.test_rows):
                yield subsample(split, self.train_rows)

    def only(self, datasets: Collection[str]) -> Self:
        return replace(self, paths=[path for path in self.paths if path.stem in datasets])

    def records(self, name: str) -> Records:
        """Open the records. Other rows or folds make other splits, with a file of their own."""
        cut = f"-{self.train_rows}train" if self.train_rows < self.rows else ""
        return Records(self.results / f"{name}-{self.rows}rows-{self.folds}folds{cut}.jsonl")

    def describe(self) -> str:
        cut = f" Training is cut to {self.train_rows:,} rows." * (self.train_rows < self.rows)
        return (
            f"At most {self.rows:,} rows a set, in {self.folds} stratified folds, which are run "
            f"until {self.test_rows:,} rows have been tested.{cut} One thread."
        )


def make_mc3(variant: str, **params: Any) -> Any:
    """Return MC3-R ("r") or MC3-S ("s") with the paper's settings."""
    return {"r": MC3RClassifier, "s": MC3SClassifier}[variant].from_paper(**ONE_THREAD | params)


def complete_records(plan: Plan, name: str, methods: Mapping[str, Method]) -> pd.DataFrame:
    """Run what is missing, and return the records of each method that has all of a set's folds."""
    records, parts = plan.records(name), list(plan.splits())
    chosen = [method for method in methods if plan.methods is None or method in plan.methods]
    if plan.redo:
        records.forget({split.dataset for split in parts}, chosen)
    for split in parts:
        for method in chosen:
            if not records.has(split.dataset, split.fold, method):
                records.add(split, method, methods[method](split))
                print(f"{name}: {split.dataset}, fold {split.fold}, {method}", flush=True)
    keys = pd.DataFrame([(s.dataset, s.fold) for s in parts], columns=["dataset", "fold"])
    rows = [row for row in records.rows if row["method"] in methods]
    frame = keys.merge(pd.DataFrame(rows)) if rows else keys.iloc[:0].assign(method="")
    found = frame.groupby(["dataset", "method"])["fold"].transform("size")
    return frame[found == frame["dataset"].map(keys["dataset"].value_counts())]


def make_method(make: Callable[[], Any], hits: bool = False, learners: bool = False) -> Method:
    """Return a method that fits a new model and scores it on the test rows.

    `hits` keeps which rows were right, and `learners` the score of each of MC3's last learners.
    """

    def method(split: Split) -> dict[str, Any]:
        model = make()
        values, proba = evaluate(model, split)
        record = values | _describe_levels(model)
        if learners:
            record["learner_hard_auc"] = {
                name: round(score(split.y_test, own)["hard_auc"], 5)
                for (level, name), own in model.learner_proba(split.X_test).items()
                if level == model.n_levels_
            }
        if hits:
            record["hits"] = pack_hits(proba.argmax(axis=1) == split.y_test)
        return record

    return method


def _describe_levels(model: Any) -> dict[str, Any]:
    """Return an MC3 model's time in learners, its consensus, and the ranks that level 1 selects."""
    if not hasattr(model, "consensus_"):
        return {}
    board = model.leaderboard()[:-1]
    first = board[board["level"] == 1].sort_values("auc", ascending=False)
    return {
        "learner_seconds": float(board["seconds"].sum()),
        "consensus": model.consensus_.round(4).tolist(),
        "selected_ranks": (np.flatnonzero(first["selected"]) + 1).tolist(),
    }


def pack_hits(hits: np.ndarray) -> str:
    """Encode which test rows were right as short text, which is all that McNemar's test needs."""
    return base64.b64encode(zlib.compress(np.packbits(hits).tobytes(), 9)).decode()


def unpack_hits(text: str) -> np.ndarray:
    """Decode `pack_hits`, padded with False to a multiple of 8 rows."""
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed).astype(bool)


def format_table(frame: pd.DataFrame) -> str:
    """Format `frame` and its index as Markdown, without the rows and columns that have not run."""
    frame = frame.dropna(axis=1, how="all").dropna(how="all")
    if frame.empty:
        return "Not run yet."
    return markdown_table(frame.reset_index(names=frame.index.name or ""))
