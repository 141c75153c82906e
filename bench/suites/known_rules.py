"""Generated tables whose rule is known: does a fit find it, and does it say how well it did?

python -m bench.known_rules {leaks,copies,rules} [--seeds N]
"""

from __future__ import annotations

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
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
"""Rows, and the true logit of each."""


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


def drawn(make: Callable[..., Table], n: int, seed: int) -> tuple[Any, ...]:
    """Training rows and labels, and test rows with labels and true logits."""
    rng = np.random.default_rng(seed)
    X, logits = make(rng, n + TEST_ROWS)
    y = (rng.random(len(logits)) < expit(logits)).astype(int)
    return X[:n], y[:n], X[n:], y[n:], logits[n:]


def leak(make: Callable[..., Table], params: dict[str, Any], seed: int) -> dict[str, float]:
    X, y, X_test, y_test, _ = drawn(make, 600, seed)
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


def leaks(seed: int) -> Iterator[tuple[str, dict[str, float]]]:
    for make, (name, params) in itertools.product((noise, weak), SETTINGS.items()):
        yield f"{make.__name__}: {name}", leak(make, params, seed)


def shortfall(X: Any, y: np.ndarray, *test: Any, seed: int) -> dict[str, float]:
    X_test, y_test, logits = test
    proba = MC3RClassifier(random_state=seed, **COMMON).fit(X, y).predict_proba(X_test)[:, 1]
    return {"AUC below the rule's": roc_auc_score(y_test, logits) - roc_auc_score(y_test, proba)}


def copies(seed: int) -> Iterator[tuple[str, dict[str, float]]]:
    def rare(rng: np.random.Generator, n: int) -> Table:
        X = rng.normal(size=(n, 6))
        return X, 1.8 * X[:, 0] - 2.7

    X, y, *test = drawn(rare, 500, seed)
    members, rng = np.flatnonzero(y), np.random.default_rng(seed)
    extra = {"six times": np.repeat(members, 5), "at random": rng.choice(members, 5 * len(members))}
    for name, more in extra.items():
        rows = np.r_[np.arange(len(y)), more]
        yield name, shortfall(X[rows], y[rows], *test, seed=seed)


def rules(seed: int) -> Iterator[tuple[str, dict[str, float]]]:
    for make in (category_pair, ratio, words):
        yield make.__name__, shortfall(*drawn(make, 9_000, seed), seed=seed)


def main(argv: list[str] | None = None) -> None:
    parts = {"leaks": leaks, "copies": copies, "rules": rules}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args(argv)
    with warnings.catch_warnings(action="ignore"):
        found = [line for seed in range(args.seeds) for line in parts[args.part](seed)]
    table = pd.DataFrame([values for _, values in found], [name for name, _ in found])
    summary = table.groupby(level=0, sort=False).agg(["mean", "median", "max"])
    print(summary.to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
