"""Hashed counts of all of a column's categories. The encoder tells only the commonest apart."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import Texts
from mc3_gpu._tables.inputs import Table, column_names
from mc3_gpu._tables.parts import Part, extract_part
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import MAX_CODES, Category, Frequency
from mc3_gpu._utils.serializable import serializable

# The frequency of a category with fewer rows is unreliable, so it goes into a hash bucket.
MIN_ROWS_FOR_A_BIN = 10
N_BUCKETS = 32
MISSING_HASH = -1


@serializable("profile_names")
@dataclass(eq=False)
class CategoryCounts:
    """The sorted `hashes` of one column's training categories, and their row `counts`.

    `column` is an index into the encoder's used columns, and `reading` one into that column's
    parsers. If `singles_hidden`, categories of one row have dummy hashes, and so count as unseen.
    """

    column: int
    reading: int
    hashes: np.ndarray
    counts: np.ndarray
    singles_hidden: bool = False

    @classmethod
    def fit_all(cls, encoder: TableEncoder, table: Table) -> list[CategoryCounts]:
        """Count each categorical column of `table`, and each categorical part of a code."""
        found = []
        for j, column in enumerate(encoder.used):
            parts: dict[object, int] = {}
            for r, parser in enumerate(column.readings):
                if is_categorical(parser):
                    parts.setdefault(isinstance(parser, Part) and (parser.split, parser.index), r)
            for r in parts.values():
                hashes, counts = _count_hashes(*_hash_column(encoder, table, j, r))
                found += [cls(j, r, hashes.astype(np.uint32), counts)] if len(counts) else []
        return found

    def hide_singletons(self) -> CategoryCounts:
        """Return a copy that does not reveal whether a category occurred in one training row."""
        single, hashes = self.counts == 1, self.hashes.copy()
        if self.singles_hidden or not single.any():
            return self
        hashes[single] = np.sort(hashes[single] % N_BUCKETS) + N_BUCKETS * np.arange(single.sum())
        order = np.argsort(hashes, kind="stable")
        return replace(self, hashes=hashes[order], counts=self.counts[order], singles_hidden=True)

    def read(self, encoder: TableEncoder, table: Table) -> tuple[np.ndarray, Texts]:
        """Return a hash for each distinct value of this column in `table`, and the cells."""
        return _hash_column(encoder, table, self.column, self.reading)

    def count_in(self, encoder: TableEncoder, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the hashes of this column's categories in `table`, and their row counts."""
        return _count_hashes(*self.read(encoder, table))

    def get_counts(self, hashes: np.ndarray) -> np.ndarray:
        """Return the number of training rows with each of the `hashes`."""
        index = np.searchsorted(self.hashes[:-1], hashes.astype(np.uint32))
        return np.where(self.hashes[index] == hashes, self.counts[index], 0)

    def histogram(self, hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Sum `counts` into a bin for each hash bucket, then one for each common category."""
        index = np.searchsorted(self._common_hashes[:-1], hashes)
        bins = np.where(self._common_hashes[index] == hashes, N_BUCKETS + index, hashes % N_BUCKETS)
        return np.bincount(bins, counts, N_BUCKETS + len(self._common_hashes) - 1)

    @cached_property
    def unseen_rate(self) -> float:
        """The Good-Turing estimate of how often a new row has an unseen category."""
        # Leave one row out: its category is unseen if no other row has it or, if hidden, only one.
        return float(self.counts[self.counts <= 1 + self.singles_hidden].sum() / self.counts.sum())

    @cached_property
    def _common_hashes(self) -> np.ndarray:
        """The sorted hashes of the categories with a bin of their own, and a sentinel."""
        first = np.argsort(-self.counts, kind="stable")[:MAX_CODES]
        common = self.hashes[first[self.counts[first] >= MIN_ROWS_FOR_A_BIN]]
        return np.append(np.sort(common).astype(np.int64), MISSING_HASH)


def is_categorical(parser: object) -> bool:
    """Return whether a column's parser reads categories, from whole cells or parts of codes."""
    return isinstance(parser.reading if isinstance(parser, Part) else parser, Category | Frequency)


def hash_categories(keys: Iterable[str | None]) -> np.ndarray:
    """Return each category's CRC-32, or `MISSING_HASH` for None. Saved models depend on it."""
    encoded = (None if key is None else key.encode("utf-8", "surrogatepass") for key in keys)
    return np.array([MISSING_HASH if e is None else zlib.crc32(e) for e in encoded], np.int64)


def read_column_texts(encoder: TableEncoder, table: Table, j: int) -> Texts:
    """Return the encoder's j-th used column as texts, from a table that it has accepted."""
    column, names = encoder.used[j], column_names(table)
    if names and encoder.feature_names_in:
        return column.as_texts(table, names.index(encoder.feature_names_in[column.position]))
    return column.as_texts(table, column.position)


def _hash_column(encoder: TableEncoder, table: Table, j: int, r: int) -> tuple[np.ndarray, Texts]:
    """Hash the distinct values of used column j as its parser r reads them; add the cells."""
    cells, parser = read_column_texts(encoder, table, j), encoder.used[j].readings[r]
    texts = cells.values
    if isinstance(parser, Part):
        texts = np.array([extract_part(text, parser.split, parser.index) for text in texts], object)
        parser = parser.reading
    keys = [text and category_key(text) for text in texts]
    if isinstance(parser, Category):  # which also knows its values in other spellings
        codes = parser.transform_texts(texts).ravel()
        for i in np.flatnonzero(codes < len(parser.values)):
            keys[i] = parser.values[int(codes[i])]
    return hash_categories(keys), cells


def _count_hashes(hashes: np.ndarray, cells: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct hashes of the non-missing `cells`, and the number of rows with each."""
    counts = cells.counts().to_numpy()
    present = (hashes != MISSING_HASH) & (counts > 0)
    distinct, index = np.unique(hashes[present], return_inverse=True)
    return distinct, np.bincount(index, counts[present], len(distinct)).astype(np.int64)
