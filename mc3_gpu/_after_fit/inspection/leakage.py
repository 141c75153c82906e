"""A check for target leakage: single columns that give the label away."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.stats import rankdata

from mc3_gpu._after_fit.inspection.category_counts import MISSING_HASH, CategoryCounts
from mc3_gpu._device import to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.inputs import Table
from mc3_gpu._target import Classes, Numbers, Target
from mc3_gpu._utils.warn import warn_user

# A leaking column leaves at most this fraction of the label's impurity: the mean distance between
# the labels of two rows.
MAX_IMPURITY = 0.04
# Its missing cells, or its filled cells, cover at least this fraction of a class. Less will do for
# a minority class: many a harmless column is missing only among the majority.
CLASS_COVERAGE, MINORITY_COVERAGE = 0.5, 0.15
# Fewer rows could agree by chance.
MIN_EVIDENCE = 20
# Categories can determine the class only if this fraction of the rows repeat another's.
MIN_REPEATED = 0.5
MAX_REPORTED = 5


class ClassLabels:
    """The sampled rows' class positions as `values`. Two are at distance 1 if they differ.

    Missing values are compared with the integers `groups`, which `names` describe.
    """

    noun = "class"

    def __init__(self, y: np.ndarray, classes: np.ndarray) -> None:
        self.values = self.groups = y
        self.names = [f"for class {label!r}" for label in classes.tolist()]

    @staticmethod
    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return whether each pair of labels differs."""
        return first != second

    @staticmethod
    def impurity(values: np.ndarray) -> float:
        """Return the Gini impurity: the chance that two random labels differ."""
        priors = np.bincount(values) / max(1, len(values))
        return float(1 - priors @ priors)


class NumberLabels:
    """Like `ClassLabels` for a number, whose `values` are ranks, as in Chatterjee's correlation.

    Its `groups` are the commonest value, such as a claim of 0, and all others.
    """

    noun = "target"

    def __init__(self, y: np.ndarray, classes: np.ndarray) -> None:
        distinct, counts = np.unique(y, return_counts=True)
        mode = distinct[counts.argmax()]
        self.values, self.groups = rankdata(y) / len(y), (y != mode).astype(np.int64)
        self.names = [f"where the target {verb} {mode:.7g}" for verb in ("is", "is not")]

    @staticmethod
    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the absolute difference of each pair of numbers."""
        return np.abs(first - second)

    @staticmethod
    def impurity(values: np.ndarray) -> float:
        """Return the mean absolute difference between two random ones of `values`."""
        n = len(values)
        return float(2 * np.sort(values) @ (2 * np.arange(n) - n + 1) / max(1, n) ** 2)


Labels = ClassLabels | NumberLabels
LABEL_TYPES: dict[type[Target], Any] = {Classes: ClassLabels, Numbers: NumberLabels}


def warn_of_leakage(
    encoder: TableEncoder,
    categories: list[CategoryCounts],
    table: Table,
    encoded: np.ndarray,
    offsets: np.ndarray,
    labels: Labels,
) -> None:
    """Warn of columns whose value, or whether it is missing, determines the label.

    `encoded` is a sample of the training rows, where used column j starts at feature `offsets[j]`.
    `table` holds the same rows, and is read only for the columns in `categories`.
    """
    leaks = (
        np.searchsorted(offsets, _find_separating_features(encoded, labels), "right") - 1
    ).tolist()
    leaks += _find_pure_categories(encoder, categories, table, encoded, offsets, labels)
    reasons = dict.fromkeys(leaks, f"its value alone tells the {labels.noun}")
    missing = np.isnan(encoded[:, offsets])
    for state, mask in (("empty", missing), ("filled", ~missing)):
        for j in np.flatnonzero(missing.any(axis=0) & mask.any(axis=0)).tolist():
            if (k := _find_dominant_group(mask[:, j], labels.groups)) is not None:
                reasons[j] = f"it is {state} almost only {labels.names[k]}"
    if not reasons:
        return
    names = encoder.feature_names_in or range(encoder.n_features_in)
    sentences = [
        f"Column {names[encoder.used[j].position]!r} gives the label away: {reasons[j]}."
        for j in sorted(reasons)[:MAX_REPORTED]
    ]
    more = f" So do {len(reasons) - MAX_REPORTED} more." if len(reasons) > MAX_REPORTED else ""
    warn_user(f"{' '.join(sentences)}{more} Drop any column that is known only after the outcome.")


def _find_separating_features(encoded: np.ndarray, labels: Labels) -> np.ndarray:
    """Return the features such that, with rows sorted by one, the label hardly ever changes."""
    values, ordered = labels.values, np.sort(labels.values)
    by_chance = len(values) * labels.impurity(values)
    unavoidable = labels.distance(ordered[1:], ordered[:-1]).sum()
    if by_chance - unavoidable < MIN_EVIDENCE:
        return np.array([], np.int64)
    shuffled = np.random.default_rng(0).permutation(len(values))  # ties must not follow the labels
    ordered = values[shuffled][np.argsort(encoded[shuffled].T, axis=1, kind="stable")]
    changes = labels.distance(ordered[:, 1:], ordered[:, :-1]).sum(axis=1)
    return np.flatnonzero(changes - unavoidable <= MAX_IMPURITY * (by_chance - unavoidable))


def _find_pure_categories(
    encoder: TableEncoder,
    categories: list[CategoryCounts],
    table: Table,
    encoded: np.ndarray,
    offsets: np.ndarray,
    labels: Labels,
) -> list[int]:
    """Return the used columns, of categories or integers, whose equal values have equal labels."""
    # Duplicate rows agree in everything, and so are no evidence.
    factors = np.random.default_rng(0).integers(2**62, size=encoded.shape[1])
    row_keys = np.nan_to_num(encoded).view(np.int32) @ factors if len(encoder.used) > 1 else None
    found = []
    for known in categories:
        if 1 - known.unseen_rate >= MIN_REPEATED:
            hashes, cells = known.read(encoder, table)
            keys = hashes[to_host(cells.codes)]
            if _determines_label(np.where(keys == MISSING_HASH, np.nan, keys), row_keys, labels):
                found.append(known.column)
    for j, column in enumerate(encoder.used):
        values = encoded[:, offsets[j]]
        if column.kind == "number" and not np.nansum(values % 1):
            counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
            repeated = counts[counts > 1].sum() >= MIN_REPEATED * len(values)
            if len(counts) > 2 and repeated and _determines_label(values, row_keys, labels):
                found.append(j)
    return found


def _determines_label(values: np.ndarray, row_keys: np.ndarray | None, labels: Labels) -> bool:
    """Test whether rows with equal `values` but different `row_keys` nearly all agree in label."""
    keys = np.random.default_rng(0).permutation(len(values)) if row_keys is None else row_keys
    order = np.lexsort((keys * 0x9E3779B1 % 2**32, values))  # ties must not follow the labels
    one, other = order[:-1], order[1:]
    pairs = (values[one] == values[other]) & (keys[one] != keys[other])
    first, second = labels.values[one[pairs]], labels.values[other[pairs]]
    by_chance, found = len(first) * labels.impurity(first), labels.distance(first, second).sum()
    return bool(by_chance >= MIN_EVIDENCE and found <= MAX_IMPURITY * by_chance)


def _find_dominant_group(mask: np.ndarray, labels: np.ndarray) -> int | None:
    """Return the group of nearly all rows in `mask` if they cover much of it, and else None."""
    counts = np.bincount(labels[mask])
    k, size = int(counts.argmax()), counts.sum()
    members = int((labels == k).sum())
    prior = members / len(labels)
    pure = size - counts[k] <= MAX_IMPURITY * (1 - prior) * size
    unlikely = -counts[k] * math.log(prior) >= MIN_EVIDENCE
    covered = counts[k] >= (MINORITY_COVERAGE if prior < 0.5 else CLASS_COVERAGE) * members
    return k if pure and unlikely and covered else None
