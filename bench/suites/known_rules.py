"""Fit generated tables whose rule is known: is it found, and is the out-of-fold score honest?"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from mc3_gpu import MC3RClassifier

COMMON: dict[str, Any] = {"device": "cpu", "n_jobs": 1}
TEST_ROWS = 4_000
THREE = ["logistic", "lda", "knn"]
SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "tune=False": {"tune": False},
    "three learners, tune=False": {"learners": THREE, "tune": False},
    "a grid": {"learners": THREE, "tune": {"knn": {"n_neighbors": [3, 15]}}},
    "own learner": {"learners": ["logistic", "lda", ("own", KNeighborsClassifier(10))]},
}

Table = tuple[Any, np.ndarray]
"""The features, and the true logit of each row."""


def noise(rng: np.random.Generator, n: int) -> Table:
    return (rng.random((n, 100)) < 0.1).astype(float), np.zeros(n)


def weak(rng: np.random.Generator, n: int) -> Table:
    X = (rng.random((n, 80)) < 0.1).astype(float)
    return X, 0.9 * (X[:, :4].sum(axis=1) - X[:, 4:8].sum(axis=1))


def category_pair(rng: np.random.Generator, n: int) -> Table:
    shop, item = rng.integers(60, size=n), rng.integers(25, size=n)
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    X = X.assign(shop=pd.Categorical(shop), item=pd.Categorical(item))
    return X, 2.0 * rng.normal(size=(60, 25))[shop, item]


def ratio(rng: np.random.Generator, n: int) -> Table:
    size = rng.choice([-1, 1], (n, 1)) * rng.lognormal(0, 1.5, (n, 1))
    X = size * (1 + 0.05 * rng.normal(size=(n, 12)))
    return X, 40 * (X[:, 3] / X[:, 8] - 1)


def words(rng: np.random.Generator, n: int) -> Table:
    vocabulary = np.array(["".join(rng.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(600)])
    drawn, effects = rng.integers(600, size=(n, 40)), np.zeros(600)
    effects[:9] = [3, -3] * 4 + [3]
    texts = [" ".join(row) for row in vocabulary[drawn]]
    return pd.DataFrame({"note": texts, "x": rng.normal(size=n)}), effects[drawn].sum(axis=1)


def draw_split(make: Callable[..., Table], n: int, seed: int) -> tuple[Any, ...]:
    """Return X and y for training, and X, y and the true logits for testing."""
    rng = np.random.default_rng(seed)
    X, logits = make(rng, n + TEST_ROWS)
    y = (rng.random(len(logits)) < expit(logits)).astype(int)
    return X[:n], y[:n], X[n:], y[n:], logits[n:]


def measure_leakage(
    make: Callable[..., Table], n: int, params: dict[str, Any], seed: int
) -> dict[str, float]:
    """Measure how much three levels flatter the out-of-fold AUC, and harm the test log loss."""
    X, y, X_test, y_test, _ = draw_split(make, n, seed)
    deep, flat = (
        MC3RClassifier(max_levels=levels, tol=0, random_state=seed, **COMMON, **params).fit(X, y)
        for levels in (3, 1)
    )
    proba = deep.predict_proba(X_test)
    claimed = roc_auc_score(y, deep.oof_proba_[:, 1])
    return {
        "AUC out of fold, less test": claimed - roc_auc_score(y_test, proba[:, 1]),
        "log loss, 3 levels over 1": log_loss(y_test, proba)
        / log_loss(y_test, flat.predict_proba(X_test)),
    }


def measure_auc_loss(X: Any, y: np.ndarray, *test: Any, seed: int) -> dict[str, float]:
    X_test, y_test, logits = test
    proba = MC3RClassifier(random_state=seed, **COMMON).fit(X, y).predict_proba(X_test)[:, 1]
    return {"AUC below the rule's": roc_auc_score(y_test, logits) - roc_auc_score(y_test, proba)}


def summarise(found: list[tuple[str, dict[str, float]]]) -> pd.DataFrame:
    table = pd.DataFrame([values for _, values in found], [name for name, _ in found])
    return table.groupby(level=0, sort=False).agg(["mean", "median", "max"]).round(3)


def leaks(seeds: int = 3, rows: int = 600) -> pd.DataFrame:
    """Compare out-of-fold and test scores, with random labels and with a weak signal."""
    cases = itertools.product(range(seeds), (noise, weak), SETTINGS.items())
    return summarise(
        [
            (f"{make.__name__}: {name}", measure_leakage(make, rows, params, seed))
            for seed, make, (name, params) in cases
        ]
    )


def copies(seeds: int = 3, rows: int = 500) -> pd.DataFrame:
    """Measure the AUC lost when the rare class is oversampled before the fit."""

    def rare(rng: np.random.Generator, n: int) -> Table:
        X = rng.normal(size=(n, 6))
        return X, 1.8 * X[:, 0] - 2.7

    found = []
    for seed in range(seeds):
        X, y, *test = draw_split(rare, rows, seed)
        members = np.flatnonzero(y)
        random = np.random.default_rng(seed).choice(members, 5 * len(members))
        for name, extra in {"six times": np.repeat(members, 5), "at random": random}.items():
            taken = np.r_[np.arange(len(y)), extra]
            found.append((name, measure_auc_loss(X[taken], y[taken], *test, seed=seed)))
    return summarise(found)


def rules(seeds: int = 3, rows: int = 9_000) -> pd.DataFrame:
    """Measure the AUC lost on rules over a pair of categories, a ratio, and words."""
    cases = itertools.product(range(seeds), (category_pair, ratio, words))
    return summarise(
        [(make.__name__, measure_auc_loss(*draw_split(make, rows, s), seed=s)) for s, make in cases]
    )


PARTS = (leaks, copies, rules)
