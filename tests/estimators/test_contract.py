"""scikit-learn's contract, and the parameters' errors."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._device import gpu_problem
from tests.helpers import QUICK, base_table

# Repeating a row changes the folds, and weighting it does not.
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "folds are drawn over rows"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore:Some folds")
@parametrize_with_checks(
    [MC3RClassifier(QUICK, cv=3, tune=False)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some folds")
@parametrize_with_checks(
    [MC3SClassifier(cv=2, tune=False)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learn_checks_with_the_default_learners(estimator, check):
    check(estimator)


def test_works_inside_a_pipeline_and_a_search():
    X, y = base_table(120)
    pipeline = make_pipeline(StandardScaler(), MC3RClassifier(QUICK, cv=3, random_state=0))
    search = GridSearchCV(pipeline, {"mc3rclassifier__max_levels": [1, 2]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.45


def test_pickle_keeps_the_probabilities():
    X, y = base_table()
    model = MC3SClassifier(random_state=0, cv=2).fit(X, y)
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learners": "finest"}, "learners='finest' is not valid"),
        ({"learners": []}, "1 to 64"),
        ({"learners": ["xgb"]}, "'xgb' is unknown.*logistic"),
        ({"learners": ["knn", "knn"]}, "twice"),
        ({"learners": [KMeans()]}, "needs a name"),
        ({"learners": [("labels", KMeans())]}, "'labels' has neither predict_proba"),
        ({"tune": {"forest": {"max_depth": [2]}}}, r"names \['forest'\]"),
        ({"tune": {"knn": {"k": [2]}}}, "n_neighbors"),
        ({"tune": {"knn": {"n_neighbors": 2}}}, "grid for 'knn'"),
        ({"cv": 1}, "folds from 2"),
        ({"cv": [(np.arange(40), np.arange(30, 60))]}, "trains on rows that it holds out"),
        ({"cv": [([0, 1], [99])]}, "positions below 60"),
        ({"cv": KFold(3), "protocol": "halves"}, "draws its own splits"),
        ({"combiner": "mean"}, "combiner='mean' is unknown.*weighted"),
        ({"scoring": "auc"}, "get_scorer_names"),
        ({"scoring": "f1"}, "3 classes"),
        ({"alpha": 2}, "from 0 to 1"),
        ({"max_levels": 0}, "whole number from 1"),
        ({"time_limit": 0}, "seconds above 0"),
        ({"n_jobs": 0}, "thread count"),
        ({"device": "gpu"}, "cuda"),
        ({"class_weight": "even"}, "balanced"),
        ({"class_weight": {7: 1}}, r"names \[7\]"),
    ],
)
def test_a_bad_parameter_is_explained(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MC3RClassifier(**params).fit(*base_table())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"y": y * 0}, "one class"),
        (lambda X, y: {"y": np.where(y == 0, np.nan, y)}, "NaN"),
        (lambda X, y: {"y": X[:, 0]}, "continuous"),
        (lambda X, y: {"y": y[1:]}, "60 rows"),
        (lambda X, y: {"X": np.where(X > 2, np.inf, X)}, "[Ii]nfinit"),
        (lambda X, y: {"sample_weight": -y}, "negative"),
        (lambda X, y: {"groups": y[1:]}, "groups has shape"),
        (lambda X, y: {"groups": y * 0}, "two groups"),
    ],
)
def test_bad_data_is_explained_and_the_old_fit_survives(change, message):
    X, y = base_table()
    model = MC3SClassifier(QUICK).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.fit(**({"X": X, "y": y} | change(X, y)))
    assert np.array_equal(model.predict_proba(X), before)


@pytest.mark.skipif(gpu_problem() is None, reason="there is a GPU")
def test_cuda_without_a_gpu_names_the_remedy():
    with pytest.raises(RuntimeError, match='device="cpu"'):
        MC3RClassifier(device="cuda").fit(*base_table())


def test_a_fit_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("mc3_gpu._estimators.planning.free_bytes", lambda xp: 10_000)
    with pytest.raises(MemoryError, match=r"needs about .* GiB of host memory.*fewer rows"):
        MC3RClassifier().fit(*base_table())


def test_import_is_light():
    heavy = "{'cupy', 'cuml', 'matplotlib', 'lightgbm', 'xgboost', 'treelite', 'dask'}"
    code = f"import sys, mc3_gpu; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
