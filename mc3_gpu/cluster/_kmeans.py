"""One k-means run, by scikit-learn on the host, and by cuML or CuPy alone on a GPU."""

from __future__ import annotations

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from mc3_gpu._device import Array, array_namespace, bin_sums, is_device_array, row_chunks, to_device

MAX_ITER = 100


def base_clustering(X: Array, n_clusters: int, seed: int) -> Array:
    """Labels beside `X`. There are fewer clusters than asked if too few rows differ."""
    if not is_device_array(X):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Number of distinct clusters", ConvergenceWarning)
            return KMeans(n_clusters, n_init=1, max_iter=MAX_ITER, random_state=seed).fit_predict(X)

    from mc3_gpu._learners.cuml_engine import cuml_problem, kmeans_labels

    if cuml_problem() is None:
        return kmeans_labels(X, n_clusters, seed)
    return lloyd(X, spread_centres(X, n_clusters, np.random.default_rng(seed)))


def spread_centres(X: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """k-means++ starting centres."""
    xp = array_namespace(X)
    picked = [int(rng.integers(len(X)))]
    gap = xp.full(len(X), np.inf)
    for _ in range(n_clusters - 1):
        for rows in row_chunks(xp, len(X), 8 * X.shape[1]):
            gap[rows] = xp.minimum(gap[rows], ((X[rows] - X[picked[-1]]) ** 2).sum(axis=1))
        reach = xp.cumsum(gap)
        picked.append(int((reach < reach[-1] * rng.random()).sum()))
    return X[to_device(np.array(picked), xp)]


def lloyd(X: Array, centres: Array) -> Array:
    """Lloyd's iterations until no label changes. An emptied cluster keeps its centre."""
    xp = array_namespace(X)
    numbers = xp.arange(len(centres))[:, None]
    labels = xp.full(len(X), -1, dtype=np.int32)
    for _ in range(MAX_ITER):
        previous = labels.copy()
        sums = xp.zeros(centres.shape)
        half_norms = (centres * centres).sum(axis=1) / 2
        for rows in row_chunks(xp, len(X), 16 * len(centres)):
            labels[rows] = (X[rows] @ centres.T - half_norms).argmax(axis=1).astype(np.int32)
            # A product, unlike atomic adds, sums in the same order on every run.
            sums += (labels[rows] == numbers).astype(X.dtype) @ X[rows]
        if bool((labels == previous).all()):
            break
        counts = bin_sums(labels, len(centres))[:, None]
        centres = xp.where(counts > 0, sums / xp.maximum(counts, 1), centres).astype(X.dtype)
    return labels
