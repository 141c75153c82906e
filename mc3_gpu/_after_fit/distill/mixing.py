"""Makes up rows that lie among real ones, for the ensemble to answer.

Each is a real row with some cells taken from a similar one, as in MUNGE (Bucila et al., 2006).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from mc3_gpu._after_fit.distill.canonical import share_seen_once
from mc3_gpu._after_fit.distill.lacking import NEW_NAME
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import has_many_names

NEIGHBOURS = 15
# Neighbours are sought within blocks of this many rows, so that the search takes linear time.
BLOCK_ROWS = 4000
# This share of the rows mixes with any row, not with a neighbour.
FAR_SHARE = 0.3
SWAPPED = (0.2, 0.6)
# Numbers with fewer distinct values are only swapped; others also land between and beyond.
MIN_CONTINUOUS = 20
OVERSHOOT = 0.25
# Reading text is dear, so only this many characters of new text are made up for a row, on average.
CHARACTERS_PER_ROW = 200


@dataclass
class Mixer:
    """`cells` has the real rows' columns, labelled by their position in the training table."""

    cells: pd.DataFrame
    neighbours: np.ndarray
    columns: dict[int, Column]
    rng: np.random.Generator
    novelty: dict[int, float]
    """How often a new row has a new name: about as often as a name was seen only once."""

    @classmethod
    def of(cls, cells: pd.DataFrame, points: np.ndarray, encoder: TableEncoder, seed: int) -> Mixer:
        """`points` are the same rows as numbers of unit scale."""
        rng, count = np.random.default_rng(seed), min(NEIGHBOURS, len(points) - 1)
        points = points if points.shape[1] else np.zeros((len(points), 1), np.float32)
        neighbours = np.empty((len(points), count), np.int64)
        for block in np.array_split(rng.permutation(len(points)), -(-len(points) // BLOCK_ROWS)):
            search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points[block])
            neighbours[block] = block[search.kneighbors(return_distance=False)]
        columns = {column.position: column for column in encoder.used}
        novelty = {p: share_seen_once(cells[p], c) for p, c in columns.items() if has_many_names(c)}
        return cls(cells, neighbours, columns, rng, novelty)

    def batches(self, count: int, step: int) -> Iterator[pd.DataFrame]:
        """`count` rows in all. Those from one real row come together, so its text is read once."""
        n_rows = len(self.neighbours)
        own = self.rng.permutation(n_rows)[np.arange(count) * n_rows // count]
        return (self._rows(own[start : start + step]) for start in range(0, count, step))

    def _rows(self, own: np.ndarray) -> pd.DataFrame:
        rng, count, (n_rows, n_neighbours) = self.rng, len(own), self.neighbours.shape
        other = self.neighbours[own, rng.integers(n_neighbours, size=count)]
        other = np.where(rng.random(count) < FAR_SHARE, rng.integers(n_rows, size=count), other)
        chance = rng.uniform(*SWAPPED, count)
        mixed = {p: self._mixed(p, own, other, rng.random(count) < chance) for p in self.cells}
        return pd.DataFrame(mixed, range(count))

    def _mixed(
        self, position: int, own: np.ndarray, other: np.ndarray, swapped: np.ndarray
    ) -> pd.Series:
        real, column = self.cells[position], self.columns.get(position)
        mixed = real.take(np.where(swapped, other, own)).reset_index(drop=True)
        if column is None:
            return mixed
        if column.kind == "text":
            return self._spliced(real.take(own), real.take(other))
        if position in self.novelty:
            new = self.novelty[position]
            return mixed.astype(object).mask(self.rng.random(len(mixed)) < new, NEW_NAME)
        if column.kind == "number" and real.dtype.kind in "iuf":
            return self._between(real, own, other, mixed, swapped)
        return mixed

    def _between(
        self,
        real: pd.Series,
        own: np.ndarray,
        other: np.ndarray,
        mixed: pd.Series,
        swapped: np.ndarray,
    ) -> pd.Series:
        if real.nunique() < MIN_CONTINUOUS:
            return mixed
        values, rng = real.to_numpy(np.float64, na_value=np.nan), self.rng
        way = rng.uniform(-OVERSHOOT, OVERSHOOT, len(own)) + swapped
        between = values[own] + way * (values[other] - values[own])
        between = between.clip(np.nanmin(values), np.nanmax(values))
        if not np.nansum(values % 1):
            between = between.round()
        # Half stay exact, since a common value such as 0 often means something of its own.
        exact = np.isnan(between) | (rng.random(len(own)) < 0.5)
        return pd.Series(np.where(exact, mixed.to_numpy(np.float64, na_value=np.nan), between))

    def _spliced(self, heads: pd.Series, tails: pd.Series) -> pd.Series:
        """One text's beginning and another's end."""
        texts, others = heads.to_numpy(object, copy=True), tails.to_numpy(object)
        room = CHARACTERS_PER_ROW * len(texts)
        for row in self.rng.permutation(len(texts)):
            head, tail, cut = texts[row], others[row], self.rng.random()
            if not (isinstance(head, str) and isinstance(tail, str)):
                texts[row] = head if cut < 0.5 else tail
            elif room > 0:
                texts[row] = head[: _space(head, cut)] + tail[_space(tail, cut) :]
                room -= len(texts[row])
        return pd.Series(texts, dtype=object)


def _space(text: str, part: float) -> int:
    """The first space after that part of the text, if it has one there."""
    place = int(part * len(text))
    return max(place, text.find(" ", place))
