"""The collections of tables on which `python -m bench compare` runs, and their splits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from bench import datasets
from bench.datasets import Split, find_table, list_tables

# Every third name in alphabetical order, fixed before any tuning. Run these only to confirm.
SET_ASIDE = (
    *("analcatdata_dmft", "balance_scale", "Bank_Customer_Churn", "car", "connect_4"),
    *("credit_card_clients_default", "diabetes", "elevators", "Fitness_Club"),
    *("hill_valley_with_noise", "jm1", "led24", "mfeat_morphological"),
    *("polish_companies_bankruptcy", "sick", "students_dropout_and_academic_success", "wind"),
)
# Split 0 is a set's own. The others are drawn anew, and cut to these sizes to keep a run short.
MAX_TRAIN_ROWS, MAX_TEST_ROWS = 10_000, 30_000
LARGE_IN_ARENA = ("Diabetes130US", "GiveMeSomeCredit", "customer_satisfaction_in_airline")
SHUFFLED_ROWS = 100  # in split 0, and twice as many in each later one
# By set: its file, its target column and its id column.
COMPETITIONS = {
    "kaggle_titanic": ("raw/titanic_train", "Survived", "PassengerId"),
    "spaceship": ("raw/spaceship_titanic_train", "Transported", "PassengerId"),
    "telco": ("raw/telco_churn", "Churn", "customerID"),
}

Splitters = dict[str, Callable[[int], Split | None]]
"""By set, a function from a split's number to that split, or to None if the set has no such."""


@dataclass(frozen=True)
class Collection:
    list_sets: Callable[[], Splitters]
    records: str  # the file, within the folder of results
    splits: tuple[int, ...] = (0, 1, 2)
    set_aside: tuple[str, ...] = SET_ASIDE


def list_files(*subfolders: str) -> Splitters:
    return {path.stem: partial(read_split, path) for path in list_tables(*subfolders)}


def read_split(path: Path, number: int) -> Split:
    frame = datasets.read_frame(path)
    X, y = datasets.pop_labels(frame)
    is_test = frame["is_test"].to_numpy(bool) if "is_test" in frame else None
    if is_test is not None and number == 0:
        train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    else:
        n_train = 2 * len(y) // 3 if is_test is None else min(int((~is_test).sum()), MAX_TRAIN_ROWS)
        rows = np.arange(len(y))
        train, test = train_test_split(rows, train_size=n_train, stratify=y, random_state=number)
        test = test if is_test is None else test[:MAX_TEST_ROWS]
    return Split(path.stem, number, X.iloc[train], y[train], X.iloc[test], y[test])


def list_large() -> Splitters:
    def generate(name: str, number: int) -> Split:
        return datasets.holdout_split(name, 1_000_000, 200_000, number)

    sets = {name: own for name, own in list_files("arena").items() if name in LARGE_IN_ARENA}
    generated = {name: partial(generate, name) for name in ("generated_susy", "generated_rules")}
    return sets | list_files("large") | generated


def list_shuffled() -> Splitters:
    """List a few rows of each broad set with shuffled labels, where nothing can beat the prior."""

    def shuffle(path: Path, number: int) -> Split:
        split, rng = read_split(path, number), np.random.default_rng(number)
        rows = rng.permutation(len(split.y_train))[: SHUFFLED_ROWS << number]
        y = rng.permutation(np.unique(split.y_train[rows], return_inverse=True)[1])
        y_test = rng.choice(y, len(split.y_test))
        return replace(split, X_train=split.X_train.iloc[rows], y_train=y, y_test=y_test)

    return {path.stem: partial(shuffle, path) for path in list_tables("broad", "arena")}


def read_fold(read: Callable[[], pd.DataFrame], name: str, tested: int, fold: int) -> Split | None:
    folds = datasets.fold_splits(name, *datasets.pop_labels(read()), 20_000, test_rows=tested)
    return next(islice(folds, fold, None), None)


def list_paper() -> Splitters:
    return {
        path.stem: partial(read_fold, partial(datasets.read_frame, path), path.stem, 2_500)
        for path in list_tables("paper", "extra")
    }


def read_held_out(name: str) -> pd.DataFrame:
    """Read one of seven well-known tables, with text as categories so that every peer takes it."""
    if name not in COMPETITIONS:
        return datasets.read_frame(name)
    file, target, identifier = COMPETITIONS[name]
    frame = pd.read_csv(find_table(file), na_values=[" "]).drop(columns=identifier)
    text = frame.select_dtypes(exclude=["number", "bool"]).map(str, na_action="ignore")
    return frame.assign(**text.astype("category")).rename(columns={target: "target"})


def list_held_out() -> Splitters:
    names = (*datasets.BUNDLED, "skin", *COMPETITIONS)
    return {name: partial(read_fold, partial(read_held_out, name), name, 400) for name in names}


COLLECTIONS = {
    "broad": Collection(partial(list_files, "broad", "arena"), "broad/broad.jsonl"),
    "arena": Collection(partial(list_files, "arena"), "arena/arena.jsonl", (0,)),
    "large": Collection(list_large, "broad/large.jsonl", (0,)),
    "wide": Collection(partial(list_files, "wide"), "broad/wide.jsonl", (0, 1, 2, 3, 4), ()),
    "shuffled": Collection(list_shuffled, "broad/shuffled.jsonl"),
    "paper": Collection(list_paper, "accuracy/scores-20000rows-4folds.jsonl", (0, 1, 2, 3), ()),
    "held-out": Collection(
        list_held_out, "held-out/scores-20000rows-4folds.jsonl", (0, 1, 2, 3), ()
    ),
}
