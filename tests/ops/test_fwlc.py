import tracemalloc

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from mc3_gpu import ops
from mc3_gpu.ops import _fwlc, _fwlc_problem, _fwlc_solvers
from tests.ops import formulas
from tests.ops.formulas import design_matrix, learner_outputs, on_host, ridge_regression

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["direct", "iterative"])
def route(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(_fwlc, "MAX_DIRECT_UNKNOWNS", 0)


def problem(n_rows, n_learners, n_classes, n_features, dtype=np.float64):
    proba, y = learner_outputs(n_rows, n_learners, n_classes, dtype)
    features = np.random.default_rng(1).normal(size=(n_rows, n_features)).astype(dtype)
    features[:, 0] = 1
    return proba, features, y


def fit(xp, proba, features, y, ridge):
    return on_host(ops.fwlc_fit(*map(xp.asarray, (proba, features, y)), ridge), xp)


def reference(proba, features, y, ridge):
    target = np.eye(proba.shape[2])[y]
    v = ridge_regression(design_matrix(proba, features), target, ridge)
    return v.reshape(proba.shape[1], -1)


def squared_error(proba, features, y, v):
    return ((design_matrix(proba, features) @ v.ravel() - np.eye(proba.shape[2])[y]) ** 2).sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(1, 1, 2, 1), (301, 3, 2, 5), (97, 5, 11, 9), (21, 64, 3, 2), (9, 2, 1000, 3)]
)
def test_fit_matches_the_explicit_design_matrix(xp, route, shape, dtype):
    data = problem(*shape, dtype)
    v = fit(xp, *data, 0.5)
    assert v.dtype == dtype
    np.testing.assert_allclose(v, reference(*data, 0.5), atol=1e-4 if dtype == np.float32 else 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(1, 1, 2, 1), (259, 7, 2, 19), (130, 9, 11, 8), (7, 64, 3, 33), (6, 2, 1000, 3)]
)
def test_predict_matches_the_formula(xp, shape, dtype):
    proba, features, _ = problem(*shape, dtype)
    v = np.random.default_rng(2).normal(size=(shape[1], shape[3]))
    arrays = [xp.asfortranarray(xp.asarray(array)) for array in (proba, features, v)]
    scores = on_host(ops.fwlc_predict(*arrays), xp)
    assert scores.dtype == dtype
    expected = design_matrix(proba, features) @ v.ravel()
    np.testing.assert_allclose(scores, expected, atol=400 * np.finfo(dtype).eps)


def test_predict_on_no_rows(xp):
    assert ops.fwlc_predict(xp.zeros((0, 2, 3)), xp.zeros((0, 4)), xp.ones((2, 4))).shape == (0, 3)


@pytest.mark.parametrize("true_class_only", [False, True])
def test_weights_several_ridges_and_chunks(xp, route, true_class_only, monkeypatch):
    monkeypatch.setattr(_fwlc_problem, "MAX_CHUNK_ROWS", 64)
    proba, features, y = problem(150, 3, 4, 5)
    weight = np.random.default_rng(3).integers(4, size=150)
    ridges = [0.01, 1.0, 300.0]
    solutions = _fwlc.fwlc_solve(
        *map(xp.asarray, (proba, features, y)), ridges, xp.asarray(weight), true_class_only
    )

    rows = np.repeat(np.arange(150), weight)
    design, target = design_matrix(proba, features), np.eye(4)[y]
    chosen = (rows, y[rows]) if true_class_only else rows
    for ridge, v in zip(ridges, solutions, strict=True):
        expected = ridge_regression(design[chosen], target[chosen], ridge)
        np.testing.assert_allclose(on_host(v, xp).ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ridge", [0.0, 1e-8])
def test_identical_learners_and_collinear_features(xp, route, dtype, ridge):
    proba, y = learner_outputs(200, 2, 3)
    proba = proba[:, [0, 1, 0, 0]]
    features = np.hstack([formulas.meta_features(proba), np.ones((200, 1)), np.zeros((200, 1))])
    best = squared_error(proba, features, y, reference(proba, features, y, 1e-8))
    v = fit(xp, proba.astype(dtype), features.astype(dtype), y, ridge)
    assert squared_error(proba, features, y, v) == pytest.approx(best, rel=0.01)
    assert np.abs(v).max() < 1e3


def test_float32_is_accurate_on_meta_features(xp):
    proba, y = learner_outputs(2000, 3, 3, np.float32)
    features = formulas.meta_features(proba)
    features = ((features - features.mean(axis=0)) / features.std(axis=0)).astype(np.float32)
    expected = reference(proba, features, y, 1.0)
    np.testing.assert_allclose(fit(xp, proba, features, y, 1.0), expected, atol=1e-4)


def test_a_huge_feature_does_not_swamp_the_others(xp, route):
    proba, features, y = problem(200, 3, 3, 4, np.float32)
    features[:, 1] *= 1e6
    design = design_matrix(proba, features)
    expected = design @ reference(proba, features, y, 1.0).ravel()
    np.testing.assert_allclose(
        design @ fit(xp, proba, features, y, 1.0).ravel(), expected, atol=1e-4
    )


def test_scores_that_are_not_probabilities(xp, route):
    proba, features, y = problem(100, 3, 3, 4)
    data = (proba - 0.4, features, y)
    np.testing.assert_allclose(fit(xp, *data, 1.0), reference(*data, 1.0), atol=1e-7)


def test_all_zero_features_give_zero(xp, route):
    proba, features, y = problem(20, 2, 3, 2)
    assert not fit(xp, proba, 0 * features, y, 0.0).any()


def test_overflow_raises_instead_of_returning_nan(xp, route):
    proba, features, y = problem(20, 2, 3, 2, np.float32)
    with pytest.raises(ValueError, match="no finite solution"):
        fit(xp, proba, features * np.float32(1e30), y, 1.0)


def test_a_silently_wrong_solve_is_noticed_and_retried(xp, monkeypatch):
    penalties, solver = [], _fwlc_solvers._make_solver

    def failing_once(gram, penalty):
        penalties.append(float(penalty.min()))
        return solver(gram, penalty) if len(penalties) > 1 else lambda right: right

    monkeypatch.setattr(_fwlc_solvers, "_make_solver", failing_once)
    data = problem(80, 2, 3, 3)
    np.testing.assert_allclose(fit(xp, *data, 0.0), reference(*data, 0.0), atol=1e-8)
    assert penalties[1] > penalties[0]


def test_iterations_warn_when_they_run_out(monkeypatch):
    monkeypatch.setattr(_fwlc, "MAX_DIRECT_UNKNOWNS", 0)
    monkeypatch.setattr(_fwlc_solvers, "MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="Raise the ridge"):
        ops.fwlc_fit(*problem(80, 3, 3, 6), 0.01)


def test_thousands_of_features_need_no_gram_matrix():
    proba, features, y = problem(30, 4, 3, 6000)
    tracemalloc.start()
    v = ops.fwlc_fit(proba, features, y, 10.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # The Gram matrix would take 4.6 GB.
    design = design_matrix(proba, features).reshape(90, -1)
    dual = np.linalg.solve(design @ design.T + 10 * np.eye(90), np.eye(3)[y].ravel())
    np.testing.assert_allclose(v.ravel(), design.T @ dual, atol=1e-7)


def test_the_expanded_matrix_is_chunked_to_fit_gpu_memory(standin):
    data = problem(3000, 4, 3, 10)
    standin.counters.memory_limit = 1_500_000  # Whole, it would take 2,400,000 bytes.
    np.testing.assert_allclose(fit(standin, *data, 1.0), reference(*data, 1.0), atol=1e-9)
