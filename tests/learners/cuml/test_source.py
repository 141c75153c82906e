"""All that the engine uses of cuML exists in the real releases' source."""

import functools

import pytest

from mc3_gpu._learners import cuml_engine
from tests.gpu_support import cuml_estimators
from tests.gpu_support.cuml_source import VARIABLE, Source, find_wheel
from tests.gpu_support.cuml_standin import VERSIONS, Call, Use
from tests.learners.cuml.samples import first_fit, table, training_set
from tests.learners.regression_samples import make_set

FOREST = ("cuml.ensemble", "RandomForestClassifier")
LOGISTIC = ("cuml.linear_model", "LogisticRegression")
SGD = ("cuml.linear_model", "MBSGDClassifier")
read = functools.cache(Source)


def test_every_use_is_in_the_source(standin, cuml_standin):
    source = read(find_wheel(cuml_standin.__version__[:5]))
    pytest.importorskip("treelite")
    X, y = table()
    for name, cls in cuml_engine.LEARNERS.items():
        if cls.engine == "cuml":  # The self-test predicts and saves; this adds the real defaults.
            first_fit(
                cuml_engine.find_learner(name, requested=True), training_set(standin, X, y, 1.0 + y)
            )
    numbers = make_set(X, X[:, 0], "absolute", 1.0 + y, xp=standin)
    for name, (cls, _) in cuml_engine.REGRESSORS.items():
        if cls.engine == "cuml":
            first_fit(cuml_engine.find_learner(name, requested=True, regression=True), numbers)
    uses = cuml_standin.uses
    fitted = {use.name for use in uses if use.member == "fit"}
    assert fitted == {cls.__name__ for some in cuml_estimators.BY_MODULE.values() for cls in some}
    assert Use(*FOREST, "as_treelite", Call(0)) in uses
    assert [problem for use in uses if (problem := source.problem(use))] == []


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("use", "message"),
    [
        (Use("cuml.linear_model", "SGDClassifier"), "does not exist"),
        (Use("cuml.tree", "DecisionTreeClassifier"), "does not exist"),
        (Use("cuml", "GaussianNB"), "does not exist"),
        (Use("cuml.naive_bayes", "GaussianNB", "var_"), "never sets"),
        (Use("cuml.naive_bayes", "GaussianNB", "feature_log_prob_"), "never sets"),
        (Use(*SGD, "predict_proba", Call(1)), "no method"),
        (Use(*SGD, "fit", Call(2, ("sample_weight",))), "sample_weight"),
        (Use(*SGD, "__init__", Call(0, ("loss",), ("log_loss",))), "log_loss"),
        (Use(*LOGISTIC, "__init__", Call(0, ("random_state",))), "random_state"),
        (Use(*LOGISTIC, "fit", Call(1)), "'y'"),
        (Use(*FOREST, "__init__", Call(0, ("max_leaf_nodes",))), "max_leaf_nodes"),
    ],
)
def test_scikit_learn_habits_are_caught(version, use, message):
    assert message in read(find_wheel(version)).problem(use)


def test_the_releases_are_told_apart():
    old, new = (read(find_wheel(version)) for version in VERSIONS)
    weighted = Use(*FOREST, "fit", Call(2, ("sample_weight",)))
    with_handle = Use(*LOGISTIC, "__init__", Call(0, ("handle",)))
    assert old.problem(weighted) and not new.problem(weighted)
    assert new.problem(with_handle) and not old.problem(with_handle)


def test_missing_wheels_fail_only_if_they_were_promised(monkeypatch, tmp_path):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with pytest.raises(pytest.fail.Exception, match="fetch-cuml"):
        find_wheel("26.02")
    monkeypatch.delenv(VARIABLE)
    with pytest.raises(pytest.skip.Exception, match="fetch-cuml"):
        find_wheel("26.02")
