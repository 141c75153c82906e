"""Finds columns that give the label away, as those filled in after the outcome do."""

from __future__ import annotations

import math

import numpy as np

from mc3_gpu._after_fit.inspection.category_counts import GAP, Names
from mc3_gpu._device import to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.inputs import Table
from mc3_gpu._utils.warn import warn_user

# A leak leaves at most this share of the doubt about the label that there is without it.
DOUBT_LEFT = 0.04
# Its gaps, or its filled cells, hold at least this share of a class. Less will do for a class that
# is not the usual one: many a harmless column is empty only among the majority.
CLASS_COVERED, MINORITY_COVERED = 0.5, 0.15
# Fewer rows could agree by chance.
MIN_EVIDENCE = 20
# Categories can tell the class only if this share of the rows have theirs in common with another.
REPEATED = 0.5
MAX_NAMED = 5


def warn_of_leaks(
    encoder: TableEncoder,
    names: list[Names],
    table: Table,
    raw: np.ndarray,
    labels: np.ndarray,
    classes: np.ndarray,
) -> None:
    """`raw` encodes a sample of the training rows, in whose `table` only the `names` are read."""
    starts = _starts(encoder)
    telling = (np.searchsorted(starts, _telling_values(raw, labels), "right") - 1).tolist()
    telling += _telling_categories(encoder, names, table, raw, labels)
    found = dict.fromkeys(telling, "its value alone tells the class")
    gaps = np.isnan(raw[:, starts])
    for state, marked in (("empty", gaps), ("filled", ~gaps)):
        for j in np.flatnonzero(gaps.any(axis=0) & marked.any(axis=0)).tolist():
            if (k := _class_marked(marked[:, j], labels)) is not None:
                found[j] = f"it is {state} almost only for class {classes.tolist()[k]!r}"
    if not found:
        return
    called, used = encoder.feature_names_in or range(encoder.n_features_in), encoder.used
    told = [
        f"Column {called[used[j].position]!r} gives the label away: {found[j]}."
        for j in sorted(found)[:MAX_NAMED]
    ]
    more = f" So do {len(found) - MAX_NAMED} more." if len(found) > MAX_NAMED else ""
    warn_user(f"{' '.join(told)}{more} Drop any column that is known only after the outcome.")


def _telling_values(raw: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The features in whose order the label hardly ever changes from one row to the next."""
    shares = np.bincount(labels) / len(labels)
    by_chance, unavoidable = len(labels) * (1 - shares @ shares), np.count_nonzero(shares) - 1
    if by_chance - unavoidable < MIN_EVIDENCE:
        return np.array([], np.int64)
    shuffled = np.random.default_rng(0).permutation(len(labels))  # ties must not follow the labels
    ordered = labels[shuffled][np.argsort(raw[shuffled].T, axis=1, kind="stable")]
    changes = (ordered[:, 1:] != ordered[:, :-1]).sum(axis=1)
    return np.flatnonzero(changes - unavoidable <= DOUBT_LEFT * (by_chance - unavoidable))


def _telling_categories(
    encoder: TableEncoder, names: list[Names], table: Table, raw: np.ndarray, labels: np.ndarray
) -> list[int]:
    """The columns of names, or of whole numbers, in which equal values have equal labels."""
    # Copies of a row agree in everything, and so are no evidence.
    mixer = np.random.default_rng(0).integers(2**62, size=raw.shape[1])
    rest = np.nan_to_num(raw).view(np.int32) @ mixer if len(encoder.used) > 1 else None
    found, starts = [], _starts(encoder)
    for each in names:
        if 1 - each.novelty >= REPEATED:
            hashes, cells = each.read(encoder, table)
            keys = hashes[to_host(cells.codes)]
            if _alike(np.where(keys == GAP, np.nan, keys), rest, labels):
                found.append(each.column)
    for j, column in enumerate(encoder.used):
        values = raw[:, starts[j]]
        if column.kind == "number" and not np.nansum(values % 1):
            counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
            repeated = counts[counts > 1].sum() >= REPEATED * len(values)
            if len(counts) > 2 and repeated and _alike(values, rest, labels):
                found.append(j)
    return found


def _alike(values: np.ndarray, rest: np.ndarray | None, labels: np.ndarray) -> bool:
    """Whether the label hardly ever changes between rows that share a value, but not the `rest`."""
    rest = np.random.default_rng(0).permutation(len(values)) if rest is None else rest
    order = np.lexsort((rest * 0x9E3779B1 % 2**32, values))  # ties must not follow the labels
    one, other = order[:-1], order[1:]
    pairs = (values[one] == values[other]) & (rest[one] != rest[other])
    first, second = labels[one[pairs]], labels[other[pairs]]
    shares = np.bincount(first) / max(1, len(first))
    by_chance = len(first) * (1 - shares @ shares)
    return bool(by_chance >= MIN_EVIDENCE and (first != second).sum() <= DOUBT_LEFT * by_chance)


def _class_marked(marked: np.ndarray, labels: np.ndarray) -> int | None:
    """The class that nearly all marked rows have, if they are much of it."""
    counts = np.bincount(labels[marked])
    k, size = int(counts.argmax()), counts.sum()
    members = int((labels == k).sum())
    share = members / len(labels)
    pure = size - counts[k] <= DOUBT_LEFT * (1 - share) * size
    unlikely = -counts[k] * math.log(share) >= MIN_EVIDENCE
    covered = counts[k] >= (MINORITY_COVERED if share < 0.5 else CLASS_COVERED) * members
    return k if pure and unlikely and covered else None


def _starts(encoder: TableEncoder) -> np.ndarray:
    return np.cumsum([0, *(len(column.categories) for column in encoder.used)])[:-1]
