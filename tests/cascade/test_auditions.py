"""Candidates that are tried on one fold first."""

import numpy as np
import pytest
from scipy.special import softmax

from mc3_gpu import MC3RClassifier
from mc3_gpu._presets import presets
from mc3_gpu._running import fitter
from tests.helpers import quick


def six_classes(rule, n=6000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return X, (softmax(rule(X), axis=1).cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)


def planes(X):
    return X @ np.random.default_rng(1).normal(size=(4, 6))


def stripes(X):
    return 4.0 * np.eye(6)[np.floor(5 * X[:, 0]).astype(int) % 6]


@pytest.mark.parametrize(("rule", "stops"), [(planes, True), (stripes, False)])
def test_boosting_goes_on_only_where_it_adds(rule, stops):
    X, y = six_classes(rule)
    model = quick(["logistic", "boosting"], tune=True).fit(X, y)
    assert ((1, "boosting") not in model.learner_proba(X[:5])) == stops


def test_boosting_faces_the_cheaper_learners_that_passed_also_in_a_rerun(tmp_path, monkeypatch):
    def members(shape):
        trees = presets.Recipe("extra_trees", "extra_trees", {"n_estimators": 5}, auditions=True)
        return [*(presets.built_in(name, name, shape) for name in ("lda", "boosting")), trees]

    def watched(proba, others, held, dear):
        if dear:
            rivals.append(others)
        return judge(proba, others, held, dear)

    rivals, judge = [], fitter.passes_audition
    monkeypatch.setitem(presets.PRESETS, "default", members)
    monkeypatch.setattr(fitter, "passes_audition", watched)
    model = MC3RClassifier(max_levels=1, cv=3, checkpoint=tmp_path, random_state=0)
    X, y = six_classes(stripes, 1500)
    model.fit(X, y)
    next(tmp_path.glob("pass-0-level-1-boosting-*.pkl")).unlink()
    model.fit(X, y)
    assert [len(others) for others in rivals] == [2, 2]
    np.testing.assert_array_equal(*rivals)
