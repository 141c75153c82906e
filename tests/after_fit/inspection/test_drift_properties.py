"""For every kind of column: a broken feed is found, and rows like training's raise no alarm."""

import functools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import quick
from tests.tables.kinds import every_kind

pytestmark = pytest.mark.filterwarnings("ignore")
N_TRAIN = 600


def source(seed, n):
    rng = np.random.default_rng(seed)
    X, names = every_kind(rng, n), rng.choice(list("abcdefghijklmnop"), (3000, 6))
    names = np.array(list(map("".join, names)))
    X["category, rare"] = names[rng.integers(300, size=n)]
    X["category, long tail"] = names[rng.zipf(1.3, n) % 3000]
    X["number, mostly zero"] = rng.gamma(4, 9, n) * (rng.random(n) < 0.3)
    X["list, embedding"] = rng.normal(size=(n, 48)).round(3).tolist()
    return X, rng.integers(2, size=n)


@functools.cache
def fitted(column):
    """A model of that column alone, and further rows from its source."""
    X = TABLE[[column]]
    return quick(["lda"], cv=2).fit(X[:N_TRAIN], LABELS[:N_TRAIN]), X[N_TRAIN:]


TABLE, LABELS = source(0, N_TRAIN + 400)


def rescaled(cell, factor):
    if isinstance(cell, pd.Interval):
        return pd.Interval(cell.left * factor, cell.right * factor)
    if isinstance(cell, str):
        return re.sub(r"\d+", lambda digits: str(int(digits[0]) * 100), cell, count=1)
    return [value * factor for value in cell] if isinstance(cell, list) else cell * factor


def renamed(cell, _):
    if isinstance(cell, list):
        return [renamed(item, _) for item in cell]
    shifted = re.sub(r"[^\W\d_]", lambda letter: chr(ord(letter[0]) + 1), str(cell))
    return re.sub(r"\d+", r"99\g<0>", shifted)


def kinds(*starts, but=()):
    return [name for name in TABLE if name.startswith(starts) and not name.endswith(but)]


BREAKS = {
    "stuck": (None, kinds("")),
    "emptied": (lambda cell, _: None, kinds("")),
    "rescaled": (rescaled, kinds("number", "list", "code, amounts", but=("clock", "points"))),
    "renamed": (renamed, kinds("category", "code", "tags", "text", "boolean")),
}


@pytest.mark.parametrize(
    ("how", "column"), [(how, column) for how, (_, names) in BREAKS.items() for column in names]
)
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.integers(150, 300), st.sampled_from([100, 12, 1000]))
def test_a_broken_column_is_a_finding(how, column, seed, n_rows, factor):
    clf, later_rows = fitted(column)
    cells, change = later_rows[column].sample(n_rows, random_state=seed), BREAKS[how][0]
    if change is None:
        broken = cells.dropna().iloc[[0] * n_rows]
    else:
        broken = cells.astype(object).map(lambda cell: change(cell, factor), na_action="ignore")
    assert clf.drift(broken.to_frame())["finding"][0]


@pytest.mark.slow
def test_under_one_batch_in_a_hundred_raises_a_false_alarm():
    alarms = []
    for seed, n_train in enumerate([100, 400, 2000]):
        X, y = source(seed, n_train + 4000)
        clf = quick(["lda"], cv=2).fit(X[:n_train], y[:n_train])
        for k, n_rows in enumerate([10, 20, 50, 150] * 10 + [1000, 4000]):
            table = clf.drift(X[n_train:].sample(n_rows, random_state=k))
            alarms.append(table["finding"].any())
    assert np.mean(alarms) < 0.01
