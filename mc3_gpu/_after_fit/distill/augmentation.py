"""Synthetic rows for distillation, which the ensemble then labels.

Each is a real row with some cells taken from a similar one, as in MUNGE (Bucila et al., 2006).
Values that training had and the given rows do not are then inserted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from mc3_gpu._after_fit.distill.spellings import estimate_unseen_rate
from mc3_gpu._after_fit.inspection.category_counts import CategoryCounts, hash_categories
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.profile import Profile, feature_offsets
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader, is_high_cardinality
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.words import Category

UNSEEN_CATEGORY = "a name that training did not have"
# However rare, an unseen value is inserted into this fraction of the synthetic rows...
MIN_FREQUENCY = 0.03
# ...unless all of them together would take more than this fraction.
MAX_TOTAL_FREQUENCY = 0.3
# A missing value or category that training did not have either is inserted this much as often.
NOVEL_FACTOR = 0.2

NEIGHBOURS = 15
# Neighbours are sought within blocks of this many rows, so that the search takes linear time.
BLOCK_ROWS = 4000
# This fraction of the rows mixes with any row, not with a neighbour.
DISTANT_FRACTION = 0.3
SWAP_PROBABILITY = (0.2, 0.6)
# Numbers with fewer distinct values are only swapped; others also land between and beyond.
MIN_CONTINUOUS = 20
OVERSHOOT = 0.25
# Encoding text is slow, so a row gets only this many characters of new text, on average.
CHARACTERS_PER_ROW = 200


@dataclass
class RowMixer:
    """A generator of synthetic rows from the real rows `cells`, labelled by column position."""

    cells: pd.DataFrame
    neighbours: np.ndarray
    columns: dict[int, Column]
    rng: np.random.Generator
    unseen_rates: dict[int, float]
    """By column position, how often a new row has an unseen category."""

    @classmethod
    def fit(
        cls, cells: pd.DataFrame, points: np.ndarray, encoder: TableEncoder, seed: int
    ) -> RowMixer:
        """Find each row's nearest neighbours among `points`, the same rows as scaled features."""
        rng, count = np.random.default_rng(seed), min(NEIGHBOURS, len(points) - 1)
        points = points if points.shape[1] else np.zeros((len(points), 1), np.float32)
        neighbours = np.empty((len(points), count), np.int64)
        for block in np.array_split(rng.permutation(len(points)), -(-len(points) // BLOCK_ROWS)):
            search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points[block])
            neighbours[block] = block[search.kneighbors(return_distance=False)]
        columns = {column.position: column for column in encoder.used}
        many = {p: column for p, column in columns.items() if is_high_cardinality(column)}
        unseen_rates = {p: estimate_unseen_rate(cells[p], column) for p, column in many.items()}
        return cls(cells, neighbours, columns, rng, unseen_rates)

    def generate_batches(self, count: int, step: int) -> Iterator[pd.DataFrame]:
        """Generate `count` synthetic rows, `step` at a time.

        Those based on the same real row come together, so that its text is encoded once.
        """
        n_rows = len(self.neighbours)
        base = self.rng.permutation(n_rows)[np.arange(count) * n_rows // count]
        return (self._generate_rows(base[start : start + step]) for start in range(0, count, step))

    def _generate_rows(self, base: np.ndarray) -> pd.DataFrame:
        """Return a synthetic row for each position in `base`, mixed with a random donor row."""
        rng, count, (n_rows, n_neighbours) = self.rng, len(base), self.neighbours.shape
        donor = self.neighbours[base, rng.integers(n_neighbours, size=count)]
        is_distant = rng.random(count) < DISTANT_FRACTION
        donor = np.where(is_distant, rng.integers(n_rows, size=count), donor)
        chance = rng.uniform(*SWAP_PROBABILITY, count)
        swaps = ((position, rng.random(count) < chance) for position in self.cells)
        mixed = {p: self._mix_column(p, base, donor, swapped) for p, swapped in swaps}
        return pd.DataFrame(mixed, range(count))

    def _mix_column(
        self, position: int, base: np.ndarray, donor: np.ndarray, swapped: np.ndarray
    ) -> pd.Series:
        """Return column `position` of the `base` rows, with donors' cells where `swapped`."""
        real, column = self.cells[position], self.columns.get(position)
        mixed = real.take(np.where(swapped, donor, base)).reset_index(drop=True)
        if column is None:
            return mixed
        if column.kind == "text":
            return self._splice_texts(real.take(base), real.take(donor))
        if position in self.unseen_rates:
            new = self.unseen_rates[position]
            return mixed.astype(object).mask(self.rng.random(len(mixed)) < new, UNSEEN_CATEGORY)
        if column.kind == "number" and real.dtype.kind in "iuf":
            return self._interpolate(real, base, donor, mixed, swapped)
        return mixed

    def _interpolate(
        self,
        real: pd.Series,
        base: np.ndarray,
        donor: np.ndarray,
        mixed: pd.Series,
        swapped: np.ndarray,
    ) -> pd.Series:
        """Jitter half of the `mixed` numbers along the line from base value to donor value."""
        if real.nunique() < MIN_CONTINUOUS:
            return mixed
        values, rng = real.to_numpy(np.float64, na_value=np.nan), self.rng
        step = rng.uniform(-OVERSHOOT, OVERSHOOT, len(base)) + swapped
        between = values[base] + step * (values[donor] - values[base])
        between = between.clip(np.nanmin(values), np.nanmax(values))
        if not np.nansum(values % 1):
            between = between.round()
        # Half stay exact, since a common value such as 0 often means something of its own.
        exact = np.isnan(between) | (rng.random(len(base)) < 0.5)
        return pd.Series(np.where(exact, mixed.to_numpy(np.float64, na_value=np.nan), between))

    def _splice_texts(self, heads: pd.Series, tails: pd.Series) -> pd.Series:
        """Join the beginning of each of `heads` to the end of the corresponding one of `tails`."""
        texts, others = heads.to_numpy(object, copy=True), tails.to_numpy(object)
        room = CHARACTERS_PER_ROW * len(texts)
        for row in self.rng.permutation(len(texts)):
            head, tail, cut = texts[row], others[row], self.rng.random()
            if not (isinstance(head, str) and isinstance(tail, str)):
                texts[row] = head if cut < 0.5 else tail
            elif room > 0:
                texts[row] = head[: _find_space(head, cut)] + tail[_find_space(tail, cut) :]
                room -= len(texts[row])
        return pd.Series(texts, dtype=object)


def _find_space(text: str, fraction: float) -> int:
    """Return the index at that `fraction` of the text, moved on to the next space if any."""
    start = int(fraction * len(text))
    return max(start, text.find(" ", start))


@dataclass
class UnseenColumnValues:
    """The `values` that one column of the given rows lacks, with their training `frequencies`."""

    position: int
    values: np.ndarray
    frequencies: np.ndarray

    def insert(
        self, cells: pd.Series, frequencies: np.ndarray, rng: np.random.Generator
    ) -> pd.Series:
        """Return `cells` with each unseen value put into random rows, at the given frequency."""
        cumulative = np.cumsum(frequencies / max(1, frequencies.sum()))
        drawn = np.searchsorted(cumulative, rng.random(len(cells)))
        rows = np.flatnonzero(drawn < len(frequencies))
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
    """The missing values, categories and numeric ranges that the rows given to `distill` lack."""

    columns: list[UnseenColumnValues]

    @classmethod
    def find(
        cls,
        predictor: RowPredictor,
        cells: pd.DataFrame,
        profile: Profile | None,
        reader: TypedReader | None,
    ) -> UnseenValues:
        """Compare the given rows `cells` with the training `profile`, column by column."""
        encoder, table = predictor.encoder, predictor.to_table(cells)
        features = encoder.transform(table)[:, feature_offsets(encoder)]
        known = {n.column: n for n in (profile and profile.names) or [] if n.reading == 0}
        all_categories = dict(zip(reader.named, reader.names, strict=True)) if reader else {}
        # A learner that takes the table as it is may refuse what it has never seen.
        strict = reader is not None and reader.template is not None
        columns = []
        for j, column in enumerate(encoder.used):
            parser, values, found = column.readings[0], features[:, j], {}
            if isinstance(parser, Number) and profile is not None:
                found = dict(_find_unseen_numbers(parser, values, profile, j))
            elif j in known and column.kind == "category":
                names = all_categories.get(column.position) or getattr(parser, "values", [])
                names = list(filter(None, names))  # "" stands for a category that was not kept
                present, _ = known[j].count_in(encoder, table)
                found = dict(_find_unseen_categories(names, known[j], present))
            elif isinstance(parser, Category):  # an older model, which kept no counts
                codes = np.setdiff1d(np.arange(len(parser.values)), values).tolist()
                found = {parser.values[code]: 1 / len(parser.values) for code in codes}
            missing = 0.0 if profile is None else float(profile.shares[j, -1])
            if not np.isnan(values).any() and (missing or not (strict or _imputes_missing(column))):
                found[None] = missing
            if isinstance(parser, Category) and not strict and len(parser.values) not in values:
                found[UNSEEN_CATEGORY] = 0.0
            if found:
                frequencies = np.array([*found.values()])
                unseen = np.array([*found], object)
                columns.append(UnseenColumnValues(column.position, unseen, frequencies))
        return cls(columns)

    def insert_for_distillation(
        self, cells: pd.DataFrame, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Insert the unseen values into `cells`, rare ones often enough to be learned."""
        changed = {}
        for column in self.columns:
            least = min(MIN_FREQUENCY, MAX_TOTAL_FREQUENCY / len(self.columns) / len(column.values))
            raised = np.maximum(column.frequencies, least)
            frequencies = np.where(column.frequencies > 0, raised, NOVEL_FACTOR * least)
            changed[column.position] = column.insert(cells[column.position], frequencies, rng)
        return _replace_columns(cells, changed)

    def insert_as_in_training(self, cells: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Insert the unseen values into `cells` at their training frequencies, for evaluation."""
        new = {c.position: c.insert(cells[c.position], c.frequencies, rng) for c in self.columns}
        return _replace_columns(cells, new)


def _replace_columns(cells: pd.DataFrame, changed: dict[int, pd.Series]) -> pd.DataFrame:
    """Return `cells` with the `changed` columns, keyed by position, in place of its own."""
    return pd.DataFrame({p: changed.get(p, cells[p]) for p in cells}) if changed else cells


def _imputes_missing(column: Column) -> bool:
    """Return whether the encoder imputes this column's missing values if training had none."""
    return not any(column.categories)


def _find_unseen_categories(
    names: list[str], known: CategoryCounts, present: np.ndarray
) -> Iterator[tuple[Any, float]]:
    """Yield each of `names` whose hash is not `present`, with its training frequency."""
    hashes = hash_categories(names)
    frequencies = known.get_counts(hashes) / known.counts.sum()
    for i in np.flatnonzero(~np.isin(hashes, present)):
        yield names[i], frequencies[i]


def _find_unseen_numbers(
    number: Number, values: np.ndarray, profile: Profile, j: int
) -> Iterator[tuple[Any, float]]:
    """Yield a value and a frequency for each training bin of column j that lies beyond `values`."""
    edges, least, most = profile.edges[j], np.fmin.reduce(values), np.fmax.reduce(values)
    top = edges[-1] if profile.extremes is None else profile.extremes[j, 1]
    highs, lows = np.r_[edges, min(top, profile.fences[j, 1])], np.r_[-np.inf, edges]
    frequencies = profile.shares[j, :-2]
    for b in np.flatnonzero(~((highs >= least) & (lows < most)) & (frequencies > 0)):
        yield float(highs[b]) * number.scale + number.shift, frequencies[b]
