"""The public functions, which need only the base clusterings' labels."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from mc3_gpu._device import Array, array_namespace, to_device
from mc3_gpu.cluster._accumulation import (
    average_linkage,
    check_matrix_fits,
    check_memory_limit,
    coassociation,
)
from mc3_gpu.cluster._members import Members, read_members
from mc3_gpu.cluster._partition import check_enough_distinct, partition
from mc3_gpu.cluster._weights import (
    check_theta,
    cluster_index,
    cluster_sizes,
    cluster_weights,
    uncertainty,
)

METHODS = ("lwea", "lwgp", "eac")


def cluster_reliability(members: Any, theta: float = 0.4, *, device: str = "auto") -> pd.DataFrame:
    """The uncertainty and the ensemble-driven cluster index (ECI) of every base cluster.

    Parameters are those of `consensus_labels`.

    Returns
    -------
    DataFrame with a row for each cluster
        `member` (its column in `members`), `label`, `size`, `uncertainty` (H: the entropy in
        bits of how the clusterings divide it, summed over all M) and `eci`, exp(-H / (theta M)).
    """
    check_theta(theta)
    ensemble = read_members(members, device)
    entropy = uncertainty(ensemble)
    return pd.DataFrame(
        {
            "member": [ensemble.names[owner] for owner in ensemble.owners],
            "label": [label for labels in ensemble.labels for label in labels.tolist()],
            "size": cluster_sizes(ensemble),
            "uncertainty": entropy,
            "eci": cluster_index(entropy, ensemble.n_members, theta),
        }
    )


def coassociation_matrix(
    members: Any, theta: float = 0.4, *, max_memory_gib: float = 4.0, device: str = "auto"
) -> Array:
    """The locally weighted co-association (LWCA) matrix.

    Parameters are those of `consensus_labels`. `theta=np.inf` gives every cluster the weight 1,
    and so the plain co-association matrix.

    Returns
    -------
    array of shape (n_rows, n_rows), CuPy if `members` is
        The summed ECI of the clusters that hold both rows, divided by M; 1 on the diagonal.
    """
    check_theta(theta)
    check_memory_limit(max_memory_gib)
    ensemble = read_members(members, device)
    check_matrix_fits(ensemble.n_rows, "rows", max_memory_gib)
    matrix = coassociation(ensemble, cluster_weights(ensemble, theta))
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
) -> Array:
    """Combine several clusterings of the same rows into one.

    Parameters
    ----------
    members : array or DataFrame of shape (n_rows, M)
        One clustering a column, with labels of any type. A label of -1, or a missing one, means
        that this clustering says nothing about the row: such rows do not form a cluster.
    n_clusters : int
    method : {"lwea", "lwgp", "eac"}
        Locally weighted evidence accumulation (quadratic in the distinct label vectors), locally
        weighted graph partitioning (linear in the rows), or plain evidence accumulation.
    theta : float
        The smaller it is, the less an uncertain cluster counts. "eac" ignores it.
    max_memory_gib : float
        "lwea" and "eac" raise MemoryError at once if their matrix would be larger.
    device : {"auto", "cpu", "cuda"}
    random_state : int, RandomState or None
        Seeds "lwgp". The other methods draw nothing.

    Returns
    -------
    int32 array of shape (n_rows,), CuPy if `members` is
        Clusters numbered from the largest down; -1 for a row that no clustering has clustered.
    """
    check_settings(n_clusters, method, theta, max_memory_gib)
    rng = check_random_state(random_state)
    ensemble = read_members(members, device)
    labels, _ = combine(ensemble, n_clusters, method, theta, max_memory_gib, rng)
    return to_device(labels, array_namespace(members))


def check_settings(n_clusters: int, method: str, theta: float, max_memory_gib: float) -> None:
    if not isinstance(n_clusters, Integral) or n_clusters < 1:
        raise ValueError(f"n_clusters={n_clusters!r} is not a whole number of at least 1.")
    if method not in METHODS:
        raise ValueError(f"method={method!r} is unknown. Use one of {METHODS}.")
    check_theta(theta)
    check_memory_limit(max_memory_gib)


def combine(
    members: Members,
    n_clusters: int,
    method: str,
    theta: float,
    max_memory_gib: float,
    rng: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Host consensus labels, and the cluster weights behind them."""
    clustered = members.clustered()
    if not clustered.all():
        members = members.take(np.flatnonzero(clustered))
    if method == "lwgp":
        eci = cluster_weights(members, theta)
        found = partition(members, eci, n_clusters, rng)
    else:
        distinct, groups = members.distinct()
        check_enough_distinct(distinct.n_rows, n_clusters)
        check_matrix_fits(distinct.n_rows, "distinct label vectors", max_memory_gib)
        eci = cluster_weights(members, theta if method == "lwea" else np.inf)
        similarity = coassociation(distinct, eci)
        found = average_linkage(similarity, np.bincount(groups), n_clusters)[groups]
    labels = np.full(len(clustered), -1, np.int32)
    labels[clustered] = np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]
    return labels, eci
