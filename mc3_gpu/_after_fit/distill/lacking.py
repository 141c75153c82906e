"""What training had and the rows given to `distill` lack: gaps, categories, ranges of numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.names import Names, hashed
from mc3_gpu._after_fit.inspection.probe import Probe
from mc3_gpu._after_fit.inspection.profile import Profile, first_features
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.typed import TypedReader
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
    shares: np.ndarray

    def put(self, cells: pd.Series, shares: np.ndarray, rng: np.random.Generator) -> pd.Series:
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
class Lacking:
    columns: list[Lack]

    @classmethod
    def of(
        cls, probe: Probe, cells: pd.DataFrame, profile: Profile | None, reader: TypedReader | None
    ) -> Lacking:
        encoder, table = probe.encoder, probe.table(cells)
        firsts = encoder.transform(table)[:, first_features(encoder)]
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
                found = dict(_names(names, known[j], known[j].counted(encoder, table)[0]))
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

    def to_teach(self, cells: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        changed = {}
        for lack in self.columns:
            least = min(TAUGHT_SHARE, TAUGHT_TOGETHER / len(self.columns) / len(lack.values))
            shares = np.where(lack.shares > 0, np.maximum(lack.shares, least), NEVER_SEEN * least)
            changed[lack.position] = lack.put(cells[lack.position], shares, rng)
        return _with(cells, changed)

    def as_in_training(self, cells: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return _with(
            cells, {c.position: c.put(cells[c.position], c.shares, rng) for c in self.columns}
        )


def _with(cells: pd.DataFrame, changed: dict[int, pd.Series]) -> pd.DataFrame:
    return pd.DataFrame({p: changed.get(p, cells[p]) for p in cells}) if changed else cells


def _fills_gaps(column: Column) -> bool:
    """Whether a gap that training did not have is read as the usual value."""
    return not any(column.categories)


def _names(names: list[str], known: Names, present: np.ndarray) -> Iterator[tuple[Any, float]]:
    hashes = hashed(names)
    shares = known.rows_with(hashes) / known.counts.sum()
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
