"""Small tables and instrumented learners, shared by the estimators' tests."""

import io
import time
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from mc3_gpu import MC3RClassifier, MC3Regressor, load

QUICK = ["logistic", "lda", "knn"]


def base_table(n=60):
    X = np.random.default_rng(0).normal(size=(n, 4))
    y = np.arange(n) % 3
    X[:, 0] += y
    return X, y


def blobs(n=400, n_classes=3, seed=0):
    return make_classification(
        n, 8, n_informative=5, n_classes=n_classes, class_sep=1.3, random_state=seed
    )


class Spy(ClassifierMixin, BaseEstimator):
    """Records the rows of each fit, and of the first prediction after it.

    Column 0 of the table must rise with the row number; `rows_of` undoes the scaling.
    """

    calls: ClassVar[list] = []

    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X, y, sample_weight=None):
        self.model_ = LogisticRegression(C=self.C).fit(X, y, sample_weight)
        self.classes_ = self.model_.classes_
        self.call_ = {"train": X[:, 0].copy(), "weights": sample_weight, "width": X.shape[1]}
        Spy.calls.append(self.call_)
        return self

    def predict_proba(self, X):
        self.call_.setdefault("test", X[:, 0].copy())
        return self.model_.predict_proba(X)


def spied(model, X, y, **fit_params):
    """Fit `model`, and return the `Spy` learner's calls with `train` and `test` as row numbers."""
    Spy.calls.clear()
    model.fit(np.column_stack([np.arange(len(y)), X]), y, **fit_params)
    marks = np.unique(np.concatenate([c[side] for c in Spy.calls for side in ("train", "test")]))
    assert len(marks) == len(y)
    return [
        call | {side: np.searchsorted(marks, call[side]) for side in ("train", "test")}
        for call in Spy.calls
    ]


class Faulty(ClassifierMixin, BaseEstimator):
    """Logistic regression that sleeps, and misbehaves on tables wider than `beyond` columns."""

    def __init__(self, fault=None, beyond=0, sleep=0.0):
        self.fault = fault
        self.beyond = beyond
        self.sleep = sleep

    def fit(self, X, y):
        time.sleep(self.sleep)
        if X.shape[1] > self.beyond and isinstance(self.fault, type):
            raise self.fault("planted")
        self.model_ = LogisticRegression().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        faulty = self.fault == "nan" and X.shape[1] > self.beyond
        return self.model_.predict_proba(X) * (np.nan if faulty else 1)


class ByColumn:
    """A splitter that holds out each third of a column's values in turn."""

    def __init__(self, name):
        self.name = name

    def split(self, X, y=None, groups=None):
        third = 3 * (X[self.name].rank().to_numpy() - 1) // len(X)
        return [(np.flatnonzero(third != k), np.flatnonzero(third == k)) for k in range(3)]


def quick(learners=("logistic",), **params):
    """Return an unfitted classifier of one untuned level, on one thread."""
    defaults = {"tune": False, "max_levels": 1, "cv": 3, "n_jobs": 1, "random_state": 0}
    return MC3RClassifier(list(learners), **defaults | params)


def quick_regressor(learners=("linear",), **params):
    """Return an unfitted regressor of one untuned level, on one thread."""
    defaults = {"tune": False, "max_levels": 1, "cv": 3, "n_jobs": 1, "random_state": 0}
    return MC3Regressor(list(learners), **defaults | params)


def reloaded(model, keep_rows=False, **options):
    model.save(stream := io.BytesIO(), keep_rows=keep_rows)
    return load(io.BytesIO(stream.getvalue()), **options)


def customers(n=600, seed=0):
    """A mixed table whose label depends on `contract` and `tenure` alone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "id": [f"C{seed}-{k:05}" for k in range(n)],
            "region": pd.Categorical(rng.choice(["north", "south", "east"], n)),
            "contract": rng.choice(["monthly", "yearly", "biennial"], n),
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "tenure": rng.integers(1, 60, n),
            "charge": np.where(rng.random(n) < 0.1, np.nan, rng.gamma(9, 7, n).round(2)),
            "paperless": rng.random(n) < 0.5,
            "country": "NL",
        }
    )
    risk = 2.5 * (X["contract"] == "monthly") - X["tenure"] / 15 + rng.logistic(size=n)
    return X, np.where(risk > 0, "left", "kept")


def flats(n=400, seed=0):
    """A mixed table, and a rent that depends on `area` and `district`, with noise that grows."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.uniform(20, 140, n).round(1),
            "district": rng.choice(["centre", "harbour", "suburb"], n),
            "floor": rng.integers(8, size=n),
        }
    )
    rate = np.where(X["district"] == "centre", 18, 12) + rng.normal(size=n)
    return X, (300 + X["area"] * rate).round(2).rename("rent")
