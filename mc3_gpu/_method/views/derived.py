"""The view that uses labels: encodings of categories, and ratios and differences of numbers.

It is fitted on a fold's training rows alone, and puts its columns before the table's.
"""

from __future__ import annotations

import operator
import zlib
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from mc3_gpu._device import Array, bin_sums, free_bytes, to_device, to_host
from mc3_gpu._method.views import search
from mc3_gpu._method.views.allowed_rows import MIN_ROWS_WITHOUT_HORIZON, AllowedRows
from mc3_gpu._method.views.encodings import INNER_FOLDS, Encoding, dense_ranks, factorize, keys_of
from mc3_gpu._method.views.formulas import Formula
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._tables.features.view import Cache, FittedView, View
from mc3_gpu._utils.serializable import serializable

QUANTILES = 129
# A fold's encodings are kept for the next learner if they are this small, or if the free memory
# would hold so many of them.
MAX_KEPT_BYTES, CACHED_VIEWS = 1 << 24, 40


@serializable("derived_view")
@dataclass(eq=False)
class Derived:
    """Columns are numbered as in the encoded table, then as in `TypedColumns.category_codes`."""

    formulas: list[Formula]
    encodings: list[Encoding]
    width: int
    """Columns of zeros fill it up to this, so that folds can train side by side."""

    def describe(self, sources: list[str]) -> list[str]:
        """What was derived, given the name of the user's column behind each column."""
        signs = {"difference": " - ", "ratio": " / "}
        formulas = [signs[f.operation].join(sources[c] for c in f.columns) for f in self.formulas]
        return formulas + [" & ".join(sources[c] for c in e.columns) for e in self.encodings]

    def transform(self, features: Features) -> Features:
        encoded = [e.transform(_keys(features, e.columns)) for e in self.encodings]
        return self.joined(features, encoded)

    def joined(self, features: Features, encoded: list[Array]) -> Features:
        xp = features.xp
        blocks = [formula.transform(features.table_raw) for formula in self.formulas] + encoded
        spare = self.width - sum(block.shape[1] for block in blocks)
        extra = xp.concatenate([*blocks, xp.zeros((len(features), spare), np.float32)], axis=1)
        # Trees split many categories better by their encodings than one against the rest.
        categories = [0 if count > MAX_INDICATORS else count for count in features.table_categories]
        return replace(
            features,
            table_raw=xp.concatenate([extra, features.table_raw], axis=1),
            table_scaled=xp.concatenate(
                [xp.where(xp.isnan(extra), np.float32(0), extra), features.table_scaled], axis=1
            ),
            table_categories=(0,) * self.width + tuple(categories),
            typed=None,
        )


@dataclass(frozen=True)
class DerivedView(View):
    reads: str | None = "derived"
    uses_labels = True

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        fitted = [_fitted(data, fold, cache) for fold in folds]
        width = max(view.width for view, _ in fitted)
        padded = [(replace(view, width=width), encoded) for view, encoded in fitted if width]
        return [(view, view.joined(data.features, encoded)) for view, encoded in padded]


def _fitted(data: TrainingSet, fold: Fold, cache: Cache) -> tuple[Derived, list[Array]]:
    """Return a fold's view, and every row's encodings. Learners and levels share them."""
    seed = zlib.crc32(np.ascontiguousarray(fold.train).data)
    key = seed, len(fold.train)

    def find() -> search.Findings:
        return _searched(data, fold, search.coarse_labels(data.host_y, fold.train), seed)

    found = cache.get(key, find)
    size = 4 * data.n_rows * len(found.groups) * (1 + min(data.n_classes, search.MAX_CLASSES))
    fit = partial(_fit_view, data, fold, found, seed)
    if size > MAX_KEPT_BYTES and size * CACHED_VIEWS > free_bytes(data.xp):
        return cache.peek((*key, "fitted")) or fit()
    return cache.get((*key, "fitted"), fit)


def _fit_view(
    data: TrainingSet, fold: Fold, found: search.Findings, seed: int
) -> tuple[Derived, list[Array]]:
    formulas = []
    if found.formulas:
        rows = data.to_device(fold.train[:: max(1, len(fold.train) // search.MAX_ROWS)])
        sample = to_host(data.features.table_raw[rows])
        formulas = [_formula(*formula, sample, data.xp) for formula in found.formulas]
    encodings, encoded = _encode(data, fold, found.groups, seed) if found.groups else ([], [])
    return Derived(formulas, encodings, len(formulas) + sum(e.shape[1] for e in encoded)), encoded


def _encode(
    data: TrainingSet, fold: Fold, groups: list[tuple[int, ...]], seed: int
) -> tuple[list[Encoding], list[Array]]:
    """Fit an encoding for each group of columns. No row's encodings depend on its own label."""
    features, xp, train = data.features, data.xp, data.to_device(fold.train)
    labels = search.coarse_labels(data.host_y, fold.train)
    targets = data.to_device(search.targets(labels[fold.train], labels.max() + 1))
    weights, allowed = data.w[train], AllowedRows.among(data, fold.train, seed)
    parts = np.random.default_rng(seed).integers(INNER_FOLDS, size=fold.train.max() + 1)
    parts = data.to_device(parts[fold.train])
    keys = [_keys(features, group) for group in groups]
    known = factorize([own[train] for own in keys])

    # A key spells out its numbers, and a number that only one row had is private to that row.
    kinds = features.table_categories
    numeric = {c for group in groups for c in group if c < len(kinds) and not kinds[c]}
    repeated = {c: _is_repeated(features.table_raw[:, c][train]) for c in numeric}
    public = [xp.ones(len(distinct), bool) for distinct, _ in known]
    for group, mask, (_, place) in zip(groups, public, known, strict=True):
        if flags := [repeated[c] for c in group if c in numeric]:
            mask[place] = reduce(operator.and_, flags)
    counts = to_host(xp.stack([mask.sum() for mask in public])).tolist()

    encodings, encoded = [], []
    for at, group in enumerate(groups):
        if allowed is None:
            encoding, own = Encoding.fit(group, known[at], targets, weights, parts)
        else:
            encoding, own = Encoding.fit_dependent(group, known[at], targets, weights, allowed)
        if counts[at] < len(encoding.keys):
            encoding = encoding.keep_only(public[at], counts[at])
        encodings.append(encoding)
        encoded.append(encoding.transform(keys[at]))
        encoded[-1][train] = own
    return encodings, encoded


def finds_recurring_rows(data: TrainingSet) -> bool:
    """Test whether rare values, such as one customer's, tell the labels of later rows."""
    rows = np.arange(data.n_rows)
    labels = search.coarse_labels(data.host_y, rows)
    for group in _searched(data, Fold(0, rows, rows), labels, 0, rare_values=True).groups:
        counts = np.unique(to_host(_keys(data.features, group)), return_counts=True)[1]
        in_rare_values = counts[counts < MIN_ROWS_WITHOUT_HORIZON].sum()
        untested = len(group) == 1 and group[0] >= data.features.table_raw.shape[1]
        if not untested and 2 * in_rare_values > len(rows):
            return True
    return False


def _searched(
    data: TrainingSet, fold: Fold, labels: np.ndarray, seed: int, rare_values: bool = False
) -> search.Findings:
    """Find what is worth deriving, by a sample of the fold's training rows.

    With `rare_values`, values count even if they have too few rows to be encoded.
    """
    features, typed = data.features, data.features.typed
    assert typed is not None
    rows = subsample(fold.train, labels, search.MAX_ROWS, seed)
    rows = np.random.default_rng(seed).permutation(rows)
    raw = to_host(features.table_raw[data.to_device(rows)])
    if data.groups is not None:  # copies of a row would pass for a pattern
        keys = keys_of([data.groups[rows].astype(np.float32), *raw.T])
        distinct = np.sort(np.unique(keys, return_index=True)[1])
        rows, raw = rows[distinct], raw[distinct]
    names = (
        np.empty((len(rows), 0), np.float32)
        if typed.category_codes is None
        else typed.category_codes[rows]
    )
    merged = data.n_classes > search.MAX_CLASSES
    if allowed := AllowedRows.among(data, rows, seed):
        in_sample = allowed.min_rows * len(rows) / len(fold.train)
        allowed = replace(allowed, min_rows=1 if rare_values else in_sample)
    return search.find(
        raw, features.table_categories, names, labels[rows], merged, allowed, data.xp
    )


def _keys(features: Features, group: tuple[int, ...]) -> Array:
    raw, columns = features.table_raw, []
    for column in group:
        if column < raw.shape[1]:
            columns.append(raw[:, column])
        else:
            assert features.typed is not None and features.typed.category_codes is not None
            columns.append(
                to_device(features.typed.category_codes[:, column - raw.shape[1]], features.xp)
            )
    return keys_of(columns)


def _is_repeated(values: Array) -> Array:
    [place] = dense_ranks(keys_of([values])[None])
    return bin_sums(place, len(values))[place] > 1


def _formula(operation: str, pair: tuple[int, int], sample: np.ndarray, xp: Any) -> Formula:
    values = search.combined(operation, sample[:, pair[0]], sample[:, pair[1]])
    values = np.sort(np.r_[values[~np.isnan(values)], 0.0])
    knots = np.unique(values[np.linspace(0, len(values) - 1, QUANTILES).astype(int)])
    middle = (np.searchsorted(values, knots) + np.searchsorted(values, knots, "right")) / 2
    ranks = (middle / len(values) - 0.5) * 12**0.5
    return Formula(operation, pair, to_device(knots, xp), to_device(ranks, xp))
