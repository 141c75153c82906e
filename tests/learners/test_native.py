"""The native learners against scikit-learn, and the models that every engine reduces to."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import gaussian_kde
from sklearn.datasets import make_circles
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit, StratifiedKFold, TimeSeriesSplit

from mc3_gpu import MC3RClassifier
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.native.network import fit_piecewise_linear, forward
from mc3_gpu._learners.native.trainer import Dropout, Trainer
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._target import Classes
from mc3_gpu._utils.serializable import move_arrays
from tests.helpers import blobs


def job_for(X, y, weights=None, cv=None):
    X = X.astype(np.float32)
    data = TrainingSet(
        Features(X, X, (0,) * X.shape[1]), y.astype(np.int32), Classes(y.max() + 1), weights
    )
    splits = (cv or StratifiedKFold(3)).split(X, y)
    return data, [Fold(i, np.sort(a), np.sort(b)) for i, (a, b) in enumerate(splits)]


def assert_same_as_scikit_learn(name, grid, data, folds, atol):
    ours, theirs = (
        resolve_learner(name, engine, "cpu").fit(data, folds, grid, Budget())
        for engine in ("native", "sklearn")
    )
    for our_fits, their_fits in zip(ours, theirs, strict=True):
        for fold, our, their in zip(folds, our_fits, their_fits, strict=True):
            np.testing.assert_allclose(our.held_out, their.held_out, atol=atol)
            for fit in (our, their):
                again = fit.model.predict(data.features.take(fold.test))
                np.testing.assert_allclose(again, fit.held_out, atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("name", "grid", "weighted", "atol"),
    [
        ("logistic", [{"C": 0.01}, {"C": 10.0}], True, 0.01),
        ("svm", [{"C": 0.01}, {"C": 1.0}], True, 0.03),
        ("naive_bayes", [{}], True, 1e-4),
        ("naive_bayes", [{"var_smoothing": 0.1}], False, 1e-4),
        ("lda", [{"shrinkage": 1e-3}, {"shrinkage": 0.5}], False, 1e-3),
        ("knn", [{"n_neighbors": 3}, {"n_neighbors": 20, "weights": "distance"}], False, 1e-4),
    ],
)
def test_output_matches_scikit_learn(name, grid, weighted, atol, n_classes):
    X, y = blobs(600, n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 600).astype(np.float32)
    assert_same_as_scikit_learn(name, grid, *job_for(X, y, weights if weighted else None), atol)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["logistic", "svm"])
def test_linear_models_in_the_span_of_the_rows_match_scikit_learn(name, n_classes):
    y = np.arange(45) % n_classes
    X = np.random.default_rng(0).normal(size=(45, 300)) + 0.2 * y[:, None] + 0.1
    assert_same_as_scikit_learn(name, [{"C": 0.01}, {"C": 0.1}], *job_for(X, y), 0.02)


def test_lda_on_a_wide_table_works_in_the_span_of_its_rows(monkeypatch):
    monkeypatch.setattr("mc3_gpu._learners.native.generative.MAX_DIMENSIONS", 60)
    y = np.arange(60) % 3
    X = np.random.default_rng(0).normal(size=(60, 150)) + 0.2 * y[:, None]
    assert_same_as_scikit_learn("lda", [{"shrinkage": 0.5}], *job_for(X, y), 1e-3)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(6, test_size=0.4, random_state=0)])
def test_shared_statistics_follow_any_folds(cv):
    assert_same_as_scikit_learn("naive_bayes", [{}], *job_for(*blobs(), cv=cv), 1e-4)


@pytest.mark.parametrize(("name", "slack"), [("logistic", 0.01), ("svm", 0.01), ("sgd", 0.05)])
def test_out_of_fold_log_loss_at_both_levels(name, slack):
    X, y = blobs(900, 4)
    ours, theirs = (
        MC3RClassifier([name, "knn"], engine=engine, max_levels=2, random_state=0)
        .fit(X, y)
        .leaderboard()[:-1]
        for engine in ("native", "sklearn")
    )
    assert set(ours["engine"]) == {"native"}
    assert set(theirs["engine"]) == {"sklearn"}
    assert (ours["log_loss"] < (1 + slack) * theirs["log_loss"]).all()


def test_kde_bayes_is_a_product_of_kernel_densities():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    X = rng.normal(size=(1200, 2)) + np.outer(y * rng.choice([-2, 2], 1200), [1, 0])
    data, folds = job_for(X, y)
    train, test = folds[0].train, folds[0].test
    odds = np.ones((len(test), 2))
    for k, j in np.ndindex(2, 2):
        odds[:, k] *= gaussian_kde(X[train][y[train] == k, j], "silverman")(X[test, j])
    ours = (
        resolve_learner("kde_bayes", "auto", "cpu").fit(data, folds, [{}], Budget())[0][0].held_out
    )
    assert np.abs(ours - odds / odds.sum(axis=1, keepdims=True)).mean() < 0.02


@pytest.mark.parametrize("name", ["mlp", "kernel", "boosting", "forest"])
def test_a_curved_boundary_is_learnt(name):
    X, y = make_circles(1200, noise=0.12, factor=0.5, random_state=0)
    model = MC3RClassifier([name], max_levels=1, random_state=0).fit(X[:600], y[:600])
    assert log_loss(y[600:], model.predict_proba(X[600:])) < 0.15


@pytest.mark.parametrize(
    ("hidden", "dropout"), [((), 0), ((40,), 0), ((128, 128), 0), ((9, 33, 5), 0), ((20, 12), 0.4)]
)
def test_backpropagation_matches_finite_differences(hidden, dropout, monkeypatch):
    monkeypatch.setattr("mc3_gpu._learners.native.trainer.DROPOUT_PATTERNS", 1)  # one mask a layer
    rng = np.random.default_rng(0)
    X, target = rng.standard_normal((40, 5), np.float32), rng.dirichlet([1, 1, 1], 40)
    rows, knots = np.arange(40)[None], fit_piecewise_linear(X)
    masks = [Dropout(0, 5 + knots[0].size, 40, 0, X)]
    masks += [Dropout(dropout, size, 40, 0, X) for size in hidden]

    def gradient(logits, rows):
        return ((softmax(logits, axis=1).mT - target) / 40).astype(np.float32)

    trainer = Trainer(X, knots, hidden, gradient, np.zeros((1, 3)), [rng], masks)
    trainer.flat += rng.normal(scale=0.05, size=len(trainer.flat))
    trainer.backpropagate(rows)
    start, direction = trainer.flat.copy(), trainer.gradient * rng.uniform(0, 2, len(trainer.flat))
    direction /= np.linalg.norm(direction)

    def loss(step):
        trainer.flat[:] = start + step * direction
        logits = forward(trainer.matrices, trainer.inputs(rows), masks[1:])[2][0].T
        return -(target * np.log(softmax(logits.astype(np.float64), axis=1))).sum() / 40

    slope = (loss(3e-3) - loss(-3e-3)) / 6e-3
    assert slope == pytest.approx(trainer.gradient @ direction, rel=0.02)


@pytest.mark.parametrize(("hidden", "n_classes", "upper"), [((33,), 2, True), ((9, 40), 5, False)])
def test_the_network_takes_the_same_steps_on_a_gpu(cupy, hidden, n_classes, upper):
    X, y = blobs(200, n_classes)
    rng = np.random.default_rng(0)
    data, folds = job_for(X, y, rng.uniform(0.5, 1.5, 200).astype(np.float32))
    if upper:
        data.features.initial_scores = rng.standard_normal((200, n_classes), np.float32)
    learner = resolve_learner("mlp", "native", "cpu")
    grid = [{"hidden_layer_sizes": hidden, "max_iter": 2}]
    on_gpu = replace(data, features=move_arrays(data.features, cupy))
    (expected,), (actual,) = (learner.fit(d, folds, grid, Budget()) for d in (data, on_gpu))
    for theirs, ours in zip(expected, actual, strict=True):
        np.testing.assert_allclose(ours.held_out.get(), theirs.held_out, atol=2e-3)


def test_a_parameter_that_native_lacks_goes_to_the_next_engine():
    assert resolve_learner("logistic", "auto", "cpu", [{"C": 1}]).engine == "native"
    assert (
        resolve_learner("logistic", "auto", "cpu", [{"fit_intercept": False}]).engine == "sklearn"
    )


def test_a_subsample_keeps_rare_classes():
    labels = np.r_[np.zeros(10_000, int), 1, 2, 2]
    rows = subsample(np.arange(len(labels)), labels, 100, seed=0)
    assert np.bincount(labels[rows]).tolist()[1:] == [1, 2]
    assert len(rows) <= 103
