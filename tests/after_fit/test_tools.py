"""skops and MLflow, for real."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

from mc3_gpu import MC3RClassifier
from tests.helpers import Faulty, base_table, customers, quick

OURS = ["mc3_gpu.MC3RClassifier"]


@pytest.fixture(scope="module")
def clf():
    params = {"scoring": make_scorer(fbeta_score, beta=2, pos_label="left"), "decision": "scoring"}
    return quick(["knn", "boosting"], max_levels=2, cv=KFold(3), **params).fit(*customers(300))


@pytest.fixture
def skops():
    return pytest.importorskip("skops.io")


@pytest.mark.slow
def test_skops_has_only_the_estimator_to_trust(clf, skops):
    X, y = customers(50, seed=1)
    data = skops.dumps(clf)
    assert skops.get_untrusted_types(data=data) == OURS
    restored = skops.loads(data, trusted=OURS)
    np.testing.assert_allclose(restored.predict_proba(X), clf.predict_proba(X), atol=1e-6)
    assert restored.scoring(restored, X, y) == clf.scoring(clf, X, y)
    assert restored.drift(X).equals(clf.drift(X))
    assert repr(skops.loads(skops.dumps(clone(clf)), trusted=OURS).cv) == repr(clf.cv)


@pytest.mark.slow
def test_a_users_own_learner_is_not_hidden_from_skops(skops):
    clf = quick([("bayes", GaussianNB()), ("own", Faulty())]).fit(*base_table())
    assert skops.get_untrusted_types(data=skops.dumps(clf)) == [*OURS, "tests.helpers.Faulty"]


@pytest.mark.parametrize(
    "options", [{"skops_trusted_types": OURS}, {"serialization_format": "cloudpickle"}]
)
@pytest.mark.slow
def test_mlflow_loads_what_it_saved(clf, skops, options, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    mlflow = pytest.importorskip("mlflow")
    path, (X, _) = str(tmp_path / "model"), customers(50, seed=1)
    mlflow.sklearn.save_model(clf, path, pip_requirements=[], **options)
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(path).predict(X), clf.predict(X))


def test_pickles_and_copies_predict_exactly_the_same(clf):
    X, _ = customers(50, seed=1)
    for restored in (pickle.loads(pickle.dumps(clf)), copy.deepcopy(clf)):
        assert type(restored) is MC3RClassifier
        np.testing.assert_array_equal(restored.predict_proba(X), clf.predict_proba(X))
