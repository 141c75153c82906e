"""The public functions, which need only the base clusterings' labels."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from mc3_gpu._device import array_namespace, to_device
from mc3_gpu._tables.validation import check_count
from mc3_gpu.cluster._members import BaseClusterings, read_members
from mc3_gpu.cluster._methods import (
    check_enough_distinct,
    check_matrix_fits,
    compute_coassociation,
    cut_average_linkage,
    partition_graph,
)
from mc3_gpu.cluster._weights import (
    compute_cluster_weights,
    compute_eci,
    compute_uncertainty,
    count_cluster_sizes,
)

METHODS = ("lwea", "lwgp", "eac")


def cluster_reliability(members: Any, theta: float = 0.4, *, device: str = "auto") -> pd.DataFrame:
    """Compute the uncertainty and the ensemble-driven cluster index (ECI) of each base cluster.

    Parameters
    ----------
    members : array or DataFrame of shape (rows, clusterings)
        As in `consensus_labels`.
    theta : float, default 0.4
        As in `consensus_labels`.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.

    Returns
    -------
    DataFrame
        A row for each cluster: `member` (its column in `members`), `label`, `size`, `uncertainty`
        and `eci`. The uncertainty H is the entropy in bits of how a clustering divides the cluster,
        summed over all M of them, and the ECI is `exp(-H / (theta * M))`.

    Examples
    --------
    >>> from mc3_gpu.cluster import cluster_reliability
    >>> members = [[0, 0, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> cluster_reliability(members)["eci"].round(2).tolist()
    [0.47, 1.0, 0.47, 1.0, 1.0, 0.22]
    """
    _check_positive("theta", theta)
    ensemble = read_members(members, device)
    entropy = compute_uncertainty(ensemble)
    return pd.DataFrame(
        {
            "member": [ensemble.names[owner] for owner in ensemble.owners],
            "label": [label for labels in ensemble.labels for label in labels.tolist()],
            "size": count_cluster_sizes(ensemble),
            "uncertainty": entropy,
            "eci": compute_eci(entropy, ensemble.n_members, theta),
        }
    )


def coassociation_matrix(
    members: Any, theta: float = 0.4, *, max_memory_gib: float = 4.0, device: str = "auto"
) -> NDArray[np.floating[Any]]:
    """Compute the locally weighted co-association (LWCA) matrix, a similarity between rows.

    Parameters
    ----------
    members : array or DataFrame of shape (rows, clusterings)
        As in `consensus_labels`.
    theta : float, default 0.4
        As in `consensus_labels`. `np.inf` weighs all clusters alike, for the unweighted one.
    max_memory_gib : float, default 4.0
        A larger matrix raises `MemoryError` before it is built.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.

    Returns
    -------
    array of shape (rows, rows)
        The summed ECI of the clusters that hold both rows, over the number of clusterings; 1 on
        the diagonal. CuPy if `members` is.

    Examples
    --------
    >>> from mc3_gpu.cluster import coassociation_matrix
    >>> members = [[0, 0, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> coassociation_matrix(members, theta=float("inf"))[0].round(2)
    array([1.  , 1.  , 0.67, 0.  , 0.  ])
    """
    _check_positive("theta", theta)
    _check_positive("max_memory_gib", max_memory_gib)
    ensemble = read_members(members, device)
    check_matrix_fits(ensemble.n_rows, "rows", max_memory_gib)
    matrix = compute_coassociation(ensemble, compute_cluster_weights(ensemble, theta))
    np.fill_diagonal(matrix, 1)
    return to_device(matrix, array_namespace(members))


def consensus_labels(
    members: Any,
    n_clusters: int,
    method: str = "lwea",
    theta: float = 0.4,
    *,
    max_memory_gib: float = 4.0,
    device: str = "auto",
    random_state: Any = None,
) -> NDArray[np.integer[Any]]:
    """Combine several clusterings of the same rows into one.

    Parameters
    ----------
    members : array or DataFrame of shape (rows, clusterings)
        One clustering a column, with labels of any type. A label of -1, or a missing one, means
        that this clustering says nothing about the row: such rows do not form a cluster.
    n_clusters : int
        The number of clusters to find. "lwgp" finds no more than there are base clusters.
    method : "lwea", "lwgp" or "eac", default "lwea"
        "lwea" is average linkage on `coassociation_matrix`, and takes 8 bytes times the square of
        the number of distinct rows in `members`. "lwgp" is a spectral cut of the graph between
        rows and clusters, and is linear in the rows. "eac" is "lwea" with all clusters weighted
        alike, as a baseline.
    theta : float, default 0.4
        The smaller it is, the less an uncertain cluster counts; the method's authors advise 0.2 to
        1. "eac" ignores it.
    max_memory_gib : float, default 4.0
        "lwea" and "eac" raise `MemoryError` at once if their matrix would be larger than this, or
        than the free memory. The default holds about 23,000 distinct rows.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.
    random_state : int, RandomState or None, default None
        Seeds "lwgp". The other methods draw nothing.

    Returns
    -------
    array of shape (rows,)
        Clusters numbered from the largest down; -1 for a row that no clustering has clustered.
        CuPy if `members` is.

    Examples
    --------
    >>> from mc3_gpu.cluster import consensus_labels
    >>> members = [[0, 0, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> consensus_labels(members, 2).tolist()
    [0, 0, 0, 1, 1]
    """
    check_settings(n_clusters, method, theta, max_memory_gib)
    rng = check_random_state(random_state)
    ensemble = read_members(members, device)
    labels, _ = combine_clusterings(ensemble, n_clusters, method, theta, max_memory_gib, rng)
    return to_device(labels, array_namespace(members))


def check_settings(n_clusters: int, method: str, theta: float, max_memory_gib: float) -> None:
    """Raise ValueError, naming the parameter, if a setting of the consensus is invalid."""
    check_count("n_clusters", n_clusters, 1)
    if method not in METHODS:
        raise ValueError(f"method={method!r} is unknown. Use one of {METHODS}.")
    _check_positive("theta", theta)
    _check_positive("max_memory_gib", max_memory_gib)


def _check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not float(value) > 0:
        advice = "Values from 0.2 to 1 suit." if name == "theta" else "Pass a number of GiB."
        raise ValueError(f"{name}={value!r} is not a positive number. {advice}")


def combine_clusterings(
    members: BaseClusterings,
    n_clusters: int,
    method: str,
    theta: float,
    max_memory_gib: float,
    rng: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the consensus labels (rows,) and each base cluster's weight, as host arrays."""
    clustered = members.find_clustered_rows()
    if not clustered.all():
        members = members.take(np.flatnonzero(clustered))
    if method == "lwgp":
        eci = compute_cluster_weights(members, theta)
        found = partition_graph(members, eci, n_clusters, rng)
    else:
        distinct, groups = members.deduplicate()
        check_enough_distinct(distinct.n_rows, n_clusters)
        check_matrix_fits(distinct.n_rows, "distinct label vectors", max_memory_gib)
        eci = compute_cluster_weights(members, theta if method == "lwea" else np.inf)
        similarity = compute_coassociation(distinct, eci)
        found = cut_average_linkage(similarity, np.bincount(groups), n_clusters)[groups]
    labels = np.full(len(clustered), -1, np.int32)
    labels[clustered] = np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]
    return labels, eci
