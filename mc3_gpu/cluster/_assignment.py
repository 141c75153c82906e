"""Assigns rows to the clusters of a fitted consensus."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.cluster._kmeans import nearest
from mc3_gpu.cluster._members import Members
from mc3_gpu.cluster._weights import support

# Saved keys depend on it.
MIXER = 0x2545F4914F6CDD1D


@serializable("cluster_assignment")
@dataclass(eq=False)
class Assignment:
    """A row joins the nearest base cluster of each run, and those vote by their `support`.

    The consensus departs from that vote for a few combinations of base clusters. They are listed,
    by sorted `keys` with their `labels`, so that training rows get the cluster that they had.
    """

    centres: list[np.ndarray]
    support: np.ndarray
    keys: np.ndarray
    labels: np.ndarray

    @classmethod
    def fit(
        cls, centres: list[Array], members: Members, eci: np.ndarray, labels: np.ndarray
    ) -> Assignment:
        used = [to_host(run)[own] for run, own in zip(centres, members.labels, strict=True)]
        model = cls(used, support(members, eci, labels), np.zeros(0, np.int64), labels[:0])
        outvoted = np.flatnonzero(model._vote(members) != labels)
        model.keys, first = np.unique(_keys(members.take(outvoted)), return_index=True)
        model.labels = labels[outvoted[first]]
        return model

    def predict(self, points: Array) -> np.ndarray:
        xp, first, ids = array_namespace(points), 0, []
        for centres in self.centres:
            ids.append(first + nearest(points, to_device(centres, xp)))
            first += len(centres)
        numbers = tuple(np.arange(len(centres)) for centres in self.centres)
        members = Members(xp.stack(ids, axis=1), numbers, ())
        labels, keys = self._vote(members), _keys(members)
        listed = np.isin(keys, self.keys)
        labels[listed] = self.labels[np.searchsorted(self.keys, keys[listed])]
        return labels

    def _vote(self, members: Members) -> np.ndarray:
        table, labels = members.padded(self.support), np.empty(members.n_rows, np.int32)
        row_bytes = 16 * (members.n_members + table.shape[1])
        for rows in row_chunks(members.xp, members.n_rows, row_bytes):
            labels[rows] = to_host(members.take(rows).sum_over_clusters(table).argmax(axis=1))
        return labels


def _keys(members: Members) -> np.ndarray:
    keys = np.zeros(members.n_rows, np.int64)
    for column in to_host(members.ids).T:
        keys = keys * MIXER + column
    return keys
