import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

from mc3_gpu.cluster import (
    _methods,
    _weights,
    cluster_reliability,
    coassociation_matrix,
    consensus_labels,
)

METHODS = ["lwea", "lwgp", "eac"]
# The worked example of Huang, Wang and Lai (2018).
EXAMPLE = np.column_stack(
    [
        [0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 2, 0, 2, 2, 2, 2],
        [0, 0, 0, 0, 1, 1, 0, 1, 2, 2, 2, 2, 2, 2, 2, 2],
        [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 2],
    ]
)


def ensemble(seed, n_rows=300, n_members=8, noise=0.0, spread=1.5):
    """Nearest-centre clusterings of four blobs, which repeat label vectors as k-means does."""
    rng = np.random.default_rng(seed)
    X, _ = make_blobs(n_rows, centers=[[0, 0], [0, 6], [6, 0], [7, 7]], cluster_std=spread,
                      random_state=seed)  # fmt: skip
    sizes = rng.integers(6, 16, n_members)
    members = np.column_stack([pairwise_distances_argmin(X, rng.permutation(X)[:k]) for k in sizes])
    return np.where(rng.random(members.shape) < noise, -1, members)


def reference_weights(members, theta=0.4):
    """The (n, K) incidence matrix, and each cluster's entropy and ECI, from the definitions."""
    clusters = [column == label for column in members.T for label in np.unique(column[column >= 0])]
    H = np.array(
        [
            sum(entropy(np.bincount(c[inside & (c >= 0)]), base=2) for c in members.T)
            for inside in clusters
        ]
    )
    return np.array(clusters, float).T, H, np.exp(-H / (theta * members.shape[1]))


def reference_matrix(members):
    B, _, eci = reference_weights(members)
    A = (B * eci) @ B.T / members.shape[1]
    np.fill_diagonal(A, 1)
    return A


def groups(labels):
    return sorted((np.flatnonzero(labels == k) + 1).tolist() for k in np.unique(labels))


def test_worked_example_uncertainty_and_index():
    table = cluster_reliability(EXAMPLE, theta=0.5)
    published = [2.5613, 0, 0.7219, 0.9710, 0.9183, 1.9544, 1.8483, 1.4439, 0]
    assert_allclose(table["uncertainty"], published, atol=1e-4)
    assert_allclose(table["eci"], np.exp(-np.array(published) / 1.5), atol=1e-4)
    assert table["size"].tolist() == [8, 3, 5, 5, 3, 8, 7, 5, 4]
    assert_allclose(cluster_reliability(EXAMPLE)["eci"][:3], [0.1183, 1, 0.5479], atol=1e-4)


def test_worked_example_matrix_and_consensus():
    A = coassociation_matrix(EXAMPLE)
    assert_allclose([A[0, 1], A[0, 2], A[12, 13], A[4, 4]], [0.2593, 0.2199, 0.5814, 1], atol=1e-4)
    lwea = consensus_labels(EXAMPLE, 3, "lwea")
    assert groups(lwea) == [[1, 2, 3, 4, 7], [5, 6, 8], list(range(9, 17))]
    assert np.bincount(lwea).tolist() == [8, 5, 3]
    lwgp = consensus_labels(EXAMPLE, 3, "lwgp", random_state=0)
    assert groups(lwgp) == [[1, 2, 3, 4, 7], [5, 6, 8, 9, 10, 12], [11, 13, 14, 15, 16]]


@pytest.mark.parametrize("dense_cells", [_weights.DENSE_CELLS, 0])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_weights_and_matrix_follow_the_definitions(noise, dense_cells, monkeypatch):
    monkeypatch.setattr(_weights, "DENSE_CELLS", dense_cells)
    monkeypatch.setattr("mc3_gpu._device.memory.HOST_CHUNK_BYTES", 1000)
    members = ensemble(0, n_rows=700, n_members=4, noise=noise)
    assert_allclose(cluster_reliability(members)["uncertainty"], reference_weights(members)[1])
    assert_allclose(coassociation_matrix(members), reference_matrix(members))


def test_infinite_theta_is_unweighted_evidence_accumulation():
    members = ensemble(1)
    shared = (members[:, None] == members[None]).mean(axis=2)
    assert_allclose(coassociation_matrix(members, np.inf), shared)
    assert_array_equal(
        consensus_labels(members, 9, "eac"), consensus_labels(members, 9, theta=np.inf)
    )
    assert (
        adjusted_rand_score(consensus_labels(members, 9, "eac"), consensus_labels(members, 9)) < 1
    )


@pytest.mark.parametrize("seed", range(8))
def test_lwea_equals_scipy_on_the_full_matrix(seed):
    members = ensemble(seed, noise=0.02 * (seed % 2))
    assert len(np.unique(members, axis=0)) < 0.7 * len(members)
    tree = linkage(squareform(1 - reference_matrix(members), checks=False), "average")
    for k in (2, 4, 7):
        assert groups(consensus_labels(members, k)) == groups(fcluster(tree, k, "maxclust"))


@pytest.mark.parametrize("dense_side", [_methods.DENSE_EIGEN_SIDE, 0])
@pytest.mark.parametrize("seed", range(3))
def test_lwgp_equals_the_direct_transfer_cut(seed, dense_side, monkeypatch):
    monkeypatch.setattr(_methods, "DENSE_EIGEN_SIDE", dense_side)
    members = ensemble(seed, noise=0.1 * (seed % 2))
    incidence, _, eci = reference_weights(members)
    B = incidence * eci
    P = B / B.sum(axis=1, keepdims=True)
    W = B.T @ P
    scale = W.sum(axis=1) ** -0.5
    points = P * scale @ np.linalg.eigh(W * np.outer(scale, scale))[1][:, -4:]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    expected = KMeans(4, n_init=10, random_state=0).fit_predict(points)
    assert groups(consensus_labels(members, 4, "lwgp", random_state=0)) == groups(expected)


@pytest.mark.parametrize("method", METHODS)
def test_separate_groups_are_found_and_never_split_first(method, monkeypatch):
    monkeypatch.setattr(_methods, "DENSE_EIGEN_SIDE", 0)
    truth = np.repeat(np.arange(6), 40)
    members = 2 * truth[:, None] + np.random.default_rng(0).integers(2, size=(240, 6))
    assert groups(consensus_labels(members, 6, method, random_state=0)) == groups(truth)
    for k in (1, 3, 8):
        table = pd.crosstab(truth, consensus_labels(members, k, method, random_state=0))
        assert table.shape[1] == k
        assert (table > 0).to_numpy().sum() == max(k, 6)


def test_lwgp_sample_keeps_a_tiny_cluster_in_linear_memory(monkeypatch):
    monkeypatch.setattr(_methods, "KMEANS_ROWS", 300)
    truth = np.repeat(np.arange(3), [30_000, 20_000, 6])
    members = 3 * truth[:, None] + np.random.default_rng(0).integers(3, size=(len(truth), 10))
    tracemalloc.start()
    labels = consensus_labels(members, 3, "lwgp", device="cpu", random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(labels, truth)
    assert peak < len(truth) ** 2 / 10


@pytest.mark.parametrize("method", METHODS)
def test_labels_of_any_type(method):
    members = ensemble(2, n_members=4, noise=0.05)
    frame = pd.DataFrame(
        {
            "text": [None if v < 0 else f"c{v:02}" for v in members[:, 0]],
            "float": np.where(members[:, 1] < 0, np.nan, members[:, 1] / 2),
            "category": pd.Categorical(members[:, 2]),
            "huge": np.where(members[:, 3] < 0, -1, members[:, 3] * 10**15 - 7),
        }
    )
    expected = consensus_labels(members, 4, method, random_state=0)
    mixed = pd.DataFrame(members).map(lambda v: (v, "odd") if v > 0 and v % 2 else v)
    for same in (frame, mixed, frame.to_numpy().tolist(), members.astype(str)):
        assert groups(consensus_labels(same, 4, method, random_state=0)) == groups(expected)
    assert cluster_reliability(frame).loc[0, ["member", "label"]].tolist() == ["text", "c00"]


@pytest.mark.parametrize("method", METHODS)
def test_noise_is_no_cluster(method):
    members = np.vstack([EXAMPLE, np.full((30, 3), -1)])
    labels = consensus_labels(members, 3, method, random_state=0)
    assert_array_equal(labels[:16], consensus_labels(EXAMPLE, 3, method, random_state=0))
    assert (labels[16:] == -1).all()
    assert coassociation_matrix(members)[20, 21] == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("theta", [1e-9, 0.4])
def test_unanimous_or_single_clusterings_come_back(method, theta):
    truth = EXAMPLE[:, :1]
    for members in (truth, np.hstack([truth, 5 - truth, np.full((16, 1), -1)])):
        assert groups(consensus_labels(members, 3, method, theta)) == groups(truth[:, 0])
    assert len(groups(consensus_labels(ensemble(0), 4, method, theta, random_state=0))) == 4


def test_lwea_refuses_a_matrix_past_the_limit():
    members = np.random.default_rng(0).integers(30, size=(40_000, 5))
    with pytest.raises(MemoryError, match=r'distinct label vectors needs 11\.9 GiB.*"lwgp"'):
        consensus_labels(members, 5, device="cpu")
    with pytest.raises(MemoryError, match="raise max_memory_gib"):
        coassociation_matrix(members[:1000], max_memory_gib=0.001)
    many = np.tile(EXAMPLE, (5000, 1))
    assert_array_equal(consensus_labels(many, 3, device="cpu")[:16], consensus_labels(EXAMPLE, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"members": EXAMPLE[:, 0]}, "column_stack"),
        ({"members": [[0, 1], [0]]}, "equal length"),
        ({"members": ensemble(0).T}, "transposed"),
        ({"members": np.full((5, 2), -1)}, "no cluster"),
        ({"n_clusters": 0}, "n_clusters=0"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": 8}, "only 7 groups"),
        ({"n_clusters": 8, "method": "lwgp"}, "only 7 groups"),
        ({"n_clusters": 10, "method": "lwgp"}, "the 9 base clusters"),
        ({"method": "cspa"}, "unknown"),
        ({"theta": 0}, "positive"),
        ({"theta": np.nan}, "positive"),
        ({"max_memory_gib": "1GB"}, "number of GiB"),
        ({"device": "tpu"}, "unknown"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        consensus_labels(**{"members": EXAMPLE, "n_clusters": 3} | arguments)


@pytest.mark.parametrize("dense_cells", [_weights.DENSE_CELLS, 0])
def test_gpu_equals_cpu(cupy, dense_cells, monkeypatch):
    monkeypatch.setattr(_weights, "DENSE_CELLS", dense_cells)
    monkeypatch.setattr(_methods, "KMEANS_ROWS", 100)
    members = ensemble(3, n_rows=131, n_members=4, noise=0.1)
    members[5] = -1
    resident = cupy.asarray(members)
    assert_allclose(coassociation_matrix(resident).get(), reference_matrix(members))
    pd.testing.assert_frame_equal(cluster_reliability(resident), cluster_reliability(members))
    for method in METHODS:
        expected = consensus_labels(members, 4, method, device="cpu", random_state=0)
        assert_array_equal(consensus_labels(resident, 4, method, random_state=0).get(), expected)
        sent = consensus_labels(members, 4, method, device="cuda", random_state=0)
        assert_array_equal(sent, expected)
