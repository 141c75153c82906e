"""Searches for derived columns that explain the residuals of a small boosted model.

It works on a sample of rows in random order. The model and the scores of all options are computed
on the fit's device, and the host chooses among the best.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device, to_host
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._method.views import formulas, key_search
from mc3_gpu._method.views.allowed_rows import MIN_ROWS_WITHOUT_HORIZON, AllowedRows
from mc3_gpu._method.views.encodings import hash_columns, read_keys
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._target import Target
from mc3_gpu._target.base import MAX_ENCODING_TARGETS

MIN_ROWS, MAX_ROWS = 200, 12_000
# Of a wider table, only the columns that tell most about the target by themselves are searched.
MAX_COLUMNS = 128
MAX_KEY_COLUMNS, MAX_ALWAYS_ENCODED = 24, 64
SMALL_MODEL = {
    "max_iter": 16,
    "learning_rate": 0.35,
    "max_leaf_nodes": 8,
    "max_features": 1.0,
    "min_samples_leaf": 20,
}


@dataclass
class Findings:
    """What is worth deriving. Columns are numbered as in `read_keys`."""

    formulas: list[formulas.Expression]
    keys: list[key_search.Columns]
    """The columns to target-encode, alone or in pairs."""


def search_fold(data: TrainingSet, fold: Fold, seed: int, rare_values: bool = False) -> Findings:
    """Find what is worth deriving, from a sample of the fold's training rows.

    With `rare_values`, values count even if they have too few rows to be encoded.
    """
    features, typed = data.features, data.features.typed
    assert typed is not None
    target, y = data.target.coarsen(data.host_y, fold.train)
    rows = subsample(fold.train, target.stratify(y), MAX_ROWS, seed)
    rows = np.random.default_rng(seed).permutation(rows)
    raw = to_host(features.table_raw[data.to_device(rows)])
    if data.groups is not None:  # copies of a row would pass for a pattern
        keys = hash_columns([data.groups[rows].astype(np.float32), *raw.T])
        distinct = np.sort(np.unique(keys, return_index=True)[1])
        rows, raw = rows[distinct], raw[distinct]
    codes = raw[:, :0] if typed.category_codes is None else typed.category_codes[rows]
    if allowed := AllowedRows.among(data, rows, seed):
        in_sample = allowed.min_rows * len(rows) / len(fold.train)
        allowed = replace(allowed, min_rows=1 if rare_values else in_sample)
    # An encoding tells few of many outputs apart, so then numbers get none.
    encode_numbers = data.target.n_outputs <= MAX_ENCODING_TARGETS
    sample = raw, features.table_categories, codes, *target.restrict(y[rows])
    return _search_sample(*sample, encode_numbers, allowed, data.xp)


def has_recurring_rows(data: TrainingSet) -> bool:
    """Test whether rare values, such as one customer's, predict the labels of later rows."""
    rows = np.arange(data.n_rows)
    for columns in search_fold(data, Fold(0, rows, rows), 0, rare_values=True).keys:
        counts = np.unique(to_host(read_keys(data.features, columns)), return_counts=True)[1]
        in_rare_values = counts[counts < MIN_ROWS_WITHOUT_HORIZON].sum()
        untested = len(columns) == 1 and columns[0] >= data.features.table_raw.shape[1]
        if not untested and 2 * in_rare_values > len(rows):
            return True
    return False


def _search_sample(
    encoded: np.ndarray,
    categories: tuple[int, ...],
    category_codes: np.ndarray,
    target: Target,
    y: np.ndarray,
    encode_numbers: bool,
    allowed: AllowedRows | None,
    xp: Any,
) -> Findings:
    """Search these `encoded` rows, and their high-cardinality `category_codes`.

    The latter are always encoded. With groups or times, an option is judged by what rows could
    learn from their `allowed` rows.
    """
    width, n_always = encoded.shape[1], min(category_codes.shape[1], MAX_ALWAYS_ENCODED)
    always: list[key_search.Columns] = [(width + i,) for i in range(n_always)]
    if len(y) < MIN_ROWS or y.min() == y.max():
        return Findings([], always)
    values, n = target.encoding_targets(y), max(MIN_ROWS, formulas.SCREENED_CELLS // width)
    centred = (values - values.mean(axis=1, keepdims=True))[:, :n]
    strength = formulas.score_bins(formulas.bin_by_quantile(encoded[:n].T), centred)
    best = np.argsort(-strength, kind="stable")[:MAX_COLUMNS].tolist()
    kinds = tuple(categories[c] if categories[c] <= MAX_INDICATORS else 0 for c in best)
    chosen = to_device(np.ascontiguousarray(encoded[:, best]), xp)
    residuals = _compute_residuals(chosen, kinds, target, y)

    codes = {c: key_search.to_codes(encoded[:, c]) for c in best if categories[c] <= MAX_INDICATORS}
    numeric = [c for c in best if categories[c] == 0 and codes[c].max() > 1]
    keyed = {c: key_search.to_codes(category_codes[:, c - width]) for (c,) in always}
    # Numbers whose values repeat may really be categories.
    repeating = {c for c, v in codes.items() if encode_numbers and 3 * v.max() < len(v)}
    keyed |= {c: v for c, v in codes.items() if categories[c] or c in repeating}
    keyed = dict(itertools.islice(keyed.items(), MAX_KEY_COLUMNS))
    keys = key_search.find_keys(keyed, always, residuals, allowed, xp)
    found = formulas.find_formulas(encoded, numeric, residuals, xp)
    if allowed is not None:
        found = [each for each in found if formulas.generalises(each, encoded, residuals, allowed)]
    return Findings(found, keys)


def _compute_residuals(
    encoded: Array, categories: tuple[int, ...], target: Target, y: np.ndarray
) -> np.ndarray:
    """Return the in-sample residuals (t, n) of boosted trees too small to memorise their rows."""
    data, rows = (
        TrainingSet(Features(encoded, encoded[:, :0], categories), y, target),
        np.arange(len(y)),
    )
    learner = resolve_learner("boosting", "auto", "cpu" if data.xp is np else "cuda", target=target)
    [[fit]] = learner.fit(data, [Fold(0, rows, rows)], [SMALL_MODEL], Budget())
    return target.encoding_residuals(y, to_host(fit.held_out))
