import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import mc3_gpu
from mc3_gpu.margin import MislabelFilterClassifier, find_mislabeled
from mc3_gpu.margin._noise import NoiseModel
from tests.helpers import quick, reloaded

CENTRES = np.array([[0, 0], [4, 0], [2, 3.5]])
NAMES = np.array(["ant", "bee", "cat"])
QUICK = {"voters": ["knn", "lda"], "random_state": 0}


def noisy_blobs(fraction, n_rows=600, seed=0, one_way=False):
    X, y = make_blobs(n_rows, centers=CENTRES, random_state=seed)
    rng = np.random.default_rng(seed)
    shift = 1 if one_way else rng.integers(1, 3, n_rows)
    return X, y, np.where(rng.random(n_rows) < fraction, (y + shift) % 3, y)


def flags(found, n_rows=600):
    return np.isin(np.arange(n_rows), found["row"])


class Recorder(ClassifierMixin, BaseEstimator):
    """Predicts by the nearest row, and keeps what it was fitted on."""

    def fit(self, X, y):
        self.X_, self.y_, self.classes_ = X, y, np.unique(y)
        self.model_ = KNeighborsClassifier(1).fit(np.asarray(X), y)
        return self

    def predict(self, X):
        return self.model_.predict(np.asarray(X))


def test_finds_flipped_labels_in_a_table_with_text_and_missing_values():
    X, y, noisy = noisy_blobs(0.2)
    frame = pd.DataFrame(X, index=np.arange(600)[::-1], columns=["a", "b"])
    frame["side"] = np.where(X[:, 0] > 2, "right", "left")
    frame.loc[::50, "a"] = np.nan
    found = find_mislabeled(frame, pd.Series(NAMES[noisy], frame.index), random_state=0)
    assert_array_equal(found.index, frame.index[found["row"]])
    assert found.columns.tolist() == ["row", "label", "suggested", "margin"]
    assert f1_score(noisy != y, flags(found)) > 0.88
    assert_array_equal(found["label"], NAMES[noisy[found["row"]]])
    assert (found["suggested"] != found["label"]).all()
    assert np.mean(found["suggested"] == NAMES[y[found["row"]]]) > 0.88
    assert found["margin"].is_monotonic_increasing
    assert found["margin"].between(-1, 0).all()
    assert (noisy != y)[found["row"][:40]].all()


@pytest.mark.parametrize(("fraction", "one_way"), [(0.03, False), (0.35, False), (0.25, True)])
def test_nearly_matches_the_bayes_optimal_detector(fraction, one_way):
    X, y, noisy = noisy_blobs(fraction, 2000, one_way=one_way)
    proba = softmax(-((X[:, None] - CENTRES) ** 2).sum(axis=2) / 2, axis=1)
    others = np.roll(np.eye(3), 1, axis=1) if one_way else (1 - np.eye(3)) / 2
    joint = proba * ((1 - fraction) * np.eye(3) + fraction * others).T[noisy]
    ideal = joint[np.arange(2000), noisy] < joint.sum(axis=1) / 2
    found = flags(find_mislabeled(X, noisy, **QUICK), 2000)
    assert f1_score(noisy != y, found) > f1_score(noisy != y, ideal) - 0.06


def test_noise_model_recovers_the_flips():
    rng = np.random.default_rng(0)
    transitions = np.array([[0.7, 0.3, 0], [0, 1, 0], [0.1, 0.1, 0.8]])
    X, y = make_blobs(9000, centers=CENTRES, random_state=0)
    noisy = (rng.random((9000, 1)) > transitions.cumsum(axis=1)[y]).sum(axis=1)
    true_logits = X @ CENTRES.T - (CENTRES**2).sum(axis=1) / 2
    model = NoiseModel.fit(np.stack([true_logits, rng.normal(size=(9000, 3))], axis=2), noisy)
    assert_allclose(model.transitions, transitions, atol=0.04)
    assert_allclose(model.weights, [1, 0], atol=0.12)


def test_overlap_is_not_noise_and_a_lone_flip_is():
    X, y, _ = noisy_blobs(0)
    assert len(find_mislabeled(X, y, **QUICK)) <= 3
    row = X[:, 0].argmin()
    y[row] = 1
    assert find_mislabeled(X, y, **QUICK).loc[0, ["row", "suggested"]].tolist() == [row, 0]


def test_a_few_obvious_mistakes_are_found_wherever_they_lie():
    y, wrong, found = np.arange(240) % 3, {0, 3, 6, 9}, []
    noisy = np.where(np.isin(np.arange(240), list(wrong)), 1, y)
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(240, 3)) + 5 * np.eye(3)[y]
        flagged = find_mislabeled(X, noisy, voters=["logistic", "lda"], random_state=0)
        found.append(len(wrong & set(flagged["row"])))
    assert sum(found) >= 34, found


def test_a_filter_around_mc3_is_saved_without_pickles():
    X, _, noisy = noisy_blobs(0.1)
    frame = pd.DataFrame(X, index=[f"row {k}" for k in range(600)])
    clf = MislabelFilterClassifier(quick(), cuts=[1], **QUICK).fit(frame, NAMES[noisy])
    twin = reloaded(clf, keep_rows=True)
    assert_array_equal(twin.predict_proba(frame), clf.predict_proba(frame))
    pd.testing.assert_frame_equal(twin.mislabeled_, clf.mislabeled_, check_dtype=False)
    assert twin.mislabeled_.index[0] == f"row {clf.mislabeled_['row'].iloc[0]}"
    assert_array_equal(twin.fit(frame, NAMES[noisy]).predict(frame), clf.predict(frame))
    with pytest.raises(ValueError, match="trusted=True"):
        reloaded(clf.set_params(estimator=GaussianNB()).fit(X, noisy))


def test_votes_are_out_of_fold_and_repeatable():
    X, y, noisy = noisy_blobs(0.1)
    voters = [KNeighborsClassifier(9, weights="distance"), ("tree", DecisionTreeClassifier())]
    first, second = (find_mislabeled(X, noisy, voters=voters, random_state=1) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert f1_score(noisy != y, flags(first)) > 0.8
    assert (
        f1_score(noisy != y, flags(find_mislabeled(X, noisy, voters=[LinearSVC()], random_state=0)))
        > 0.8
    )


def test_a_class_too_rare_to_learn_is_left_alone():
    X, _, noisy = noisy_blobs(0.1)
    noisy[:3] = [3, 3, 4]
    assert set(find_mislabeled(X, noisy, **QUICK)["label"]) == {0, 1, 2}
    assert find_mislabeled([[0.0], [1.0]], ["a", "b"], random_state=0).shape == (0, 4)


@parametrize_with_checks(
    [MislabelFilterClassifier(LogisticRegression(), cuts=(0, 1), voters=["lda"], cv=2)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("action", ["remove", "relabel"])
def test_filter_cleans_the_rows_it_reports_and_gains_accuracy(action):
    X, _, noisy = noisy_blobs(0.25)
    frame, labels = pd.DataFrame(X, columns=["a", "b"]), NAMES[noisy]
    model = MislabelFilterClassifier(Recorder(), action=action, **QUICK).fit(frame, labels)
    assert model.cut_ == model.history_["cut"][model.history_["score"].idxmax()] >= 0.5
    rows, expected = model.mislabeled_["row"], labels.copy()
    if action == "remove":
        frame, expected = frame.drop(rows), np.delete(expected, rows)
    else:
        expected[rows] = model.mislabeled_["suggested"]
    pd.testing.assert_frame_equal(model.estimator_.X_, frame)
    assert_array_equal(model.estimator_.y_, expected)
    test, y, _ = noisy_blobs(0, seed=1)
    assert model.score(test, NAMES[y]) > Recorder().fit(X, labels).score(test, NAMES[y]) + 0.15
    assert not hasattr(model, "predict_proba")


def test_given_validation_data_and_scorer_choose_the_cut():
    X, _, noisy = noisy_blobs(0.25)
    X_val, y_val, _ = noisy_blobs(0, seed=1)
    model = MislabelFilterClassifier(GaussianNB(), scoring="neg_log_loss", **QUICK)
    model.fit(X, noisy, X_val=X_val, y_val=y_val)
    assert_allclose(model.history_["score"].max(), -log_loss(y_val, model.predict_proba(X_val)))
    assert model.cut_ > 0
    with pytest.raises(ValueError, match="most of the training rows"):
        model.fit(X, noisy, X_val=X, y_val=noisy)
    # A tree that had trained on these rows would name every one of their labels.
    tree = MislabelFilterClassifier(DecisionTreeClassifier(), **QUICK)
    assert tree.fit(X, noisy, X_val=X[:200], y_val=noisy[:200]).history_["score"].max() < 0.85


def test_filter_keeps_five_rows_of_a_class():
    X, y = make_blobs([200, 4], centers=[[0, 0], [9, 9]], random_state=0, shuffle=False)
    y[:3] = 1
    model = MislabelFilterClassifier(Recorder(), cuts=[1], voters=["knn"], random_state=0).fit(X, y)
    assert np.bincount(model.estimator_.y_)[1] == 5
    assert model.history_.empty


def test_filter_around_mc3():
    X, y, noisy = noisy_blobs(0.2, 300)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 1] > 2, "up", None)})
    inner = mc3_gpu.MC3RClassifier(learners=["lda", "knn"], tune=False, max_levels=2)
    model = MislabelFilterClassifier(inner, cuts=(0.5, 0.8), **QUICK).fit(frame, NAMES[noisy])
    assert (noisy != y)[model.mislabeled_["row"]].mean() > 0.9
    assert model.score(frame, NAMES[y]) > 0.9
    assert_array_equal(NAMES[model.predict_proba(frame).argmax(axis=1)], model.predict(frame))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"action": "fix"}, "unknown"),
        ({"cuts": 0.5}, "list of fractions"),
        ({"cuts": [10, 20]}, "list of fractions"),
        ({"validation_fraction": 0}, "between 0 and 1"),
        ({"cv": 1}, "at least 2"),
        ({"voters": "knn"}, "list of voters"),
        ({"voters": ["oracle"]}, "unknown"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        MislabelFilterClassifier(GaussianNB(), **parameters).fit(*noisy_blobs(0)[:2])


def test_bad_data():
    X, y, _ = noisy_blobs(0)
    with pytest.raises(ValueError, match="one class"):
        find_mislabeled(X, y * 0)
    with pytest.raises(ValueError, match="columns that vary"):
        find_mislabeled(np.ones_like(X), y)
    with pytest.raises(RuntimeError, match=r"'LogisticRegression' failed.*'C'.*`voters`"):
        find_mislabeled(X, y, voters=[LogisticRegression(C=-1)])
    with pytest.raises(ValueError, match="both or neither"):
        MislabelFilterClassifier(GaussianNB()).fit(X, y, X_val=X)


def test_gpu_without_cuml(cupy):
    check_on_gpu(cupy)


def test_gpu_with_cuml(cupy, cuml):
    check_on_gpu(cupy)


def check_on_gpu(cupy):
    X, y, noisy = noisy_blobs(0.2, 200)
    found = find_mislabeled(cupy.asarray(X), cupy.asarray(noisy), cv=2, random_state=0)
    assert f1_score(noisy != y, flags(found, 200)) > 0.8


def test_gpu_filter_equals_cpu(cupy):
    X, _, noisy = noisy_blobs(0.2, 200)
    inner = mc3_gpu.MC3RClassifier(learners=["lda", "naive_bayes"], tune=False, max_levels=1)
    model = MislabelFilterClassifier(inner, cuts=(0.5, 1), voters=["lda"], random_state=0)
    expected = model.fit(X, noisy).mislabeled_, model.predict(X)
    resident = cupy.asarray(X)
    model.fit(resident, cupy.asarray(noisy))
    assert set(model.mislabeled_["row"]) == set(expected[0]["row"])
    assert np.mean(model.predict(resident).get() == expected[1]) > 0.98
