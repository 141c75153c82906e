"""The rule against leakage between rows: a training row gets only what a new row could get.

Whatever a training row takes from other rows thus comes from other groups and, in time order, from
earlier rows whose labels were known by then.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, bin_sums, to_device, to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column, Parser
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._tables.parts import Part, extract_part
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import MAX_CODES, Category, Frequency

GROUP_BLOCKS = 5
PERIODS = 10
# Without a stated horizon, a customer's last labels may cover the same days as their next one.
# A value must then have this many rows to be learnt, so that it is not one customer's history.
MIN_ROWS_WITHOUT_HORIZON = 30


def min_rows_per_value(timeline: Timeline | None) -> int:
    """Return how many rows must share a value before anything is learnt about it."""
    return 1 if timeline is None or timeline.horizon_stated else MIN_ROWS_WITHOUT_HORIZON


@dataclass(frozen=True, eq=False)
class AllowedRows:
    """Says which of some training rows may learn from which. All arrays have shape (rows,).

    Row i may learn from row j if `known_from[j] <= period[i]` and, with groups, their `block`
    differs. A block is a set of whole groups.
    """

    period: np.ndarray
    known_from: np.ndarray
    block: np.ndarray | None
    min_rows: float = 1
    """How many allowed rows must share a value before anything is learnt about it."""

    @classmethod
    def among(cls, data: TrainingSet, rows: np.ndarray, seed: int) -> AllowedRows | None:
        """Apply the rule to `rows` of `data`. None means that the rows are independent."""
        block = None
        if data.groups is not None:
            groups = data.groups[rows]
            block = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % GROUP_BLOCKS
        if data.timeline is None:
            always = np.zeros(len(rows), np.int64)
            return None if block is None else cls(always, always, block)
        timeline = data.timeline.take(rows)
        starts = np.unique(np.sort(timeline.times)[np.arange(PERIODS) * len(rows) // PERIODS])
        period = np.searchsorted(starts, timeline.times, "right") - 1
        return cls(period, timeline.find_first_usable(starts), block, min_rows_per_value(timeline))

    @property
    def is_mutual(self) -> bool:
        """Whether two rows learn from each other, as they do without a time order."""
        return not self.known_from.any()

    @property
    def cohorts(self) -> np.ndarray:
        """A number for each row, shared by those that the same other rows may learn from."""
        return self.known_from * GROUP_BLOCKS + (0 if self.block is None else self.block)

    def sums(self, codes: Array, n_codes: int, values: Array) -> Iterator[tuple[Array, Array]]:
        """Sum `values` (m, rows) by each row's code, over allowed rows only.

        Yields the positions of some rows, and the sums (m, n_codes) that these rows may use. Every
        row comes once.
        """
        xp = array_namespace(codes)
        block = np.zeros(len(self.period), np.int64) if self.block is None else self.block
        n_blocks = 1 if self.block is None else GROUP_BLOCKS
        cells = to_device(block, xp) * n_codes + codes
        known = xp.zeros((len(values), n_blocks, n_codes), np.float64)
        for period in range(self.period.max() + 1):
            if len(added := to_device(np.flatnonzero(self.known_from == period), xp)):
                sums = [bin_sums(cells[added], n_blocks * n_codes, each[added]) for each in values]
                known += xp.stack(sums).reshape(known.shape)
            rows, total = np.flatnonzero(self.period == period), known.sum(axis=1)
            for own in np.unique(block[rows]).tolist():
                allowed = total if self.block is None else total - known[:, own]
                yield to_device(rows[block[rows] == own], xp), allowed


def recount_categories(
    encoder: TableEncoder, table: Any, groups: np.ndarray | None, timeline: Timeline | None
) -> TableEncoder:
    """Refit the encoder's high-cardinality columns, counting a group once and no later rows.

    The number of rows with a customer's id tells how long that customer stayed, which no new row
    can know. So would codes that are ordered by that number. In time order, values are therefore
    coded in the order in which they first recur, and get their frequency from count encodings of
    earlier rows.
    """
    if groups is None and timeline is None:
        return encoder
    rows = np.arange(table.shape[0])
    rows = rows if timeline is None else np.argsort(timeline.times, kind="stable")
    units = rows if groups is None else groups[rows]

    def recount(column: Column) -> Column:
        """Refit a column's parsers. Without any left, the column is an unused identifier."""
        if not any(map(_has_many_values, column.readings)):
            return column
        cells = column.as_texts(table, column.position)
        codes = to_host(cells.codes)[rows]

        def refit(parser: Parser, texts: Any) -> Any:
            """Refit a parser of categories on the column's distinct `texts`. Others stay."""
            if isinstance(parser, Part) and isinstance(parser.reading, Category | Frequency):
                parts = [extract_part(text, parser.split, parser.index) for text in texts]
                inner = refit(parser.reading, parts)
                return inner and replace(parser, reading=inner)
            if not isinstance(parser, Category | Frequency):
                return parser
            keys = np.array([text and category_key(text) for text in texts], object)
            pairs = pd.DataFrame({"key": keys[codes], "unit": units}).dropna().drop_duplicates()
            return _fit_parser(parser, pairs["key"], in_time_order=timeline is not None)

        readings = [new for old in column.readings if (new := refit(old, cells.values))]
        return replace(column, kind=column.kind if readings else "identifier", readings=readings)

    return replace(encoder, columns=[recount(column) for column in encoder.columns])


def _has_many_values(parser: Parser) -> bool:
    """Return whether the parser reads more categories than get indicator columns."""
    parser = parser.reading if isinstance(parser, Part) else parser
    many = isinstance(parser, Category) and len(parser.values) > MAX_INDICATORS
    return many or isinstance(parser, Frequency)


def _fit_parser(
    parser: Category | Frequency, keys: pd.Series, in_time_order: bool
) -> Category | Frequency | None:
    """Fit a parser of the same type on `keys`, or return None if it would tell nothing."""
    fitted: Category | Frequency
    if not in_time_order:
        fitted = type(parser).fit(Counter(keys))
    elif isinstance(parser, Category):
        fitted = Category(keys[keys.duplicated()].unique().tolist()[: MAX_CODES - 1])
    else:
        return None
    return fitted if fitted.values else None
