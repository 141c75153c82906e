"""Small training sets for the GPU libraries' learners."""

import numpy as np

from mc3_gpu._device import to_device, to_host
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import softmax
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes

CUML_NAMES = ("logistic", "svm", "sgd", "knn", "naive_bayes", "tree", "forest")


def table(n_rows=300, n_classes=3, shift=2.0):
    y = (np.arange(n_rows) % n_classes).astype(np.int32)
    X = np.random.default_rng(1).normal(size=(n_rows, 6))
    X[np.arange(n_rows), y % 6] += shift
    return X.astype(np.float32), y


def training_set(xp, X, y, weights=None, categories=None, initial_scores=None, seed=0):
    raw, scaled = to_device(X, xp), to_device(np.nan_to_num(X), xp)
    initial_scores = (
        None if initial_scores is None else to_device(initial_scores.astype(np.float32), xp)
    )
    features = Features(raw, scaled, categories or (0,) * X.shape[1], initial_scores=initial_scores)
    weights = None if weights is None else (weights / weights.mean()).astype(np.float32)
    return TrainingSet(features, y, Classes(int(y.max()) + 1), weights, seed=seed)


def halves(n_rows):
    first, second = np.array_split(np.arange(n_rows), 2)
    return [Fold(0, first, second), Fold(1, second, first)]


def first_fit(learner, data, budget=None, **params):
    """Trained on the first half of the rows, and held out from the second."""
    [[fit]] = learner.fit(data, halves(data.n_rows)[:1], [params], budget or Budget())
    return fit


def proba(learner, output):
    return softmax(to_host(output)) if learner.returns_scores else to_host(output)
