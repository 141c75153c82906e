"""Assigns rows to the clusters of a fitted consensus."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.cluster._kmeans import assign_to_centres
from mc3_gpu.cluster._members import BaseClusterings
from mc3_gpu.cluster._weights import compute_support

# Saved keys depend on it.
HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@serializable("cluster_assignment")
@dataclass(eq=False)
class Assignment:
    """Predicts a row's cluster by a vote of its nearest base cluster in each k-means run.

    `support` (base clusters, final clusters) holds the votes. The consensus differs from the vote
    for a few combinations of base clusters, whose sorted hashes are `keys` and whose clusters are
    `labels`, so that training rows get the cluster that they had.
    """

    centres: list[np.ndarray]
    support: np.ndarray
    keys: np.ndarray
    labels: np.ndarray

    @classmethod
    def fit(
        cls, centres: list[Array], members: BaseClusterings, eci: np.ndarray, labels: np.ndarray
    ) -> Assignment:
        """Learn to reproduce the consensus `labels` from the runs' `centres` and their `eci`."""
        used = [to_host(run)[own] for run, own in zip(centres, members.labels, strict=True)]
        model = cls(used, compute_support(members, eci, labels), np.zeros(0, np.int64), labels[:0])
        exceptions = np.flatnonzero(model._vote(members) != labels)
        model.keys, first = np.unique(_hash_rows(members.take(exceptions)), return_index=True)
        model.labels = labels[exceptions[first]]
        return model

    def predict(self, points: Array) -> np.ndarray:
        """Return each point's final cluster, by a vote of its nearest centres in all runs.

        A combination of centres that is listed in `keys` gets its stored label instead.
        """
        xp, first, ids = array_namespace(points), 0, []
        for centres in self.centres:
            ids.append(first + assign_to_centres(points, to_device(centres, xp)))
            first += len(centres)
        numbers = tuple(np.arange(len(centres)) for centres in self.centres)
        members = BaseClusterings(xp.stack(ids, axis=1), numbers, ())
        labels, keys = self._vote(members), _hash_rows(members)
        listed = np.isin(keys, self.keys)
        labels[listed] = self.labels[np.searchsorted(self.keys, keys[listed])]
        return labels

    def _vote(self, members: BaseClusterings) -> np.ndarray:
        """Return for each row the final cluster that its base clusters support most."""
        table, labels = members.pad_table(self.support), np.empty(members.n_rows, np.int32)
        row_bytes = 16 * (members.n_members + table.shape[1])
        for rows in row_chunks(members.xp, members.n_rows, row_bytes):
            labels[rows] = to_host(members.take(rows).sum_over_clusters(table).argmax(axis=1))
        return labels


def _hash_rows(members: BaseClusterings) -> np.ndarray:
    """Return an int64 hash of each row's combination of base clusters."""
    keys = np.zeros(members.n_rows, np.int64)
    for column in to_host(members.ids).T:
        keys = keys * HASH_MULTIPLIER + column
    return keys
