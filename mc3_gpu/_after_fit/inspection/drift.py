"""Data drift: how far each column of new rows has moved from the training profile."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from mc3_gpu._after_fit.inspection.category_counts import CategoryCounts
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._device import Array, row_chunks
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._utils.warn import warn_user

Amount: TypeAlias = np.ndarray | float

# A change is large if it affects this fraction of the rows.
LARGE_CHANGE = 0.25
# A batch for prediction is often one segment or one day, so only gross changes give a warning.
GROSS_CHANGE = 0.4
SEGMENT_KINDS = ("category", "boolean", "date")
# A change among some of a column's rows counts only if it affects this fraction of all.
MIN_CHANGE = 0.01
SIGNIFICANCE = 1e-7
# A bound on the probability that any of a table's histograms seems to have shifted by chance.
FALSE_ALARM_RATE = 0.01
# Prediction skips the check for fewer rows, and makes it on at most that many.
MIN_ROWS, MAX_ROWS = 10, 2000
MAX_REPORTED = 5


def warn_of_drift(profile: Profile, encoder: TableEncoder, table: Table, encoded: Array) -> None:
    """Warn of the columns of `table`, given also `encoded`, that differ grossly from training."""
    if len(encoded) < MIN_ROWS:
        return
    step, counter = (
        math.ceil(len(encoded) / MAX_ROWS),
        DriftCounter(profile, encoder, thorough=False),
    )
    counter.add_features(encoded[::step])
    if suspects := [each for each in counter.categories if counter.may_be_unseen(each.known)]:
        rows = take_rows(table, np.arange(0, len(encoded), step))
        for each in suspects:
            each.add(encoder, rows)
    if findings := counter.describe_changes():
        names = encoder.feature_names_in or range(encoder.n_features_in)
        by_name = {names[encoder.used[j].position]: text for j, text in findings.items()}
        warn_user(
            f"X differs from the training table: {format_findings(by_name)}. Predictions may be "
            "poor. Check how X was made; drift(X) compares every column."
        )


def format_findings(findings: dict[Any, str]) -> str:
    """Join the first few findings, given by column name, into one phrase for a message."""
    phrases = [f"column {name!r} {text}" for name, text in findings.items()]
    more = [f"and {len(phrases) - MAX_REPORTED} more"] if len(phrases) > MAX_REPORTED else []
    return "; ".join(phrases[:MAX_REPORTED] + more)


def measure_drift(
    profile: Profile, encoder: TableEncoder, batches: Iterable[tuple[Table, Array]]
) -> pd.DataFrame:
    """Return the table of the estimator's `drift`, from batches of rows and their encodings."""
    counter = DriftCounter.from_batches(profile, encoder, batches)
    n_used, findings = len(encoder.used), counter.describe_changes()
    measures = {
        "distance": counter.distances(),
        "gaps": counter.missing[:n_used] / counter.n_rows,
        "training_gaps": profile.shares[:n_used, -1],
        **counter.unseen_rates(),
        "finding": pd.Series([findings.get(j, "") for j in range(n_used)], dtype=str).array,
    }
    measured = pd.DataFrame(measures, index=[column.position for column in encoder.used])
    table = encoder.describe()[["column", "kind"]].join(measured).fillna({"finding": ""})
    return table.sort_values("distance", ascending=False, kind="stable", ignore_index=True)


class CategoryCounter:
    """Running counts of one column's categories in new rows, beside those `known` from training."""

    def __init__(self, known: CategoryCounts) -> None:
        self.known, self.n_present, self.n_unseen = known, 0, 0
        self.examples = np.zeros(0, np.int64)  # at most two hashes, to tell a constant column
        self.bins = known.histogram(self.examples, self.examples)

    def add(self, encoder: TableEncoder, table: Table) -> None:
        """Add the categories of a batch of new rows to the counts."""
        hashes, counts = self.known.count_in(encoder, table)
        self.n_present += counts.sum()
        self.n_unseen += counts[self.known.get_counts(hashes) == 0].sum()
        self.examples = np.union1d(self.examples, hashes[:2])[:2]
        self.bins = self.bins + self.known.histogram(hashes, counts)


class DriftCounter:
    """Running counts of new rows, for each feature that a profile tracks.

    Unless `thorough`, it keeps no histograms and finds only gross changes. Results are indexed by
    the encoder's used columns.
    """

    def __init__(self, profile: Profile, encoder: TableEncoder, thorough: bool) -> None:
        self.profile, self.used, self.thorough = profile, encoder.used, thorough
        self.columns, self.n_rows = profile.columns, 0
        self.missing, self.outliers, self.out_of_range = np.zeros((3, len(self.columns)), np.int64)
        self.low, self.high = np.full((2, len(self.columns)), np.nan)
        self.bins = np.zeros(profile.shares.shape if thorough else 0)
        self.categories = [CategoryCounter(known) for known in profile.names or []]
        # The features that are compared by their encoded values, and not by category counts.
        self.by_value = np.ones(len(self.columns), bool)
        self.by_value[[known.column for known in profile.names or [] if known.reading == 0]] = False

    @classmethod
    def from_batches(
        cls, profile: Profile, encoder: TableEncoder, batches: Iterable[tuple[Table, Array]]
    ) -> DriftCounter:
        """Return a thorough counter that has counted all batches of rows and their encodings."""
        counter = cls(profile, encoder, thorough=True)
        for table, raw in batches:
            for rows in row_chunks(np, len(raw), 16 * len(counter.columns)):
                counter.add_features(raw[rows])
            for each in counter.categories:
                each.add(encoder, table)
        return counter

    def add_features(self, encoded: Array) -> None:
        """Add a batch of encoded rows (rows, features) to the counts."""
        values = self.profile.extract_tracked(encoded)
        self.n_rows += len(values)
        self.missing += np.isnan(values).sum(axis=0)
        if (outliers := self.profile.is_outlier(values)).any():
            self.outliers += outliers.sum(axis=0)
            self.out_of_range += self.profile.is_out_of_range(values).sum(axis=0)
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        if self.thorough:
            self.bins += self.profile.count_in_bins(values)

    def may_be_unseen(self, known: CategoryCounts) -> bool:
        """Return False if the codes show most categories to be known, which saves hashing them."""
        j = known.column
        if known.reading or not self.used[j].categories[0]:
            return True
        return self.outliers[j] >= GROSS_CHANGE * max(1, self.n_rows - self.missing[j])

    def distances(self) -> np.ndarray:
        """Return each column's largest total variation distance, over features and categories."""
        found = np.zeros(len(self.used))
        by_feature = _total_variation(self.bins, self.profile.shares) * self.by_value
        np.maximum.at(found, self.columns, by_feature)
        for each in self.categories:
            j, excess = each.known.column, each.n_unseen - each.known.unseen_rate * each.n_present
            distance = _total_variation(*self._build_histograms(each))[0]
            found[j] = max(found[j], distance, excess / self.n_rows)
        return found

    def unseen_rates(self) -> dict[str, np.ndarray]:
        """Return each column's observed and expected fractions of unseen or extreme values."""
        observed, expected = np.zeros((2, len(self.used)))
        np.maximum.at(observed, self.columns, self.out_of_range * self.by_value)
        if self.profile.names is None:
            coded = np.array([column.categories[0] > 0 for column in self.used], bool)
            observed = np.where(coded, self.outliers, observed)
            expected = self.profile.shares[:, -2]
        for each in reversed(self.categories):
            if each.n_unseen >= observed[j := each.known.column]:
                observed[j] = each.n_unseen
                expected[j] = each.known.unseen_rate * (1 - self.profile.shares[j, -1])
        return {"unseen": observed / self.n_rows, "training_unseen": expected}

    def describe_changes(self) -> dict[int, str]:
        """Return a phrase for each column that has changed: of several, the most specific."""
        rise = LARGE_CHANGE if self.thorough else GROSS_CHANGE
        found = (self._find_shifted() if self.thorough else {}) | self._find_constant()
        return dict(sorted((found | self._find_unseen(rise) | self._find_missing(rise)).items()))

    def _find_missing(self, rise: float) -> dict[int, str]:
        """Describe the columns whose fraction of missing values has grown by `rise`."""
        missing, usual = self.missing[: len(self.used)], self.profile.shares[: len(self.used), -1]
        risen = _has_risen(missing, self.n_rows, usual, self.profile.n_rows, rise)
        return {
            j: f"is empty in {missing[j] / self.n_rows:.0%} of rows, up from {usual[j]:.0%}"
            for j in np.flatnonzero(risen).tolist()
        }

    def _find_unseen(self, rise: float) -> dict[int, str]:
        """Describe the columns whose fraction of outliers or new categories has grown by `rise`."""
        found, present = {}, self.n_rows - self.missing
        usual, usual_rows = self._exclude_missing(self.profile.shares[:, -2])
        risen = _has_risen(self.outliers, present, usual, usual_rows, rise)
        for f in np.flatnonzero(risen & self.by_value).tolist():
            j, extreme = int(self.columns[f]), self.out_of_range[f]
            rate = self.outliers[f] / present[f]
            if f == j and self.used[j].categories[0]:  # an older profile cannot tell which
                found[j] = f"has rare or unseen categories as {rate:.0%} of its values"
            elif 2 * extreme >= self.outliers[f]:
                found[j] = f"has {extreme / present[f]:.0%} of its values far outside their range"
            else:
                found[j] = f"has {rate:.0%} of its values where training had hardly any"
        for each in reversed(self.categories):
            known, count = each.known, each.n_unseen
            # A Good-Turing estimate is about as noisy as a count from a third as many rows.
            rows = known.counts.sum() / (3 if known.unseen_rate else 1)
            if count and _has_risen(count, each.n_present, known.unseen_rate, rows, rise):
                rate = count / each.n_present
                found[known.column] = f"has unseen categories as {rate:.0%} of its values"
        return found

    def _find_constant(self) -> dict[int, str]:
        """Describe the columns that have a single value, where training makes that unlikely."""
        varying = np.bincount(self.columns, self.low < self.high, len(self.used)) > 0
        varying[[each.known.column for each in self.categories if len(each.examples) > 1]] = True
        if varying.all():
            return {}
        own_bin = self.profile.count_in_bins(self.low[None].astype(np.float32))
        usual, usual_rows = self._exclude_missing((own_bin * self.profile.shares)[:, :-1].sum(1))
        present = self.n_rows - self.missing
        unlikely = _has_risen(present, present, usual, usual_rows, 0) & self.by_value
        constant = set(self.columns[unlikely & (self.thorough or usual < LARGE_CHANGE)].tolist())
        for each in self.categories:
            if self.thorough and each.n_present:
                rows = each.known.counts.sum()
                rate = each.known.get_counts(each.examples)[0] / rows
                if _has_risen(each.n_present, each.n_present, rate, rows, 0):
                    constant.add(each.known.column)
        if not self.thorough:
            constant = {j for j in constant if self.used[j].kind not in SEGMENT_KINDS}
        return {j: "is stuck at one value" for j in constant if not varying[j]}

    def _find_shifted(self) -> dict[int, str]:
        """Describe the columns whose histograms have shifted. Dates may move forwards."""
        new, old = self.bins, self.profile.shares * self.profile.n_rows
        # The limit in standard errors, by McDiarmid's inequality; a histogram gets three tests.
        n_tests = 3 * max(1, len(self.columns) + len(self.categories))
        z = math.sqrt(math.log(n_tests / FALSE_ALARM_RATE) / 2)
        dates = np.array([column.kind == "date" for column in self.used], bool)[self.columns]
        shifted = np.where(dates, _has_shifted_down(new, old, z), _has_shifted(new, old, z))
        found = set(self.columns[shifted & self.by_value].tolist())
        for each in self.categories:
            if _has_shifted(*self._build_histograms(each), z)[0]:
                found.add(each.known.column)
        return dict.fromkeys(found, "has moved more than chance explains")

    def _build_histograms(self, counter: CategoryCounter) -> tuple[np.ndarray, np.ndarray]:
        """Return a column's new and training category counts (1, bins), missing values last."""
        known = counter.known
        old = known.histogram(known.hashes.astype(np.int64), known.counts)
        rate = self.profile.shares[known.column, -1]
        old = np.append(old, old.sum() * rate / max(1 - rate, 1e-9))
        return np.append(counter.bins, self.missing[known.column])[None], old[None]

    def _exclude_missing(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `fractions` of all training rows as ones of the non-missing, and their number."""
        present = 1 - self.profile.shares[:, -1]
        return np.minimum(fractions / np.maximum(present, 1e-9), 1), present * self.profile.n_rows


def _has_risen(
    count: Amount, total: Amount, usual: Amount, usual_total: Amount, by: float
) -> np.ndarray:
    """Test whether `count / total` exceeds the rate `usual`, from `usual_total` rows, by `by`.

    The rise must also be significant. A rate too high for such a rise need only come close to 1.
    """
    count, total = np.asarray(count, np.int64), np.asarray(total, np.int64)
    large = (count > 0) & (count >= (usual + by * np.minimum(1, 2 * (1 - usual))) * total)
    if not large.any():
        return large
    # Pooling allows for the sampling error in the training rate.
    pooled = np.minimum((count + usual * usual_total) / np.maximum(total + usual_total, 1), 1)
    p_new = special.bdtrc(count - 1, total, pooled)
    p_old = special.bdtr(np.round(usual * usual_total), np.round(usual_total).astype(int), pooled)
    return large & (p_new * p_old < SIGNIFICANCE)


def _has_shifted(new: np.ndarray, old: np.ndarray, z: float) -> np.ndarray:
    """Test whether histograms (features, bins) differ by much, and by `z` standard errors.

    Missing values (the last bin) or one dominant value would hide a shift of the others, so the
    test is repeated without them.
    """
    present = np.arange(old.shape[1]) < old.shape[1] - 1
    minor = present & (old <= old[:, :-1].sum(axis=1, keepdims=True) / 2)
    found = np.zeros(len(old), bool)
    for bins in (True, present, minor):
        now, then = new * bins, old * bins
        size, error = _total_variation(now, then), _standard_error(now, then)
        pooled = _normalize(now + then)
        expected = np.sqrt(pooled * (1 - pooled) / (2 * math.pi)).sum(axis=1) * error
        clear = size - expected >= np.maximum(z * error, LARGE_CHANGE / 2)
        found |= clear & (size >= LARGE_CHANGE) & (size * now.sum(1) >= MIN_CHANGE * new.sum(1))
    return found


def _has_shifted_down(new: np.ndarray, old: np.ndarray, z: float) -> np.ndarray:
    """Make a one-sided Kolmogorov-Smirnov test of histograms, without outliers and missing."""
    now, then = new[:, :-2], old[:, :-2]
    size = (_normalize(now) - _normalize(then)).cumsum(axis=1).max(axis=1, initial=0)
    return size >= np.maximum(z * _standard_error(now, then), LARGE_CHANGE)


def _total_variation(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Return the total variation distance between histograms, which lie along the last axis."""
    return np.abs(_normalize(new) - _normalize(old)).sum(axis=-1) / 2


def _normalize(counts: np.ndarray) -> np.ndarray:
    """Convert `counts` to fractions along the last axis. All zeros stay zeros."""
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9)


def _standard_error(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Return sqrt(1/n + 1/m) for each pair of histograms, which count n and m rows."""
    return np.sqrt(1 / np.maximum(new.sum(axis=1), 1e-9) + 1 / np.maximum(old.sum(axis=1), 1e-9))
