"""Views that give the learners something new, and that read no held-out label."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mc3_gpu import MC3RClassifier
from tests.helpers import quick, reloaded


def fitted(X, y, n, learners=("boosting",)):
    """A model of the first n rows, and its test AUC after saving."""
    model = quick(learners).fit(X[:n], y[:n])
    proba = reloaded(model).predict_proba(X[n:])
    np.testing.assert_allclose(proba, model.predict_proba(X[n:]), atol=1e-5)
    return model, roc_auc_score(y[n:], proba[:, 1])


def test_the_ratio_of_two_nearly_equal_columns_is_found():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2500, 1)) * (1 + 0.02 * rng.normal(size=(2500, 6)))
    X = pd.DataFrame(values, columns=list("abcdef"))
    model, auc = fitted(X, X["b"] / X["e"] > 1, 1500)
    assert model.leaderboard()["derived"][0].startswith(("b / e", "e / b"))
    assert auc > 0.99


def test_a_pair_of_categories_is_found():
    rng = np.random.default_rng(0)
    shop, item, other = rng.integers(20, size=(3, 4000))
    X = pd.DataFrame({"shop": shop, "item": item, "other": other}).astype("category")
    model, auc = fitted(X, rng.integers(2, size=(20, 20))[shop, item], 3000)
    assert set(model.leaderboard()["derived"][0].split(", ")[0].split(" & ")) == {"shop", "item"}
    assert auc > 0.97


def test_a_pair_that_repeats_a_better_one_is_left_out():
    rng = np.random.default_rng(0)
    shop, item, other = rng.integers(14, size=(3, 9000))
    guess = np.where(rng.random(9000) < 0.7, item, other)
    X = pd.DataFrame({"shop": shop, "item": item, "guess": guess}).astype("category")
    chances = rng.choice([0.3, 0.7], (14, 14))[shop, item]
    model, _ = fitted(X, rng.random(9000) < chances, 8900)
    assert "item" in model.leaderboard()["derived"][0]
    assert "guess" not in model.leaderboard()["derived"][0]


@pytest.mark.parametrize("learner", ["boosting", "sparse"])
def test_every_one_of_many_categories_counts(learner):
    rng = np.random.default_rng(0)
    brands = np.array(["".join(rng.choice(list("abcdefghijklmnop"), 7)) for _ in range(400)])
    brand = rng.integers(400, size=4000)
    X = pd.DataFrame({"brand": pd.Categorical(brands[brand])})
    assert fitted(X, rng.integers(2, size=400)[brand], 3200, [learner])[1] > 0.97


def test_encodings_of_random_labels_tell_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(300, size=(1500, 3)), columns=list("abc")).astype("category")
    model = MC3RClassifier.preset("fast", random_state=0).fit(X, rng.integers(2, size=1500))
    assert model.leaderboard()["auc"].max() < 0.55


@pytest.mark.parametrize(
    ("letters", "space"), [("abcdefghiklmn", " "), ([chr(0x4E00 + k) for k in range(150)], "")]
)
def test_text_does_as_well_as_tf_idf(letters, space):
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list(letters), 3)) for _ in range(200)])
    drawn = rng.integers(200, size=(1800, 12))
    y = (drawn < 8).any(axis=1)
    X = pd.DataFrame({"note": [space.join(row) for row in words[drawn]]})
    terms = TfidfVectorizer(analyzer="char", ngram_range=(1, 3)).fit_transform(X["note"])
    plain = LogisticRegression(C=3).fit(terms[:1200], y[:1200]).decision_function(terms[1200:])
    assert fitted(X, y, 1200, ["sparse"])[1] > roc_auc_score(y[1200:], plain) - 0.01


def test_an_upper_level_sees_the_derived_columns():
    rng = np.random.default_rng(0)
    size, factor = rng.uniform(1, 100, 800), rng.uniform(0.99, 1.01, 800)
    X = pd.DataFrame({"assets": size, "debts": size * factor})
    model = quick(["boosting"], tune={"boosting": {"max_iter": [8]}}, max_levels=2)
    board = model.fit(X, factor > 1).leaderboard().set_index(["level", "learner"])
    assert "assets" in board["derived"][2, "boosting"]
