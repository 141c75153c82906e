"""Monotone constraints hold for the whole model, or are refused."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mc3_gpu import MC3RClassifier, MC3SClassifier
from tests.helpers import reloaded

SIGNS = {"debt": 1, "income": -1}


def loans(n=700, seed=0):
    """The risk rises with debt and falls with income, each with a wiggle that trees would learn."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "country": "NL",
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "kind": rng.choice(["car", "home", "card"], n),
            "debt": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(-2, 2, n)),
            "income": rng.uniform(-2, 2, n),
        }
    )
    debt, income = X["debt"].fillna(0), X["income"]
    risk = debt + np.sin(5 * debt) - income + np.sin(5 * income) + (X["kind"] == "card")
    return X, np.where(2 * risk + rng.logistic(size=n) > 0, "late", "fine")


def worst_turn(model, X, column):
    """The largest step against the constraint, along a grid through each of some rows."""
    grid = np.linspace(-2.5, 2.5, 60)
    rows = X.iloc[np.repeat(np.arange(25), len(grid))].assign(**{column: np.tile(grid, 25)})
    curves = model.predict_proba(rows)[:, 1].reshape(25, -1)
    return -(SIGNS[column] * np.diff(curves)).min()


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize(
    "model",
    [
        MC3RClassifier(),
        MC3RClassifier.preset("fast", class_weight="balanced"),
        MC3SClassifier(["forest", "tree", "boosting"], combiner="vote"),
    ],
)
def test_no_row_turns_against_a_constraint(model):
    (X, y), (X_test, y_test) = loans(), loans(seed=1)
    model.set_params(cv=3, random_state=0, n_jobs=1)
    bound = reloaded(model.set_params(monotonic_cst=SIGNS).fit(X, y))
    assert max(worst_turn(bound, X_test, column) for column in SIGNS) < 1e-6
    assert roc_auc_score(y_test, bound.predict_proba(X_test)[:, 1]) > 0.8
    free = model.set_params(monotonic_cst=None).fit(X, y)
    assert worst_turn(free, X_test, "income") > 0.02


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learners": ["default", "knn"]}, r"\['knn'\] cannot keep"),
        ({"learners": [("own", LogisticRegression())]}, r"\['own'\] cannot keep"),
        ({"combiner": "fwlc"}, "cannot keep"),
        ({"monotonic_cst": {"kind": 1}}, "'kind', which is read as category"),
        ({"monotonic_cst": {"Debt": 1}}, "'Debt', which is not a column"),
        ({"monotonic_cst": {"debt": "up"}}, "not valid"),
    ],
)
def test_what_cannot_keep_a_constraint_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        MC3RClassifier(**{"monotonic_cst": SIGNS} | params).fit(*loans(60))


def test_more_than_two_classes_are_refused():
    with pytest.raises(ValueError, match="needs two classes, and y has 3"):
        MC3RClassifier(monotonic_cst={0: 1}).fit(np.eye(9), np.arange(9) % 3)
