"""The cuML stand-in's estimators: scikit-learn on NumPy arrays, with cuML's names and limits."""

import math
import warnings

import numpy as np
from scipy.special import expit
from sklearn import cluster, ensemble, linear_model, naive_bayes, neighbors, svm
from sklearn.exceptions import ConvergenceWarning


def _count_classes(y):
    assert y.dtype == np.int32 and np.bincount(y).all(), "labels must be int32, and 0..k-1"
    return y.max() + 1


class _Linear:
    def fit(self, X, y, sample_weight=None):
        assert _count_classes(y) > 1
        self._reference.fit(X.astype(np.float64), y, sample_weight)
        self.coef_ = np.asfortranarray(self._reference.coef_, np.float32)
        self.intercept_ = self._reference.intercept_.astype(np.float32)


class LogisticRegression(_Linear):
    def __init__(self, *, C=1.0):
        self._reference = linear_model.LogisticRegression(C=C, max_iter=1000)


class LinearSVC(_Linear):
    def __init__(self, *, C=1.0):
        # cuML's gradient of the squared hinge lacks the factor 2, and its intercept is free.
        self._reference = svm.LinearSVC(C=C / 2, intercept_scaling=10, dual=False)


class Ridge:
    def __init__(self, *, alpha=1.0):
        self._reference = linear_model.Ridge(alpha)

    def fit(self, X, y, sample_weight=None):
        assert y.dtype == np.float32 and y.ndim == 1
        if len(X) < 2:
            raise ValueError("a minimum of 2 samples is required")
        self._reference.fit(X.astype(np.float64), y, sample_weight)
        self.coef_ = self._reference.coef_.astype(np.float32)
        self.intercept_ = np.float32(self._reference.intercept_)  # a scalar on the host


class MBSGDClassifier:
    """cuML's update rule, so that the engine's step sizes are put to the test."""

    def __init__(
        self, *, loss, alpha, fit_intercept, shuffle, batch_size, epochs, tol, learning_rate,
        eta0, power_t,
    ):  # fmt: skip
        assert loss == "log" and not fit_intercept, "cuML's scores would not be logits"
        assert not shuffle, "cuML's shuffle takes no seed"
        assert (learning_rate, tol) == ("invscaling", 0), "the stand-in has no other schedule"
        if alpha <= 0 or eta0 <= 0:
            raise ValueError("alpha and eta0 must be positive")
        self._settings = alpha, batch_size, epochs, eta0, power_t

    def fit(self, X, y):
        if _count_classes(y) > 2:
            raise ValueError("MBSGDClassifier takes two classes only")
        alpha, batch_size, epochs, eta0, power_t = self._settings
        self.coef_, y = np.zeros(X.shape[1], np.float32), y.astype(np.float32)
        for step, first in enumerate(list(range(0, len(X), batch_size)) * epochs, start=1):
            rows = slice(first, first + batch_size)
            errors = expit(X[rows] @ self.coef_) - y[rows]
            gradient = errors @ X[rows] / len(errors) + 2 * alpha * self.coef_
            self.coef_ -= eta0 / step**power_t * gradient


class GaussianNB:
    def __init__(self, *, var_smoothing=1e-9):
        self._reference = naive_bayes.GaussianNB(var_smoothing=var_smoothing)

    def fit(self, X, y, sample_weight=None):
        _count_classes(y)
        self._reference.fit(X, y, sample_weight)
        self.theta_ = self._reference.theta_.astype(np.float64)
        self.sigma_ = self._reference.var_.astype(np.float64)
        self.class_prior_ = self._reference.class_prior_.astype(np.float32)


class NearestNeighbors:
    def __init__(self, *, n_neighbors=5, algorithm="auto"):
        assert algorithm == "brute", "a ball cover limits the number of neighbours"
        self._reference = neighbors.NearestNeighbors(n_neighbors=n_neighbors, algorithm=algorithm)

    def fit(self, X):
        self._reference.fit(X)

    def kneighbors(self, X, return_distance=True):
        assert not return_distance, "cuML's small distances are lost to rounding"
        return self._reference.kneighbors(X, return_distance=False)


class _Forest:
    def __init__(
        self, *, max_depth, random_state, n_estimators=100, bootstrap=True, max_features="sqrt",
        min_samples_leaf=1, n_bins=128,
    ):  # fmt: skip
        assert random_state is not None, "cuML takes None as the seed 0"
        self._n_bins = n_bins
        self._reference = getattr(ensemble, type(self).__name__)(
            n_estimators,
            bootstrap=bootstrap,
            max_depth=max_depth,
            max_features=max_features,
            min_samples_leaf=min_samples_leaf,
            random_state=random_state,
        )

    def fit(self, X, y, sample_weight=None):
        reference, n_classes = self._reference, self._count_outputs(y)
        if sample_weight is not None and self.version < (26, 8):
            raise TypeError("fit() takes no sample_weight")
        if not isinstance(reference.max_depth, int) and (
            reference.max_depth or self.version < (26, 8)
        ):
            raise TypeError("max_depth must be a Python int")
        if isinstance(reference.max_features, int) and reference.max_features > X.shape[1]:
            raise RuntimeError("max_features must not exceed the columns")
        if not isinstance(reference.min_samples_leaf, int):
            reference.min_samples_leaf = math.ceil(reference.min_samples_leaf * len(X))
        if self._n_bins > len(X):
            warnings.warn("n_bins exceeds the number of rows", stacklevel=1)
        if self.version < (26, 10) and 4 * min(self._n_bins, len(X)) * (n_classes + 1) > 48 * 1024:
            raise RuntimeError("a node's histogram does not fit into shared memory")
        reference.fit(X, y, sample_weight)

    def as_treelite(self):
        import treelite

        return treelite.sklearn.import_model(self._reference)


class RandomForestClassifier(_Forest):
    _count_outputs = staticmethod(_count_classes)

    def predict_proba(self, X):
        return self._reference.predict_proba(X).astype(np.float32)


class RandomForestRegressor(_Forest):
    def _count_outputs(self, y):
        assert y.dtype == np.float32 and y.ndim == 1
        return 1

    def predict(self, X):
        return self._reference.predict(X).astype(np.float32)


class KMeans:
    def __init__(self, *, n_clusters, n_init, max_iter, random_state):
        self._reference = cluster.KMeans(
            n_clusters, n_init=n_init, max_iter=max_iter, random_state=random_state
        )

    def fit(self, X):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            self.labels_ = self._reference.fit_predict(X)


BY_MODULE = {
    "cluster": [KMeans],
    "ensemble": [RandomForestClassifier, RandomForestRegressor],
    "linear_model": [LogisticRegression, MBSGDClassifier, Ridge],
    "naive_bayes": [GaussianNB],
    "neighbors": [NearestNeighbors],
    "svm": [LinearSVC],
}
