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
from mc3_gpu._device import (
    Array,
    array_namespace,
    gpu_problem,
    namespace,
    to_device,
    to_host,
)
from mc3_gpu._tables import TableEncoder, as_table, on_device
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.table import EncodedTable, build_features
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu.cluster._assignment import Assignment
from mc3_gpu.cluster._consensus import check_settings, combine
from mc3_gpu.cluster._kmeans import base_centres, nearest
from mc3_gpu.cluster._members import read_members
from mc3_gpu.cluster._topics import Topics
from mc3_gpu.cluster._weights import row_reliability
from mc3_gpu.ops._fallback import run_on_device

# The square root of the rows, which the paper uses, would make k-means cost n^1.5.
MAX_MEMBER_CLUSTERS = 150


class BaseClustering(ClusterMixin, SavableEstimator):
    """The work of `LocallyWeightedClustering`."""

    n_clusters: int
    method: str
    n_members: int
    member_clusters: tuple[int, int] | None
    theta: float
    standardize: bool
    max_memory_gib: float
    device: str
    random_state: Any

    labels_: NDArray[np.integer[Any]]
    reliability_: NDArray[np.floating[Any]]
    members_: NDArray[np.integer[Any]]
    device_: str
    n_features_in_: int

    _private_state = ("_encoder", "_scaler", "_units", "_assignment", "_topics", "_notes")
    _notes: dict[str, Any]
    """How `mc3 cluster` read its file, if that made the model."""
    _topics: Sequence[Topics] = ()

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run k-means `n_members` times, and combine the runs.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Any table that `MC3RClassifier` takes, with text and gaps.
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
        rng = check_random_state(self.random_state)
        sizes = self._member_sizes(table.shape[0], rng)
        xp = namespace(device)
        encoded = EncodedTable.fit(table, xp)
        self._encoder, self._scaler = encoded.encoder, move_arrays(encoded.scaler, np)
        if not self._encoder.categories:
            raise ValueError(
                f"No column of X tells its rows apart (n_samples={table.shape[0]}): each is "
                "constant, empty or an identifier. Pass columns that vary."
            )
        self._units = None if self.standardize else _own_units(self._encoder, self._scaler)
        self._topics = Topics.of_table(self._encoder, table, self.n_clusters, rng)
        points = self._points(encoded.features, table)
        centres = [base_centres(points, k, rng.randint(2**31 - 1)) for k in sizes]
        runs = xp.stack([nearest(points, run) for run in centres], axis=1)
        members = read_members(runs, device)
        self.labels_, eci = combine(
            members, self.n_clusters, self.method, self.theta, self.max_memory_gib, rng
        )
        self._assignment = Assignment.fit(centres, members, eci, self.labels_)
        self.reliability_ = row_reliability(members, self._assignment.support, self.labels_)
        self.members_ = to_host(runs)
        self.device_ = device
        return self

    def predict(self, X: Any) -> NDArray[np.integer[Any]]:
        """Each row's cluster; training rows get `labels_`.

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
        labels = self._assigned(self._encoded(table := as_table(X)), table)
        return to_device(labels, namespace("cuda" if on_device(X) else "cpu"))

    def describe(self, X: Any) -> pd.DataFrame:
        """What sets the clusters apart, in your own columns and values.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The rows to describe, such as those of training.

        Returns
        -------
        DataFrame
            A row for each `cluster`, of `size` rows, and each `column`. `typical` is the cluster's
            median or commonest value, and `overall` that of all rows. `distance`, from 0 to 1, is
            the share of the cluster's rows that would have to move for its histogram to be that of
            all rows. Each cluster's largest comes first.
        """
        raw = self._encoded(table := as_table(X))
        return description(self._encoder, table, to_host(raw), self._assigned(raw, table))

    def _encoded(self, table: Any) -> Array:
        check_is_fitted(self)
        xp = namespace("cuda" if self.device_ == "cuda" and gpu_problem() is None else "cpu")
        raw = self._encoder.transform(table, xp, type(self).__name__)
        self._encoder.check_readable(table, raw)
        return raw

    def _assigned(self, raw: Array, table: Any) -> np.ndarray:
        scaler = move_arrays(self._scaler, array_namespace(raw))
        features = build_features(raw, self._encoder.categories, scaler)
        return self._assignment.predict(self._points(features, table))

    def _member_sizes(self, n_rows: int, rng: np.random.RandomState) -> list[int]:
        if not isinstance(self.n_members, Integral) or self.n_members < 1:
            raise ValueError(f"n_members={self.n_members!r} is not a whole number of at least 1.")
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

    def _points(self, features: Features, table: Any) -> Array:
        points, xp = features.table_scaled, features.xp
        if self._units is not None:
            scaler = move_arrays(self._scaler, xp)
            centred = features.table_raw[:, scaler.numeric] - scaler.median.astype(np.float32)
            points[:, : len(scaler.numeric)] = xp.where(xp.isnan(centred), 0, centred)
            points *= to_device(self._units, xp)
        blocks = [points]
        for topics in self._topics:
            own = np.searchsorted(to_host(self._scaler.numeric), topics.features(self._encoder))
            points[:, to_device(own[2:], xp)] = 0  # its words' flags, after its two lengths
            size = math.sqrt(len(own)) if self._units is None else self._units[own[0]]
            blocks.append(to_device(topics.points(self._encoder, table) * np.float32(size), xp))
        return xp.concatenate(blocks, axis=1) if self._topics else points

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _own_units(encoder: TableEncoder, scaler: Scaler) -> np.ndarray:
    """Factors that undo the encoder's division of huge and tiny columns, as far as float32 allows.

    All columns share one more factor, which changes no clustering.
    """
    readings = [reading for column in encoder.used for reading in column.readings]
    scales = [getattr(reading, "scale", 1.0) for reading in readings for _ in reading.categories]
    units = np.ones(scaler.width)
    units[: len(scaler.numeric)] = np.array(scales)[scaler.numeric]
    return (units / units.max()).astype(np.float32)


def description(
    encoder: TableEncoder, table: Table, raw: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """`raw` is the encoded `table`."""
    cells = select_columns(table, encoder, [column.position for column in encoder.used])
    profile, names = Profile.fit(encoder, table, raw, raw), encoder.describe()["column"]

    def typical(rows: np.ndarray) -> pd.Series:
        found = [
            cells[column.position].iloc[rows[_middle(raw[rows, feature], column.categories[0])]]
            for column, feature in zip(encoder.used, feature_offsets(encoder), strict=True)
        ]
        return pd.Series(found, dtype=object)

    columns, overall = names[cells.columns].to_numpy(), typical(np.arange(len(raw)))
    parts = []
    for cluster in np.unique(labels):
        rows = np.flatnonzero(labels == cluster)
        part = {"cluster": cluster, "size": len(rows), "column": columns, "typical": typical(rows)}
        tally = DriftCounter.from_batches(profile, encoder, [(take_rows(table, rows), raw[rows])])
        part |= {"overall": overall, "distance": tally.distances()}
        parts.append(pd.DataFrame(part).sort_values("distance", ascending=False, kind="stable"))
    return pd.concat(parts, ignore_index=True)


def _middle(values: np.ndarray, n_codes: int) -> int:
    """The position of the commonest category or the median number; of a gap, if most are."""
    gaps = np.isnan(values)
    if gaps.mean() > 0.5:
        return int(gaps.argmax())
    if n_codes:
        return int((values == np.bincount(values[~gaps].astype(np.int64)).argmax()).argmax())
    return int(np.argsort(values)[((~gaps).sum() - 1) // 2])
