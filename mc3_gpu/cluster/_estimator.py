"""A scikit-learn clusterer that makes its own base clusterings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClusterMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mc3_gpu._after_fit.inspection.drift import DriftCounter
from mc3_gpu._after_fit.inspection.predictor import select_columns
from mc3_gpu._after_fit.inspection.profile import Profile, feature_offsets
from mc3_gpu._after_fit.saving.estimator import SavableEstimator
from mc3_gpu._device import Array, array_namespace, gpu_problem, namespace, to_device, to_host
from mc3_gpu._tables import TableEncoder, as_table, on_device
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.table import EncodedTable, build_features
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._tables.validation import check_count
from mc3_gpu._utils.serializable import move_arrays, set_module
from mc3_gpu.cluster._assignment import Assignment
from mc3_gpu.cluster._consensus import check_settings, combine_clusterings
from mc3_gpu.cluster._kmeans import assign_to_centres, fit_kmeans
from mc3_gpu.cluster._members import read_members
from mc3_gpu.cluster._topics import Topics
from mc3_gpu.cluster._weights import compute_row_reliability
from mc3_gpu.ops._fallback import run_on_device

# The square root of the rows, which the paper uses, would make k-means cost n^1.5.
MAX_MEMBER_CLUSTERS = 150


@set_module("mc3_gpu.cluster")
class LocallyWeightedClustering(ClusterMixin, SavableEstimator):
    """The locally weighted consensus of k-means runs with random numbers of clusters.

    A base cluster that the other runs split up counts for less than one that they keep whole.
    The table may hold categories, missing values and text, which is represented by its topics.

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
        The fraction of each row's base clusters that lies inside its final cluster, weighted by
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

    labels_: NDArray[np.integer[Any]]
    reliability_: NDArray[np.floating[Any]]
    members_: NDArray[np.integer[Any]]
    device_: str
    n_features_in_: int

    _variant = "clustering"
    _private_state = ("_encoder", "_scaler", "_units", "_assignment", "_topics", "_notes")
    _notes: dict[str, Any]
    """How `mc3 cluster` read its file, if that made the model."""
    _topics: Sequence[Topics] = ()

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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run k-means `n_members` times, and combine the runs.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Any table that `MC3RClassifier` takes, with text and missing values.
        y : array or None, default None
            Not used.

        Returns
        -------
        self
        """
        check_settings(self.n_clusters, self.method, self.theta, self.max_memory_gib)
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        work, cells = partial(self._fit_on, table), math.prod(table.shape)
        return run_on_device(work, self.device, cells=cells, input_on_device=on_device(table))

    def _fit_on(self, table: Any, device: str) -> Self:
        """Encode `table` on `device`, run k-means repeatedly, and store the consensus.

        Raises ValueError if no column varies.
        """
        rng = check_random_state(self.random_state)
        sizes = self._draw_cluster_counts(table.shape[0], rng)
        xp = namespace(device)
        encoded = EncodedTable.fit(table, xp)
        self._encoder, self._scaler = encoded.encoder, move_arrays(encoded.scaler, np)
        if not self._encoder.categories:
            raise ValueError(
                f"No column of X tells its rows apart (n_samples={table.shape[0]}): each is "
                "constant, empty or an identifier. Pass columns that vary."
            )
        self._units = None if self.standardize else _recover_units(self._encoder, self._scaler)
        self._topics = Topics.fit_text_columns(self._encoder, table, self.n_clusters, rng)
        points = self._make_points(encoded.features, table)
        centres = [fit_kmeans(points, k, rng.randint(2**31 - 1)) for k in sizes]
        runs = xp.stack([assign_to_centres(points, run) for run in centres], axis=1)
        members = read_members(runs, device)
        self.labels_, eci = combine_clusterings(
            members, self.n_clusters, self.method, self.theta, self.max_memory_gib, rng
        )
        self._assignment = Assignment.fit(centres, members, eci, self.labels_)
        self.reliability_ = compute_row_reliability(members, self._assignment.support, self.labels_)
        self.members_ = to_host(runs)
        self.device_ = device
        return self

    def predict(self, X: Any) -> NDArray[np.integer[Any]]:
        """Predict each row's cluster. Training rows get their `labels_`.

        A row joins the nearest centre of each run, and those base clusters vote, weighted by ECI.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows, with the columns of training.

        Returns
        -------
        array of shape (rows,)
            CuPy if `X` is on a GPU.
        """
        labels = self._assign(self._encode(table := as_table(X)), table)
        return to_device(labels, namespace("cuda" if on_device(X) else "cpu"))

    def describe(self, X: Any) -> pd.DataFrame:
        """Summarise how each cluster differs from the whole table, in your columns and values.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows to describe, such as those of training.

        Returns
        -------
        DataFrame
            A row for each `cluster`, of `size` rows, and each `column`. `typical` is the cluster's
            median or commonest value, and `overall` that of all rows. `distance`, from 0 to 1, is
            the total variation distance between the column's histograms in the cluster and in
            all rows. Each cluster's largest comes first.
        """
        encoded = self._encode(table := as_table(X))
        return _describe_clusters(
            self._encoder, table, to_host(encoded), self._assign(encoded, table)
        )

    def _encode(self, table: Any) -> Array:
        """Return `table` as the fitted encoder's matrix of numbers, on the model's device."""
        check_is_fitted(self)
        xp = namespace("cuda" if self.device_ == "cuda" and gpu_problem() is None else "cpu")
        encoded = self._encoder.transform(table, xp, type(self).__name__)
        self._encoder.check_readable(table, encoded)
        return encoded

    def _assign(self, encoded: Array, table: Any) -> np.ndarray:
        """Return the cluster of each row of `table`, given its `encoded` form."""
        scaler = move_arrays(self._scaler, array_namespace(encoded))
        features = build_features(encoded, self._encoder.categories, scaler)
        return self._assignment.predict(self._make_points(features, table))

    def _draw_cluster_counts(self, n_rows: int, rng: np.random.RandomState) -> list[int]:
        """Draw the number of clusters of each k-means run from the range `member_clusters`.

        Raises ValueError if that is no range, or if there are fewer rows than `n_clusters`.
        """
        check_count("n_members", self.n_members, 1)
        if n_rows < self.n_clusters:
            raise ValueError(
                f"X has n_samples={n_rows}, fewer than n_clusters={self.n_clusters}. "
                "Lower n_clusters."
            )
        bounds = self.member_clusters
        if bounds is None:
            high = max(2 * self.n_clusters, min(math.isqrt(n_rows), MAX_MEMBER_CLUSTERS))
            bounds = (max(2, self.n_clusters), high)
        if not (
            np.shape(bounds) == (2,)
            and all(isinstance(bound, Integral) for bound in bounds)
            and 1 <= bounds[0] <= bounds[1]
        ):
            raise ValueError(
                f"member_clusters={bounds!r} is not a range. Pass (lowest, highest), as in (2, 50)."
            )
        return np.minimum(rng.randint(bounds[0], bounds[1] + 1, self.n_members), n_rows).tolist()

    def _make_points(self, features: Features, table: Any) -> Array:
        """Return the matrix that k-means sees: scaled and one-hot columns, then text topics."""
        points, xp = features.table_scaled, features.xp
        if self._units is not None:
            scaler = move_arrays(self._scaler, xp)
            centred = features.table_raw[:, scaler.numeric] - scaler.median.astype(np.float32)
            points[:, : len(scaler.numeric)] = xp.where(xp.isnan(centred), 0, centred)
            points *= to_device(self._units, xp)
        blocks = [points]
        for topics in self._topics:
            text_features = topics.find_features(self._encoder)
            positions = np.searchsorted(to_host(self._scaler.numeric), text_features)
            points[:, to_device(positions[2:], xp)] = 0  # word indicators, after the two lengths
            size = math.sqrt(len(positions)) if self._units is None else self._units[positions[0]]
            blocks.append(to_device(topics.transform(self._encoder, table) * np.float32(size), xp))
        return xp.concatenate(blocks, axis=1) if self._topics else points

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _recover_units(encoder: TableEncoder, scaler: Scaler) -> np.ndarray:
    """Return a factor for each scaled column that undoes the encoder's rescaling of its values.

    The factors are divided by the largest, to fit float32, which changes no clustering.
    """
    parsers = [parser for column in encoder.used for parser in column.readings]
    scales = [getattr(parser, "scale", 1.0) for parser in parsers for _ in parser.categories]
    units = np.ones(scaler.width)
    units[: len(scaler.numeric)] = np.array(scales)[scaler.numeric]
    return (units / units.max()).astype(np.float32)


def _describe_clusters(
    encoder: TableEncoder, table: Table, encoded: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """Build the DataFrame of `describe` from `table`, its `encoded` form and its clusters."""
    cells = select_columns(table, encoder, [column.position for column in encoder.used])
    profile, names = Profile.fit(encoder, table, encoded, encoded), encoder.describe()["column"]

    def find_typical(rows: np.ndarray) -> pd.Series:
        found = []
        for column, feature in zip(encoder.used, feature_offsets(encoder), strict=True):
            row = rows[_find_typical_row(encoded[rows, feature], column.categories[0])]
            found.append(cells[column.position].iloc[row])
        return pd.Series(found, dtype=object)

    columns, overall = names[cells.columns].to_numpy(), find_typical(np.arange(len(encoded)))
    parts = []
    for cluster in np.unique(labels):
        rows = np.flatnonzero(labels == cluster)
        part = {"cluster": cluster, "size": len(rows), "column": columns}
        counter = DriftCounter.from_batches(
            profile, encoder, [(take_rows(table, rows), encoded[rows])]
        )
        part |= {"typical": find_typical(rows), "overall": overall, "distance": counter.distances()}
        parts.append(pd.DataFrame(part).sort_values("distance", ascending=False, kind="stable"))
    return pd.concat(parts, ignore_index=True)


def _find_typical_row(values: np.ndarray, n_codes: int) -> int:
    """Return the position of the mode (if `n_codes` > 0) or median, or of a NaN if most are."""
    missing = np.isnan(values)
    if missing.mean() > 0.5:
        return int(missing.argmax())
    if n_codes:
        return int((values == np.bincount(values[~missing].astype(np.int64)).argmax()).argmax())
    return int(np.argsort(values)[((~missing).sum() - 1) // 2])
