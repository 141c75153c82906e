"""A small regression table, and helpers that fit a learner on it."""

import numpy as np

from mc3_gpu._device import to_device, to_host
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._tables.features.features import Features, TypedColumns
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Numbers

SCORINGS = {"squared": "neg_mean_squared_error", "absolute": "neg_mean_absolute_error"}
QUICK = {
    "mlp": {"hidden_layer_sizes": (16, 16), "max_iter": 12},
    "kernel": {"n_components": 60},
    "boosting": {"max_iter": 40, "learning_rate": 0.3, "max_leaf_nodes": 6},
    "forest": {"n_estimators": 8},
    "extra_trees": {"n_estimators": 8},
}


def make_table(n_rows=600):
    """Return X, y and the signal. The noise has the mean 1 and the median log(2)."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    signal = 50 + 3 * X[:, 0] - 2 * X[:, 1] + np.abs(X[:, 2])
    return X, signal + rng.exponential(size=n_rows), signal


def make_set(X, values, loss="squared", weights=None, initial=None, xp=np):
    """Return a training set. `initial` is a previous level's prediction, in the unit of values."""
    weights = None if weights is None else (weights / weights.mean()).astype(np.float32)
    target = Numbers.fit(values.astype(np.float64), weights, SCORINGS[loss])
    scores = None if initial is None else to_device(target.encode(initial)[:, None], xp)
    X = to_device(X, xp)
    features = Features(X, X, (0,) * X.shape[1], initial_scores=scores, typed=TypedColumns())
    return TrainingSet(features, target.encode(values), target, weights)


def split(data):
    """Return the fold that trains on the first two thirds of the rows."""
    return Fold(0, *np.split(np.arange(data.n_rows), [2 * data.n_rows // 3]))


def fit_once(learner, data, engine="auto", budget=None, **params):
    """Fit a learner, or the built-in one of this name, on `split(data)`."""
    if isinstance(learner, str):
        device = "cpu" if data.xp is np else "cuda"
        learner = resolve_learner(learner, engine, device, [params], data.target)
    grid = [QUICK.get(learner.name, {}) | params]
    [[fit]] = learner.fit(data, [split(data)], grid, budget or Budget())
    return fit


def decode(data, output):
    """Return a model's output (n, 1) as numbers (n,) in the unit of the values."""
    assert output.shape[1:] == (1,) and output.dtype == np.float32
    return data.target.decode_labels(to_host(output))[:, 0]
