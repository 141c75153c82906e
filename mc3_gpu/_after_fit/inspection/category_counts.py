"""Every category of a column, of which the encoded table tells only the commonest apart."""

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

# A name with fewer rows has no share that can be relied on, so it goes into a pool, by its hash.
ROWS_FOR_A_BIN = 10
POOLS = 32
GAP = -1


@serializable("profile_names")
@dataclass(eq=False)
class Names:
    """The sorted hashes of training's names, and their numbers of rows.

    They come from reading number `reading` of column number `column` among those in use. If
    `singles_hidden`, the names of one row have stand-ins, and so pass for new ones.
    """

    column: int
    reading: int
    hashes: np.ndarray
    counts: np.ndarray
    singles_hidden: bool = False

    @classmethod
    def of_table(cls, encoder: TableEncoder, table: Table) -> list[Names]:
        """One for each column of categories, and for each such part of a code."""
        found = []
        for j, column in enumerate(encoder.used):
            parts: dict[object, int] = {}
            for r, reading in enumerate(column.readings):
                if reads_names(reading):
                    part = isinstance(reading, Part) and (reading.split, reading.index)
                    parts.setdefault(part, r)
            for r in parts.values():
                hashes, counts = _counted(*_read(encoder, table, j, r))
                found += [cls(j, r, hashes.astype(np.uint32), counts)] if len(counts) else []
        return found

    def hide_singles(self) -> Names:
        """Return a copy from which nobody can tell whether some name was in one training row."""
        single, hashes = self.counts == 1, self.hashes.copy()
        if self.singles_hidden or not single.any():
            return self
        hashes[single] = np.sort(hashes[single] % POOLS) + POOLS * np.arange(single.sum())
        order = np.argsort(hashes, kind="stable")
        return replace(self, hashes=hashes[order], counts=self.counts[order], singles_hidden=True)

    def read(self, encoder: TableEncoder, table: Table) -> tuple[np.ndarray, Texts]:
        """The column's cells, and a hash or `GAP` for each of their distinct values."""
        return _read(encoder, table, self.column, self.reading)

    def counted(self, encoder: TableEncoder, table: Table) -> tuple[np.ndarray, np.ndarray]:
        return _counted(*self.read(encoder, table))

    def rows_with(self, hashes: np.ndarray) -> np.ndarray:
        """How many training rows had each."""
        place = self._place(hashes)
        return np.where(self.hashes[place] == hashes, self.counts[place], 0)

    def histogram(self, hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A bin for each pool, and then for each common name."""
        place = np.searchsorted(self._common[:-1], hashes)
        bins = np.where(self._common[place] == hashes, POOLS + place, hashes % POOLS)
        return np.bincount(bins, counts, POOLS + len(self._common) - 1)

    @cached_property
    def novelty(self) -> float:
        """A new row has a new name about as often as a training row had one of its own."""
        # Leave one row out: its name is unknown if no other row has it or, if hidden, only one.
        return float(self.counts[self.counts <= 1 + self.singles_hidden].sum() / self.counts.sum())

    @cached_property
    def _common(self) -> np.ndarray:
        """Their sorted hashes, and an end mark."""
        first = np.argsort(-self.counts, kind="stable")[:MAX_CODES]
        common = self.hashes[first[self.counts[first] >= ROWS_FOR_A_BIN]]
        return np.append(np.sort(common).astype(np.int64), GAP)

    def _place(self, hashes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.hashes[:-1], hashes.astype(np.uint32))


def reads_names(reading: object) -> bool:
    inner = reading.reading if isinstance(reading, Part) else reading
    return isinstance(inner, Category | Frequency)


def hash_categories(keys: Iterable[str | None]) -> np.ndarray:
    """Saved models depend on this hash."""
    codes = [GAP if k is None else zlib.crc32(k.encode("utf-8", "surrogatepass")) for k in keys]
    return np.array(codes, np.int64)


def read_column_texts(encoder: TableEncoder, table: Table, j: int) -> Texts:
    """Column number `j` among those in use, from a table that the encoder has accepted."""
    column, names = encoder.used[j], column_names(table)
    if names and encoder.feature_names_in:
        return column.as_texts(table, names.index(encoder.feature_names_in[column.position]))
    return column.as_texts(table, column.position)


def _read(encoder: TableEncoder, table: Table, j: int, r: int) -> tuple[np.ndarray, Texts]:
    cells, reading = read_column_texts(encoder, table, j), encoder.used[j].readings[r]
    texts = cells.values
    if isinstance(reading, Part):
        texts = np.array(
            [extract_part(text, reading.split, reading.index) for text in texts], object
        )
        reading = reading.reading
    keys = [text and category_key(text) for text in texts]
    if isinstance(reading, Category):  # which also knows its values when they are misspelt
        codes = reading.transform_texts(texts).ravel()
        for i in np.flatnonzero(codes < len(reading.values)):
            keys[i] = reading.values[int(codes[i])]
    return hash_categories(keys), cells


def _counted(hashes: np.ndarray, cells: Texts) -> tuple[np.ndarray, np.ndarray]:
    counts = cells.counts().to_numpy()
    filled = (hashes != GAP) & (counts > 0)
    distinct, place = np.unique(hashes[filled], return_inverse=True)
    return distinct, np.bincount(place, counts[filled], len(distinct)).astype(np.int64)
