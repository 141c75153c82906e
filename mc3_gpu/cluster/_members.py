"""Base clusterings as one table of cluster numbers, and products with its incidence matrix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, is_device_array, namespace, to_device, to_host
from mc3_gpu.ops._fallback import run_on_device

NOISE_LABELS = (-1, "-1")


@dataclass(frozen=True)
class BaseClusterings:
    """M clusterings of n rows, their K clusters numbered in one sequence.

    `ids[i, m]` is the cluster that holds row i in clustering m, or K if none does. Arrays with
    an entry for each cluster stay on the host and have length K.
    """

    ids: Array
    labels: tuple[np.ndarray, ...]
    """Each clustering's own labels, in the order of their numbers."""
    names: tuple[Any, ...]

    @property
    def xp(self) -> Any:
        return array_namespace(self.ids)

    @property
    def n_rows(self) -> int:
        return self.ids.shape[0]

    @property
    def n_members(self) -> int:
        """The number of base clusterings, M."""
        return self.ids.shape[1]

    @property
    def widths(self) -> np.ndarray:
        """The number of clusters in each clustering."""
        return np.array([len(labels) for labels in self.labels])

    @property
    def n_clusters(self) -> int:
        """The number of clusters in all base clusterings together, K."""
        return int(self.widths.sum())

    @property
    def owners(self) -> np.ndarray:
        """The clustering that each cluster belongs to."""
        return np.repeat(np.arange(self.n_members), self.widths)

    def take(self, rows: slice | np.ndarray) -> BaseClusterings:
        """Return the clusterings of only these rows, with the clusters numbered as before."""
        index = rows if isinstance(rows, slice) else to_device(rows, self.xp)
        return replace(self, ids=self.ids[index])

    def pad_table(self, table: np.ndarray) -> Array:
        """Append a zero row for "no cluster" to a per-cluster table, and move it to the device."""
        return to_device(np.concatenate([table, np.zeros_like(table[:1])]), self.xp)

    def build_incidence(self, values: np.ndarray | None = None) -> sparse.csr_array:
        """Return the sparse host (n, K + 1) matrix with `values[i]`, or 1, at row i's clusters."""
        ids = to_host(self.ids)
        data = np.ones(ids.size) if values is None else np.repeat(values, self.n_members)
        starts = np.arange(0, ids.size + 1, self.n_members)
        return sparse.csr_array((data, ids.ravel(), starts), (self.n_rows, self.n_clusters + 1))

    def sum_over_clusters(self, table: Array) -> Array:
        """Sum, for each row, the entries of its clusters in a `table` from `pad_table`."""
        if self.xp is np:
            return self.build_incidence() @ table
        total = table[self.ids[:, 0]]
        for member in range(1, self.n_members):
            total += table[self.ids[:, member]]
        return total

    def find_clustered_rows(self) -> np.ndarray:
        """Return a host mask of the rows that lie in at least one cluster."""
        return to_host(self.ids.min(axis=1) < self.n_clusters)

    def deduplicate(self) -> tuple[BaseClusterings, np.ndarray]:
        """Return the distinct rows in order of appearance, and each row's position among them."""
        ids = to_host(self.ids)
        groups = np.zeros(self.n_rows, np.int64)
        for column in ids.T:
            groups = pd.factorize(groups * (self.n_clusters + 1) + column)[0]
        examples = np.empty(groups.max() + 1, np.int64)
        examples[groups] = np.arange(self.n_rows)
        return self.take(examples), groups


def read_members(members: Any, device: str) -> BaseClusterings:
    """Check an (n, M) table of labels of any type and number its clusters, on `device`."""
    table = _as_label_table(members)
    n_rows, n_members = table.shape
    source = array_namespace(table)
    ids = source.empty((n_rows, n_members), np.int32)
    labels: list[np.ndarray] = []
    first = 0
    for member, (codes, values) in enumerate(_factorize_columns(table)):
        is_noise = pd.Series(values, dtype=object).isin(NOISE_LABELS).to_numpy()
        is_cluster = ~(pd.isna(values) | is_noise)
        # The extra entry serves the code -1, which pandas gives to missing labels.
        numbers = np.full(len(values) + 1, -1, np.int32)
        numbers[:-1][is_cluster] = first + np.arange(is_cluster.sum())
        ids[:, member] = to_device(numbers, source)[codes]
        labels.append(values[is_cluster])
        first += len(labels[-1])
    if first == 0:
        raise ValueError(
            "Every label in members is -1 or missing, so there is no cluster to combine. "
            "Rerun the base clusterings with settings that mark fewer rows as noise."
        )
    ids[ids < 0] = first
    names = tuple(getattr(table, "columns", range(n_members)))
    return run_on_device(
        lambda place: BaseClusterings(to_device(ids, namespace(place)), tuple(labels), names),
        device,
        cells=n_rows * n_members,
        input_on_device=is_device_array(table),
    )


def _as_label_table(members: Any) -> Any:
    """Return `members` as an array or a DataFrame of shape (rows, clusterings), or raise."""
    if hasattr(members, "to_pandas"):
        members = members.to_pandas()
    if isinstance(members, dict):
        members = pd.DataFrame(members)
    elif not (isinstance(members, pd.DataFrame | np.ndarray) or is_device_array(members)):
        members = np.array(members, dtype=object)
    if members.ndim != 2 or 0 in members.shape:
        raise ValueError(
            f"members must have a row for each object and a column for each clustering, but its "
            f"shape is {members.shape}. Join label vectors of equal length with np.column_stack."
        )
    n_rows, n_members = members.shape
    if n_members > max(10 * n_rows, 250):
        raise ValueError(
            f"members has {n_members} clusterings of only {n_rows} rows, so it looks transposed. "
            "Put each clustering in a column (np.column_stack), or pass fewer clusterings."
        )
    return members


def _factorize_columns(table: Any) -> Iterator[tuple[Array, np.ndarray]]:
    """Yield each column's integer codes, and the labels that they stand for."""
    for member in range(table.shape[1]):
        column = table.iloc[:, member] if isinstance(table, pd.DataFrame) else table[:, member]
        if is_device_array(column):
            values, codes = array_namespace(column).unique(column, return_inverse=True)
            yield codes, to_host(values)
        else:
            try:
                codes, values = pd.factorize(column, sort=True)
            except TypeError:  # Labels of mixed types may have no order.
                codes, values = pd.factorize(column)
            yield codes, np.asarray(values)
