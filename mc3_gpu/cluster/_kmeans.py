"""One k-means run, by scikit-learn on the host, and by cuML or CuPy alone on a GPU."""

from __future__ import annotations

import numpy as np
from sklearn.cluster import KMeans

from mc3_gpu._device import Array, array_namespace, bin_sums, is_device_array, row_chunks, to_device
from mc3_gpu._utils.warn import ignore_warnings

MAX_ITER = 100


def fit_kmeans(X: Array, n_clusters: int, seed: int) -> Array:
    """Return k-means centres (n_clusters, columns), on the device of `X`. Some may be unused."""
    if not is_device_array(X):
        with ignore_warnings():  # of too few distinct rows
            kmeans = KMeans(n_clusters, n_init=1, max_iter=MAX_ITER, random_state=seed)
            return kmeans.fit(X).cluster_centers_

    from mc3_gpu._learners.cuml_engine import cuml_problem, kmeans_labels

    if cuml_problem() is None:
        labels = kmeans_labels(X, n_clusters, seed)
    else:
        labels = run_lloyd(X, kmeans_plus_plus(X, n_clusters, np.random.default_rng(seed)))
    return _compute_means(X, labels, X[:n_clusters])


def kmeans_plus_plus(X: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """Choose `n_clusters` rows of `X` as initial centres, by k-means++."""
    xp = array_namespace(X)
    picked = [int(rng.integers(len(X)))]
    distances = xp.full(len(X), np.inf)
    for _ in range(n_clusters - 1):
        for rows in row_chunks(xp, len(X), 8 * X.shape[1]):
            to_newest = ((X[rows] - X[picked[-1]]) ** 2).sum(axis=1)
            distances[rows] = xp.minimum(distances[rows], to_newest)
        cumulative = xp.cumsum(distances)
        picked.append(int((cumulative < cumulative[-1] * rng.random()).sum()))
    return X[to_device(np.array(picked), xp)]


def run_lloyd(X: Array, centres: Array) -> Array:
    """Return the labels of Lloyd's algorithm from `centres`, after at most `MAX_ITER` rounds."""
    labels = assign_to_centres(X, centres)
    for _ in range(MAX_ITER - 1):
        centres = _compute_means(X, labels, centres)
        previous, labels = labels, assign_to_centres(X, centres)
        if bool((labels == previous).all()):
            break
    return labels


def assign_to_centres(X: Array, centres: Array) -> Array:
    """Return the position of the nearest centre for each row of `X`."""
    xp = array_namespace(X)
    labels, half_norms = xp.empty(len(X), np.int32), (centres * centres).sum(axis=1) / 2
    for rows in row_chunks(xp, len(X), 8 * len(centres)):
        labels[rows] = (X[rows] @ centres.T - half_norms).argmax(axis=1).astype(np.int32)
    return labels


def _compute_means(X: Array, labels: Array, centres: Array) -> Array:
    """Return the mean of each cluster's rows. An empty cluster keeps its row of `centres`."""
    xp = array_namespace(X)
    numbers, sums = xp.arange(len(centres))[:, None], xp.zeros(centres.shape)
    for rows in row_chunks(xp, len(X), 8 * len(centres)):
        # A product, unlike atomic adds, sums in the same order on every run.
        sums += (labels[rows] == numbers).astype(X.dtype) @ X[rows]
    counts = bin_sums(labels, len(centres))[:, None]
    return xp.where(counts > 0, sums / xp.maximum(counts, 1), centres).astype(X.dtype)
