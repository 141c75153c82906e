"""The tables of each suite, their splits, and the sets that take no part in tuning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from bench import synthetic
from bench.datasets import Split, read_table

# Every third name in alphabetical order, fixed before any tuning. Run these only to confirm.
SET_ASIDE = (
    *("analcatdata_dmft", "balance_scale", "Bank_Customer_Churn", "car", "connect_4"),
    *("credit_card_clients_default", "diabetes", "elevators", "Fitness_Club"),
    *("hill_valley_with_noise", "jm1", "led24", "mfeat_morphological"),
    *("polish_companies_bankruptcy", "sick", "students_dropout_and_academic_success", "wind"),
)
PARTS = {
    "tuning": lambda name: name not in SET_ASIDE,
    "aside": lambda name: name in SET_ASIDE,
    "all": lambda name: True,
}
# Split 0 is a set's own. The others are drawn anew, and cut to these sizes to keep the suite quick.
MAX_TRAIN_ROWS, MAX_TEST_ROWS = 10_000, 30_000
LARGE_REAL = (
    *("arena/Diabetes130US", "arena/GiveMeSomeCredit", "arena/customer_satisfaction_in_airline"),
    *("large/skin", "large/kddcup99", "large/appointment_no_shows", "large/flights_late"),
    *("large/french_motor_claims", "large/hotel_bookings", "large/motor_pricing_game"),
)
GENERATED_ROWS, GENERATED_TEST_ROWS = 1_000_000, 200_000
SHUFFLED_ROWS = 100  # in split 0, and twice as many in each later one

Splitter = Callable[[int], Split]


def broad(data: Path) -> dict[str, Splitter]:
    paths = [path for name in ("broad", "arena") for path in (data / name).glob("*.parquet")]
    return {p.stem: partial(_read, p) for p in sorted(paths, key=lambda p: p.stem.casefold())}


def large(data: Path) -> dict[str, Splitter]:
    paths = [data / f"{name}.parquet" for name in LARGE_REAL]
    real = {path.stem: partial(_read, path) for path in paths if path.exists()}
    return real | {f"generated_{task}": partial(_generated, task) for task in ("susy", "rules")}


def shuffled(data: Path) -> dict[str, Splitter]:
    """A few rows of each broad set, with labels that tell nothing: the prior cannot be beaten."""
    return {name: partial(_shuffled, splitter) for name, splitter in broad(data).items()}


SUITES = {"broad": broad, "large": large, "shuffled": shuffled}


def _shuffled(splitter: Splitter, number: int) -> Split:
    split, rng = splitter(number), np.random.default_rng(number)
    rows = rng.permutation(len(split.y_train))[: SHUFFLED_ROWS << number]
    y = rng.permutation(np.unique(split.y_train[rows], return_inverse=True)[1])
    y_test = rng.choice(y, len(split.y_test))
    return replace(split, X_train=split.X_train.iloc[rows], y_train=y, y_test=y_test)


def _read(path: Path, number: int) -> Split:
    X, y = read_table(path)
    own = X.pop("is_test").to_numpy(bool) if "is_test" in X else None
    if own is not None and number == 0:
        train, test = np.flatnonzero(~own), np.flatnonzero(own)
    else:
        n_train = 2 * len(y) // 3 if own is None else min(int((~own).sum()), MAX_TRAIN_ROWS)
        train, test = train_test_split(
            np.arange(len(y)), train_size=n_train, stratify=y, random_state=number
        )
        test = test if own is None else test[:MAX_TEST_ROWS]
    return Split(path.stem, number, X.iloc[train], y[train], X.iloc[test], y[test])


def _generated(task: str, number: int) -> Split:
    make = synthetic.rules if task == "rules" else partial(synthetic.generate, task)
    train, test = make(GENERATED_ROWS, 2 * number), make(GENERATED_TEST_ROWS, 2 * number + 1)
    return Split(f"generated_{task}", number, *train, *test)
