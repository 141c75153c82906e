"""Locally weighted ensemble clustering (Huang, Wang and Lai, 2018)."""

from typing import Any

from mc3_gpu.cluster._consensus import cluster_reliability, coassociation_matrix, consensus_labels
from mc3_gpu.cluster._estimator import BaseClustering

__all__ = [
    "LocallyWeightedClustering",
    "cluster_reliability",
    "coassociation_matrix",
    "consensus_labels",
]


class LocallyWeightedClustering(BaseClustering):
    """The locally weighted consensus of k-means runs with random numbers of clusters.

    A base cluster that the other runs tear apart counts for less than one that they keep whole.
    The table may hold categories, gaps and text, which counts by its topics.

    Parameters
    ----------
    n_clusters : int, default 8
        The number of clusters to find.
    method : "lwgp", "lwea" or "eac", default "lwgp"
        As in `consensus_labels`. The default is the one that takes any number of rows.
    n_members : int, default 20
        The number of k-means runs.
    member_clusters : (int, int) or None, default None
        The range, both ends included, that each run draws its number of clusters from. None is
        from `n_clusters` to the square root of the rows (at most 150), or to twice `n_clusters`
        if that is more.
    theta : float, default 0.4
        As in `consensus_labels`.
    standardize : bool, default True
        Whether numeric columns are brought to one scale, with long tails compressed. Pass False
        if they already share a unit, as pixels or embeddings do.
    max_memory_gib : float, default 4.0
        As in `consensus_labels`.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.
    random_state : int, RandomState or None, default None
        Seeds the runs and their consensus.

    Attributes
    ----------
    labels_ : array of shape (rows,)
        Each training row's cluster, numbered from the largest down.
    reliability_ : array of shape (rows,)
        The share of each row's base clusters that lies inside its final cluster, weighted by
        their ECI: 1 deep inside a cluster, lower at a disputed border.
    members_ : array of shape (rows, n_members)
        The base clusterings, for `consensus_labels` to combine in other ways.
    device_ : str
        Where the model predicts: "cpu" or "cuda". The attributes are NumPy arrays on both.
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from mc3_gpu.cluster import LocallyWeightedClustering
    >>> X, _ = make_blobs([60, 30], centers=[[0, 0], [9, 9]], random_state=0)
    >>> model = LocallyWeightedClustering(2, n_members=5, random_state=0).fit(X)
    >>> model.predict([[0, 1], [8, 9]]).tolist()
    [0, 1]
    >>> model.describe(X)["size"].tolist()
    [60, 60, 30, 30]
    """

    _variant = "clustering"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        method: str = "lwgp",
        n_members: int = 20,
        member_clusters: tuple[int, int] | None = None,
        theta: float = 0.4,
        standardize: bool = True,
        max_memory_gib: float = 4.0,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.n_members = n_members
        self.member_clusters = member_clusters
        self.theta = theta
        self.standardize = standardize
        self.max_memory_gib = max_memory_gib
        self.device = device
        self.random_state = random_state
