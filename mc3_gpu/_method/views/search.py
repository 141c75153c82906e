"""Finds the derived columns that explain what a quick boosted model misses.

It works on a bounded sample of rows in random order. The quick model and the scores of all options
are computed on the fit's device, and the host chooses among the best.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mc3_gpu._device import Array, array_namespace, bin_sums, to_device, to_host
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.models import softmax
from mc3_gpu._method.views.allowed_rows import AllowedRows
from mc3_gpu._method.views.encodings import dense_ranks
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes

MAX_ROWS = 12_000
MIN_ROWS = 200
MAX_CLASSES = 4
MAX_COLUMNS = 128
"""Of a wider table, only those that tell most about the label by themselves are searched."""
QUICK_MODEL = {
    "max_iter": 24,
    "learning_rate": 0.25,
    "max_leaf_nodes": 8,
    "max_features": 1.0,
    "min_samples_leaf": 20,
}
BINS = 12
SCREENED_CELLS = 4_000_000
SHORTLIST = 60
MAX_FORMULAS = 12
MAX_KEY_COLUMNS = 24
MAX_GROUPS = 16
MAX_ENCODED_NAMES = 64
# The chance that a search through pure noise finds something.
FALSE_ALARMS = 0.05
# A group that passed the search has to keep so many standard deviations beside the better ones.
LEAST_AGREEMENT = 3.0
# With groups or times, a formula that passed the search must carry over by so many.
LEAST_TRANSFER = 2.0
# From so many rows, learners make use of what little a repetition adds.
PLENTY_OF_ROWS = 10_000
# A group's mean error is shrunk as if so many more rows had none.
PRIOR_ROWS = 10.0


@dataclass
class Findings:
    formulas: list[tuple[str, tuple[int, int]]]
    groups: list[tuple[int, ...]]
    """Columns to encode, alone or together."""


def combined(operation: str, first: Array, second: Array) -> Array:
    """In float64, so that neither overflows. Saved models depend on it."""
    first = first.astype(np.float64)
    if operation == "difference":
        return first - second
    return first / array_namespace(second).where(second == 0, np.float32(1e-20), second)


def coarse_labels(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The labels, with all but the commonest few classes among `rows` merged."""
    counts = np.bincount(labels[rows], minlength=labels.max() + 1)
    if len(counts) <= MAX_CLASSES:
        return labels
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.minimum(ranks, MAX_CLASSES - 1).astype(np.int32)[labels]


def targets(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """(t, n) of 0 and 1: a line for each class, or one for two classes."""
    return (labels == np.arange(int(n_classes == 2), n_classes)[:, None]).astype(np.float32)


def find(
    raw: np.ndarray,
    categories: tuple[int, ...],
    names: np.ndarray,
    labels: np.ndarray,
    merged: bool,
    allowed: AllowedRows | None = None,
    xp: Any = np,
) -> Findings:
    """Columns are numbered as in `raw`, followed by those of `names`.

    Where classes were `merged`, an encoding would tell few of them apart, so numbers get none.
    With groups or times, an encoding is judged by what rows could learn from their `allowed` rows.
    """
    width = raw.shape[1]
    alone: list[tuple[int, ...]] = [
        (width + i,) for i in range(min(names.shape[1], MAX_ENCODED_NAMES))
    ]
    present, labels = np.unique(labels, return_inverse=True)
    if len(labels) < MIN_ROWS or len(present) < 2:
        return Findings([], alone)
    truth = targets(labels, len(present))
    rows = max(MIN_ROWS, SCREENED_CELLS // width)
    strength = _binned_scores(raw[:rows].T, (truth - truth.mean(axis=1, keepdims=True))[:, :rows])
    best = np.argsort(-strength, kind="stable")[:MAX_COLUMNS].tolist()
    kinds = tuple(categories[c] if categories[c] <= MAX_INDICATORS else 0 for c in best)
    chosen = to_device(np.ascontiguousarray(raw[:, best]), xp)
    errors = truth - _quick_fit(chosen, kinds, labels.astype(np.int32))

    codes = {c: _codes(raw[:, c]) for c in best if categories[c] <= MAX_INDICATORS}
    numeric = [c for c in best if categories[c] == 0 and codes[c].max() > 1]
    # Numbers whose values repeat may be names in disguise.
    keyed = {c: _codes(names[:, c - width]) for (c,) in alone}
    keyed |= {
        c: v for c, v in codes.items() if categories[c] or (not merged and 3 * v.max() < len(v))
    }
    keyed = dict(itertools.islice(keyed.items(), MAX_KEY_COLUMNS))
    groups = _groups(keyed, alone, errors, allowed, xp)
    formulas = _formulas(raw, numeric, errors, xp)
    if allowed is not None:
        formulas = [formula for formula in formulas if _generalises(formula, raw, errors, allowed)]
    return Findings(formulas, groups)


def _quick_fit(raw: Array, categories: tuple[int, ...], labels: np.ndarray) -> np.ndarray:
    """(t, n) probabilities of a model too small to learn its rows by heart."""
    data = TrainingSet(
        Features(raw, raw[:, :0], categories), labels, Classes(int(labels.max()) + 1)
    )
    rows = np.arange(len(raw))
    learner = resolve_learner("boosting", "auto", "cpu" if data.xp is np else "cuda")
    [[fit]] = learner.fit(data, [Fold(0, rows, rows)], [QUICK_MODEL], Budget())
    return softmax(to_host(fit.held_out)).T[int(data.n_classes == 2) :]


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _bins(values: Array) -> Array:
    """(m, BINS, n // BINS): for each line of `values`, the rows in each of its quantiles."""
    usable = values.shape[1] // BINS * BINS
    # Sorting each value's bits with its row is stable, and far faster where values tie.
    bits = (values[:, :usable].astype(np.float32) + np.float32(0)).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32
    keys |= array_namespace(values).arange(usable)
    keys.sort(axis=1)
    return (keys & 0xFFFFFFFF).reshape(len(values), BINS, -1)


def _binned_scores(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return _chi_square(_bins(values), errors)


def _chi_square(bins: Array, errors: Array) -> Array:
    """How far the errors' means differ between the bins of each line."""
    total = array_namespace(bins).zeros(len(bins))
    for line in errors:
        binned = line[bins]
        sums, squares = binned.sum(axis=2), (binned * binned).sum(axis=2)
        # The floor keeps a bin of tiny errors, all of one sign, from counting.
        total += (
            sums * sums / (0.5 * squares + 0.5 * squares.mean(axis=1, keepdims=True) + 1e-9)
        ).sum(axis=1)
    return total


def _formulas(
    raw: np.ndarray, numeric: list[int], errors: np.ndarray, xp: Any
) -> list[tuple[str, tuple[int, int]]]:
    if len(numeric) < 2:
        return []
    columns = np.ascontiguousarray(raw.T)
    pairs = _likeliest_pairs(columns, numeric)
    options = [(operation, pair) for pair in pairs for operation in ("difference", "ratio")]
    threshold = stats.chi2.isf(FALSE_ALARMS / len(options), BINS * len(errors))

    table, residuals = to_device(columns, xp), to_device(errors, xp)

    def bins(some: list[tuple[str, tuple[int, int]]], rows: int) -> Array:
        values = xp.empty((len(some), min(rows, len(raw))), np.float32)
        for operation in dict.fromkeys(name for name, _ in some):
            own = [(at, *pair) for at, (name, pair) in enumerate(some) if name == operation]
            at, first, second = to_device(np.array(own).T.copy(), xp)
            with np.errstate(over="ignore"):
                values[at] = combined(operation, table[first, :rows], table[second, :rows])
        return _bins(values)

    if len(options) > SHORTLIST:
        rows, step = SCREENED_CELLS // len(options), SHORTLIST if xp is np else len(options)
        blocks = [options[first : first + step] for first in range(0, len(options), step)]
        scores = np.concatenate([to_host(_chi_square(bins(b, rows), residuals)) for b in blocks])
        options = [options[i] for i in np.argsort(-scores, kind="stable")[:SHORTLIST]]
    binned, errors = to_host(bins(options, len(raw))), errors.copy()
    chosen: list[tuple[str, tuple[int, int]]] = []
    while len(chosen) < MAX_FORMULAS:
        scores = _chi_square(binned, errors)
        best = int(scores.argmax())
        if scores[best] < threshold:
            break
        chosen.append(options[best])
        for line in errors:  # so that the next one has to explain something else
            line[binned[best]] -= line[binned[best]].mean(axis=1, keepdims=True)
    return chosen


def _generalises(
    formula: tuple[str, tuple[int, int]], raw: np.ndarray, errors: np.ndarray, allowed: AllowedRows
) -> bool:
    """Test whether a formula's quantiles explain errors across groups and over time.

    Otherwise it may merely single out some customers, or some days on which all rows erred.
    """
    operation, (first, second) = formula
    with np.errstate(over="ignore"):
        values = combined(operation, raw[:, first], raw[:, second])
    ranks = np.sort(values).searchsorted(np.asarray(values))
    return _dependent_agreement(ranks * BINS // len(raw), errors, allowed) > LEAST_TRANSFER


def _likeliest_pairs(columns: np.ndarray, numeric: list[int]) -> list[tuple[int, int]]:
    """All pairs, or those of the strongest columns and of the columns most alike.

    What parts two nearly equal columns is just what trees cannot see.
    """
    most = SCREENED_CELLS // (2 * min(columns.shape[1], 3_000))
    first, second = np.triu_indices(len(numeric), 1)
    if len(first) > most:
        ranks = np.argsort(np.argsort(columns[numeric, :1000], axis=1), axis=1)
        alike = np.argsort(np.argsort(-np.abs(np.corrcoef(ranks))[first, second]))
        strong = np.argsort(np.argsort(second, kind="stable"))
        kept = np.argsort(np.minimum(alike, strong), kind="stable")[:most]
        first, second = first[kept], second[kept]
    return [(numeric[a], numeric[b]) for a, b in zip(first, second, strict=True)]


def _groups(
    codes: dict[int, np.ndarray],
    alone: list[tuple[int, ...]],
    errors: np.ndarray,
    allowed: AllowedRows | None,
    xp: Any,
) -> list[tuple[int, ...]]:
    """`alone`, and the columns and pairs whose rows, where they share a value, err alike."""
    sizes = {column: int(values.max()) + 1 for column, values in codes.items()}
    options: list[tuple[int, ...]] = [(column,) for column in codes if (column,) not in alone]
    options += itertools.combinations(codes, 2)
    # Trees find smaller tables by themselves.
    options = [group for group in options if math.prod(sizes[c] for c in group) > MAX_INDICATORS]

    def join(group: tuple[int, ...]) -> np.ndarray:
        if len(group) == 1:
            return codes[group[0]]
        pair = codes[group[0]] * sizes[group[1]] + codes[group[1]]
        return pair if sizes[group[0]] * sizes[group[1]] < len(pair) else _codes(pair)

    threshold = stats.norm.isf(FALSE_ALARMS / max(1, len(options))) + 1  # the statistic is skewed
    if xp is np or allowed is not None or not options:
        scores = {group: _agreement(join(group), errors, allowed) for group in options}
    else:
        scores = dict(zip(options, _agreements_on_gpu(codes, options, errors, xp), strict=True))
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:MAX_GROUPS]
    found = {group: join(group) for group in best if scores[group] > threshold}
    chosen = _distinct(found, errors, allowed) if errors.shape[1] < PLENTY_OF_ROWS else list(found)
    # Trees see a column of names only through its encodings, so there even a repetition helps.
    named = [group for group in found if any((column,) in alone for column in group)]
    return alone + list(dict.fromkeys(chosen + named))


def _distinct(
    groups: dict[tuple[int, ...], np.ndarray], errors: np.ndarray, allowed: AllowedRows | None
) -> list[tuple[int, ...]]:
    """The best group, and then each that still explains what those before it leave."""
    chosen: list[tuple[int, ...]] = []
    errors = errors.copy()
    while scores := {g: _agreement(groups[g], errors, allowed) for g in groups if g not in chosen}:
        best = max(scores, key=scores.__getitem__)
        if scores[best] < LEAST_AGREEMENT:
            break
        chosen.append(best)
        codes = groups[best]
        for line in errors:
            line -= (np.bincount(codes, line) / (np.bincount(codes) + PRIOR_ROWS))[codes]
    return chosen


def _agreement(codes: np.ndarray, errors: np.ndarray, allowed: AllowedRows | None) -> float:
    """The sum of products of errors that share a code, in standard deviations of pure noise."""
    if allowed is not None:
        return _dependent_agreement(codes, errors, allowed)
    share = 1 / (np.bincount(codes) + PRIOR_ROWS)
    total = variance = 0.0
    for line in errors:
        squared = line * line
        sums, squares = np.bincount(codes, line), np.bincount(codes, squared)
        total += share @ (sums * sums - squares)
        variance += 2 * share**2 @ (squares * squares - np.bincount(codes, squared * squared))
    return float(total / np.sqrt(max(variance, 0) + 1e-9))


def _agreements_on_gpu(
    codes: dict[int, np.ndarray], groups: list[tuple[int, ...]], errors: np.ndarray, xp: Any
) -> list[float]:
    """Compute `_agreement` for all groups of one or two columns in the same launches."""
    table, n_rows = to_device(np.stack(list(codes.values())), xp), errors.shape[1]
    ends = np.array([[list(codes).index(group[end]) for group in groups] for end in (0, -1)])
    first, second = (table[to_device(positions, xp)] for positions in ends)
    cells = dense_ranks(first * n_rows + second) + xp.arange(len(groups))[:, None] * n_rows

    def sums(values: Array) -> Array:
        repeated = xp.tile(values, len(groups))
        return bin_sums(cells.ravel(), cells.size, repeated).reshape(cells.shape)

    weights = 1 / (sums(xp.ones(n_rows, np.float32)) + PRIOR_ROWS)
    total, variance = xp.zeros((2, len(groups)))
    for line in to_device(errors, xp):
        plain, squares, fourths = sums(line), sums(square := line * line), sums(square * square)
        total += (weights * (plain * plain - squares)).sum(axis=1)
        variance += (2 * weights * weights * (squares * squares - fourths)).sum(axis=1)
    return to_host(total / xp.sqrt(xp.maximum(variance, 0.0) + 1e-9)).tolist()


def _dependent_agreement(codes: np.ndarray, errors: np.ndarray, allowed: AllowedRows) -> float:
    """Compute `_agreement` between rows and their allowed rows.

    The rows of a group or a period err together, so the variance is that of their sums.
    """
    n_codes, values = codes.max() + 1, np.vstack([np.ones(len(codes)), errors])
    total = variance = 0.0
    for rows, (counts, *sums) in allowed.sums(codes, n_codes, values):
        share = (counts >= allowed.min_rows) / (counts + PRIOR_ROWS)
        for line, others in zip(errors, sums, strict=True):
            products = share * others * np.bincount(codes[rows], line[rows], n_codes)
            total, variance = total + products.sum(), variance + products @ products
    return float(total / np.sqrt((1 + allowed.is_mutual) * variance + 1e-9))
