"""Locally weighted ensemble clustering (Huang, Wang and Lai, 2018)."""

from mc3_gpu.cluster._consensus import cluster_reliability, coassociation_matrix, consensus_labels
from mc3_gpu.cluster._estimator import LocallyWeightedClustering

__all__ = [
    "LocallyWeightedClustering",
    "cluster_reliability",
    "coassociation_matrix",
    "consensus_labels",
]
