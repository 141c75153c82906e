import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import recall_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from mc3_gpu.margin import MarginBaggingClassifier, ensemble_margin
from tests.helpers import customers, reloaded

CENTRES = np.array([[0, 0], [4, 0], [2, 3.5]])
X, Y = make_blobs(400, centers=CENTRES, random_state=0)


def model(**parameters):
    return MarginBaggingClassifier(**{"n_estimators": 15, "random_state": 0} | parameters)


@parametrize_with_checks([model(n_estimators=4, max_rounds=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_matches_plain_bagging_on_the_rows_near_the_borders():
    fitted = model(n_estimators=30, drop_fraction=0.1, max_rounds=6, tol=0.005).fit(X, Y)
    test = make_blobs(4000, centers=CENTRES, random_state=1)
    plain = BaggingClassifier(n_estimators=30, random_state=0).fit(X, Y)
    assert fitted.score(*test) > plain.score(*test) - 0.01
    assert len(fitted.kept_rows_) < 0.6 * len(X)
    nearest, second = np.sort(np.linalg.norm(X[:, None] - CENTRES, axis=2))[:, :2].T
    assert np.isin(np.flatnonzero(second - nearest < 0.5), fitted.kept_rows_).mean() > 0.85


@pytest.mark.parametrize("margin", ["unsupervised", "supervised"])
def test_a_round_drops_the_highest_margins(margin):
    y = np.where(np.arange(len(Y)) % 10 == 0, (Y + 1) % 3, Y)
    settings = {"estimator": LinearSVC(), "margin": margin, "drop_fraction": 0.5, "tol": 1}
    first, second = (model(max_rounds=rounds, **settings).fit(X, y) for rounds in (0, 1))
    value = ensemble_margin(first, y if margin == "supervised" else None, X=X)
    assert len(second.kept_rows_) == 200
    assert value[second.kept_rows_].max() <= np.delete(value, second.kept_rows_).min() + 1e-6
    flips_kept = np.isin(np.flatnonzero(y != Y), second.kept_rows_).mean()
    assert (flips_kept > 0.9) == (margin == "supervised")


@pytest.mark.parametrize("criterion", ["accuracy", "hardest_class"])
def test_history_describes_the_last_best_round(criterion):
    fitted = model(criterion=criterion, drop_fraction=0.15, tol=0).fit(X, Y)
    history, predicted = fitted.history_, fitted.predict(X)
    chosen = history.loc[fitted.best_round_]
    assert history["n_rows"][:3].tolist() == [400, 340, 280]
    assert fitted.best_round_ == history[criterion][::-1].idxmax() < len(history) - 1
    assert chosen["n_rows"] == len(fitted.kept_rows_)
    assert chosen["accuracy"] == np.mean(predicted == Y)
    assert chosen["hardest_class"] == recall_score(Y, predicted, average=None).min()
    assert chosen["score"] == chosen[criterion]


def test_validation_rows_are_never_trained_on():
    y = np.random.default_rng(0).permutation(np.arange(400) % 2)
    fitted = model(validation_fraction=0.25, max_rounds=1).fit(X, y)
    assert fitted.history_["n_rows"].tolist() == [300, 285]
    assert fitted.history_["accuracy"].max() < 0.65


def test_no_class_is_emptied():
    X, y = make_blobs([100, 100, 8, 1], centers=[[0, 0], [1, 0], [50, 50], [9, 0]], random_state=0)
    fitted = model(drop_fraction=0.4, tol=1).fit(X, y)
    assert np.bincount(y[fitted.kept_rows_]).tolist() == [5, 5, 5, 1]


@pytest.mark.parametrize("estimator", [None, LinearSVC()])
def test_table_with_text_and_missing_values(estimator):
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 1.7, "high", "low")})
    frame.loc[::40, "a"] = np.nan
    y = np.array(["x", "y", "z"])[Y]
    assert model(estimator=estimator, max_rounds=2).fit(frame, y).score(frame, y) > 0.88


@pytest.mark.parametrize(
    "parameters",
    [
        {"margin": "soft"},
        {"criterion": "auc"},
        {"n_estimators": 0},
        {"drop_fraction": 5},
        {"max_rounds": -1},
        {"tol": -1},
        {"validation_fraction": 1},
    ],
)
def test_bad_parameters(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))}="):
        model(**parameters).fit(X, Y)


def test_gpu_without_cuml(cupy, monkeypatch):
    check_on_gpu(cupy, monkeypatch, "sklearn")


def test_gpu_with_cuml(cupy, cuml, monkeypatch):
    check_on_gpu(cupy, monkeypatch, "cuml")


def check_on_gpu(cupy, monkeypatch, engine):
    resident = cupy.asarray(X)
    fitted = model(max_rounds=2, margin="supervised", tol=1).fit(resident, cupy.asarray(Y))
    assert (fitted.device_, fitted._make_learner()[0].engine) == ("cuda", engine)
    assert len(fitted.kept_rows_) == 360
    assert np.mean(fitted.predict(resident).get() == Y) > 0.95
    assert_array_equal(fitted.predict(X), fitted.predict(resident).get())
    pytest.importorskip("treelite")
    expected, saved = fitted.predict_proba(X), pickle.dumps(fitted)
    assert b"cuml" not in saved
    monkeypatch.setattr("mc3_gpu.margin._bagging.gpu_problem", lambda: "no GPU")
    assert_allclose(pickle.loads(saved).predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize("estimator", [None, GaussianNB()])
def test_saved_and_loaded(estimator):
    X, y = customers(200)
    clf = MarginBaggingClassifier(estimator, n_estimators=5, max_rounds=2).fit(X, y)
    twin = reloaded(clf, trusted=estimator is not None)
    np.testing.assert_allclose(twin.predict_proba(X), clf.predict_proba(X), atol=1e-6)
    assert twin.history_.equals(clf.history_) and twin.n_estimators == 5
