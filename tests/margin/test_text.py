"""The margin methods and the clusterer read what the classifiers read."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MarginBaggingClassifier, find_mislabeled
from tests.helpers import reloaded


def notes(n=500):
    """The frequent words say nothing. Each class has a hundred rare ones of its own."""
    rng = np.random.default_rng(0)
    words = np.array(list(map("".join, rng.choice(list("abcdefghijklmnopqrst"), (240, 6)))))
    y = rng.integers(2, size=n)
    picks = np.c_[
        rng.integers(40, size=(n, 7)), 40 + 100 * y[:, None] + rng.integers(100, size=(n, 5))
    ]
    return pd.DataFrame({"note": list(map(" ".join, words[picks]))}), y


def finds_flips(X, y, **options):
    flipped = np.arange(len(y)) % 10 == 0
    found = find_mislabeled(X, y ^ flipped, cv=3, random_state=0, **options)
    return f1_score(flipped, np.isin(np.arange(len(y)), found["row"]))


def test_wrong_labels_are_found_by_rare_words():
    assert finds_flips(*notes()) > 0.85


def test_wrong_labels_are_found_by_a_ratio():
    rng = np.random.default_rng(0)
    y, size = rng.integers(2, size=900), rng.lognormal(5, 2, 900)
    X = pd.DataFrame({"assets": size, "debts": size * (0.99 + y / 50 + rng.normal(0, 0.002, 900))})
    assert finds_flips(X, y, voters=["logistic"]) > 0.85


def test_a_voter_may_take_the_table_as_it_is():
    y = np.arange(210) % 3 // 2
    own = make_pipeline(make_column_transformer((OneHotEncoder(), ["c"])), LogisticRegression())
    assert (
        finds_flips(pd.DataFrame({"c": list("abc") * 70}), y, voters=[("own", own, "table")]) == 1
    )


@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier()])
def test_bagging_reads_rare_words(estimator):
    X, y = notes()
    model = MarginBaggingClassifier(estimator, n_estimators=5, max_rounds=1, random_state=0)
    model = model.fit(X[:350], y[:350])
    assert (reloaded(model) if estimator is None else model).score(X[350:], y[350:]) > 0.93


def test_bagging_learns_no_words_from_its_validation_rows():
    X, y = notes(300)
    model = MarginBaggingClassifier(n_estimators=5, max_rounds=0, validation_fraction=0.5)
    assert model.fit(X, np.random.permutation(y)).history_["accuracy"][0] < 0.62


def test_clusters_follow_the_topics():
    X, y = notes()
    model = reloaded(LocallyWeightedClustering(2, n_members=8, random_state=0).fit(X[:400]))
    np.testing.assert_array_equal(model.predict(X[:400]), model.labels_)
    assert adjusted_rand_score(y[400:], model.predict(X[400:])) > 0.8
