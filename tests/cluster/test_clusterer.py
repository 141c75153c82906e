import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from mc3_gpu.cluster import LocallyWeightedClustering, cluster_reliability, consensus_labels
from mc3_gpu.cluster._kmeans import kmeans_plus_plus, run_lloyd
from tests.helpers import reloaded

CENTRES = [[0, 0], [0, 9], [9, 0]]


@parametrize_with_checks(
    [LocallyWeightedClustering(3, method=method, n_members=4) for method in ("lwgp", "lwea")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["lwgp", "lwea"])
def test_finds_shapes_that_kmeans_cannot(method):
    X, y = make_moons(900, noise=0.06, random_state=0)
    model = LocallyWeightedClustering(2, method=method, random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.95
    assert adjusted_rand_score(y, KMeans(2, random_state=0).fit_predict(X)) < 0.5
    assert adjusted_rand_score(consensus_labels(model.members_, 2, method), model.labels_) == 1


def test_reliability_follows_its_definition_and_marks_the_errors():
    X, y = make_blobs(600, centers=CENTRES, cluster_std=2.2, random_state=0)
    model = LocallyWeightedClustering(3, random_state=0).fit(X)
    eci = cluster_reliability(model.members_).set_index(["member", "label"])["eci"]
    for row in range(0, 600, 40):
        own = model.labels_ == model.labels_[row]
        shares = [own[column == column[row]].mean() for column in model.members_.T]
        weights = [eci[key] for key in enumerate(model.members_[row])]
        assert_allclose(model.reliability_[row], np.average(shares, weights=weights))
    right = pd.crosstab(model.labels_, y).to_numpy().argmax(axis=1)[model.labels_] == y
    assert roc_auc_score(right, model.reliability_) > 0.85


def test_table_with_categories_and_missing_values():
    X, y = make_blobs(200, centers=CENTRES, random_state=0)
    frame = pd.DataFrame({"a": X[:, 0] * 1e4, "b": X[:, 1], "c": np.array(["x", "y", "z"])[y]})
    frame.loc[::25, "b"] = np.nan
    model = LocallyWeightedClustering(3, member_clusters=(3, 5), random_state=0).fit(frame)
    assert adjusted_rand_score(y, model.labels_) > 0.9
    assert {len(set(column)) for column in model.members_.T} == {3, 4, 5}
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]


def test_standardize_false_keeps_the_units():
    rng = np.random.default_rng(0)
    y, other = rng.integers(2, size=(2, 300))
    X = np.column_stack([8 * y + rng.normal(size=300), other / 100])
    for standardize, expected in ((False, y), (True, other)):
        model = LocallyWeightedClustering(2, standardize=standardize, random_state=0)
        model.set_params(member_clusters=(2, 2)).fit(np.c_[X, X[:, 1], X[:, 1]])
        assert adjusted_rand_score(expected, model.labels_) == 1


@pytest.mark.parametrize("unit", [1e-20, 1e14, 1e40])
def test_own_units_of_any_size(unit):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = np.column_stack([y + rng.normal(size=200) / 30, rng.normal(size=200) / 1e6]) * unit
    model = LocallyWeightedClustering(2, n_members=5, standardize=False, random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(X)) == 1


@pytest.mark.parametrize("method", ["lwgp", "lwea"])
def test_new_rows_join_their_cluster_and_training_rows_keep_theirs(method):
    X, y = make_moons(1200, noise=0.06, random_state=0)
    model = reloaded(LocallyWeightedClustering(2, method=method, random_state=0).fit(X[:900]))
    assert adjusted_rand_score(y[900:], model.predict(X[900:])) > 0.95
    shapeless = np.random.default_rng(0).normal(size=(400, 5))
    assert_array_equal(model.fit(shapeless).predict(shapeless), model.labels_)


def test_describe_names_what_sets_a_cluster_apart():
    rng, y = np.random.default_rng(0), np.arange(300) % 3 == 0
    X = pd.DataFrame({"noise": rng.normal(size=300), "plan": np.where(y, "gold", "basic")})
    X["spend"] = [f"${v:,.0f}" for v in rng.normal(np.where(y, 5000, 1000), 100)]
    found = LocallyWeightedClustering(2, random_state=0).fit(X).describe(X)
    gold = found[found["cluster"] == 1].set_index("column")
    assert gold.index[-1] == "noise" and set(gold["size"]) == {100}
    assert gold.loc["plan", ["typical", "overall"]].tolist() == ["gold", "basic"]
    assert gold.loc["plan", "distance"] == pytest.approx(2 / 3)
    assert gold.loc["spend", "typical"] == sorted(X["spend"][y])[49]


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"n_members": 0}, np.eye(9), "n_members"),
        ({"member_clusters": 5}, np.eye(9), "lowest, highest"),
        ({"member_clusters": (5, 2)}, np.eye(9), "lowest, highest"),
        ({}, np.eye(2), "Lower n_clusters"),
        ({}, np.ones((9, 2)), "columns that vary"),
        ({}, np.tile(np.eye(2), (9, 1)), "only 2 groups"),
    ],
)
def test_bad_input(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        LocallyWeightedClustering(3, **parameters).fit(X)


def test_cupy_kmeans_equals_scikit_learn(cupy):
    X = make_blobs(301, centers=CENTRES, cluster_std=2, random_state=0)[0].astype(np.float32)
    start = kmeans_plus_plus(cupy.asarray(X), 7, np.random.default_rng(0))
    assert len(np.unique(start.get(), axis=0)) == 7
    expected = KMeans(7, init=start.get(), n_init=1, tol=0).fit_predict(X)
    assert_array_equal(run_lloyd(cupy.asarray(X), start).get(), expected)


def test_gpu_without_cuml(cupy, monkeypatch):
    monkeypatch.setattr("mc3_gpu._learners.cuml_engine.cuml_problem", lambda: "not installed")
    check_on_gpu(cupy)


def test_gpu_with_cuml(cupy, cuml, monkeypatch):
    monkeypatch.delattr("mc3_gpu.cluster._kmeans.run_lloyd")
    check_on_gpu(cupy)


def check_on_gpu(cupy):
    X, y = make_blobs(151, centers=CENTRES, random_state=0)
    model = LocallyWeightedClustering(3, n_members=4, standardize=False, random_state=0)
    model.fit(cupy.asarray(X))
    assert model.device_ == "cuda"
    assert adjusted_rand_score(y, model.labels_) == 1
    assert_allclose(model.reliability_, 1)
    assert_array_equal(model.predict(cupy.asarray(X)).get(), model.labels_)
    assert_array_equal(reloaded(model).predict(X), model.labels_)
