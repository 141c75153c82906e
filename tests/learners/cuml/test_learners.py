"""cuML's learners, one at a time."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

from mc3_gpu._learners.base import LearnerError
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.cuml_engine import LEARNERS, learners
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._utils.serializable import TAGS, move_arrays
from tests.learners.cuml.samples import CUML_NAMES, first_fit, halves, proba, table, training_set

pytestmark = pytest.mark.filterwarnings("error:.*n_bins")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", CUML_NAMES)
def test_the_plain_model_predicts_the_same_on_the_host(cupy, cuml, name, n_classes):
    X, y = table(200, n_classes, shift=4.5)
    X[::9, 4] = np.nan
    learner = LEARNERS[name]()
    fit = first_fit(learner, training_set(cupy, X, y))
    assert isinstance(fit.held_out, cupy.ndarray) and fit.held_out.dtype == np.float32
    assert np.mean(fit.held_out.get().argmax(axis=1) == y[100:]) > 0.8
    model = fit.model
    if isinstance(model, LiveTrees):
        pytest.importorskip("treelite")
        model = model.to_serializable()
    assert type(model) in TAGS
    on_host = move_arrays(model, np).predict(training_set(np, X[100:], y[100:]).features)
    np.testing.assert_allclose(proba(learner, on_host), proba(learner, fit.held_out), atol=1e-5)


def test_only_scalars_return_to_the_host(standin, cuml_standin):
    data = training_set(standin, *table())
    for name in CUML_NAMES:
        first_fit(LEARNERS[name](), data).model.predict(data.features)
    assert set(standin.counters.downloads) <= {()}


def test_the_users_global_output_type_changes_nothing(cupy, cuml):
    data = training_set(cupy, *table())
    with cuml.using_output_type("numpy"):
        for name in CUML_NAMES:
            fit = first_fit(LEARNERS[name](), data)
            assert isinstance(fit.model.predict(data.features), cupy.ndarray), name


@pytest.mark.parametrize("name", CUML_NAMES)
def test_weights_count_exactly_where_the_learner_says_so(cupy, cuml, name):
    X, y = table(shift=0.5)
    learner = LEARNERS[name]()
    params = {"min_samples_leaf": 10} if name in ("tree", "forest") else {}
    plain, weighted = (
        proba(learner, first_fit(learner, training_set(cupy, X, y, weights), **params).held_out)
        for weights in (None, np.where(y == 0, 10.0, 1.0))
    )
    gain = weighted[:, 0].mean() - plain[:, 0].mean()
    assert gain > 0.1 if learner.takes_weights else abs(gain) < 1e-3


@pytest.mark.parametrize("name", CUML_NAMES)
def test_constant_columns_and_a_class_missing_from_the_fold(cupy, cuml, name):
    y = np.array([0, 2, 2, 0, 1, 2, 0, 1], np.int32)
    learner = LEARNERS[name]()
    output = first_fit(learner, training_set(cupy, np.zeros((8, 2), np.float32), y)).held_out.get()
    assert output.shape == (4, 3) and np.isfinite(output).all()
    assert (output.argmin(axis=1) == 1).all()


def test_one_search_serves_every_k_and_duplicates_keep_their_weight(cupy, cuml, monkeypatch):
    X, y = table()
    X[150:160] = X[1:11]
    searches, search = [], learners.Knn.search
    monkeypatch.setattr(learners.Knn, "search", lambda *a: searches.append(a) or search(*a))
    grid = [{"n_neighbors": k, "weights": w} for k in (1, 7, 500) for w in ("uniform", "distance")]
    fits = LEARNERS["knn"]().fit(training_set(cupy, X, y), halves(300)[:1], grid, Budget())
    assert len(searches) == 1
    for [fit], point in zip(fits, grid, strict=True):
        reference = KNeighborsClassifier(min(point["n_neighbors"], 150), weights=point["weights"])
        expected = reference.fit(X[:150], y[:150]).predict_proba(X[150:])
        np.testing.assert_allclose(fit.held_out.get(), expected, atol=1e-3)


def test_sgd_gives_logits_for_rare_sorted_classes_and_follows_its_seed(cupy, cuml):
    rng = np.random.default_rng(0)
    y = np.tile(np.arange(1000) >= 900, 2).astype(np.int32)
    X = (rng.normal(size=(2000, 5)) + y[:, None] + 0.5).astype(np.float32)
    learner = LEARNERS["sgd"]()
    first, again, other = (
        proba(learner, first_fit(learner, training_set(cupy, X, y, seed=seed)).held_out)
        for seed in (0, 0, 1)
    )
    best = LogisticRegression(C=10).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    assert log_loss(y[1000:], first[:, 1]) < 1.05 * log_loss(y[1000:], best[:, 1])
    assert np.abs(first - again).max() < 1e-5 < np.abs(first - other).max()


def test_a_forest_of_many_classes_fits_into_shared_memory(cupy, cuml):
    y = (np.arange(1200) % 150).astype(np.int32)
    X = np.stack([y % 15, y // 15], axis=1).astype(np.float32)
    fit = first_fit(
        LEARNERS["forest"](), training_set(cupy, X, y), n_estimators=5, max_features=1.0
    )
    assert np.mean(fit.held_out.get().argmax(axis=1) == y[600:]) > 0.9


def test_numpy_integers_in_a_grid_are_counts(cupy, cuml):
    data, forest = training_set(cupy, *table()), LEARNERS["forest"]()
    params = {"n_estimators": 3, "max_depth": 4, "min_samples_leaf": 2, "max_features": 99}
    expected = first_fit(forest, data, **params).held_out.get()
    found = first_fit(forest, data, **{k: np.int64(v) for k, v in params.items()}).held_out.get()
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("name", "parameter"), [("logistic", "C"), ("svm", "C"), ("sgd", "alpha")])
def test_a_negative_strength_is_refused_by_name(cupy, cuml, name, parameter):
    with pytest.raises(LearnerError, match=f"{name}.*{parameter}=-1 must be above 0"):
        first_fit(LEARNERS[name](), training_set(cupy, *table()), **{parameter: -1})
