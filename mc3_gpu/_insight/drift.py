"""How far new rows have moved from the training rows, column by column.

A column is judged by its first encoded feature: its number, its category, a date's trend or a
text's length.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device, to_host
from mc3_gpu._plain import plain
from mc3_gpu._tables import TableEncoder
from mc3_gpu._warn import warn_user

BINS = 10
TAIL = 0.005
# Dates move on by nature, so only those this many days beyond training's are far.
FAR_DAYS = 3650
# A change is gross if a share has risen by this much, or to 1, and chance cannot explain it.
GROSS_RISE = 0.4
CHANCE = 1e-7
# Prediction skips the check for fewer rows, and makes it on at most that many.
MIN_ROWS, MAX_ROWS = 10, 2000
MAX_NAMED = 5


@plain("profile")
@dataclass(eq=False)
class Profile:
    """The training rows in brief. Arrays have a line for each column in use.

    `features` are their places in the encoded table. Values above `edges[j, b - 1]` and up to
    `edges[j, b]` lie in bin b; the last two of the `shares` are of strangers (values beyond the
    `fences`, which includes unseen categories) and of gaps.
    """

    features: np.ndarray
    edges: np.ndarray
    fences: np.ndarray
    shares: np.ndarray
    n_rows: int

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(cls, encoder: TableEncoder, raw: np.ndarray) -> Profile:
        """`raw` is a sample of the encoded training rows."""
        features = first_features(encoder)
        values = raw[:, features]
        codes = np.array(encoder.categories, np.int64)[features]
        dates = np.array([column.kind == "date" for column in encoder.used], bool)
        edges, fences = _ranges(values, dates)
        # Codes run from the commonest category down, and the last stands for all unseen ones.
        edges[codes > 0] = np.arange(BINS)
        fences[codes > 0] = np.stack([0 * codes, codes - 2], axis=1)[codes > 0]
        return cls(features, edges, fences, _counts(values, edges, fences) / len(raw), len(raw))

    def warn(self, encoder: TableEncoder, raw: Array) -> None:
        """Name the columns of the encoded rows `raw` that have changed grossly."""
        if len(raw) < MIN_ROWS:
            return
        values = self._values(raw[:: math.ceil(len(raw) / MAX_ROWS)])
        gaps, strangers = np.isnan(values).sum(axis=0), _beyond(values, self.fences).sum(axis=0)
        findings = self._findings(encoder, gaps, strangers, len(values))
        if not findings:
            return
        names = encoder.feature_names_in or range(encoder.n_features_in)
        told = [f"column {names[position]!r} {text}" for position, text in findings.items()]
        more = f"; and {len(told) - MAX_NAMED} more" if len(told) > MAX_NAMED else ""
        warn_user(
            f"X differs from the training table: {'; '.join(told[:MAX_NAMED])}{more}. Predictions "
            "may be poor. Check how X was made; drift(X) compares every column."
        )

    def table(self, encoder: TableEncoder, batches: Iterable[Array]) -> pd.DataFrame:
        """A row for each input column, the most changed first, from batches of encoded rows."""
        counts, n_rows = np.zeros(self.shares.shape, np.int64), 0
        for raw in batches:
            counts, n_rows = counts + self.counts(raw), n_rows + len(raw)
        shares = counts / n_rows
        measures = {
            "distance": self.distance(counts),
            "gaps": shares[:, -1],
            "training_gaps": self.shares[:, -1],
            "unseen": shares[:, -2],
            "training_unseen": self.shares[:, -2],
        }
        measured = pd.DataFrame(measures, index=[column.position for column in encoder.used])
        table = encoder.describe()[["column", "kind"]].join(measured)
        findings = self._findings(encoder, counts[:, -1], counts[:, -2], n_rows)
        table["finding"] = [findings.get(position, "") for position in range(len(table))]
        return table.sort_values("distance", ascending=False, kind="stable", ignore_index=True)

    def counts(self, raw: Array) -> np.ndarray:
        """Each column's histogram of the encoded rows `raw`, laid out as `shares`."""
        counts = np.zeros(self.shares.shape, np.int64)
        for rows in row_chunks(np, len(raw), 16 * len(self.features)):
            counts += _counts(self._values(raw[rows]), self.edges, self.fences)
        return counts

    def distance(self, counts: np.ndarray) -> np.ndarray:
        """The total variation between those histograms and training's."""
        return np.abs(counts / counts.sum(axis=1, keepdims=True) - self.shares).sum(axis=1) / 2

    def _values(self, raw: Array) -> np.ndarray:
        return to_host(raw[:, to_device(self.features, array_namespace(raw))])

    def _findings(
        self, encoder: TableEncoder, gaps: np.ndarray, strangers: np.ndarray, n_rows: int
    ) -> dict[int, str]:
        """What is grossly wrong, by the column's position."""
        usual_gaps, filled = self.shares[:, -1], n_rows - gaps
        usual_strangers = self.shares[:, -2] / np.maximum(1 - usual_gaps, 1e-9)
        emptied = _gross(gaps, n_rows, usual_gaps, self.n_rows)
        strange = _gross(strangers, filled, usual_strangers, self.n_rows * (1 - usual_gaps))
        findings = {}
        for j in np.flatnonzero(emptied | strange):
            column = encoder.used[j]
            if emptied[j]:
                text = f"is empty in {gaps[j] / n_rows:.0%} of rows, up from {usual_gaps[j]:.0%}"
            elif column.categories[0]:
                text = f"has unseen categories as {strangers[j] / filled[j]:.0%} of its values"
            else:
                text = f"has {strangers[j] / filled[j]:.0%} of its values far outside their range"
            findings[column.position] = text
        return findings


def first_features(encoder: TableEncoder) -> np.ndarray:
    """Where each column in use begins in the encoded table."""
    return np.cumsum([0, *(len(column.categories) for column in encoder.used)])[:-1]


def _ranges(values: np.ndarray, dates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's deciles from the least value up, and the limits of what is not far away."""
    ordered = np.sort(values, axis=0)
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    levels = np.array([*np.arange(BINS) / BINS, TAIL, 1 - TAIL, 1])
    places = np.round(levels[:, None] * last).astype(np.int64)
    *edges, low, high, most = np.take_along_axis(ordered, places, axis=0)
    low, high = np.where(low < high, [low, high], [edges[0], most])
    reach = np.where(dates, np.maximum(high - low, FAR_DAYS), high - low)
    # A smaller unit moves positive values only a little way down, but by a large factor.
    floor = np.where((low > 0) & ~dates, np.maximum(low - reach, low / 10), low - reach)
    return np.stack(edges, axis=1), np.stack([floor, high + reach], axis=1)


def _beyond(values: np.ndarray, fences: np.ndarray) -> np.ndarray:
    return (values < fences[:, 0]) | (values > fences[:, 1])


def _counts(values: np.ndarray, edges: np.ndarray, fences: np.ndarray) -> np.ndarray:
    gaps, strangers = np.isnan(values), _beyond(values, fences)
    ordinary = ~(gaps | strangers)
    up_to = [((values <= edge) & ordinary).sum(axis=0) for edge in edges.T]
    bins = np.diff([*up_to, ordinary.sum(axis=0)], axis=0, prepend=0)
    return np.column_stack([*bins, strangers.sum(axis=0), gaps.sum(axis=0)])


def _gross(
    count: np.ndarray, total: np.ndarray | int, usual: np.ndarray, usual_total: np.ndarray | int
) -> np.ndarray:
    """Whether `count` of `total` is grossly more than the share `usual` of `usual_total` rows."""
    risen = (count > 0) & ((count >= (usual + GROSS_RISE) * total) | (count == total))
    if not risen.any():
        return risen
    # Pooling allows for the chance in training's own share.
    pooled = np.minimum((count + usual * usual_total) / np.maximum(total + usual_total, 1), 1)
    now = special.bdtrc(count - 1, total, pooled)
    then = special.bdtr(np.round(usual * usual_total), np.round(usual_total).astype(int), pooled)
    return risen & (now * then < CHANCE)
