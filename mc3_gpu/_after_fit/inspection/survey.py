"""What a fit notes of its training rows. Only a bounded sample leaves the device."""

from __future__ import annotations

import numpy as np

from mc3_gpu._after_fit.inspection.leaks import warn_of_leaks
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._after_fit.inspection.seen_rows import SeenRows
from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.training_set import subsample
from mc3_gpu._tables.inputs import Table, take_rows

SAMPLE_CELLS = 1_000_000
MIN_ROWS, MAX_ROWS = 500, 20_000


def survey(
    encoder: TableEncoder,
    table: Table,
    raw: Array,
    labels: np.ndarray,
    classes: np.ndarray,
    groups: np.ndarray | None = None,
) -> Profile:
    """Warns of leaks in the training rows, and describes them for `drift`. `raw` encodes them."""
    rows, sample = _sample(raw, labels)
    profile = Profile.fit(encoder, table, raw, sample)
    profile.class_counts = np.bincount(labels, minlength=len(classes))
    profile.seen_rows = SeenRows.fit(raw)
    if groups is not None:  # the rows of one group agree with each other, and so are no evidence
        first = np.sort(np.unique(groups[rows], return_index=True)[1])
        rows, sample = rows[first], sample[first]
    part = take_rows(table, rows) if profile.names else table
    warn_of_leaks(encoder, profile.names or [], part, sample, labels[rows], classes)
    return profile


def _sample(values: Array, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    limit = min(MAX_ROWS, max(MIN_ROWS, SAMPLE_CELLS // max(1, values.shape[1])))
    rows = subsample(np.arange(len(labels)), labels, limit, seed=0)
    return rows, to_host(values[to_device(rows, array_namespace(values))])
