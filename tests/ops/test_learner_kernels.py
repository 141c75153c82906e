"""The learners' kernels and NumPy references, against scikit-learn, SciPy and formulas."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from mc3_gpu._device import to_device, to_host
from mc3_gpu.ops._adam import EPSILON, MOMENTUM, SQUARE_MOMENTUM, Adam
from mc3_gpu.ops._boosting import LOSS_UNITS, BoostingLoss, Objective
from mc3_gpu.ops._lbfgs import BatchedLbfgs
from mc3_gpu.ops._linear_loss import SMOOTHING, Loss, linear_loss
from mc3_gpu.ops._neighbours import average_neighbours, find_neighbours, vote
from mc3_gpu.ops._network import error_gradient


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def on(xp, *arrays):
    return [to_device(array.copy(), xp) for array in arrays]


@pytest.mark.parametrize(
    ("n_queries", "n", "d", "k"), [(1, 1, 1, 1), (9, 7, 70, 7), (300, 101, 3, 1), (20, 1301, 5, 40)]
)
def test_the_neighbour_search_is_exact(xp, n_queries, n, d, k):
    references, queries = normal(n, d), normal(n_queries, d) + 0.1
    expected, _ = NearestNeighbors(n_neighbors=k).fit(references).kneighbors(queries)
    distances, positions = map(to_host, find_neighbours(*on(xp, queries, references), k))
    np.testing.assert_allclose(distances, expected, atol=1e-4)
    found = np.linalg.norm(references[positions] - queries[:, None], axis=2)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("n_queries", [5, 600])  # with the references in two parts, and in one
def test_on_a_gpu_ties_go_to_the_earlier_reference(cupy, n_queries):
    references, queries = normal(700, 2).round(), normal(n_queries, 2).round()
    squares = ((queries[:, None] - references) ** 2).sum(axis=2)
    _, positions = find_neighbours(*on(cupy, queries, references), 20)
    assert np.array_equal(positions.get(), np.argsort(squares, axis=1, kind="stable")[:, :20])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_the_vote_of_fewer_neighbours_than_were_found(xp, weights):
    references, queries, labels = normal(60, 3), normal(30, 3), np.arange(60) % 4
    expected = KNeighborsClassifier(5, weights=weights).fit(references, labels)
    found = find_neighbours(*on(xp, queries, references), 9)
    shares = vote(*found, *on(xp, labels, np.ones(60)), 4, 5, weights == "distance")
    np.testing.assert_allclose(to_host(shares), expected.predict_proba(queries), atol=1e-5)


def reference_loss(loss, scores, labels):
    """Return the losses of shape (problems, rows) and their gradient, in float64."""
    k = scores.shape[1]
    own = labels == np.arange(max(k, 2))[:, None]
    if loss == Loss.CROSS_ENTROPY:
        full = scores if k > 1 else np.concatenate([0 * scores, scores], axis=1)
        return -(log_softmax(full, 1) * own).sum(axis=1), (softmax(full, 1) - own)[:, -k:]
    side, power = 2 * own[-k:] - 1, 2 if loss == Loss.SQUARED_HINGE else 1
    short = np.maximum(1 - side * scores, 0)
    return (short**power).sum(axis=1), -side * power * short ** (power - 1) * (short > 0)


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("loss", [Loss.CROSS_ENTROPY, Loss.SQUARED_HINGE, Loss.HINGE])
def test_linear_losses_with_outliers(xp, loss, k):
    scores, weights, folds = 3 * normal(3, k, 900), normal(2, 900) ** 2, np.array([1, 1, 0])
    scores[:, 0, :4] = 300, -300, -300, 300
    labels = np.arange(900) % max(k, 2)
    row_losses, slopes = reference_loss(loss, scores.astype(np.float64), labels)
    gradient, *rest = on(xp, scores, labels, weights, folds)
    sums = to_host(linear_loss(loss, gradient, *rest))
    np.testing.assert_allclose(sums, (row_losses * weights[folds]).sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(to_host(gradient), slopes * weights[folds, None], 1e-4, 1e-5)


def test_lbfgs_solves_least_squares_and_survives_dropping_a_problem(xp):
    A, b = normal(2, 30, 6), normal(2, 30)

    def squares(x, problems):
        gaps = np.einsum("brc,bc->br", A[problems], to_host(x)) - b[problems]
        return on(xp, (gaps**2).sum(axis=1) / 2, np.einsum("brc,br->bc", A[problems], gaps))

    x = xp.zeros((2, 6), np.float32)
    descent = BatchedLbfgs(x, *squares(x, [0, 1]))
    for step in range(16):
        if step == 3:
            descent.keep(xp.asarray([1]))
        descent.step(*squares(descent.x + descent.move, [0, 1] if step < 3 else [1]))
    np.testing.assert_allclose(to_host(descent.x)[0], np.linalg.lstsq(A[1], b[1])[0], atol=1e-3)


def test_adam_follows_the_published_update(xp):
    expected, gradients = normal(300).astype(np.float64), normal(5, 300)
    (parameters,) = on(xp, normal(300))
    optimiser, average, mean, square = Adam(parameters), expected.copy(), 0, 0
    for step, gradient in enumerate(gradients, 1):
        optimiser.step(*on(xp, gradient), 0.01, decay=0.9, average_rate=0.3)
        mean = MOMENTUM * mean + (1 - MOMENTUM) * gradient
        square = SQUARE_MOMENTUM * square + (1 - SQUARE_MOMENTUM) * gradient**2
        root = np.sqrt(square / (1 - SQUARE_MOMENTUM**step)) + EPSILON
        expected = 0.9 * (expected - 0.01 * mean / (1 - MOMENTUM**step) / root)
        average = 0.7 * average + 0.3 * expected
    np.testing.assert_allclose(to_host(parameters), expected, atol=1e-5)
    np.testing.assert_allclose(to_host(optimiser.average), average, atol=1e-5)


@pytest.mark.parametrize("loss", [Loss.SQUARED_ERROR, Loss.ABSOLUTE_ERROR])
def test_linear_errors_of_a_number(xp, loss):
    scores, y = normal(3, 1, 900), normal(900) ** 5
    weights, folds = normal(2, 900) ** 2, np.array([1, 1, 0])

    def losses(scores):
        errors = scores[:, 0] - y
        own = errors**2 / 2 if loss == Loss.SQUARED_ERROR else np.hypot(errors, SMOOTHING)
        return own * weights[folds]

    gradient, *rest = on(xp, scores, y, weights, folds)
    sums, exact = to_host(linear_loss(loss, gradient, *rest)), scores.astype(np.float64)
    np.testing.assert_allclose(sums, losses(exact).sum(axis=1), rtol=1e-5)
    slopes = (losses(exact + 1e-5) - losses(exact - 1e-5)) / 2e-5
    np.testing.assert_allclose(to_host(gradient)[:, 0], slopes, 1e-4, 1e-5)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("initial", [None, normal(70, 1)])
def test_a_networks_error_gradient(xp, initial, absolute):
    scores, (y, weights) = normal(2, 1, 300), normal(2, 70) ** 2
    rows = np.random.default_rng(0).integers(70, size=(2, 300))
    start = None if initial is None else to_device(initial, xp)
    found = error_gradient(*on(xp, scores, rows), start, *on(xp, y, weights), absolute=absolute)
    errors = scores[:, 0] - (y if initial is None else y - initial[:, 0])[rows]
    expected = weights[rows] * errors / (np.abs(errors) if absolute else 1) / 300
    np.testing.assert_allclose(to_host(found), expected[:, :, None], 1e-4, 1e-7)


def test_boostings_absolute_error_has_its_gradient_and_a_hessian_that_bounds_it(xp):
    (scores, y), weights = normal(2, 1, 320), np.abs(normal(1, 320)).clip(max=1)
    arrays = on(xp, y, weights, np.array([[200, 300]], np.int32))
    objective = Objective(BoostingLoss.ABSOLUTE_ERROR, *arrays, 10_000, 3000, 1.0, spread=2.0)
    packed, slots = xp.empty((1, 320), np.int32), xp.empty((1, 320), np.uint8)
    objective.differentiate(*on(xp, scores), packed, slots, 0, losses := xp.zeros(4, np.int64))
    [errors], [weights], [packed] = scores - y, weights, to_host(packed)
    hessians = weights * 2 / np.hypot(errors, 2 * SMOOTHING)
    np.testing.assert_allclose(packed[:200] >> 16, (10_000 * errors * hessians)[:200], atol=1.01)
    np.testing.assert_allclose(packed[:200] & 0xFFFF, 3000 * hessians[:200], atol=1.01)
    held_out = np.abs(errors[200:300]) @ weights[200:300]
    np.testing.assert_allclose(to_host(losses) / LOSS_UNITS, held_out, rtol=1e-5)


def test_the_neighbours_weighted_mean_and_median(xp):
    values, weights, distances = normal(40), normal(41)[1:] ** 2, 0.1 + normal(30, 9) ** 2
    near = np.random.default_rng(0).integers(40, size=(30, 9), dtype=np.int32)
    arrays, votes = on(xp, distances, near, values, weights), (weights[near] / distances)[:, :6]
    mean, median = (to_host(average_neighbours(*arrays, 6, True, m))[:, 0] for m in (False, True))
    own = values[near[:, :6]]
    np.testing.assert_allclose(mean, np.average(own, 1, votes), atol=1e-5)
    np.testing.assert_allclose(
        median, np.quantile(own, 0.5, 1, weights=votes, method="inverted_cdf")
    )
