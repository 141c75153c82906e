"""What training had and the rows given to `distill` lack: gaps, categories, ranges of numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from mc3_gpu._after_fit.distill.spellings import share_seen_once
from mc3_gpu._after_fit.inspection.category_counts import CategoryCounts, hash_categories
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.profile import Profile, feature_offsets
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader, is_high_cardinality
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.words import Category

NEW_NAME = "a name that training did not have"
# However rare, a lacking value is taught on this share of the rows...
TAUGHT_SHARE = 0.03
# ...unless all of them together would take more than this share.
TAUGHT_TOGETHER = 0.3
# A gap or a name that training lacked too is taught this much as often.
NEVER_SEEN = 0.2


@dataclass
class Lack:
    """One column's lacking `values`, and their `shares` of the training rows."""

    position: int
    values: np.ndarray
    frequencies: np.ndarray

    def insert(self, cells: pd.Series, shares: np.ndarray, rng: np.random.Generator) -> pd.Series:
        """`cells`, with each value in about its share of the rows."""
        drawn = np.searchsorted(np.cumsum(shares / max(1, shares.sum())), rng.random(len(cells)))
        rows = np.flatnonzero(drawn < len(shares))
        if len(rows) == 0:
            return cells
        if cells.dtype.kind in "biuf" and not any(isinstance(v, str) for v in self.values):
            changed = cells.to_numpy(np.float64, copy=True, na_value=np.nan)
        else:
            changed = cells.to_numpy(object, copy=True)
        changed[rows] = self.values[drawn[rows]]
        return pd.Series(changed, dtype=changed.dtype)


@dataclass
class UnseenValues:
    columns: list[Lack]

    @classmethod
    def find(
        cls,
        predictor: RowPredictor,
        cells: pd.DataFrame,
        profile: Profile | None,
        reader: TypedReader | None,
    ) -> UnseenValues:
        encoder, table = predictor.encoder, predictor.to_table(cells)
        firsts = encoder.transform(table)[:, feature_offsets(encoder)]
        known = {n.column: n for n in (profile and profile.names) or [] if n.reading == 0}
        every_name = dict(zip(reader.named, reader.names, strict=True)) if reader else {}
        # A learner that takes the table as it is may refuse what it has never seen.
        strict = reader is not None and reader.template is not None
        columns = []
        for j, column in enumerate(encoder.used):
            first, values, found = column.readings[0], firsts[:, j], {}
            if isinstance(first, Number) and profile is not None:
                found = dict(_numbers(first, values, profile, j))
            elif j in known and column.kind == "category":
                names = every_name.get(column.position) or getattr(first, "values", [])
                names = list(filter(None, names))  # "" stands for a name that was not kept
                found = dict(_names(names, known[j], known[j].count_in(encoder, table)[0]))
            elif isinstance(first, Category):  # an older model, which kept no counts
                codes = np.setdiff1d(np.arange(len(first.values)), values).tolist()
                found = {first.values[code]: 1 / len(first.values) for code in codes}
            gaps = 0.0 if profile is None else float(profile.shares[j, -1])
            if not np.isnan(values).any() and (gaps or not (strict or _fills_gaps(column))):
                found[None] = gaps
            if isinstance(first, Category) and not strict and len(first.values) not in values:
                found[NEW_NAME] = 0.0
            if found:
                shares = np.array([*found.values()])
                columns.append(Lack(column.position, np.array([*found], object), shares))
        return cls(columns)

    def insert_for_distillation(
        self, cells: pd.DataFrame, rng: np.random.Generator
    ) -> pd.DataFrame:
        changed = {}
        for lack in self.columns:
            least = min(TAUGHT_SHARE, TAUGHT_TOGETHER / len(self.columns) / len(lack.values))
            shares = np.where(
                lack.frequencies > 0, np.maximum(lack.frequencies, least), NEVER_SEEN * least
            )
            changed[lack.position] = lack.insert(cells[lack.position], shares, rng)
        return _with(cells, changed)

    def insert_as_in_training(self, cells: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return _with(
            cells,
            {c.position: c.insert(cells[c.position], c.frequencies, rng) for c in self.columns},
        )


def _with(cells: pd.DataFrame, changed: dict[int, pd.Series]) -> pd.DataFrame:
    return pd.DataFrame({p: changed.get(p, cells[p]) for p in cells}) if changed else cells


def _fills_gaps(column: Column) -> bool:
    """Whether a gap that training did not have is read as the usual value."""
    return not any(column.categories)


def _names(
    names: list[str], known: CategoryCounts, present: np.ndarray
) -> Iterator[tuple[Any, float]]:
    hashes = hash_categories(names)
    shares = known.get_counts(hashes) / known.counts.sum()
    for i in np.flatnonzero(~np.isin(hashes, present)):
        yield names[i], shares[i]


def _numbers(
    number: Number, values: np.ndarray, profile: Profile, line: int
) -> Iterator[tuple[Any, float]]:
    """A value from each of training's bins that lies wholly beyond `values`."""
    edges, least, most = profile.edges[line], np.fmin.reduce(values), np.fmax.reduce(values)
    top = edges[-1] if profile.extremes is None else profile.extremes[line, 1]
    highs, lows = np.r_[edges, min(top, profile.fences[line, 1])], np.r_[-np.inf, edges]
    shares = profile.shares[line, :-2]
    for b in np.flatnonzero(~((highs >= least) & (lows < most)) & (shares > 0)):
        yield float(highs[b]) * number.scale + number.shift, shares[b]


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
        novelty = {
            p: share_seen_once(cells[p], c) for p, c in columns.items() if is_high_cardinality(c)
        }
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
