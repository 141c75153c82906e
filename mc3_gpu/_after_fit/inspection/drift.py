"""How far new rows have moved from the training rows, column by column."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.category_counts import Names
from mc3_gpu._after_fit.inspection.chance import LARGE, distance, moved, moved_down, risen
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._device import Array, row_chunks
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._utils.warn import warn_user

# A batch for prediction is often one segment or one day, so only gross changes give a warning.
GROSS_RISE = 0.4
SEGMENTS = ("category", "boolean", "date")
# Prediction skips the check for fewer rows, and makes it on at most that many.
MIN_ROWS, MAX_ROWS = 10, 2000
MAX_NAMED = 5


def warn_of_drift(profile: Profile, encoder: TableEncoder, table: Table, raw: Array) -> None:
    """Name the columns that have changed grossly. `raw` is the encoded `table`."""
    if len(raw) < MIN_ROWS:
        return
    step, tally = math.ceil(len(raw) / MAX_ROWS), DriftCounter(profile, encoder, thorough=False)
    tally.add_features(raw[::step])
    if doubtful := [each for each in tally.names if tally.may_be_new(each.known)]:
        rows = take_rows(table, np.arange(0, len(raw), step))
        for each in doubtful:
            each.add(encoder, rows)
    if findings := tally.findings():
        names = encoder.feature_names_in or range(encoder.n_features_in)
        told = format_findings(
            {names[encoder.used[j].position]: text for j, text in findings.items()}
        )
        warn_user(
            f"X differs from the training table: {told}. Predictions may be poor. Check how X was "
            "made; drift(X) compares every column."
        )


def format_findings(findings: dict[object, str]) -> str:
    told = [f"column {name!r} {text}" for name, text in findings.items()]
    more = [f"and {len(told) - MAX_NAMED} more"] if len(told) > MAX_NAMED else []
    return "; ".join(told[:MAX_NAMED] + more)


def measure_drift(
    profile: Profile, encoder: TableEncoder, batches: Iterable[tuple[Table, Array]]
) -> pd.DataFrame:
    """A row for each input column, the most changed first, from tables and their encodings."""
    tally = DriftCounter.from_batches(profile, encoder, batches)
    used, findings = len(encoder.used), tally.findings()
    measures = {
        "distance": tally.distances(),
        "gaps": tally.gaps[:used] / tally.n_rows,
        "training_gaps": profile.shares[:used, -1],
        **tally.unseen(),
        "finding": pd.Series([findings.get(j, "") for j in range(used)], dtype=str).array,
    }
    measured = pd.DataFrame(measures, index=[column.position for column in encoder.used])
    table = encoder.describe()[["column", "kind"]].join(measured).fillna({"finding": ""})
    return table.sort_values("distance", ascending=False, kind="stable", ignore_index=True)


class NameTally:
    """The names in new rows, beside those that are `known` from training."""

    def __init__(self, known: Names) -> None:
        self.known, self.filled, self.unseen = known, 0, 0
        self.some = np.zeros(0, np.int64)
        self.bins = known.histogram(self.some, self.some)

    def add(self, encoder: TableEncoder, table: Table) -> None:
        hashes, counts = self.known.counted(encoder, table)
        self.filled += counts.sum()
        self.unseen += counts[self.known.rows_with(hashes) == 0].sum()
        self.some = np.union1d(self.some, hashes[:2])[:2]
        self.bins = self.bins + self.known.histogram(hashes, counts)

    def histograms(self, gaps: int, usual_gaps: float) -> tuple[np.ndarray, np.ndarray]:
        """The new and the old, each as one line that ends with its gaps."""
        old = self.known.histogram(self.known.hashes.astype(np.int64), self.known.counts)
        old_gaps = old.sum() * usual_gaps / max(1 - usual_gaps, 1e-9)
        return np.append(self.bins, gaps)[None], np.append(old, old_gaps)[None]


class DriftCounter:
    """Counts of new rows, for each line of a profile. Histograms are kept only if `thorough`."""

    def __init__(self, profile: Profile, encoder: TableEncoder, thorough: bool) -> None:
        self.profile, self.used, self.thorough = profile, encoder.used, thorough
        self.columns, self.n_rows = profile.columns, 0
        self.gaps, self.strangers, self.outside = np.zeros((3, len(self.columns)), np.int64)
        self.low, self.high = np.full((2, len(self.columns)), np.nan)
        self.bins = np.zeros(profile.shares.shape if thorough else 0)
        self.names = [NameTally(known) for known in profile.names or []]
        # The lines that are judged by their values, and not by the names behind them.
        self.valued = np.ones(len(self.columns), bool)
        self.valued[[each.known.column for each in self.names if each.known.reading == 0]] = False

    @classmethod
    def from_batches(
        cls, profile: Profile, encoder: TableEncoder, batches: Iterable[tuple[Table, Array]]
    ) -> DriftCounter:
        tally = cls(profile, encoder, thorough=True)
        for table, raw in batches:
            for rows in row_chunks(np, len(raw), 16 * len(tally.columns)):
                tally.add_features(raw[rows])
            for each in tally.names:
                each.add(encoder, table)
        return tally

    def add_features(self, raw: Array) -> None:
        values = self.profile.values(raw)
        self.n_rows += len(values)
        self.gaps += np.isnan(values).sum(axis=0)
        if (strangers := self.profile.strangers(values)).any():
            self.strangers += strangers.sum(axis=0)
            self.outside += self.profile.outside(values).sum(axis=0)
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        if self.thorough:
            self.bins += self.profile.counts(values)

    def may_be_new(self, names: Names) -> bool:
        """Reading names takes time, and is needless if most rows have a category with a code."""
        j = names.column
        if names.reading or not self.used[j].categories[0]:
            return True
        return self.strangers[j] >= GROSS_RISE * max(1, self.n_rows - self.gaps[j])

    def distances(self) -> np.ndarray:
        """For each column in use, the largest of its lines' and its names'."""
        found = np.zeros(len(self.used))
        np.maximum.at(found, self.columns, distance(self.bins, self.profile.shares) * self.valued)
        for each in self.names:
            j, new = each.known.column, each.unseen - each.known.novelty * each.filled
            found[j] = max(found[j], distance(*self._histograms(each))[0], new / self.n_rows)
        return found

    def unseen(self) -> dict[str, np.ndarray]:
        """For each column in use, now and as is to be expected of rows like training's."""
        now, usual = np.zeros((2, len(self.used)))
        np.maximum.at(now, self.columns, self.outside * self.valued)
        if self.profile.names is None:
            coded = np.array([column.categories[0] > 0 for column in self.used], bool)
            now, usual = np.where(coded, self.strangers, now), self.profile.shares[:, -2]
        for each in reversed(self.names):
            if each.unseen >= now[j := each.known.column]:
                now[j] = each.unseen
                usual[j] = each.known.novelty * (1 - self.profile.shares[j, -1])
        return {"unseen": now / self.n_rows, "training_unseen": usual}

    def findings(self) -> dict[int, str]:
        """By the column's number among those in use. Of several, the most telling is kept."""
        rise = LARGE if self.thorough else GROSS_RISE
        moves = self._moves() if self.thorough else {}
        return dict(sorted((moves | self._stuck() | self._new(rise) | self._emptied(rise)).items()))

    def _emptied(self, rise: float) -> dict[int, str]:
        gaps, usual = self.gaps[: len(self.used)], self.profile.shares[: len(self.used), -1]
        return {
            j: f"is empty in {gaps[j] / self.n_rows:.0%} of rows, up from {usual[j]:.0%}"
            for j in _where(risen(gaps, self.n_rows, usual, self.profile.n_rows, rise))
        }

    def _new(self, rise: float) -> dict[int, str]:
        found, filled = {}, self.n_rows - self.gaps
        usual, usual_rows = self._among_filled(self.profile.shares[:, -2])
        strange = risen(self.strangers, filled, usual, usual_rows, rise)
        for line in _where(strange & self.valued):
            j, outside = int(self.columns[line]), self.outside[line]
            share = self.strangers[line] / filled[line]
            if line == j and self.used[j].categories[0]:  # an older profile cannot tell which
                found[j] = f"has rare or unseen categories as {share:.0%} of its values"
            elif 2 * outside >= self.strangers[line]:
                found[j] = f"has {outside / filled[line]:.0%} of its values far outside their range"
            else:
                found[j] = f"has {share:.0%} of its values where training had hardly any"
        for each in reversed(self.names):
            known = each.known
            # An estimate from names with one row is about as noisy as a count of a third as many.
            rows = known.counts.sum() / (3 if known.novelty else 1)
            if each.unseen and risen(each.unseen, each.filled, known.novelty, rows, rise):
                share = each.unseen / each.filled
                found[known.column] = f"has unseen categories as {share:.0%} of its values"
        return found

    def _stuck(self) -> dict[int, str]:
        """The columns that have one value, where training makes that unlikely."""
        varying = np.bincount(self.columns, self.low < self.high, len(self.used)) > 0
        varying[[each.known.column for each in self.names if len(each.some) > 1]] = True
        if varying.all():
            return {}
        held = self.profile.counts(self.low[None].astype(np.float32))
        usual, usual_rows = self._among_filled((held * self.profile.shares)[:, :-1].sum(axis=1))
        filled = self.n_rows - self.gaps
        unlikely = risen(filled, filled, usual, usual_rows, 0) & self.valued
        stuck = set(self.columns[unlikely & (self.thorough or usual < LARGE)].tolist())
        for each in self.names:
            if self.thorough and each.filled:
                rows = each.known.counts.sum()
                share = each.known.rows_with(each.some)[0] / rows
                if risen(each.filled, each.filled, share, rows, 0):
                    stuck.add(each.known.column)
        return {
            j: "is stuck at one value"
            for j in stuck
            if not varying[j] and (self.thorough or self.used[j].kind not in SEGMENTS)
        }

    def _moves(self) -> dict[int, str]:
        old, n_tests = (
            self.profile.shares * self.profile.n_rows,
            len(self.columns) + len(self.names),
        )
        dates = np.array([column.kind == "date" for column in self.used], bool)[self.columns]
        lines = np.where(dates, moved_down(self.bins, old, n_tests), moved(self.bins, old, n_tests))
        found = set(self.columns[lines & self.valued].tolist())
        found |= {e.known.column for e in self.names if moved(*self._histograms(e), n_tests)[0]}
        return dict.fromkeys(found, "has moved more than chance explains")

    def _histograms(self, names: NameTally) -> tuple[np.ndarray, np.ndarray]:
        j = names.known.column
        return names.histograms(self.gaps[j], self.profile.shares[j, -1])

    def _among_filled(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shares of all training rows as shares of the filled ones, and the number of those."""
        filled = 1 - self.profile.shares[:, -1]
        return np.minimum(shares / np.maximum(filled, 1e-9), 1), filled * self.profile.n_rows


def _where(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()
