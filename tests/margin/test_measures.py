from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import mc3_gpu
from mc3_gpu.margin import MarginBaggingClassifier, ensemble_margin, margin_diversity

COUNTS = np.array([[7, 2, 1], [4, 4, 2], [0, 0, 10], [2, 5, 3]])
NAMES = np.array(["ant", "bee", "cat"])
X, Y = make_classification(120, 6, n_informative=4, n_classes=3, random_state=0)


def counted_margins(labels, y=None):
    """Compute margins from their definition, row by row."""
    result = []
    for position, row in enumerate(labels.tolist()):
        counts = Counter(row)
        own = counts.pop(counts.most_common(1)[0][0] if y is None else y[position], 0)
        result.append((own - max(counts.values(), default=0)) / len(row))
    return result


def test_counts_and_probabilities():
    for votes in (COUNTS, COUNTS / 10, COUNTS.tolist(), pd.DataFrame(COUNTS)):
        assert_allclose(ensemble_margin(votes), [0.5, 0, 1, 0.2])
        assert_allclose(ensemble_margin(votes, [0, 2, 0, 2]), [0.5, -0.2, -1, -0.2])
    assert_allclose(ensemble_margin(COUNTS, NAMES[[0, 1, 2, 0]]), [0.5, 0, 1, -0.3])
    assert_allclose(ensemble_margin(COUNTS, [1, 2, 3, 1]), [0.5, 0, 1, -0.3])
    assert_allclose(ensemble_margin(COUNTS, ["cat"] * 4, classes=NAMES[::-1]), [0.5, 0, -1, -0.3])
    headed = pd.DataFrame(COUNTS, columns=NAMES[::-1])
    assert_allclose(ensemble_margin(headed, NAMES[[2, 1, 0, 2]]), [0.5, 0, 1, -0.3])
    assert_allclose(ensemble_margin(np.eye(3)), 1)


@pytest.mark.parametrize("seed", range(6))
def test_every_form_of_votes_gives_the_definition(seed):
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet(np.ones(3), (40, seed + 1))
    labels, y = proba.argmax(axis=2), rng.integers(3, size=40)
    for truth in (None, y):
        expected = counted_margins(labels, truth)
        assert_allclose(ensemble_margin(labels, truth, kind="labels"), expected, atol=1e-12)
        assert_allclose(ensemble_margin(proba, truth), expected, atol=1e-12)
        voters = dict(enumerate(proba.swapaxes(0, 1)))
        assert_allclose(ensemble_margin(voters, truth), expected, atol=1e-12)
    assert_allclose(ensemble_margin(NAMES[labels], NAMES[y]), expected, atol=1e-12)
    low, high = np.sort(proba.mean(axis=1))[:, -2:].T
    assert_allclose(ensemble_margin(proba, voting="soft"), high - low)


def test_abstentions_and_classes_without_votes():
    votes = [["a", "a", None], [None, None, None], ["a", "b", "a"]]
    assert_allclose(ensemble_margin(votes), [1, np.nan, 1 / 3])
    assert_allclose(ensemble_margin(votes, ["a", "a", "z"]), [1, np.nan, -2 / 3])
    proba = np.array([[[0.1, 0.9], [np.nan, np.nan]], [[np.nan, np.nan]] * 2])
    assert_allclose(ensemble_margin(proba), [1, np.nan])
    assert_allclose(ensemble_margin([[3, 1], [0, 0], [1, 5]], kind="scores"), [0.5, np.nan, 2 / 3])


def test_scikit_learn_ensembles():
    y, frame = Y + 1, pd.DataFrame(X).add_prefix("x")
    forest = RandomForestClassifier(7, max_depth=3, random_state=0).fit(frame, y)
    labels = np.column_stack([tree.predict(X) + 1 for tree in forest.estimators_])
    assert_allclose(ensemble_margin(forest, y, X=frame), counted_margins(labels, y), atol=1e-12)
    soft = ensemble_margin(forest, X=frame, voting="soft")
    assert_allclose(soft, ensemble_margin(forest.predict_proba(frame)), atol=1e-12)

    bagging = BaggingClassifier(n_estimators=9, max_features=3, random_state=0)
    pipeline = make_pipeline(StandardScaler(), bagging).fit(X, NAMES[Y])
    assert_allclose(ensemble_margin(pipeline, X=X), ensemble_margin(pipeline.predict_proba(X)))
    assert margin_diversity(pipeline, X=X) == margin_diversity(
        pipeline.predict_proba(X), n_voters=9
    )

    voting = VotingClassifier([("svm", LinearSVC()), ("bayes", GaussianNB())]).fit(X, NAMES[Y])
    assert_allclose(ensemble_margin(voting, NAMES[Y], X=X), counted_margins(voting.transform(X), Y))

    single = LogisticRegression().fit(X, NAMES[Y])
    assert_allclose(
        ensemble_margin(single, NAMES[Y], X=X), ensemble_margin(single.predict_proba(X), Y)
    )


def test_our_own_ensembles():
    learners = ["logistic", "knn", "lda"]
    clf = mc3_gpu.MC3SClassifier(learners=learners, tune=False, random_state=0).fit(X, NAMES[Y])
    labels = np.column_stack([proba.argmax(axis=1) for proba in clf.learner_proba(X).values()])
    assert_allclose(ensemble_margin(clf, NAMES[Y], X=X), counted_margins(labels, Y), atol=1e-12)
    assert margin_diversity(clf, X=X) == margin_diversity(labels, kind="labels")
    bagging = MarginBaggingClassifier(n_estimators=8, max_rounds=0, random_state=0).fit(X, Y)
    assert margin_diversity(bagging, X=X) == margin_diversity(bagging.predict_proba(X), n_voters=8)


def test_diversity():
    assert margin_diversity(COUNTS) == pytest.approx(-np.log10([0.5, 0.1, 1, 0.2]).mean())
    assert margin_diversity([["a"] * 4, ["b"] * 4]) == 0
    assert margin_diversity([["a", "b", "a", "b"]]) == pytest.approx(1)
    # Both have the mean margin 0.6, but the first has the lower margins.
    assert margin_diversity([[6, 4], [10, 0]]) > margin_diversity([[8, 2], [8, 2]])
    with pytest.raises(ValueError, match="n_voters"):
        margin_diversity(COUNTS / 10)


@pytest.mark.parametrize(
    ("votes", "arguments", "error", "message"),
    [
        ([[0, 1, 2], [1, 1, 0]], {}, ValueError, "labels or counts"),
        ([0.2, 0.8], {}, ValueError, "shape"),
        ([[-0.5, 0.5]], {}, ValueError, "decision_function"),
        ({}, {}, ValueError, "empty"),
        ({"a": np.eye(2), "b": np.eye(3)}, {}, ValueError, "same"),
        (COUNTS, {"y": [0, 1]}, ValueError, "each of the 4 rows"),
        (COUNTS, {"y": ["a", "a", "b", "b"]}, ValueError, "classes="),
        ([["a", "b"]], {"y": [0]}, ValueError, "not among"),
        (COUNTS, {"classes": ["a", "b"]}, ValueError, "3 classes"),
        (COUNTS, {"voting": "loud"}, ValueError, "unknown"),
        (COUNTS, {"X": X}, ValueError, "without X"),
        (RandomForestClassifier(), {}, ValueError, "X="),
        (RandomForestClassifier(), {"X": X}, NotFittedError, "not fitted"),
        (LinearSVC(), {"X": X}, TypeError, "predict_proba"),
    ],
)
def test_bad_input(votes, arguments, error, message):
    with pytest.raises(error, match=message):
        ensemble_margin(votes, **arguments)


def test_gpu_equals_cpu(cupy):
    proba = np.random.default_rng(0).dirichlet(np.ones(3), (120, 5)).astype(np.float32)
    for votes, kind in ((proba, "auto"), (proba[:, 0], "auto"), (proba.argmax(axis=2), "labels")):
        expected = ensemble_margin(votes, Y, kind=kind, device="cpu")
        resident = cupy.asarray(votes)
        assert_allclose(ensemble_margin(resident, cupy.asarray(Y), kind=kind).get(), expected)
        assert_allclose(ensemble_margin(votes, Y, kind=kind, device="cuda"), expected)
        assert margin_diversity(resident, kind=kind, n_voters=5) == pytest.approx(
            margin_diversity(votes, kind=kind, n_voters=5)
        )
    assert_allclose(ensemble_margin(cupy.asarray(COUNTS)).get(), [0.5, 0, 1, 0.2])
